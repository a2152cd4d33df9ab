"""Everything that is settled before the first row is annotated, so that a mistake shows at once."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import islice
from typing import Any, TypeVar

from amxsmall import __version__
from amxsmall.corpus.inputs import Input, Piece, take_shard
from amxsmall.corpus.job import CLASH_ADVICE, Job, Step
from amxsmall.corpus.outputs import plan_destination, refuse_overwriting
from amxsmall.corpus.settings import Model, RunSettings
from amxsmall.corpus.workers import Workers
from amxsmall.errors import DataError, UsageError
from amxsmall.tasks.asking import one_question
from amxsmall.text.rows.fields import PASSAGE_FIELDS, QUESTION_FIELDS, TEXT_FIELDS, choose_field, has_field
from amxsmall.text.rows.paths import find_files
from amxsmall.text.rows.row import Reject, Row

log = logging.getLogger(__name__)
T = TypeVar("T")

PREVIEW_BLOCKS = 4
NOTICEABLE_BYTES = 20_000_000
FILE_OVERHEAD = 256  # Counted for each block of a task, so that a task of tiny files stays small too.


class Plan:
    def __init__(self, model: Model, names: Sequence[str], out: str, settings: RunSettings) -> None:
        kinds = model.annotator.output_fields(settings.prediction)
        files = find_files(names, any_extension=settings.reading.format is not None)
        everything = [Input(file, settings.reading) for file in files]
        sample = _first_rows(everything)
        self.inputs = take_shard(everything, *settings.shard)
        self.destination = plan_destination(out, everything, self.inputs, settings)
        refuse_overwriting(self.destination, names, everything)

        question, question_field = _choose_question(model, sample, settings)
        usual = PASSAGE_FIELDS if model.question_field else TEXT_FIELDS
        text_field = choose_field(
            sample, settings.text, [*filter(None, [model.text_field]), *usual], "--text"
        )
        if text_field == question_field:
            raise UsageError(f"{text_field!r} cannot be both the passage and the question.")
        keep = settings.keep and tuple(
            {choose_field(sample, name, (), "--keep"): 0 for name in settings.keep}
        )
        added: dict[str, str] = {settings.prefix + name: kind for name, kind in kinds.items()}
        self.job = Job(
            model, settings.prediction, text_field, settings.prefix, added, keep, question, question_field
        )
        self._refuse_clash(
            sample[0].place, [name for row in sample for name in row.fields] if keep is None else keep
        )
        self._columns = {input: self._check_columns(input) for input in self.inputs}
        for output in self.destination.outputs:
            output.columns = keep

        stamps = [(input.path, input.stamp) for input in everything]
        self.identity: dict[str, Any] = {
            "version of amxsmall": __version__,
            "model": model.fingerprint,
            "input": hashlib.sha256(ascii(stamps).encode()).hexdigest(),
            "--text": text_field,
            "--question": question,
            "--question-field": question_field,
            "--keep": keep and list(keep),
            "--prefix": settings.prefix,
            "--output-format": settings.output_format,
            "number of shards": settings.shard[1],
            "--shard": settings.shard[0],
        }
        for name, value in (asdict(settings.reading) | asdict(settings.prediction)).items():
            self.identity[f"{name.replace('_', '-')} setting"] = value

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
            for count, piece in enumerate(input.pieces() if number >= position[0] else (), 1):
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
        return list({name: None for names in workers.map(Job.survey, tasks) for name in names})

    def _check_columns(self, input: Input) -> tuple[str, ...] | None:
        """Read one file's header now, not hours into the run."""
        block = next(input.preview())
        columns = block.layout.columns
        for flag, field in ("--text", self.job.text_field), ("--question-field", self.job.question_field):
            is_doubtful = field and columns and field not in columns
            if is_doubtful and (rows := [row for row in block.rows() if isinstance(row, Row)]):
                choose_field(rows, field, (), flag)
        if columns and self.job.keep is None:
            self._refuse_clash(input.path, columns)
        return columns

    def _refuse_clash(self, place: str, names: Iterable[str]) -> None:
        if clashes := self.job.added.keys() & names:
            raise UsageError(f"{place}: the input already has a field {min(clashes)!r}; {CLASH_ADVICE}.")


def _choose_question(
    model: Model, sample: Sequence[Row], settings: RunSettings
) -> tuple[str | None, str | None]:
    """The question for every row, or the field that holds each row's own."""
    if not model.question_field:
        if settings.question is not None or settings.question_field is not None:
            raise UsageError("This model does not answer questions. The shipped model qa does.")
        return None, None
    if settings.question is not None:
        return one_question(settings.question), None
    usual = [model.question_field, *QUESTION_FIELDS]
    if settings.question_field is None and not any(has_field(row.fields, x) for row in sample for x in usual):
        raise UsageError(
            f'{sample[0].place}: the row has no question. Ask one with --question "Who signed it?", '
            "or name each row's own with --question-field."
        )
    return None, choose_field(sample, settings.question_field, usual, "--question-field")


def _first_rows(inputs: Sequence[Input]) -> list[Row]:
    rejects: list[Reject] = []
    for input in inputs:
        for block in islice(input.preview(), PREVIEW_BLOCKS):
            found = block.rows()
            if rows := [row for row in found if isinstance(row, Row)]:
                return rows
            rejects = rejects or [row for row in found if isinstance(row, Reject)]
    if rejects:
        raise DataError(f"{rejects[0].place}: {rejects[0].reason}. No row could be read.")
    raise DataError(f"{inputs[0].path}: no rows.")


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
