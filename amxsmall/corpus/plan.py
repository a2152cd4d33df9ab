"""Everything that is settled before the first row is annotated, so that a mistake shows at once."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from amxsmall.corpus.inputs import Input, Piece, take_shard
from amxsmall.corpus.job import Job, Step
from amxsmall.corpus.outputs import plan_destination, refuse_overwriting
from amxsmall.corpus.preview import PREVIEW_BLOCKS, checked_columns, first_rows, job_for
from amxsmall.corpus.settings import Model, RunSettings
from amxsmall.corpus.workers import Workers
from amxsmall.rows.paths import find_files

log = logging.getLogger(__name__)
T = TypeVar("T")

NOTICEABLE_BYTES = 20_000_000
FILE_OVERHEAD = 256  # Counted for each block of a task, so that a task of tiny files stays small too.
SHARD_INDEX, SHARD_COUNT = "--shard", "number of shards"  # Keys of a run's identity.


class Plan:
    def __init__(self, model: Model, names: Sequence[str], out: str, settings: RunSettings) -> None:
        files = find_files(names, settings.reading)
        everything = [Input(file, settings.reading) for file in files]
        sample = first_rows(everything)
        self.inputs = take_shard(everything, *settings.shard)
        self.destination = plan_destination(out, everything, self.inputs, settings)
        refuse_overwriting(self.destination.files, names, files)
        self.job = job_for(model, sample, settings)
        self.identity = _identity(self.job, everything, settings)
        self._columns = {input: checked_columns(input, self.job) for input in self.inputs}
        for output in self.destination.outputs:
            output.columns = self.job.keep

    def settle_headers(self, workers: Workers) -> None:
        """A table's header comes first, yet must hold every field of every row."""
        for output in self.destination.outputs:
            if output.format.is_table and output.columns is None:
                names = [name for input in output.inputs for name in self._survey(input, workers)]
                output.columns = tuple(name for name in dict.fromkeys(names) if name not in self.job.added)

    def header(self, index: int) -> bytes:
        output = self.destination.outputs[index]
        return output.format.header([*(output.columns or ()), *self.job.added])

    def tasks(self, position: tuple[int, int], size: int) -> Iterator[list[Step]]:
        """The work from `position` on, in lists of about `size` characters."""
        return _gather(self._steps(position), size, lambda step: step.piece)

    def _steps(self, position: tuple[int, int]) -> Iterator[Step]:
        routes = [
            (i, output, input) for i, output in enumerate(self.destination.outputs) for input in output.inputs
        ]
        bytes_read = 0
        for number, (index, output, input) in enumerate(routes):
            pieces = input.pieces() if number >= position[0] else ()  # A finished file is not opened.
            for count, piece in enumerate(pieces, 1):
                if (number, count) > position:
                    progress = bytes_read + input.bytes_before(piece.block.offset)
                    yield Step(piece, output.format, output.columns, index, (number, count), progress)
            bytes_read += input.bytes_before(input.size)

    def _survey(self, input: Input, workers: Workers) -> Sequence[str]:
        if (columns := self._columns[input]) is not None:
            return columns
        if input.is_pipe:
            return self.job.survey([Piece(block) for block in islice(input.preview(), PREVIEW_BLOCKS)])
        if input.size > NOTICEABLE_BYTES:
            log.info("Reading %s once to find its fields; --keep would spare this.", input.path)
        tasks = _gather(input.pieces(), workers.task_size, lambda piece: piece)
        return list(dict.fromkeys(name for names in workers.map(Job.survey, tasks) for name in names))


def _identity(job: Job, inputs: Sequence[Input], settings: RunSettings) -> dict[str, Any]:
    """All that shapes the output, under the names by which a message can point to a difference."""
    stamps = [(input.path, input.stamp) for input in inputs]
    return {
        "model": job.model.fingerprint,
        "input": hashlib.sha256(ascii(stamps).encode()).hexdigest(),
        "--text": job.text_field,
        "--question": job.question,
        "--question-field": job.question_field,
        "--format": settings.reading.format,
        "--encoding": settings.reading.encoding,
        "--delimiter": settings.reading.delimiter,
        "--header-line": settings.reading.header_line,
        "--precision": settings.prediction.precision,
        "--no-cascade": not settings.prediction.cascade,
        "--min-confidence": settings.prediction.min_confidence,
        "--top-k": settings.prediction.top_k,
        "--keep": None if job.keep is None else list(job.keep),  # As JSON gives it back.
        "--prefix": settings.prefix,
        "--output-format": settings.output_format,
        SHARD_COUNT: settings.shard[1],
        SHARD_INDEX: settings.shard[0],
    }


def _gather(items: Iterable[T], size: int, piece_of: Callable[[T], Piece]) -> Iterator[list[T]]:
    task: list[T] = []
    held = 0
    for item in items:
        task.append(item)
        held += piece_of(item).block.size + FILE_OVERHEAD
        if held >= size:
            yield task
            task, held = [], 0
    if task:
        yield task
