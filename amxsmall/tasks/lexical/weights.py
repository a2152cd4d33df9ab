"""A weight for each feature and label, or with very many labels, for some labels of each feature."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from amxsmall.errors import ModelError
from amxsmall.kernels.jit import kernel

MOST_LABELS = 256  # That one feature has weights for.
LANES = 16  # Dense rows are padded to a multiple of this, so that vector loops leave no scalar remainder.


class LinearWeights(NamedTuple):
    """Either `dense_FC`, or feature f has sparse_K[bounds[f]:bounds[f + 1]] for those of `label_K`."""

    dense_FC: np.ndarray
    sparse_K: np.ndarray
    label_K: np.ndarray
    bounds: np.ndarray

    @property
    def is_dense(self) -> bool:
        return not len(self.bounds)


def padded(label_count: int) -> int:
    return label_count + -label_count % LANES


def dense(weights_FC: np.ndarray) -> LinearWeights:
    return LinearWeights(
        weights_FC, np.empty(0, weights_FC.dtype), np.empty(0, np.int32), np.empty(0, np.int64)
    )


def sparse(weights_K: np.ndarray, label_K: np.ndarray, bounds: np.ndarray) -> LinearWeights:
    no_rows = np.empty((0, 0), weights_K.dtype)
    return LinearWeights(no_rows, np.array(weights_K), label_K.astype(np.int32), bounds.astype(np.int64))


def checked_array(arrays: Mapping[str, np.ndarray], name: str, dtype: type, *shape: int) -> np.ndarray:
    array = arrays.get(name)
    if array is None or array.dtype != dtype or array.shape != shape or not np.isfinite(array).all():
        raise damaged(f"{name!r} should hold finite {np.dtype(dtype)} of shape {shape}")
    return np.array(array, order="C")


def damaged(cause: str) -> ModelError:
    return ModelError(f"The n-gram model is damaged: {cause}. Copy the model again, or train it again.")


@kernel
def add_product(columns: np.ndarray, values: np.ndarray, weights_FC: np.ndarray, sums_C: np.ndarray) -> None:
    """sums_C += values @ weights_FC[columns]"""
    # Four rows a pass, so that the sums are loaded and stored a quarter as often.
    whole = len(columns) - len(columns) % 4
    for n in range(0, whole, 4):
        f0, f1, f2, f3 = columns[n], columns[n + 1], columns[n + 2], columns[n + 3]
        x0, x1, x2, x3 = values[n], values[n + 1], values[n + 2], values[n + 3]
        for c in range(len(sums_C)):
            sums_C[c] += (x0 * np.float32(weights_FC[f0, c]) + x1 * np.float32(weights_FC[f1, c])) + (
                x2 * np.float32(weights_FC[f2, c]) + x3 * np.float32(weights_FC[f3, c])
            )
    for n in range(whole, len(columns)):
        for c in range(len(sums_C)):
            sums_C[c] += values[n] * np.float32(weights_FC[columns[n], c])


@kernel
def add_scores(columns: np.ndarray, values: np.ndarray, weights: LinearWeights, sums_C: np.ndarray) -> None:
    """`add_product` for either form."""
    dense_FC, sparse_K, label_K, bounds = weights
    if not len(bounds):
        add_product(columns, values, dense_FC, sums_C)
        return
    for n in range(len(columns)):
        for k in range(np.uint64(bounds[columns[n]]), np.uint64(bounds[columns[n] + 1])):
            sums_C[np.uint32(label_K[k])] += values[n] * np.float32(sparse_K[k])
