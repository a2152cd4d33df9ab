"""Sniffing a table: finding its header and its delimiter from the first lines."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice, pairwise

from amxsmall.errors import DataError
from amxsmall.rows.delimited import SURE_VOTES, Delimited
from amxsmall.rows.fields import (
    NO_HEADER_ADVICE,
    PASSAGE_FIELDS,
    PROMPT_FIELDS,
    TEXT_FIELDS,
    fold,
    is_sentence,
)
from amxsmall.rows.layouts import LINE
from amxsmall.rows.options import MAX_ROW_CHARACTERS, ReadOptions
from amxsmall.rows.quoted import Record
from amxsmall.rows.stream import BAD_BYTES, TextStream

log = logging.getLogger(__name__)

DELIMITERS = ",;\t|"
SAMPLE_CHARACTERS = 1 << 17
SAMPLE_RECORDS = 50
UNNAMED_CHARACTERS = 1 << 22  # How far to look for a value in a last column that has no name.
USUAL_FIELDS = (*TEXT_FIELDS, *PASSAGE_FIELDS, *PROMPT_FIELDS)
OTHER_USUAL_FIELDS = ("id", "label", "labels", "category", "class", "intent", "topic", "name", "description")
NOTE_MARKS = ("#", "```", "~~~")  # A comment, or the fence around a table that was copied from a chat.

Records = dict[int, list[str]]  # The cells of each record that is not blank, by its line.


@dataclass
class TableHead:
    """The first lines of a table, as they look under one delimiter."""

    line: int  # Of the header, from 0.
    header: list[str]
    below: list[list[str]]
    is_titled: bool = False  # Lines above the header are left out.
    other_line: int | None = None  # Another line that could be the header.
    records: Records = field(default_factory=dict)

    @classmethod
    def of(cls, records: Iterable[Record], options: ReadOptions) -> "TableHead | None":
        first = islice(records, SAMPLE_RECORDS)
        filled = {line: cells for line, cells in first if isinstance(cells, list) and _width(cells)}
        if not filled:
            return None
        if options.columns and not options.header_line:
            return cls(-1, list(options.columns), list(filled.values()))
        line, other_line = (min(filled), None) if options.header_line else _header_line(filled)
        header = list(options.columns or filled[line])
        return cls(line, header, _below(line, filled), line > min(filled), other_line, filled)

    @property
    def plausibility(self) -> tuple[bool, bool, bool, bool, float]:
        fitting = sum(len(cells) == len(self.header) for cells in self.below)
        is_named, is_split = names_a_text(self.header, USUAL_FIELDS), len(self.header) > 1
        is_regular = is_split and 0 < fitting == len(self.below)
        is_first = not self.is_titled
        share = fitting / max(len(self.below), 1)
        return is_first and is_named and is_split, is_first and is_regular, is_named, is_split, share

    def has_as_a_row(self, line: int) -> bool:
        """Whether that line fits a table that begins on the first line, and that most lines fit."""
        fits = len(self.records.get(line, ())) == len(self.header) > 1
        return fits and not self.is_titled and self.plausibility[-1] > 0.5

    def confirm(self, path: str, first_line: int, options: ReadOptions) -> None:
        """Refuse a header that is in doubt, and tell of one that leaves lines out."""
        if self.other_line is not None:
            either = " or ".join(str(first_line + line) for line in sorted([self.line, self.other_line]))
            advice = options.advice("Choose with --header-line")
            raise DataError(f"{path}: the header could be on line {either}. {advice}.")
        if not (options.header_line or options.columns) and self._is_a_row():
            advice = options.advice(
                f"{NO_HEADER_ADVICE}, or insist with --header-line {first_line + self.line}"
            )
            raise DataError(f"{path}: there seems to be no header. {advice}.")
        if self.is_titled:
            log_once(
                f"{path}: the header is on line {first_line + self.line}, and what is above is left out."
            )

    def names(self, rows: Iterable[Sequence[str]]) -> tuple[str, ...]:
        """A delimiter that ends every line makes no column."""
        width = _width(self.header)
        if width < len(self.header):
            width = max([width, *map(_width, rows)])
        return tuple(self.header[:width])

    def _is_a_row(self) -> bool:
        """A first line with "review" in it looks like a header. If "review" recurs below, it is a label."""
        usual = [index for index, name in enumerate(self.header) if names_a_text([name], USUAL_FIELDS)]
        recurs = all(self.header[index] in _column(self.header, self.below, index) for index in usual)
        return bool(usual) and recurs and any(map(is_sentence, self.header))


def read_header(stream: TextStream, path: str, usual_delimiter: str, options: ReadOptions) -> Delimited:
    """Take everything up to the end of the header from the stream."""
    # Where the first line ends in LF, a lone CR is text, which pandas and the csv module leave unquoted.
    stream.cr_ends_lines = re.match(r"[^\r\n]*+\r(?!\n)", _sample(stream)) is not None
    while stream.line < (options.header_line or 1) and (line := LINE.match(stream.peek(SAMPLE_CHARACTERS))):
        stream.take(line.end())
    delimiters = options.delimiter or usual_delimiter + DELIMITERS.replace(usual_delimiter, "")
    if hint := re.match(r"sep=([^\r\n])(\r\n?|\n)", stream.peek(8)):  # Excel's way to name the delimiter.
        stream.take(hint.end())
        delimiters = options.delimiter or hint[1]

    sample = _sample(stream)
    layouts = [Delimited(path, options, mark, cr_ends_lines=stream.cr_ends_lines) for mark in delimiters]
    tops = [
        (layout, top) for layout in layouts if (top := TableHead.of(_first_records(layout, sample), options))
    ]
    if not tops:
        return replace(layouts[0], header=options.columns or ())
    (layout, top), *others = sorted(tops, key=lambda pair: pair[1].plausibility, reverse=True)
    is_split = len(top.header) > 1 and not (options.columns and not top.plausibility[-1])
    # What looks like a header under a title may be a row with a list in one cell, such as "news,review".
    rivals = [
        other.delimiter
        for other, head in others
        if (is_split and head.plausibility == top.plausibility)
        or (top.is_titled and head.has_as_a_row(top.line))
    ]
    if rivals:
        either = f"{layout.delimiter!r} or {rivals[0]!r}"
        advice = options.advice("Choose with --delimiter")
        raise DataError(f"{path}: the cells could be separated by {either}. {advice}.")
    top.confirm(path, stream.line, options)

    if top.line >= 0:
        stream.take(sum(map(len, layout.lines(sample)[: top.line])))
        layout = _take_header(stream, layout, top)
    further = layout.records(stream.peek(UNNAMED_CHARACTERS)) if not top.header[-1].strip() else ()
    layout = replace(layout, header=top.names(cells for _, cells in further if isinstance(cells, list)))
    return replace(layout, votes=layout.votes or layout.count_votes(_sample(stream)))


def looks_like_header(line: str) -> bool:
    return names_a_text([cell.strip('" ') for cell in re.split(f"[{DELIMITERS}]", line)], USUAL_FIELDS)


def _sample(stream: TextStream) -> str:
    """A few whole lines at least, however long they are."""
    size = SAMPLE_CHARACTERS
    while len(sample := stream.peek(size)) == size:
        if sample.count("\n") > 3 or sample.count("\r") > 3 or size > MAX_ROW_CHARACTERS:
            return sample[: max(sample.rfind("\n"), sample.rfind("\r", 0, -1)) + 1] or sample
        size *= 4
    return sample


def _first_records(layout: Delimited, sample: str) -> Iterator[Record]:
    """A first line with a stray quote may still be the header, and the next must not take its place."""
    for line, cells in layout.records(sample):
        is_stray = line == 0 and isinstance(cells, str)
        yield line, layout.lines(sample)[0].rstrip("\r\n").split(layout.delimiter) if is_stray else cells


def _take_header(stream: TextStream, layout: Delimited, top: TableHead) -> Delimited:
    padded = len(top.header) > 1 and all(name.startswith(" ") for name in top.header[1:])
    layout, line, sample = replace(layout, padded=padded), stream.line, _sample(stream)
    lines, ((_, cells), *rest) = layout.lines(sample), islice(layout.records(sample), 2)
    written = stream.take(sum(map(len, lines[: rest[0][0] if rest else None])))
    if BAD_BYTES in written:
        raise DataError(f"{layout.path}:{line}: {layout.undecodable(line).reason}.")
    if isinstance(cells, list) and not layout.options.columns:
        top.header = cells
    return replace(layout, votes=SURE_VOTES if written.count('"') > "".join(cells).count('"') else 0)


def _header_line(records: Records) -> tuple[int, int | None]:
    """The header's line, and another that could as well be.

    Titles and notes are narrower than the table or have gaps. But so may a header, so the first line is
    passed over only for a line that shows itself to be one.
    """
    first, widths = min(records), Counter(map(_width, records.values()))
    width = max(widths, key=lambda width: (widths[width], width))
    # The first cell may be blank, as over the index column that pandas writes.
    full = [line for line, cells in records.items() if _width(cells) >= width and all(cells[1:width])]
    is_named = names_a_text(records[first])
    if first in full:
        return first, None if is_named else _second_header(records)

    top = {line: cells for line, cells in records.items() if line <= min(full, default=line)}
    wide = [
        line
        for line, cells in top.items()
        if len(cells) >= width and sum(map(bool, cells)) + _is_over_an_index(line, records) > 1
    ]
    signs = {line: _signs_of_header(line, records) for line in wide if line != first}
    best = max(signs, key=lambda line: signs[line], default=first)
    if best == first or signs[best] < 0:
        return first, None
    has_usual_name = names_a_text(records[best], OTHER_USUAL_FIELDS)
    if first in wide:  # As likely as not, a header with a gap.
        is_sure = signs[best] >= 2 and best in _after_gaps(records)
        is_better_named = has_usual_name and not names_a_text(records[first], OTHER_USUAL_FIELDS)
        if (is_sure or (signs[best] >= 1 and is_better_named)) and not is_named:
            return best, None
        return first, best if signs[best] >= 1 + is_named else None
    if is_named and not names_a_text(records[best]):
        return first, None
    is_padded_name = is_named and len(records[first]) >= width
    is_like_a_name = is_padded_name or re.fullmatch("[a-z0-9_]+", records[first][0]) is not None
    is_a_note = len(records[first]) < width and records[first][0].startswith(NOTE_MARKS)
    return best, None if signs[best] + is_a_note + has_usual_name >= 1 + is_like_a_name else first


def _signs_of_header(line: int, records: Records) -> int:
    """How much more like a header than like a row this line is."""
    cells, below = records[line], _below(line, records)
    columns = [(cell, _column(cells, below, index)) for index, cell in enumerate(cells) if cell.strip()]
    if any(map(is_sentence, cells)):  # Most likely a row, but a survey has its questions for names.
        over_numbers = [cell for cell, values in columns if values and all(map(_is_number, values))]
        stands_out = bool(over_numbers) and not any(map(_is_missing, over_numbers))
    else:
        stands_out = _is_over_an_index(line, records) or any(_stands_out(*x) for x in columns if x[1])
    blends_in = any(
        cell in values or (_is_number(cell) and any(map(_is_number, values))) for cell, values in columns
    )
    return names_a_text(cells, USUAL_FIELDS) + stands_out + (line in _after_gaps(records)) - 2 * blends_in


def _stands_out(cell: str, values: list[str]) -> bool:
    """Whether a cell looks like a name: a word above numbers, sentences or labels that it is not among."""
    if _is_number(cell):
        return False
    are_labels = 4 * len(set(values)) <= len(values) and cell not in values
    return are_labels or all(map(_is_number, values)) or 2 * sum(map(is_sentence, values)) > len(values)


def _is_over_an_index(line: int, records: Records) -> bool:
    """pandas and R leave a blank over the column in which they number the rows."""
    index = [cells[0] for cells in _below(line, records)]
    is_numbered = bool(index) and all(map(str.isdecimal, index)) and len(set(index)) == len(index)
    return is_numbered and not records[line][0]


def _is_missing(cell: str) -> bool:
    return fold(cell) in ("-", "?", "na", "n/a", "nan", "none", "null", "unknown")


def _second_header(records: Records) -> int | None:
    """Notes as wide as the table look like rows. A header just after the only blank line gives them away."""
    after_gaps = _after_gaps(records)
    return after_gaps[0] if len(after_gaps) == 1 and names_a_text(records[after_gaps[0]]) else None


def _after_gaps(records: Records) -> list[int]:
    pairs = pairwise(records)
    return [line for above, line in pairs if line - above > 1 + "".join(records[above]).count("\n")]


def _below(header: int, records: Records) -> list[list[str]]:
    return [cells for line, cells in records.items() if line > header]


def _column(header: list[str], below: list[list[str]], index: int) -> list[str]:
    return [cells[index] for cells in below if any(cells[index : index + 1]) and cells != header]


def names_a_text(cells: list[str], names: tuple[str, ...] = TEXT_FIELDS) -> bool:
    """The default is the narrower list, since a note above a table may well begin with "Question"."""
    return any(fold(cell[:40]).strip('"') in names for cell in cells)


def _is_number(cell: str) -> bool:
    return re.fullmatch(r"\s*[-+]?\d[\d.,:/ -]*", cell) is not None


def _width(cells: Sequence[str]) -> int:
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


@lru_cache(maxsize=4096)
def log_once(message: str) -> None:
    """A run opens each file several times."""
    log.info("%s", message)
