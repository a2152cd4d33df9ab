"""The classifier's linear branch: an SVM on hashed n-grams, with int8 weights."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from amxsmall.errors import DataError, ModelError
from amxsmall.kernels.jit import kernel
from amxsmall.tasks.classification.svm import add_product, fit_svm
from amxsmall.text.tfidf import BLOCK_ROWS, Tfidf

FORMAT = 1
# The most that the saved arrays may take. A feature takes a byte a label, and its hash, IDF and scale.
BYTE_BUDGET = 13_900_000
# Labels are padded to a multiple of this in memory, so that vector loops leave no scalar remainder.
_LANES = 16


class NgramModel:
    """Made by `fit` or `from_arrays`. Feature f weighs scales_F[f] * weights_FC[f]."""

    def __init__(
        self, tfidf: Tfidf, weights_FC: np.ndarray, scales_F: np.ndarray, bias_C: np.ndarray
    ) -> None:
        self._tfidf = tfidf
        self._weights = np.pad(weights_FC, ((0, 0), (0, -len(bias_C) % _LANES)))
        self._scales_F = scales_F
        self._bias_C = bias_C

    @classmethod
    def fit(
        cls, texts: Sequence[str], targets_NC: np.ndarray, *, seed: int, regression: bool = False
    ) -> Self:
        """targets_NC[n, c] says whether, or how probably, text n has label c. It may have any number of them.

        For `regression` the targets are numbers, with a mean of about 0 and a spread of about 1.
        """
        targets_NC = np.asarray(targets_NC)
        if targets_NC.ndim != 2 or len(targets_NC) != len(texts):
            raise DataError(
                f"{len(texts)} texts need a row of targets each, not the shape {targets_NC.shape}."
            )
        label_count = targets_NC.shape[1]
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(texts))
        shuffled = [texts[row] for row in order]
        tfidf = Tfidf.fit(shuffled, (BYTE_BUDGET - 4 * label_count) // (label_count + 12))
        weights_FC, bias_C = fit_svm(
            list(tfidf.vectors(shuffled)), targets_NC[order], len(tfidf.hashes_F), rng, regression=regression
        )
        scales_F = np.abs(weights_FC).max(axis=1, initial=1e-20) / 127
        return cls(tfidf, np.rint(weights_FC / scales_F[:, None]).astype(np.int8), scales_F, bias_C)

    def scores(self, texts: Sequence[str]) -> np.ndarray:
        """Each label's margin against the rest, float32 (N, C). Above zero speaks for the label."""
        sums = np.zeros((len(texts), self._weights.shape[1]), np.float32)
        for block, rows in enumerate(self._tfidf.vectors(texts)):
            _add_scores(*rows, self._scales_F, self._weights, sums[block * BLOCK_ROWS :])
        return sums[:, : len(self._bias_C)] + self._bias_C

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            "format": np.array([FORMAT], np.int32),
            "hashes": self._tfidf.hashes_F,
            "idf": self._tfidf.idf_F,
            "weights": np.ascontiguousarray(self._weights[:, : len(self._bias_C)]),
            "scales": self._scales_F,
            "bias": self._bias_C,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """The inverse of `arrays`. Kernels do not check bounds, so every shape is checked here."""

        def checked(name: str, dtype: type, *shape: int) -> np.ndarray:
            array = arrays.get(name)
            if array is None or array.dtype != dtype or array.shape != shape or not np.isfinite(array).all():
                raise _damaged(f"{name!r} should hold finite {np.dtype(dtype)} of shape {shape}")
            return np.array(array, order="C")

        version = checked("format", np.int32, 1)[0]
        if version != FORMAT:
            raise ModelError(f"The n-gram model has format {version}, not {FORMAT}. Upgrade amxsmall.")
        F, C = np.size(arrays.get("hashes", ())), np.size(arrays.get("bias", ()))
        hashes_F, idf_F = checked("hashes", np.int32, F), checked("idf", np.float32, F)
        if not np.diff(np.sort(hashes_F)).all() or (idf_F < 1).any():
            raise _damaged("it has a repeated hash or an IDF below 1")
        return cls(
            Tfidf(hashes_F, idf_F),
            checked("weights", np.int8, F, C),
            checked("scales", np.float32, F),
            checked("bias", np.float32, C),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_arrays, (self.arrays(),)


def _damaged(cause: str) -> ModelError:
    return ModelError(f"The n-gram model is damaged: {cause}. Copy the model again, or train it again.")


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
