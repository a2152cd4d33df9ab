"""The first tier of classifiers in format 1: an SVM on hashed n-grams. It is run, but no longer trained."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from amxsmall.kernels.jit import kernel
from amxsmall.tasks.lexical.weights import LANES, add_product, checked_array, damaged
from amxsmall.text.tfidf import BLOCK_ROWS, Tfidf

FORMAT = 1


class NgramModel:
    """Feature f weighs scales_F[f] * weights_FC[f]."""

    def __init__(
        self, tfidf: Tfidf, weights_FC: np.ndarray, scales_F: np.ndarray, bias_C: np.ndarray
    ) -> None:
        self._tfidf = tfidf
        self._weights = np.pad(weights_FC, ((0, 0), (0, -len(bias_C) % LANES)))
        self._scales_F = scales_F
        self.bias_C = bias_C

    def scores(self, texts: Sequence[str]) -> np.ndarray:
        """Each label's margin against the rest, float32 (N, C). Above zero speaks for the label."""
        sums = np.zeros((len(texts), self._weights.shape[1]), np.float32)
        for block, rows in enumerate(self._tfidf.vectors(texts)):
            _add_scores(*rows, self._scales_F, self._weights, sums[block * BLOCK_ROWS :])
        return sums[:, : len(self.bias_C)] + self.bias_C

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Kernels do not check bounds, so every shape is checked here."""
        F, C = np.size(arrays.get("hashes", ())), np.size(arrays.get("bias", ()))
        hashes_F = checked_array(arrays, "hashes", np.int32, F)
        idf_F = checked_array(arrays, "idf", np.float32, F)
        if not np.diff(np.sort(hashes_F)).all() or (idf_F < 1).any():
            raise damaged("it has a repeated hash or an IDF below 1")
        return cls(
            Tfidf(hashes_F, idf_F),
            checked_array(arrays, "weights", np.int8, F, C),
            checked_array(arrays, "scales", np.float32, F),
            checked_array(arrays, "bias", np.float32, C),
        )


@kernel
def _add_scores(
    columns: np.ndarray,
    values: np.ndarray,
    bounds: np.ndarray,
    scales_F: np.ndarray,
    weights_FC: np.ndarray,
    sums_NC: np.ndarray,
) -> None:
    """Overwrites `values`."""
    for entry in range(len(columns)):
        values[entry] *= scales_F[columns[entry]]
    for row in range(len(bounds) - 1):
        start, end = bounds[row], bounds[row + 1]
        add_product(columns[start:end], values[start:end], weights_FC, sums_NC[row])
