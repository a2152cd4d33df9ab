"""Labelled rows from files, and which task they ask for."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, NamedTuple

from amxsmall.errors import DataError
from amxsmall.rows.cells import with_numbers
from amxsmall.rows.fields import TEXT_FIELDS, choose_field, fold, has_field, tried_first
from amxsmall.rows.labelled.compact import repack
from amxsmall.rows.labelled.reader import labelled_rows
from amxsmall.rows.options import NO_FLAGS, ReadOptions
from amxsmall.rows.paths import Inputs, input_names
from amxsmall.rows.reader import Row, errors_at
from amxsmall.tasks import trainable
from amxsmall.tasks.loading import task_named
from amxsmall.tasks.shared.inputs import InputFields, as_names, choose_fields
from amxsmall.tasks.shared.row_weights import is_weight
from amxsmall.tasks.shared.task import Column, Fields

_FLAGS = {"text": "--text", "label": "--label", "question": "--question-field", "weight": "--weight"}
MODEL_LABELLED = "model-labelled"


@dataclass(frozen=True)
class Examples:
    task: str
    fields: Fields
    texts: list[Any]  # Strings, or (passage, question).
    answers: list[Any]  # As the task's `fit` takes them.
    fit_arguments: dict[str, list[Any]]  # Such as a teacher's probabilities.
    teacher: str | None  # Who gave the answers, if every row says that a model did.
    weights: list[float] | None = None
    places: list[str] = field(default_factory=list)  # Of the rows, as "file:line", if they were asked for.


class Question(NamedTuple):
    context: str
    question: str
    answers: tuple[str, ...]  # Alternatives. There are none if the context does not hold the answer.


def read_examples(
    files: Sequence[str],
    options: ReadOptions,
    named: Fields,
    likely: Fields,
    task: str | None = None,
    *,
    with_places: bool = False,
) -> Examples:
    """`named` fields must be there. `likely` ones are tried before the usual names."""
    found = _examples(files, options, named, likely, task, with_places)
    repack([found.texts, found.answers, found.weights or [], found.places, *found.fit_arguments.values()])
    return found


def _examples(
    files: Sequence[str],
    options: ReadOptions,
    named: Fields,
    likely: Fields,
    task: str | None,
    with_places: bool,
) -> Examples:
    rows = _rows(files, options, named, likely, task)
    flags = _FLAGS if options.has_flags else {}
    weight, weights = _weight_field(rows, named, likely), None
    if weight:
        rows, weights = _weighed(Column(rows, weight, options))
    if task is None:
        task, found = _claimed(rows, options, named)
        likely = replace(likely, label=likely.label or found)
    kind = task_named(task)

    chosen = {}
    for role in kind.reads:
        role = replace(role, trained_on=as_names(getattr(likely, role.name)))
        chosen[role.name] = choose_fields(role, rows, getattr(named, role.name), flags.get(role.name))
    label = kind.answer_field(
        rows, named.label, tried_first(likely.label, kind.answer_fields), flags.get("label")
    )
    column = Column(rows, label, options)
    _check_apart(chosen | {"label": (label,), "weight": as_names(weight)}, column.file)

    inputs, texts = InputFields(chosen["text"], *chosen.get("question", ())), []
    for row in rows:
        with errors_at(row):
            texts.append(inputs.read(row.fields))
    text = inputs.text[0] if len(inputs.text) == 1 else list(inputs.text)
    fields = Fields(text, label, inputs.question_field, weight)
    return Examples(
        task,
        fields,
        texts,
        kind.answers(column, texts),
        kind.fit_arguments(column),
        _teacher(rows),
        weights,
        column.places if with_places else [],
    )


def read_questions(files: Inputs) -> list[Question]:
    """Question rows whose fields have the usual names."""
    examples = read_examples(input_names(files), NO_FLAGS, Fields(), Fields(), trainable()["answers"])
    return [
        Question(context, question, tuple(answer.text for answer in answers))
        for (context, question), answers in zip(examples.texts, examples.answers, strict=True)
    ]


def _rows(
    files: Sequence[str], options: ReadOptions, named: Fields, likely: Fields, task: str | None
) -> list[Row]:
    tasks = [task] if task else trainable().values()
    usual = [x for name in tasks for x in task_named(name).answer_fields]
    texts = as_names(named.text) or [*as_names(likely.text), *TEXT_FIELDS]
    return labelled_rows(
        files, options, texts, named.label, tried_first(likely.label, usual), named.weight or likely.weight
    )


def _weight_field(rows: Sequence[Row], named: Fields, likely: Fields) -> str | None:
    is_there = likely.weight and any(has_field(row.fields, likely.weight) for row in rows)
    name = named.weight or (likely.weight if is_there else None)
    return name and choose_field(rows, name, (), _FLAGS["weight"])


def _weighed(column: Column) -> tuple[list[Row], list[float]]:
    """The rows whose weight is above 0, and their weights."""
    weights = with_numbers(column.filled("Give a weight to, or remove,"))
    for row, weight in zip(column.rows, weights, strict=True):
        if not is_weight(weight):
            advice = " A comma may mark thousands or decimals, so write every weight as 1234.5." * (
                "," in str(weight)
            )
            raise DataError(f"{row.place}: a weight must be a number from 0 up, not {weight!r:.40}.{advice}")
    if not any(weights):
        raise DataError(f"{column.file}: every row has a weight of zero.")
    return list(compress(column.rows, weights)), [float(weight) for weight in weights if weight]


def _claimed(rows: Sequence[Row], options: ReadOptions, named: Fields) -> tuple[str, str | None]:
    """The task that the rows ask for, and the field that showed it, if that task could read it."""
    tasks = {name: task_named(name) for name in trainable().values()}
    present = set(map(fold, {name for row in rows for name in row.fields}))
    usual = (name for task in tasks.values() for name in task.answer_fields if name in present)
    column = Column(rows, named.label or next(usual, ""), options)
    name = next((name for name in reversed(tasks) if tasks[name].claims(column, named)), next(iter(tasks)))
    return name, column.field if column.field in tasks[name].answer_fields else None


def _check_apart(chosen: dict[str, tuple[str, ...]], file: str) -> None:
    uses: dict[str, str] = {}
    for use, fields in chosen.items():
        for name in fields:
            if uses.setdefault(name, use) != use:
                raise DataError(f"{file}: {name!r} cannot be both the {uses[name]} and the {use}.")


def _teacher(rows: Sequence[Row]) -> str | None:
    if any(row.fields.get("origin") != MODEL_LABELLED for row in rows):
        return None
    return ", ".join(sorted({str(row.fields.get("teacher") or "unnamed") for row in rows}))
