"""The first tier of classifiers in format 1: an SVM on hashed n-grams. It is only run and updated."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from amxsmall.kernels.jit import kernel
from amxsmall.tasks.lexical.weights import LANES, add_product, checked_array, damaged
from amxsmall.text.ngrams import WORD_FAMILY
from amxsmall.text.tfidf import BLOCK_ROWS, Tfidf

FORMAT = 1


class NgramModel:
    """Feature f weighs scales_F[f] * weights_FC[f]."""

    def __init__(
        self, tfidf: Tfidf, weights_FC: np.ndarray, scales_F: np.ndarray, bias_C: np.ndarray
    ) -> None:
        self.tfidf = tfidf
        self._weights = np.pad(weights_FC, ((0, 0), (0, -len(bias_C) % LANES)))
        self._scales_F = scales_F
        self.bias_C = bias_C

    def scores(self, texts: Sequence[str]) -> np.ndarray:
        """Each label's margin against the rest, float32 (N, C). Above zero speaks for the label."""
        sums = np.zeros((len(texts), self._weights.shape[1]), np.float32)
        for block, rows in enumerate(self.tfidf.vectors(texts)):
            _add_scores(*rows, self._scales_F, self._weights, sums[block * BLOCK_ROWS :])
        return sums[:, : len(self.bias_C)] + self.bias_C

    @property
    def training_rows(self) -> int:
        """About how many it learnt, if its rarest n-gram was in one."""
        return round(2 * float(np.exp(self.tfidf.idf_F.max(initial=1) - 1))) - 1

    def row_shares(self, words: Sequence[str]) -> np.ndarray:
        """About what share of those had each word: that of its rarest n-gram, or 0 if it is unknown."""
        share_W, is_known_W = np.ones(len(words)), np.zeros(len(words), bool)
        for block, (column_E, _, bounds) in enumerate(self.tfidf.vectors(words)):
            word_E = block * BLOCK_ROWS + np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
            np.minimum.at(share_W, word_E, np.exp(1 - self.tfidf.idf_F[column_E]))
            is_known_W[word_E[self.tfidf.hashes_F[column_E] & 1 == WORD_FAMILY]] = True
        return share_W * is_known_W

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            "format": np.array([FORMAT], np.int32),
            "hashes": self.tfidf.hashes_F,
            "idf": self.tfidf.idf_F,
            "scales": self._scales_F,
            "weights": np.ascontiguousarray(self._weights[:, : len(self.bias_C)]),
            "bias": self.bias_C,
        }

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
