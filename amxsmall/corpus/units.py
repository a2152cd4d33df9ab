"""A unit is a few outputs with a checkpoint of their own, so that any one process can write them alone."""

import heapq
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from amxsmall.corpus.inputs import PREVIEW_BLOCKS, Input, Piece
from amxsmall.corpus.job import Job, Step
from amxsmall.corpus.outputs import Output, Target
from amxsmall.corpus.workers import Workers
from amxsmall.rows.locations import without_query

log = logging.getLogger(__name__)
T = TypeVar("T")

UNIT_BYTES = 1 << 19  # Smaller files share a unit, and so share its checkpoints and the model's batches.
FILE_OVERHEAD = 256  # Counted for each file or block, so that a group of tiny ones stays small too.
NOTICEABLE_BYTES = 20_000_000
BUSY_SHARE = 0.75


@dataclass
class Unit:
    number: int
    outputs: list[Output]

    @property
    def inputs(self) -> list[Input]:
        return [input for output in self.outputs for input in output.inputs]

    @property
    def size(self) -> int:
        return sum(input.bytes_before() for input in self.inputs)

    def settle_headers(self, workers: Workers, first: int = 0) -> None:
        for output in self.outputs[first:]:
            for target in output.targets:
                settle_header(target, output.inputs, workers)

    def tasks(self, position: tuple[int, int], workers: Workers) -> Iterator[list[Step]]:
        """The work from `position` on."""
        fields = None if workers.job.chain.keep is None else workers.job.named_fields
        return _gather(self._steps(position, fields), workers.task_size, lambda step: _size(step.piece))

    def _steps(self, position: tuple[int, int], fields: Sequence[str] | None) -> Iterator[Step]:
        routes = [(i, output, input) for i, output in enumerate(self.outputs) for input in output.inputs]
        bytes_read = 0
        for number, (index, output, input) in enumerate(routes):
            pieces = input.pieces(fields) if number >= position[0] else ()  # A finished file is not opened.
            for count, piece in enumerate(pieces, 1):
                if (number, count) > position:
                    progress = bytes_read + input.bytes_before(piece.block.offset)
                    yield Step(
                        piece, output.kept, output.dropped, self.number, index, (number, count), progress
                    )
            bytes_read += input.bytes_before()


def into_units(outputs: Sequence[Output], unit_bytes: float) -> list[Unit]:
    """Stored runs count on this division, so it depends on nothing but the inputs and `unit_bytes`."""

    def size(output: Output) -> int:
        return FILE_OVERHEAD + sum(input.bytes_before() for input in output.inputs)

    return [Unit(*numbered) for numbered in enumerate(_gather(outputs, unit_bytes, size))]


def suits_whole_units(units: Sequence[Unit], workers: Workers) -> bool:
    """Whether the workers would stay busy if each took whole units."""
    if len(units) < workers.fewest_units or any(input.is_pipe for unit in units for input in unit.inputs):
        return False
    loads = [0] * workers.count
    for unit in units:
        heapq.heapreplace(loads, loads[0] + unit.size)
    return sum(loads) >= BUSY_SHARE * workers.count * max(loads)


def settle_header(target: Target, inputs: Sequence[Input], workers: Workers) -> None:
    """A table's header comes first, yet must hold every field of every row."""
    if target.format.is_table and target.columns is None:
        for input in inputs:
            if input.columns is None:
                input.columns = _survey(input, workers)
        names = dict.fromkeys(name for input in inputs for name in input.columns or ())
        target.columns = tuple(name for name in names if name not in workers.job.chain.added)


def _survey(input: Input, workers: Workers) -> list[str]:
    if input.is_pipe:
        return workers.job.survey(list(islice(input.preview(), PREVIEW_BLOCKS)))
    if input.size > NOTICEABLE_BYTES and not input.last:
        log.info("Reading %s once to find its fields; --keep would spare this.", without_query(input.path))
    tasks = _gather(input.pieces(), workers.task_size, _size)
    return list(dict.fromkeys(name for names in workers.map(Job.survey, tasks) for name in names))


def _size(piece: Piece) -> int:
    return piece.block.size + FILE_OVERHEAD


def _gather(items: Iterable[T], size: float, size_of: Callable[[T], int]) -> Iterator[list[T]]:
    group: list[T] = []
    held = 0
    for item in items:
        group.append(item)
        held += size_of(item)
        if held >= size:
            yield group
            group, held = [], 0
    if group:
        yield group
