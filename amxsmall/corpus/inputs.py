"""The input files of a run, and the share of them that falls to one shard."""

import copy
import math
import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import tee

from amxsmall.errors import DataError, UsageError
from amxsmall.rows.blocks import Block, read_blocks
from amxsmall.rows.options import ReadOptions
from amxsmall.rows.paths import STANDARD_STREAM, FileName
from amxsmall.rows.row import Reject, Row


@dataclass
class Piece:
    """A block, or where a shard's edge falls inside it, a fraction of its rows."""

    block: Block
    start: float = 0.0
    stop: float = 1.0

    def rows(self) -> list[Row | Reject]:
        rows = self.block.rows()
        return rows[math.ceil(self.start * len(rows)) : math.ceil(self.stop * len(rows))]


class Input:
    def __init__(self, path: str, options: ReadOptions) -> None:
        self.path, self.options = path, options
        self.stamp = _stamp(path)
        self.is_pipe = self.stamp is None
        self.size = self.stamp[0] if self.stamp else 0
        self.start: float = -math.inf  # The stored bytes that fall to this shard.
        self.stop: float = math.inf
        self._pipe = tee(read_blocks(path, options), 1)[0] if self.is_pipe else None

    @property
    def is_split(self) -> bool:
        return math.isfinite(self.start) or math.isfinite(self.stop)

    def bytes_before(self, offset: float) -> int:
        """How many of this shard's stored bytes lie before `offset`."""
        return int(max(min(offset, self.stop, self.size) - max(self.start, 0), 0))

    def preview(self) -> Iterator[Block]:
        """The blocks, for a look at the first few. A pipe holds those until `pieces` takes them."""
        return copy.copy(self._pipe) if self._pipe else read_blocks(self.path, self.options)

    def pieces(self) -> Iterator[Piece]:
        begin = 0
        for block in self._pipe or read_blocks(self.path, self.options):
            # Neighbouring shards work out the same fraction for the edge between them.
            start, stop = (_fraction(edge, begin, block.offset) for edge in (self.start, self.stop))
            if stop == 0:
                break
            if start < 1:
                yield Piece(block, start, stop)
            begin = block.offset
        if _stamp(self.path) != self.stamp:
            raise DataError(f"{self.path} changed while it was being read. Run again with --restart.")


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


def _stamp(path: str) -> tuple[int, int] | None:
    """What changes when a file does. A pipe has nothing of the kind."""
    if path == STANDARD_STREAM or not stat.S_ISREG((status := os.stat(path)).st_mode):
        return None
    return status.st_size, status.st_mtime_ns
