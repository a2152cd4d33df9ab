"""The input files of a run, and the share of them that falls to one shard or to `--limit`."""

import copy
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice, tee

from amxsmall.corpus.storage import absolute
from amxsmall.errors import DataError, UsageError
from amxsmall.rows.blocks import Block, read_blocks
from amxsmall.rows.fields import dotted_names
from amxsmall.rows.locations import STANDARD_STREAM, is_url, stamp, without_query
from amxsmall.rows.options import ReadOptions
from amxsmall.rows.paths import FileName
from amxsmall.rows.row import Reject, Row

PREVIEW_BLOCKS = 4
SEARCHED_BLOCKS = 64
PARALLEL_REQUESTS = 16


@dataclass
class Piece:
    """A block, or where a shard's edge falls inside it, a fraction of its rows."""

    block: Block
    start: float = 0.0
    stop: float = 1.0
    limit: int | None = None

    def rows(self, fields: Collection[str] | None = None) -> list[Row | Reject]:
        rows = self.block.rows(fields)
        return rows[math.ceil(self.start * len(rows)) : math.ceil(self.stop * len(rows))][: self.limit]


class Input:
    def __init__(self, path: str, options: ReadOptions) -> None:
        self.path, self.options = path, options
        self.location = path if path == STANDARD_STREAM else absolute(path)  # For workers elsewhere.
        self.stamp = stamp(path)
        self.is_pipe = self.stamp is None
        self.size = self.stamp[0] if self.stamp else 0
        self.start: float = -math.inf  # The stored bytes that fall to this shard.
        self.stop: float = math.inf
        self.last: tuple[int, int] | None = None  # Where --limit falls: a piece, and how many of its rows.
        self.columns: Sequence[str] | None = None  # The names of all its fields, once they are known.
        self._pipe = tee(read_blocks(path, options), 1)[0] if self.is_pipe else None

    @property
    def is_split(self) -> bool:
        return math.isfinite(self.start) or math.isfinite(self.stop)

    @property
    def is_unchanged(self) -> bool:
        return stamp(self.location) == self.stamp

    def bytes_before(self, offset: float = math.inf) -> int:
        """How many of this shard's stored bytes lie before `offset`."""
        return int(max(min(offset, self.stop, self.size) - max(self.start, 0), 0))

    def preview(self) -> Iterator[Piece]:
        """For a look at the first few. A pipe holds those until `pieces` takes them."""
        return self._pieces(self.blocks())

    def pieces(self, fields: Collection[str] | None = None) -> Iterator[Piece]:
        """With `fields`, the rows may lack all other fields."""
        yield from self._pieces(self._pipe or self.blocks(fields))
        if not self.is_unchanged:
            raise DataError(
                f"{without_query(self.path)} changed while it was being read. Run again with --restart."
            )

    def blocks(self, fields: Collection[str] | None = None) -> Iterator[Block]:
        """Those of the whole file, whatever the shard."""
        if self._pipe:
            return copy.copy(self._pipe)
        return read_blocks(self.path, self.options, fields, location=self.location)

    def _pieces(self, blocks: Iterable[Block]) -> Iterator[Piece]:
        begin = count = 0
        for block in blocks:
            # Neighbouring shards work out the same fraction for the edge between them.
            start, stop = (_fraction(edge, begin, block.offset) for edge in (self.start, self.stop))
            if stop == 0:
                break
            if start < 1:
                if self.last and self.last[0] == count:
                    yield Piece(block, start, stop, self.last[1])
                    break
                yield Piece(block, start, stop)
                count += 1
            begin = block.offset


def open_inputs(files: Sequence[str], options: ReadOptions) -> list[Input]:
    if not any(map(is_url, files)):
        return [Input(file, options) for file in files]
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as threads:  # Each waits for a server to tell its size.
        return list(threads.map(lambda file: Input(file, options), files))


def first_rows(inputs: Sequence[Input]) -> list[Row]:
    """Those that settle the fields that a run reads and writes."""
    rejects: list[Reject] = []
    for input in inputs:
        for block in islice(input.blocks(), PREVIEW_BLOCKS):
            found = block.rows()
            if rows := [row for row in found if isinstance(row, Row)]:
                return rows
            rejects = rejects or [row for row in found if isinstance(row, Reject)]
    if rejects:
        raise DataError(f"{rejects[0].place}: {rejects[0].reason}. No row could be read.")
    raise DataError(f"{without_query(inputs[0].path)}: no rows.")


def rows_with_new_fields(inputs: Sequence[Input], sample: Sequence[Row]) -> Iterator[Row]:
    """A longer look, for a field that JSON gives to only a few rows."""
    seen = {name for row in sample for name in dotted_names(row.fields)}
    per_file = max(SEARCHED_BLOCKS // len(inputs), 1)
    blocks = (block for input in inputs for block in islice(input.blocks(), per_file))
    for block in islice(blocks, SEARCHED_BLOCKS):
        for row in block.rows():
            if isinstance(row, Row) and not seen.issuperset(names := list(dotted_names(row.fields))):
                seen.update(names)
                yield row


def take_first(inputs: Sequence[Input], limit: int) -> list[Input]:
    """The inputs that hold the first `limit` rows, good or bad."""
    for taken, input in enumerate(inputs, 1):
        for number, piece in enumerate(input.preview()):
            if (count := len(piece.rows(()))) >= limit:
                input.last = number, limit
                return list(inputs[:taken])
            limit -= count
    return list(inputs)


def take_shard(inputs: Sequence[Input], index: int, count: int) -> list[Input]:
    """Lay the files end to end, and take one of `count` equal stretches of their bytes."""
    if count == 1:
        return list(inputs)
    if any(input.is_pipe for input in inputs):
        raise UsageError("--shard divides files by their size, and a pipe has none.")
    total = sum(max(input.size, 1) for input in inputs)
    start, stop = total * index // count, total * (index + 1) // count
    taken = []
    for input in inputs:
        size = max(input.size, 1)
        if FileName.of(input.path).compression or input.options.format == "document":
            if start <= size // 2 < stop:  # These cannot be entered in the middle, so they go whole.
                taken.append(input)
        elif max(start, 0) < min(stop, size):
            input.start = start if start > 0 else -math.inf
            input.stop = stop if stop < size else math.inf
            taken.append(input)
        start, stop = start - size, stop - size
    return taken


def _fraction(edge: float, begin: int, end: int) -> float:
    return 0.0 if edge <= begin else 1.0 if edge >= end else (edge - begin) / (end - begin)
