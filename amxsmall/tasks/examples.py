"""Labelled rows from files, and which task they ask for."""

import ast
import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Number
from typing import Any

from amxsmall.errors import DataError
from amxsmall.tasks.classifier import Classifier
from amxsmall.tasks.extractor import Extractor
from amxsmall.tasks.spans import checked_spans
from amxsmall.text.rows.fields import SURROGATE, TEXT_FIELDS, choose_field, field_value, fold, text_of
from amxsmall.text.rows.options import ReadOptions
from amxsmall.text.rows.reader import Reject, Row, read_rows

log = logging.getLogger(__name__)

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
    values = [_unpacked(field_value(row.fields, label)) for row in rows]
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
    answers: list[Any]
    if task == Extractor.task:
        answers = list(map(checked_spans, texts, values, (row.place for row in rows)))
    else:
        answers = [_label(value, row.place) for value, row in zip(values, rows, strict=True)]
        _warn_of_twins(answers)
    return Examples(task, Fields(text, label), texts, answers)


def as_model_labels(answers: Sequence[str | list[str]], model: Classifier) -> list[Any]:
    """A model that was fitted in Python may have numbers for labels, where a file has their text."""
    known = {
        fold(_name(name, "the model")): name for name in model.classes_.tolist() if not isinstance(name, str)
    }

    def matched(name: str) -> Any:
        return known.get(fold(name).removesuffix(".0"), name)

    return [matched(row) if isinstance(row, str) else list(map(matched, row)) for row in answers]


def _text(row: Row, field: str) -> str:
    try:
        return text_of(row.fields, field)
    except DataError as error:
        raise DataError(f"{row.place}: {error}") from None


def _unpacked(value: Any) -> Any:
    """A table's cell holds a list as JSON, or as Python prints it if pandas wrote the table."""
    if not isinstance(value, str):
        return value
    value = value.strip()
    if value.startswith("["):
        for parse in json.loads, ast.literal_eval:
            with suppress(ValueError, SyntaxError, TypeError, RecursionError):
                return parse(value)
    return value or None


def _label(value: Any, place: str) -> str | list[str]:
    """Always text, so that 1 in a JSON file and 1 in a CSV file are one label."""
    return [_name(x, place) for x in value] if isinstance(value, list) else _name(value, place)


def _name(value: Any, place: str) -> str:
    if isinstance(value, str) and value.strip():
        return SURROGATE.sub("\ufffd", value.strip())
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, Number) and value == value:
        return str(value).removesuffix(".0")
    raise DataError(f"{place}: a label must be text or a number, not {value!r:.40}.")


def _warn_of_twins(answers: Sequence[str | list[str]]) -> None:
    spellings: dict[str, str] = {}
    for name in sorted({name for row in answers for name in ([row] if isinstance(row, str) else row)}):
        if (twin := spellings.setdefault(fold(name), name)) != name:
            log.warning("%r and %r count as different labels.", twin, name)
