"""CSV and TSV rows, whose quoted cells may hold line breaks."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

from amxsmall.rows.layouts import Lines
from amxsmall.rows.options import MAX_ROW_CHARACTERS
from amxsmall.rows.row import Reject, Row
from amxsmall.rows.stream import BAD_BYTES


def split_records(text: str, delimiter: str, padded: bool = False) -> Iterator[tuple[int, list[str] | None]]:
    """Each record's line, from 0, and its cells. A line whose quotes do not pair up has None."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    lines = io.StringIO(text, newline="").readlines()
    line = 0
    while line < len(lines):
        start = line
        rest = map(lines.__getitem__, range(start, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=padded, strict=True)
        try:
            for cells in reader:
                yield line, cells
                line = start + reader.line_num
        except csv.Error:
            # Start again on the next line, or one stray quote would swallow the rows after it.
            # Many programs write TSV with no quoting at all, so there a stray quote is text.
            yield line, lines[line].rstrip("\r\n").split("\t") if delimiter == "\t" else None
            line += 1


@dataclass(frozen=True)
class Delimited(Lines):
    delimiter: str
    padded: bool  # A blank follows each delimiter, and is no part of the cell.
    names: tuple[str, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        return self.names

    def first_end(self, text: str) -> int:
        return super().first_end(self._hide_quoted(text))

    def last_end(self, text: str) -> int:
        return super().last_end(self._hide_quoted(text))

    def abridge(self, unfinished: str) -> str:
        for cell in self._quoted_cell.finditer(unfinished):
            if cell.end() == len(unfinished):
                return '"' + cell["close"]
        return "x" + unfinished[-2:]

    def parse(self, text: str, line: int) -> list[Row | Reject]:
        names, width, has_bad_bytes = self.names, len(self.names), BAD_BYTES in text
        rows: list[Row | Reject] = []
        for offset, cells in split_records(text, self.delimiter, self.padded):
            place = f"{self.path}:{line + offset}"
            if cells is None:
                rows.append(
                    Reject(place, "a quote is not closed, or one inside a quoted cell is not doubled")
                )
            elif len(cells) == width and cells and cells[0].strip() and not has_bad_bytes:
                rows.append(Row(dict(zip_longest(names, cells)), place))  # The usual case, so it goes first.
            elif not (joined := "".join(cells)).strip() and (cells != [""] or width > 1):
                continue  # A blank row. But in a table of one column, "" is an empty text.
            elif has_bad_bytes and BAD_BYTES in joined:
                rows.append(self.undecodable(line + offset))
            elif len(cells) > width and "".join(cells[width:]).strip():
                advice = f"quote any cell that holds {self.delimiter!r}"
                advice += ", or check --delimiter" if self.options.has_flags else ""
                rows.append(Reject(place, f"{len(cells)} cells under a header of {width}; {advice}"))
            else:
                rows.append(Row(dict(zip_longest(names, cells[:width])), place))
        return rows

    @cached_property
    def _quoted_cell(self) -> re.Pattern[str]:
        """A quote that begins a cell, up to the quote that ends the cell or to the end of the text."""
        delimiter = re.escape(self.delimiter)
        begins_cell = rf'(?<![^{delimiter}\r\n]")' + (rf'|(?<={delimiter} ")' if self.padded else "")
        return re.compile(rf'"(?:{begins_cell})[^"]*+(?:""[^"]*+)*(?P<close>"(?=[{delimiter}\r\n])|"?\Z)')

    def _hide_quoted(self, text: str) -> str:
        return self._quoted_cell.sub(lambda cell: "x" * len(cell[0]), text)
