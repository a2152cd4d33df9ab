"""Taking lists, arrays and pandas columns from Python callers."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from amxsmall.errors import DataError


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


def as_pairs(texts: Any, answers: Any, name: str) -> tuple[list[str], list[Any]]:
    texts, answers = as_texts(texts), as_list(answers, name)
    if len(texts) != len(answers):
        raise DataError(f"There are {len(texts)} texts but {len(answers)} rows of {name}.")
    if not texts:
        raise DataError("There are no rows.")
    return texts, answers
