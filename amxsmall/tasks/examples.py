"""Labelled rows from files, and which task they ask for."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from amxsmall.errors import DataError
from amxsmall.rows.cells import unguarded, unpacked
from amxsmall.rows.fields import (
    PASSAGE_FIELDS,
    QUESTION_FIELDS,
    TEXT_FIELDS,
    choose_field,
    field_advice,
    field_value,
    fold,
    has_field,
    text_of,
    tried_first,
)
from amxsmall.rows.options import NO_FLAGS, ReadOptions
from amxsmall.rows.paths import Inputs, input_names
from amxsmall.rows.reader import Row, placed, sound_rows
from amxsmall.rows.row import split_place
from amxsmall.tasks.answering.answers import Answer, checked_answers, unpacked_answers
from amxsmall.tasks.answering.questions import ANSWERING, checked_question
from amxsmall.tasks.classification.classifier import Classifier
from amxsmall.tasks.classification.file_labels import read_labels
from amxsmall.tasks.extraction.extractor import Extractor
from amxsmall.tasks.extraction.spans import checked_spans
from amxsmall.tasks.shared.spellings import warn_of_twins

log = logging.getLogger(__name__)

ANSWER_FIELDS = ("answers", "answer", "answer_text")
SPAN_FIELDS = ("spans", "entities")
LABEL_FIELDS = ("label", "labels", "category", "intent", "class", "target", "topic", "sentiment", "tags")


@dataclass(frozen=True)
class Fields:
    """Where a row keeps its text and its answer. None is for the reader to find."""

    text: str | None = None
    label: str | None = None
    question: str | None = None


_FLAGS = Fields("--text", "--label", "--question-field")


@dataclass(frozen=True)
class Examples:
    task: str
    fields: Fields
    texts: list[Any]  # Strings, or (passage, question).
    answers: list[Any]  # Labels, or lists of labels, spans or answers.


class Question(NamedTuple):
    context: str
    question: str
    answers: tuple[str, ...]  # Alternatives. There are none if the context does not hold the answer.


def read_examples(
    files: Sequence[str], options: ReadOptions, named: Fields, likely: Fields, task: str | None = None
) -> Examples:
    """`named` fields must be there. `likely` ones are tried before the usual names."""
    rows = [inner for row in sound_rows(files, options) for inner in unnested(row)]
    flags = _FLAGS if options.has_flags else Fields()
    if task == ANSWERING or (task is None and _ask_questions(rows[0], named)):
        return _questions(rows, named, likely, flags)
    return _labelled(rows, named, likely, flags, task)


def read_questions(files: Inputs) -> list[Question]:
    """Question rows whose fields have the usual names."""
    examples = read_examples(input_names(files), NO_FLAGS, Fields(), Fields(), ANSWERING)
    return [
        Question(context, question, tuple(answer.text for answer in answers))
        for (context, question), answers in zip(examples.texts, examples.answers, strict=True)
    ]


def unnested(row: Row) -> list[Row]:
    """SQuAD's own files are one object, of articles of paragraphs of questions. Places count questions."""
    match row.fields:
        case {"data": [{"paragraphs": _}, *_] as articles}:
            try:
                paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
                asked = [{"context": x["context"], **question} for x in paragraphs for question in x["qas"]]
            except (KeyError, TypeError) as error:
                raise DataError(
                    f"{row.place}: it begins like a file of SQuAD's, but is not ({error!r})."
                ) from None
            return [Row(fields, f"{split_place(row.place)[0]}:{n}") for n, fields in enumerate(asked, 1)]
    return [row]


def _ask_questions(row: Row, named: Fields) -> bool:
    """A question that is named as the text, or has a label in the place of answers, is to be classified."""

    def has(names: Sequence[str]) -> bool:
        return any(has_field(row.fields, name) for name in names)

    if named.question:
        return True
    if not has(QUESTION_FIELDS) or fold(named.text or "") in QUESTION_FIELDS:
        return False
    if named.label:
        return "answer" in fold(named.label)
    return has(ANSWER_FIELDS) or not has(LABEL_FIELDS + SPAN_FIELDS)


def _questions(rows: Sequence[Row], named: Fields, likely: Fields, flags: Fields) -> Examples:
    text = choose_field(rows, named.text, tried_first(likely.text, PASSAGE_FIELDS), flags.text)
    question = choose_field(
        rows, named.question, tried_first(likely.question, QUESTION_FIELDS), flags.question
    )
    names = tried_first(likely.label, ANSWER_FIELDS)
    if not (named.label or any(has_field(row.fields, name) for row in rows for name in names)):
        raise DataError(f"{rows[0].place}: the row has no answers. {field_advice(rows, flags.label)}")
    label = choose_field(rows, named.label, names, flags.label)
    if len({text, question, label}) < 3:
        raise DataError(f"{rows[0].place}: the passage, the question and the answers each need a field.")
    pairs = []
    for row in rows:
        with placed(row):
            pairs.append((text_of(row.fields, text), checked_question(text_of(row.fields, question))))
    answers = [answers_of(row, label) for row in rows]
    if blank := sum(field_value(row.fields, label) in (None, "") for row in rows):
        log.info("Rows whose %r is blank, which count as unanswerable: %d.", label, blank)
    return Examples(ANSWERING, Fields(text, label, question), pairs, answers)


def answers_of(row: Row, field: str) -> list[Answer]:
    if not has_field(row.fields, field):
        raise DataError(f"{row.place}: the row has no field {field!r}. Write [] if it is unanswerable.")
    start = unpacked(field_value(row.fields, "answer_start"))
    value = field_value(row.fields, field)
    if isinstance(value, str):
        value = unpacked_answers(unguarded(value) if field.endswith("predicted_answer") else value, row.place)
    return checked_answers(value, row.place, start)


def _labelled(
    rows: Sequence[Row], named: Fields, likely: Fields, flags: Fields, task: str | None
) -> Examples:
    file, _ = split_place(rows[0].place)
    usual = {Classifier.task: LABEL_FIELDS, Extractor.task: SPAN_FIELDS + LABEL_FIELDS}
    label_names = usual[task] if task else LABEL_FIELDS + SPAN_FIELDS
    text = choose_field(rows, named.text, tried_first(likely.text, TEXT_FIELDS), flags.text)
    label = choose_field(rows, named.label, tried_first(likely.label, label_names), flags.label)
    if text == label:
        raise DataError(f"{file}: {text!r} cannot be both the text and the label.")
    values = [unpacked(field_value(row.fields, label)) for row in rows]
    has_spans = any(
        isinstance(x, dict | list | tuple) for value in values if isinstance(value, list) for x in value
    )
    if task == Classifier.task and has_spans:
        raise DataError(f"{file}: {label!r} holds spans, but the model is a classifier.")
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
    with placed(row):
        return text_of(row.fields, field)
