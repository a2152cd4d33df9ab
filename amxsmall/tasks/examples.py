"""Labelled rows from files, and which task they ask for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from amxsmall.errors import DataError
from amxsmall.tasks.classifier import Classifier
from amxsmall.tasks.extractor import Extractor
from amxsmall.tasks.label_cells import read_labels, unpacked
from amxsmall.tasks.spans import checked_spans
from amxsmall.tasks.spellings import warn_of_twins
from amxsmall.text.rows.fields import TEXT_FIELDS, choose_field, field_value, fold, text_of
from amxsmall.text.rows.options import ReadOptions
from amxsmall.text.rows.reader import Reject, Row, read_rows

SPAN_FIELDS = ("spans", "entities")
LABEL_FIELDS = ("label", "labels", "category", "intent", "class", "target", "topic", "sentiment", "tags")


@dataclass(frozen=True)
class Fields:
    """Where a row keeps its text and its answer. None is for the reader to find."""

    text: str | None = None
    label: str | None = None


@dataclass(frozen=True)
class Examples:
    task: str
    fields: Fields
    texts: list[str]
    answers: list[Any]  # Labels, lists of labels, or lists of spans.


def read_examples(
    files: Sequence[str], options: ReadOptions, named: Fields, likely: Fields, task: str | None = None
) -> Examples:
    """`named` fields must be there. `likely` ones are tried before the usual names."""
    rows = []
    for row in read_rows(files, options):
        if isinstance(row, Reject):
            raise DataError(f"{row.place}: {row.reason}")
        rows.append(row)
    if not rows:
        raise DataError(f"{', '.join(files)}: no rows.")
    usual = {Classifier.task: LABEL_FIELDS, Extractor.task: SPAN_FIELDS + LABEL_FIELDS}
    label_names = usual[task] if task else LABEL_FIELDS + SPAN_FIELDS
    text = choose_field(rows, named.text, [*filter(None, [likely.text]), *TEXT_FIELDS], "--text")
    label = choose_field(rows, named.label, [*filter(None, [likely.label]), *label_names], "--label")
    if text == label:
        raise DataError(f"{files[0]}: {text!r} cannot be both the text and the label.")
    values = [unpacked(field_value(row.fields, label)) for row in rows]
    has_spans = any(
        isinstance(x, dict | list | tuple) for value in values if isinstance(value, list) for x in value
    )
    if task == Classifier.task and has_spans:
        raise DataError(f"{files[0]}: {label!r} holds spans, but the model is a classifier.")
    task = task or (Extractor.task if has_spans or fold(label) in SPAN_FIELDS else Classifier.task)
    texts = [_text(row, text) for row in rows]
    if unlabelled := [row.place for row, value in zip(rows, values, strict=True) if value is None]:
        hint = "Label or remove" if task == Classifier.task else "Write [] for no spans in"
        raise DataError(f"{unlabelled[0]}: {label!r} is empty. {hint} such rows ({len(unlabelled)} in all).")
    places = [row.place for row in rows]
    answers: list[Any]
    if task == Extractor.task:
        answers = list(map(checked_spans, texts, values, places))
        warn_of_twins(name for spans in answers for *_, name in spans)
    else:
        answers = read_labels(values, places, label)
    return Examples(task, Fields(text, label), texts, answers)


def _text(row: Row, field: str) -> str:
    try:
        return text_of(row.fields, field)
    except DataError as error:
        raise DataError(f"{row.place}: {error}") from None
