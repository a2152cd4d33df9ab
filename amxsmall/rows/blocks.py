"""Cutting a file into blocks of whole rows.

Cutting is far cheaper than parsing, so one process can cut for many that parse. The cuts depend only on the
file, which lets a resumed run find its place by counting blocks.
"""

import logging
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from amxsmall.errors import DataError
from amxsmall.rows.compression import decompressed_chunks
from amxsmall.rows.conll import Conll
from amxsmall.rows.header import SAMPLE_CHARACTERS, looks_like_header, read_header
from amxsmall.rows.json_layouts import JsonArray, JsonLines, JsonObjects, is_indented
from amxsmall.rows.layouts import FastText, Lines, WholeFile, WholeFileWithLabel
from amxsmall.rows.locations import STANDARD_STREAM, is_url, open_input, without_query
from amxsmall.rows.options import MAX_ROW_CHARACTERS, ReadOptions
from amxsmall.rows.parquet import ParquetLayout, read_batches
from amxsmall.rows.paths import FileName
from amxsmall.rows.row import SOURCE_COLUMNS, Parsed, Reject, Row, with_source
from amxsmall.rows.stream import TextStream, count_line_ends
from amxsmall.rows.wet import WET_COLUMNS, read_wet
from amxsmall.rows.workbook import read_sheet

log = logging.getLogger(__name__)

BLOCK_SIZE = 1 << 18


@dataclass(frozen=True)
class WithSource:
    """Another layout, whose rows also say where they are from."""

    layout: Lines | Parsed

    @property
    def columns(self) -> tuple[str, ...] | None:
        return self.layout.columns and (*self.layout.columns, *SOURCE_COLUMNS)

    def parse(self, content: Any, line: int) -> list[Row | Reject]:
        return list(map(with_source, self.layout.parse(content, line)))


@dataclass
class Block:
    layout: Lines | ParquetLayout | Parsed | WithSource
    line: int
    content: Any  # Text, an Arrow batch, a list of rows, or the Reject that stands for what was not read.
    offset: int  # Roughly how many of the file's stored bytes lie before the block's end.

    @property
    def size(self) -> int:
        if isinstance(self.content, list):
            return sum(map(_characters, self.content))
        return len(self.content) if isinstance(self.content, str) else getattr(self.content, "nbytes", 0)

    def rows(self, fields: Collection[str] | None = None) -> list[Row | Reject]:
        """Given `fields`, the rows may lack all others."""
        if isinstance(self.content, Reject):
            return [self.content]
        if isinstance(self.layout, ParquetLayout):
            return self.layout.parse(self.content, self.line, fields)
        return self.layout.parse(self.content, self.line)


def read_blocks(
    path: str, options: ReadOptions, fields: Collection[str] | None = None, location: str | None = None
) -> Iterator[Block]:
    """Every file gives at least one block, so that even an empty table tells its columns.

    Given `fields`, the blocks may lack all others. `location` is where to open it, if not at `path`.
    """
    name = FileName.of(path)
    format = options.format or name.format
    if format is None and name.extension:
        advice = options.advice("Name the format with --format")
        raise DataError(f"{path}: the extension {name.extension} is unknown. {advice}.")
    shown = "<stdin>" if path == STANDARD_STREAM else without_query(path)
    with open_input(location or path, in_order=format not in ("parquet", "xlsx")) as file:
        if format == "parquet":
            yield from (Block(*batch) for batch in read_batches(file, shown, options, fields, BLOCK_SIZE))
            return
        layout, contents = _open_contents(file, shown, format, name.compression, options)
        # A workbook is not read in order, so it is all taken to lie at its first byte.
        has_offsets = format != "xlsx" and (is_url(path) or file.seekable())
        described = WithSource(layout) if options.with_source else layout
        for line, content in contents:
            yield Block(described, line, content, file.tell() if has_offsets else 0)


def _open_contents(
    file: BinaryIO, path: str, format: str | None, compression: str, options: ReadOptions
) -> tuple[Lines | Parsed, Iterator[tuple[int, Any]]]:
    """The layout, and the first line and the content of each block."""
    if format == "xlsx":
        columns, rows = read_sheet(file, path, options)
        return Parsed(path, columns), _gather(rows)
    chunks = decompressed_chunks(file, path, compression)
    if format == "wet":
        return Parsed(path, WET_COLUMNS), _gather(read_wet(chunks, path))
    stream = TextStream(chunks, options)
    layout = _read_layout(stream, path, format, options)
    return layout, _cut(stream, layout)


def _gather(rows: Iterator[Row | Reject]) -> Iterator[tuple[int, list[Row | Reject]]]:
    held, size, first = [], 0, 1
    for row in rows:
        held.append(row)
        if (size := size + _characters(row)) >= BLOCK_SIZE:
            yield first, held
            held, size, first = [], 0, first + len(held)
    if held or first == 1:
        yield first, held


def _characters(row: Row | Reject) -> int:
    values = row.fields.values() if isinstance(row, Row) else [row.reason]
    return sum(len(value or "") + 1 for value in values)


def _read_layout(stream: TextStream, path: str, format: str | None, options: ReadOptions) -> Lines:
    head = stream.peek(4096)
    if "\0" in head[:6] and format not in ("document", "folders"):
        advice = options.advice("If it is text, name its encoding: --encoding utf-16")
        raise DataError(f"{path}: not {options.encoding} text. {advice}.")
    if format is None:
        is_table = options.delimiter or options.columns or looks_like_header(re.split("[\r\n]", head)[0])
        format = "jsonl" if re.match(r"\s*(\[\s*)?\{", head) else "csv" if is_table else "text"
        chooser = "--format" if options.has_flags else "an extension"
        log.info("Reading %s as %s; %s chooses another.", path, format, chooser)
    if format in ("csv", "tsv"):
        return read_header(stream, path, "," if format == "csv" else "\t", options)
    if format in ("json", "jsonl"):
        # Each of the two extensions is often given to the other format.
        if opening := re.match(r"\s*\[" if format == "json" else r"\s*\[(?=\s*\{)", head):
            stream.take(opening.end())
            return JsonArray(path, options)
        return (JsonObjects if is_indented(head) else JsonLines)(path, options)
    if format == "conll":
        return Conll.of(stream.peek(SAMPLE_CHARACTERS), path, options)
    if format in ("document", "folders"):
        return (WholeFile if format == "document" else WholeFileWithLabel)(path, options)
    # Among lines that end in LF a lone CR is text, as it is to wc and sed. CR CR LF is a CRLF written twice.
    # An LF that only ends the file tells nothing, since editors add one.
    before, _, after = stream.peek(BLOCK_SIZE + 1).partition("\n")
    stream.cr_ends_lines = not after or before.endswith("\r\r")
    return (FastText if format == "fasttext" else Lines)(path, options, cr_ends_lines=stream.cr_ends_lines)


def _cut(stream: TextStream, layout: Lines) -> Iterator[tuple[int, str | Reject]]:
    size = BLOCK_SIZE
    while len(window := stream.peek(size)) >= BLOCK_SIZE:
        line = stream.line
        # A widened window gives only the long row, so that the blocks after it are of the usual size.
        if end := layout.last_end(window) if size == BLOCK_SIZE else layout.first_end(window):
            yield line, stream.take(end)
            size = BLOCK_SIZE
        elif len(window) < size:
            break
        elif size <= MAX_ROW_CHARACTERS:
            size = min(4 * size, MAX_ROW_CHARACTERS + 1)
        elif end := layout.stray_end(window):
            yield line, stream.take(end)
            size = BLOCK_SIZE
        else:
            line += count_line_ends(window[: len(window) - len(window.lstrip())])
            del window
            more_follows = _skip_row(stream, layout)
            reason = f"the row is longer than the limit of {MAX_ROW_CHARACTERS:,} characters"
            if not more_follows and (stream.line > line + 1 or isinstance(layout, JsonArray)):
                reason += " and never ends, so the rest of the file is unread"
            elif stream.line > line + 1:
                reason += f", and runs on to line {stream.line - 1}"
            yield line, Reject(f"{layout.path}:{line}", reason)
            if not more_follows:
                return
            size = BLOCK_SIZE

    damage = stream.damage
    if type(layout) is JsonArray and not window.rstrip().endswith("]"):
        damage = damage or "the JSON array has no closing bracket, so the file may be cut short"
    end = layout.last_end(window) if stream.damage else len(window)
    if end or not damage:
        yield stream.line, stream.take(end)
    if damage:
        yield stream.line, Reject(f"{layout.path}:{stream.line}", damage)


def _skip_row(stream: TextStream, layout: Lines) -> bool:
    """Pass over one row without holding it. Returns whether it ended before the file did."""
    passed = ""
    while window := stream.peek(BLOCK_SIZE):
        if end := layout.first_end(passed + window):
            stream.take(end - len(passed))
            return True
        passed = layout.abridge(passed + stream.take(len(window)))
    return False
