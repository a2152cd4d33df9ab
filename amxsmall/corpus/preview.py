"""A look at the start of the inputs, which settles the fields that a run reads and writes."""

from collections.abc import Iterable, Sequence
from itertools import islice

from amxsmall.corpus.inputs import Input
from amxsmall.corpus.job import CLASH_ADVICE, Job
from amxsmall.corpus.settings import Model, RunSettings
from amxsmall.errors import DataError, UsageError
from amxsmall.rows.fields import (
    PASSAGE_FIELDS,
    QUESTION_FIELDS,
    TEXT_FIELDS,
    choose_field,
    has_field,
    tried_first,
)
from amxsmall.rows.row import Reject, Row
from amxsmall.tasks.answering.questions import one_question

PREVIEW_BLOCKS = 4


def first_rows(inputs: Sequence[Input]) -> list[Row]:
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


def job_for(model: Model, sample: Sequence[Row], settings: RunSettings) -> Job:
    kinds = model.annotator.output_fields(settings.prediction)
    added: dict[str, str] = {settings.prefix + name: kind for name, kind in kinds.items()}
    question, question_field = _choose_question(model, sample, settings)
    usual = PASSAGE_FIELDS if model.question_field else TEXT_FIELDS
    text_field = choose_field(sample, settings.text, tried_first(model.text_field, usual), "--text")
    if text_field == question_field:
        raise UsageError(f"{text_field!r} cannot be both the passage and the question.")
    if settings.keep is None:
        keep = None
        _refuse_clash(sample[0].place, (name for row in sample for name in row.fields), added)
    else:
        keep = tuple(dict.fromkeys(choose_field(sample, name, (), "--keep") for name in settings.keep))
        _refuse_clash(sample[0].place, keep, added)
    return Job(model, settings.prediction, text_field, settings.prefix, added, keep, question, question_field)


def checked_columns(input: Input, job: Job) -> tuple[str, ...] | None:
    """Read one file's header now, not hours into the run. None if each row has fields of its own."""
    block = next(input.preview())
    columns = block.layout.columns
    if not columns:
        return columns
    for flag, field in ("--text", job.text_field), ("--question-field", job.question_field):
        if field and field not in columns and (rows := [x for x in block.rows() if isinstance(x, Row)]):
            choose_field(rows, field, (), flag)  # Raises, unless it is nested or spelt another way.
    if job.keep is None:
        _refuse_clash(input.path, columns, job.added)
    return columns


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


def _refuse_clash(place: str, theirs: Iterable[str], ours: Iterable[str]) -> None:
    if clashes := set(theirs) & set(ours):
        raise UsageError(f"{place}: the input already has a field {min(clashes)!r}; {CLASH_ADVICE}.")
