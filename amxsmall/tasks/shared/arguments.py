"""The X and y that Python callers pass, as lists, arrays or pandas columns, checked and made into lists."""

from collections.abc import Iterable, Mapping, Sequence, Sized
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


def as_answers(column: Any, name: str, texts: Sized) -> list[Any]:
    """One row for each of the texts, of which there must be some."""
    answers = as_list(column.toarray() if hasattr(column, "toarray") else column, name)  # It may be sparse.
    if len(texts) != len(answers):
        raise DataError(f"There are {len(texts)} texts but {len(answers)} rows of {name}.")
    if not answers:
        raise DataError("There are no rows.")
    return answers


def check_varied(texts: Sequence[str]) -> None:
    if len({text.strip() for text in texts}) < 2:
        raise DataError(f"Every row has the text {texts[0]!r:.40}, so there is nothing to learn.")


def check_validation(validation: Any) -> None:
    if validation is not None and not (isinstance(validation, tuple | list) and len(validation) in (2, 3)):
        raise UsageError(
            f"validation must be a pair, (X, y), or (X, y, sample_weight), not {validation!r:.40}"
        )
