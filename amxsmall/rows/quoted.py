"""Splitting CSV and TSV into records, whose quoted cells may hold line breaks."""

import importlib.util
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain, islice, pairwise
from typing import Any

from amxsmall.rows.layouts import LINE, Lines
from amxsmall.rows.options import MAX_ROW_CHARACTERS

Record = tuple[int, list[str] | str]  # A line, from 0, and the cells that begin there or why none do.

_LONE_CR = re.compile(r"\r(?!\r?(?:\n|\Z))")
_HIDDEN_CR = "\udcfe"  # No codec yields a lone surrogate.


@cache
def _csv() -> Any:
    """A copy of the csv module's core, so that its limit on a cell is ours and not the process's."""
    spec: Any = importlib.util.find_spec("_csv")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    module.field_size_limit(MAX_ROW_CHARACTERS)
    return module


@dataclass(frozen=True)
class Quoted(Lines):
    delimiter: str
    padded: bool = False  # A blank follows each delimiter, and is no part of the cell.
    header: tuple[str, ...] = ()

    def first_end(self, text: str) -> int:
        return super().first_end(self._hide_quoted(text))

    def last_end(self, text: str) -> int:
        return super().last_end(self._hide_quoted(text))

    def stray_end(self, unfinished: str) -> int:
        far_on = [line[0] for line in islice(LINE.finditer(unfinished, len(unfinished) // 2), 1, 100)]
        are_rows = sum(self._fits(self._split(line)) for line in far_on) > len(far_on) / 2
        return super().first_end(unfinished) if are_rows else 0

    def abridge(self, unfinished: str) -> str:
        for cell in self._quoted_cell.finditer(unfinished):
            if cell.end() == len(unfinished):
                return '"' + cell["close"]
        return "x" + unfinished[-2:]

    def records(self, text: str) -> Iterator[Record]:
        """Wherever quotes pair up, they are taken to enclose a cell."""
        if self.options.quoting == "none":
            return enumerate(map(self._split, self.lines(text)))
        return self._quoted_records(text, self._unpaired)

    def lines(self, text: str) -> list[str]:
        return io.StringIO(text, newline="" if self.cr_ends_lines else "\n").readlines()

    def _records_with_lines(self, text: str) -> Iterator[tuple[int, list[str], list[str] | None]]:
        """Each record's first line, its lines as written, and its cells unless its quotes do not pair up."""
        lines = self.lines(text)
        records = chain(self._quoted_records(text, lambda _: ""), [(len(lines), "")])
        for (start, cells), (stop, _) in pairwise(records):
            yield start, lines[start:stop], None if isinstance(cells, str) else cells

    def _quoted_records(self, text: str, unpaired: Callable[[str], list[str] | str]) -> Iterator[Record]:
        if self.options.quoting == "backslash":
            text = self._quoted_cell.sub(lambda cell: _doubled(cell[0]), text)
        n_hidden = 0
        if not self.cr_ends_lines and "\r" in text:  # The csv module ends a row at any CR outside quotes.
            text, n_hidden = _LONE_CR.subn(_HIDDEN_CR, text)
        lines, line = self.lines(text), 0
        while line < len(lines):
            start = line
            rest = map(lines.__getitem__, range(start, len(lines)))
            reader = _csv().reader(rest, delimiter=self.delimiter, skipinitialspace=self.padded, strict=True)
            try:
                for cells in reader:
                    yield line, [cell.replace(_HIDDEN_CR, "\r") for cell in cells] if n_hidden else cells
                    line = start + reader.line_num
            except _csv().Error:
                # Start again on the next line, or one stray quote would swallow the rows after it.
                yield line, unpaired(lines[line].replace(_HIDDEN_CR, "\r"))
                line += 1

    def _split(self, line: str) -> list[str]:
        cells = body.split(self.delimiter) if (body := line.rstrip("\r\n")) else []
        return [cell.lstrip(" ") for cell in cells] if self.padded else cells

    def _unpaired(self, line: str) -> list[str] | str:
        is_escaped = '\\"' in line and any(cell.startswith('"') for cell in self._split(line))
        if self._is_often_joined and self.options.quoting is None and not is_escaped:
            return self._split(line)
        reason = "a quote is not closed, or one inside a quoted cell is not doubled"
        if not self.options.has_flags or self.options.quoting == "backslash":
            return reason
        flag = 'backslash reads \\" as Spark writes it' if is_escaped else "none reads every quote as text"
        return f"{reason}; --quoting {flag}"

    def _fits(self, cells: Sequence[str]) -> bool:
        return len(cells) >= len(self.header) and not any(cells[len(self.header) :])

    @property
    def _is_often_joined(self) -> bool:
        """Texts seldom hold these delimiters, so many programs do not bother to quote."""
        return self.delimiter in "\t|"

    @cached_property
    def _quoted_cell(self) -> re.Pattern[str]:
        """A quote that begins a cell, up to the quote that ends the cell or to the end of the text."""
        delimiter = re.escape(self.delimiter)
        begins_cell = rf'(?<![^{delimiter}\r\n]")' + (rf'|(?<={delimiter} ")' if self.padded else "")
        inside = (
            r'[^"\\]*+(?:\\.[^"\\]*+)*' if self.options.quoting == "backslash" else r'[^"]*+(?:""[^"]*+)*'
        )
        return re.compile(rf'"(?:{begins_cell}){inside}(?P<close>"(?=[{delimiter}\r\n])|["\\]?\Z)', re.DOTALL)

    def _hide_quoted(self, text: str) -> str:
        if self.options.quoting == "none":
            return text
        return self._quoted_cell.sub(lambda cell: "x" * len(cell[0]), text)


def _doubled(escaped: str) -> str:
    return re.sub(r'\\(["\\])', lambda escape: '""' if escape[1] == '"' else "\\", escaped)
