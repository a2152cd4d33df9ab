"""CSV and TSV rows, whose quoted cells may hold line breaks."""

import importlib.util
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain, islice, pairwise, zip_longest
from typing import Any

from amxsmall.rows.fields import distinct_names
from amxsmall.rows.layouts import LINE, Lines
from amxsmall.rows.options import MAX_ROW_CHARACTERS
from amxsmall.rows.row import Reject, Row
from amxsmall.rows.stream import BAD_BYTES

REPEATED_HEADER = "the header again, as where files have been joined"
SURE_VOTES = 10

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
class Delimited(Lines):
    """A table is written either with quotes around awkward cells, or by joining its cells as they are.

    Most lines read the same both ways, or fit the header in only one. The rest go by `votes`.
    """

    delimiter: str
    padded: bool = False  # A blank follows each delimiter, and is no part of the cell.
    header: tuple[str, ...] = ()
    votes: int = 0  # Of its first rows, as `count_votes` gives them.

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return distinct_names(self.header)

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

    def parse(self, text: str, line: int) -> list[Row | Reject]:
        if self.votes >= SURE_VOTES or self.options.quoting or '"' not in text:
            return self.rows(self.records(text), line, BAD_BYTES in text)
        votes = self.votes if self.votes <= -SURE_VOTES else self.votes + self.count_votes(text)
        return self.rows(self._weighed_records(text, votes), line, BAD_BYTES in text)

    def rows(self, records: Iterable[Record], line: int, has_bad_bytes: bool = False) -> list[Row | Reject]:
        names, width, (*_, last_name) = self.columns, len(self.header), self.header or [None]
        rows: list[Row | Reject] = []
        for offset, cells in records:
            place = f"{self.path}:{line + offset}"
            if isinstance(cells, str):
                rows.append(Reject(place, cells))
            elif (
                len(cells) == width > 0 and cells[-1] != last_name and cells[0].strip() and not has_bad_bytes
            ):
                rows.append(Row(dict(zip_longest(names, cells)), place))  # The usual case, so it goes first.
            elif not (joined := "".join(cells)).strip() and (cells != [""] or width > 1):
                continue  # A blank row. But in a table of one column, "" is an empty text.
            elif has_bad_bytes and BAD_BYTES in joined:
                rows.append(self.undecodable(line + offset))
            elif "".join(cells[width:]).strip():
                rows.append(
                    Reject(place, f"{len(cells)} cells under a header of {width}; {self._cure(joined)}")
                )
            elif width > 1 and (cells[0].strip('\ufeff"'), *cells[1:width]) == self.header:
                rows.append(Reject(place, REPEATED_HEADER))
            else:
                rows.append(Row(dict(zip_longest(names, cells[:width])), place))
        return rows

    def records(self, text: str) -> Iterator[Record]:
        """Wherever quotes pair up, they are taken to enclose a cell."""
        if self.options.quoting == "none":
            return enumerate(map(self._split, self.lines(text)))
        return self._quoted_records(text, self._unpaired)

    def lines(self, text: str) -> list[str]:
        return io.StringIO(text, newline="" if self.cr_ends_lines else "\n").readlines()

    def count_votes(self, text: str) -> int:
        """The rows that only quoting explains, less those that no program which quotes would write."""
        if '"' not in text:
            return 0
        votes, n_records, quoted_marks = 0, 0, []
        for _, own, cells in self._spelt_records(text):
            if abs(votes) >= SURE_VOTES:
                return votes
            n_records += 1
            if '"' not in (written := "".join(own)):
                continue
            if not self._could_be_joined(own):
                votes += cells is not None and self._fits(cells)
            elif cells is None or '"' in self._quoted_cell.sub("", written) or self._are_whole_rows(own):
                votes -= 1
            elif '"' in "".join(cells):
                votes += 1
            elif len(own) == 1 and (
                quoted := "".join(x[0].strip('"') for x in self._quoted_cell.finditer(written))
            ):
                quoted_marks.append(re.sub("[a-zA-Z0-9]", "", quoted))
        if not (
            self._is_often_joined and 0 < len(quoted_marks) <= n_records / 2
        ):  # Some quote a whole column.
            return votes
        # Programs differ on which marks call for quotes, but each is consistent.
        harmless = set(self._quoted_cell.sub("", text)) - {self.delimiter, "\r"}
        return votes - sum(map(harmless.issuperset, quoted_marks))

    def _weighed_records(self, text: str, votes: int) -> Iterator[Record]:
        for start, own, cells in self._spelt_records(text):
            if cells is None:
                yield start, self._unpaired(own[0])
            elif votes > 0 or '"' not in own[0]:
                yield start, cells
            elif (
                votes < 0 and self._is_often_joined and (self._could_be_joined(own) or not self._fits(cells))
            ):
                yield from enumerate(map(self._split, own), start)
            elif self._could_be_joined(own) and self._is_in_doubt(own, cells, votes):
                what = f"these {len(own)} lines could be as many rows" if own[1:] else "these could be cells"
                advice = self.options.advice("Choose with --quoting double or --quoting none")
                yield start, f"{what}, or one in quotes. {advice}"
            else:
                yield start, cells

    def _spelt_records(self, text: str) -> Iterator[tuple[int, list[str], list[str] | None]]:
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

    def _cure(self, too_wide: str) -> str:
        advice = f"quote any cell that holds {self.delimiter!r}"
        if not self.options.has_flags:
            return advice
        if "\\" in too_wide and '"' in too_wide and self.options.quoting is None:
            return '--quoting backslash reads \\" as Spark writes it'
        return f"{advice}, check --delimiter, or name every column with --columns and --header-line"

    def _fits(self, cells: Sequence[str]) -> bool:
        return len(cells) >= len(self.header) and not any(cells[len(self.header) :])

    def _could_be_joined(self, lines: Sequence[str]) -> bool:
        """A quoted cell that runs over lines leaves the first or the last short of cells, as a rule."""
        return self._fits(self._split(lines[0])) and self._fits(self._split(lines[-1]))

    def _are_whole_rows(self, lines: Sequence[str]) -> bool:
        """Too regular to be the lines of one cell, in which a tab would be an indent."""
        rows = list(filter(None, map(self._split, lines)))
        return len(rows) > 2 and len(self.header) > 1 and all(self._fits(row) and row[0] for row in rows)

    def _is_in_doubt(self, lines: Sequence[str], cells: Sequence[str], votes: int) -> bool:
        """For lines that also fit the header with their quotes as text, which prose may do by chance."""
        if len(lines) == 1 and self._fits(cells):
            return False
        if len(self.header) == 1:
            return votes < 0
        return self._is_often_joined or not any(self.delimiter + " " in cell for cell in cells)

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
