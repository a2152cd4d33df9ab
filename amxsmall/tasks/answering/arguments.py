"""Passages, questions and answers as Python callers pass them."""

from collections.abc import Mapping
from typing import Any

from amxsmall.errors import DataError
from amxsmall.rows.fields import PASSAGE_FIELDS
from amxsmall.tasks.answering.answers import Answer, checked_answers
from amxsmall.tasks.answering.questions import Pair, checked_question, one_question
from amxsmall.tasks.shared.arguments import as_answers, as_list, as_texts


def as_pairs(rows: Any, question: str | None = None) -> list[Pair]:
    """From pairs, or rows or a data frame with a `context` and a `question`; or passages and one question."""
    if question is not None:
        asked = one_question(question)
        return [(passage, asked) for passage in as_texts(rows)]
    if "question" in getattr(rows, "columns", ()):
        rows = [dict(zip(rows.columns, values, strict=True)) for values in as_list(rows, "rows")]
    return [_pair(row, f"rows[{number}]") for number, row in enumerate(as_list(rows, "rows"))]


def as_examples(rows: Any, answers: Any) -> tuple[list[Pair], list[list[Answer]]]:
    pairs = as_pairs(rows)
    column = as_answers(answers, "answers", pairs)
    return pairs, [checked_answers(value, f"answers[{row}]") for row, value in enumerate(column)]


def _pair(row: Any, place: str) -> Pair:
    parts = row
    if isinstance(row, Mapping):
        parts = next((row[name] for name in PASSAGE_FIELDS if name in row), None), row.get("question")
    elif hasattr(row, "context") and hasattr(row, "question"):
        parts = row.context, row.question
    match parts:
        case [str() as passage, str() as question]:
            try:
                return passage, checked_question(question)
            except DataError as error:
                raise DataError(f"{place}: {error}.") from None
    raise DataError(
        f"{place} is {row!r:.60}, not a passage and a question. "
        "Give (passage, question) for each row, or to predict, passages and question=."
    )
