"""CSV and TSV records into rows, with the decision whether a file's quotes are quoting or plain text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

from amxsmall.rows.fields import distinct_names
from amxsmall.rows.quoted import Quoted, Record
from amxsmall.rows.row import Reject, Row
from amxsmall.rows.stream import BAD_BYTES

REPEATED_HEADER = "the header again, as where files have been joined"
SURE_VOTES = 10


@dataclass(frozen=True)
class Delimited(Quoted):
    """A table is either quoted, as RFC 4180 has it, or joined: its cells are as they were, quotes and all.

    Most lines parse the same either way, or fit the header in only one. For the rest, the sign of `votes`
    decides: positive is quoted, and negative is joined.
    """

    votes: int = 0  # Of its first rows, as `count_votes` gives them.

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return distinct_names(self.header)

    def parse(self, text: str, line: int) -> list[Row | Reject]:
        if self.votes >= SURE_VOTES or self.options.quoting or '"' not in text:
            return self.rows(self.records(text), line, BAD_BYTES in text)
        votes = self.votes if self.votes <= -SURE_VOTES else self.votes + self.count_votes(text)
        return self.rows(self._records_by_votes(text, votes), line, BAD_BYTES in text)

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
                    Reject(place, f"{len(cells)} cells under a header of {width}; {self._advice_for(joined)}")
                )
            elif width > 1 and (cells[0].strip('\ufeff"'), *cells[1:width]) == self.header:
                rows.append(Reject(place, REPEATED_HEADER))
            else:
                rows.append(Row(dict(zip_longest(names, cells[:width])), place))
        return rows

    def count_votes(self, text: str) -> int:
        """One up for a row that only a quoting writer would give, and one down for one that none would."""
        if '"' not in text:
            return 0
        votes, n_records, quoted_marks = 0, 0, []
        for _, own, cells in self._records_with_lines(text):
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
        # Where most rows have quotes, the writer may be quoting a whole column.
        if not (self._is_often_joined and 0 < len(quoted_marks) <= n_records / 2):
            return votes
        # Programs differ on which marks call for quotes, but each is consistent.
        harmless = set(self._quoted_cell.sub("", text)) - {self.delimiter, "\r"}
        return votes - sum(map(harmless.issuperset, quoted_marks))

    def _records_by_votes(self, text: str, votes: int) -> Iterator[Record]:
        for start, own, cells in self._records_with_lines(text):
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

    def _advice_for(self, too_wide: str) -> str:
        advice = f"quote any cell that holds {self.delimiter!r}"
        if not self.options.has_flags:
            return advice
        if "\\" in too_wide and '"' in too_wide and self.options.quoting is None:
            return '--quoting backslash reads \\" as Spark writes it'
        return f"{advice}, check --delimiter, or name every column with --columns and --header-line"

    def _could_be_joined(self, lines: Sequence[str]) -> bool:
        """A quoted cell that runs over lines leaves the first or the last short of cells, as a rule."""
        return self._fits(self._split(lines[0])) and self._fits(self._split(lines[-1]))

    def _are_whole_rows(self, lines: Sequence[str]) -> bool:
        """Whether every line fits the header, which is too regular for the lines of one quoted cell."""
        rows = list(filter(None, map(self._split, lines)))
        return len(rows) > 2 and len(self.header) > 1 and all(self._fits(row) and row[0] for row in rows)

    def _is_in_doubt(self, lines: Sequence[str], cells: Sequence[str], votes: int) -> bool:
        """For lines that also fit the header with their quotes as text, which prose may do by chance."""
        if len(lines) == 1 and self._fits(cells):
            return False
        if len(self.header) == 1:
            return votes < 0
        if self._is_often_joined:
            return True
        is_prose = any(self.delimiter + " " in cell for cell in cells)
        return not is_prose and (votes < 0 or len(lines) == 1 or self._are_alike(lines))

    def _are_alike(self, lines: Sequence[str]) -> bool:
        """Whether the first and last lines have blanks and numbers in the same columns, as rows would."""
        first, last = (self._split(line)[: len(self.header)] for line in (lines[0], lines[-1]))
        return all(
            (bool(above), above.isdecimal()) == (bool(below), below.isdecimal())
            for above, below in zip(first, last, strict=True)
        )
