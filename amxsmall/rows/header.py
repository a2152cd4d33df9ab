"""Finding the header and the delimiter of a table from its first lines."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice, pairwise

from amxsmall.errors import DataError
from amxsmall.rows.delimited import Delimited, split_records
from amxsmall.rows.fields import PASSAGE_FIELDS, PROMPT_FIELDS, TEXT_FIELDS, distinct_names, fold
from amxsmall.rows.options import ReadOptions
from amxsmall.rows.stream import BAD_BYTES, TextStream

LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n|)|\r\n?|\n")
DELIMITERS = ",;\t|"
SAMPLE_CHARACTERS = 1 << 17
SAMPLE_RECORDS = 50
USUAL_FIELDS = (*TEXT_FIELDS, *PASSAGE_FIELDS, *PROMPT_FIELDS)


@dataclass
class _Reading:
    """The first lines of a table, as they look under one delimiter."""

    delimiter: str
    line: int  # Of the header, from 0.
    header: list[str]
    below: list[list[str]]
    rival: int | None  # Another line that could be the header.

    @property
    def plausibility(self) -> tuple[bool, bool, float]:
        fitting = sum(len(cells) == len(self.header) for cells in self.below)
        return (
            _names_a_text(self.header, USUAL_FIELDS),
            len(self.header) > 1,
            fitting / max(len(self.below), 1),
        )


def read_header(stream: TextStream, path: str, usual_delimiter: str, options: ReadOptions) -> Delimited:
    """Take everything up to the end of the header from the stream."""
    while stream.line < (options.header_line or 1) and (line := LINE.match(stream.peek(SAMPLE_CHARACTERS))):
        stream.take(line.end())
    delimiters = options.delimiter or usual_delimiter + DELIMITERS.replace(usual_delimiter, "")
    if hint := re.match(r"sep=([^\r\n])(\r\n?|\n)", stream.peek(8)):  # Excel's way to name the delimiter.
        stream.take(hint.end())
        delimiters = options.delimiter or hint[1]

    sample = stream.peek(SAMPLE_CHARACTERS)
    readings = [found for mark in delimiters if (found := _read(sample, mark, bool(options.header_line)))]
    if not readings:
        return Delimited(path, options, delimiters[0], False, ())
    best, *others = sorted(readings, key=lambda reading: reading.plausibility, reverse=True)
    if others and others[0].plausibility == best.plausibility and len(best.header) > 1:
        either = f"{best.delimiter!r} or {others[0].delimiter!r}"
        advice = options.advice("Choose with --delimiter")
        raise DataError(f"{path}: the cells could be separated by {either}. {advice}.")
    if best.rival:
        either = f"{stream.line + best.line} or {stream.line + best.rival}"
        advice = options.advice("Choose with --header-line")
        raise DataError(f"{path}: the header could be on line {either}. {advice}.")

    stream.take(sum(line.end() - line.start() for line in islice(LINE.finditer(sample), best.line)))
    padded = len(best.header) > 1 and all(name.startswith(" ") for name in best.header[1:])
    layout = Delimited(path, options, best.delimiter, padded, ())
    header_line = stream.line
    header = stream.take(layout.first_end(sample := stream.peek(SAMPLE_CHARACTERS)) or len(sample))
    if BAD_BYTES in header:
        raise DataError(f"{path}:{header_line}: {layout.undecodable(header_line).reason}.")
    names = next(split_records(header, best.delimiter, padded))[1] or best.header
    width = max(map(_width, [names, *best.below]))  # A delimiter that ends every line makes no column.
    return Delimited(path, options, best.delimiter, padded, distinct_names(names[:width]))


def looks_like_header(line: str) -> bool:
    return _names_a_text([cell.strip('" ') for cell in re.split(f"[{DELIMITERS}]", line)], USUAL_FIELDS)


def _read(sample: str, delimiter: str, header_is_first: bool) -> _Reading | None:
    records = islice(split_records(sample, delimiter), SAMPLE_RECORDS)
    filled = {line: cells for line, cells in records if cells and _width(cells)}
    if not filled:
        return None
    header = min(filled) if header_is_first else _header_line(filled)
    below = [cells for line, cells in filled.items() if line > header]
    is_sure = header_is_first or _names_a_text(filled[header])
    return _Reading(delimiter, header, filled[header], below, None if is_sure else _second_header(filled))


def _header_line(records: dict[int, list[str]]) -> int:
    """The first full row, as titles and notes are narrower than the table or have gaps."""
    widths = Counter(map(_width, records.values()))
    width = max(widths, key=lambda width: (widths[width], width))
    # The first cell may be blank, as over the index column that pandas writes.
    full = [line for line, cells in records.items() if _width(cells) >= width and all(cells[1:width])]
    first_full = min(full or records)
    # A header can have gaps too. It gives itself away by naming a text field.
    named = [line for line, cells in records.items() if line <= first_full and _names_a_text(cells)]
    return max(named, default=first_full)


def _second_header(records: dict[int, list[str]]) -> int | None:
    """Notes as wide as the table pass for its first rows, but for the one blank line that ends them."""
    after_gaps = [
        line for above, line in pairwise(records) if line - above > 1 + "".join(records[above]).count("\n")
    ]
    return after_gaps[0] if len(after_gaps) == 1 and _names_a_text(records[after_gaps[0]]) else None


def _names_a_text(cells: list[str], names: tuple[str, ...] = TEXT_FIELDS) -> bool:
    """The default is the narrower list, since a note above a table may well begin with "Question"."""
    return any(fold(cell[:40]).strip('"') in names for cell in cells)


def _width(cells: list[str]) -> int:
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)
