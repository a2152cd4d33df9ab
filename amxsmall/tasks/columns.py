"""Taking lists, arrays and pandas columns from Python callers."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from amxsmall.errors import DataError, UsageError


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
