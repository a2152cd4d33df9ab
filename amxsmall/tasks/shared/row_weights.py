"""Sample weights: a weight of 2 is like two such rows, and one of 0 like none."""

from decimal import Decimal
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np

from amxsmall.errors import DataError
from amxsmall.tasks.shared.arguments import as_list

LARGEST = 1e300


def is_weight(value: Any) -> bool:
    is_number = isinstance(value, Real | Decimal | np.bool_)
    return is_number and bool(value == value and 0 <= value < LARGEST)


def weighted_rows(sample_weight: Any, X: Any, *columns: Any) -> tuple[Any, ...]:
    """The weights, X and the other columns, without the rows of weight 0.

    The weights then have a mean of 1, or are None if they are all alike. A column may be None.
    """
    if sample_weight is None:
        return None, X, *columns
    X = X if hasattr(X, "shape") else as_list(X, "texts")
    weight_N = _checked(sample_weight, len(X))
    if not (kept_N := weight_N > 0).all():
        X, columns = _where(X, kept_N), tuple(x if x is None else _where(x, kept_N) for x in columns)
    weight_N = weight_N[kept_N] / weight_N.max()
    return weight_N / weight_N.mean() if np.ptp(weight_N) else None, X, *columns


def or_ones(weight_N: np.ndarray | None, rows: int) -> np.ndarray:
    return np.ones(rows) if weight_N is None else weight_N


def drawn_by_weight(weight_N: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Systematic resampling: N rows in order, each about as often as its share of the weight."""
    ends_N = np.cumsum(weight_N)
    points_N = (rng.random() + np.arange(len(ends_N))) * (ends_N[-1] / len(ends_N))
    return ends_N[:-1].searchsorted(points_N, "right")


def _checked(sample_weight: Any, rows: int) -> np.ndarray:
    weights = [sample_weight] * rows if is_weight(sample_weight) else as_list(sample_weight, "sample_weight")
    if len(weights) != rows:
        raise DataError(f"There are {rows} texts but {len(weights)} rows of sample_weight.")
    for row, weight in enumerate(weights):
        if not is_weight(weight):
            raise DataError(f"sample_weight[{row}] is {weight!r:.40}, not a finite number from 0 up.")
    if not any(weights):
        raise DataError("Every row has a weight of zero." if weights else "There are no rows.")
    return np.array(weights, float)


def _where(column: Any, kept_N: np.ndarray) -> Any:
    """A matrix or a data frame stays one, since a matrix of labels is not read as lists are."""
    column = column.tocsr() if hasattr(column, "tocsr") else column
    is_matrix = getattr(column, "ndim", 1) == 2
    rows: Any = column if is_matrix else as_list(column, "answers")
    if (count := rows.shape[0] if is_matrix else len(rows)) != len(kept_N):
        raise DataError(f"There are {len(kept_N)} texts but {count} rows of answers.")
    return rows[kept_N] if is_matrix else list(compress(rows, kept_N))
