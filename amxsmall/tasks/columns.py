"""Taking lists, arrays and pandas columns from Python callers."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from amxsmall.errors import DataError, UsageError
from amxsmall.tasks.asking import Pair, checked_question, one_question
from amxsmall.text.rows.fields import PASSAGE_FIELDS


def as_list(column: Any, name: str) -> list[Any]:
    if isinstance(column, str | bytes | Mapping | set) or not isinstance(column, Iterable):
        raise DataError(
            f"{name} must be a list or a column, one for each row, not a {type(column).__name__}."
        )
    if hasattr(column, "columns"):  # Iterating over a data frame would give the names of its columns.
        column = np.asarray(column)
    if getattr(column, "ndim", 1) == 2 and column.shape[1] == 1:
        column = column[:, 0]
    return column.tolist() if hasattr(column, "tolist") else list(column)


def as_texts(column: Any) -> list[str]:
    texts = as_list(column, "texts")
    for row, text in enumerate(texts):
        if not isinstance(text, str):
            raise DataError(f"texts[{row}] is {text!r:.40}, not a string. Drop the row, or fill it with ''.")
    return texts


def as_questions(rows: Any, question: str | None = None) -> list[Pair]:
    """From pairs, or rows or a data frame with a `context` and a `question`; or passages and one question."""
    if question is not None:
        asked = one_question(question)
        return [(passage, asked) for passage in as_texts(rows)]
    if "question" in getattr(rows, "columns", ()):
        rows = [dict(zip(rows.columns, values, strict=True)) for values in as_list(rows, "rows")]
    return [_pair(row, f"rows[{number}]") for number, row in enumerate(as_list(rows, "rows"))]


def check_validation(validation: Any) -> None:
    if validation is not None and not (isinstance(validation, tuple | list) and len(validation) == 2):
        raise UsageError(f"validation must be a pair, (texts, answers), not {validation!r:.40}")


def as_pairs(texts: Any, answers: Any, name: str) -> tuple[list[str], list[Any]]:
    if hasattr(answers, "toarray"):  # A sparse matrix of labels.
        answers = answers.toarray()
    texts, answers = as_texts(texts), as_list(answers, name)
    if len(texts) != len(answers):
        raise DataError(f"There are {len(texts)} texts but {len(answers)} rows of {name}.")
    if not texts:
        raise DataError("There are no rows.")
    return texts, answers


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
