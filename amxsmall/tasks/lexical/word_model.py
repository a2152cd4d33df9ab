"""A linear model that is a sum over words, so that a word it has met costs one lookup.

A word has a fixed vector of features. A window of text is the sum of its different words' vectors, each times
1 + log count, and of its opening pairs, over the root of their summed squared lengths. So all that a word
brings is its scores and its squared length, and those are cached. A text scores the mean of its windows.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from amxsmall.kernels.jit import kernel
from amxsmall.kernels.memory import aligned_empty
from amxsmall.kernels.simd import fma, load, pointer_to, prefetch, splat, store, to_float, zeros
from amxsmall.model.chunks import positions_within
from amxsmall.tasks.lexical.weights import (
    LANES,
    LinearWeights,
    add_product,
    add_scores,
    checked_array,
    damaged,
    dense,
    padded,
    sparse,
)
from amxsmall.text.bags import MOST_WORDS, OPENING, Bags, Vocabulary
from amxsmall.text.tfidf import SparseRows, hash_table

IDF_POWER = 1.1
FORMAT = 2  # Format 1 is NgramModel's.
CACHE_BYTES, MOST_CACHED_WORDS = 1 << 25, 1 << 18  # Of scores. A word takes 56 bytes more.
SCORES_AT_ONCE = 1 << 18
MOST_LEAD = 64
_ROWS_AT_ONCE = 32


class Features(NamedTuple):
    """Column f stands for the features that hash to hashes_F[f]. The last IDF is that of all others."""

    hashes_F: np.ndarray
    idf_F: np.ndarray
    lead: int  # See bags.OPENING.


class _Cache(NamedTuple):
    vocabulary: Vocabulary
    scores_WC: np.ndarray
    squares_W: np.ndarray


class WordModel:
    """Made by WordTraining or `from_arrays`. The weights are int8, and feature f's are times scales_F[f].

    They end in an empty row, for the unknown features. Those count in a text's length, so that unfamiliar
    text scores low.
    """

    def __init__(
        self, features: Features, weights: LinearWeights, scales_F: np.ndarray, bias_C: np.ndarray
    ) -> None:
        self.features, self.weights, self.scales_F, self.bias_C = features, weights, scales_F, bias_C
        self._table = hash_table(features.hashes_F, 4 << len(features.hashes_F).bit_length())
        self._factors_F2 = np.column_stack([features.idf_F, features.idf_F * scales_F])
        self._width = padded(len(bias_C))
        self._idle: list[_Cache] = []

    def scores(self, texts: Sequence[str]) -> np.ndarray:
        """Each label's margin against the rest, float32 (N, C). Above zero speaks for the label."""
        # A call takes a cache for itself, so threads need no lock, and an interrupt leaves none half filled.
        try:
            cache = self._idle.pop()
        except IndexError:
            cache = self._new_cache()
        scores_NC = np.zeros((len(texts), len(self.bias_C)), np.float32)
        for bags in cache.vocabulary.read(texts, self.features.lead, SCORES_AT_ONCE // self._width + 1):
            sums_BC, squares_B = self._project(bags.pairs)
            if self.weights.is_dense:
                new = slice(bags.first_new, cache.vocabulary.size)
                self._project(bags.new_words, cache.scores_WC[new], cache.squares_W[new])
                _add_words(bags.words, cache.scores_WC, cache.squares_W, sums_BC, squares_B)
            else:  # Adding a word's few weights is quicker than adding a row with a score for every label.
                self._add_rows(_spelt_out(bags), sums_BC, squares_B)
                cache.vocabulary.forget()
            _add_windows(sums_BC, squares_B, bags.text_B, bags.share_B, scores_NC)
        self._idle.append(cache)
        scores_NC += self.bias_C
        return scores_NC

    @property
    def training_rows(self) -> int:
        """The number of windows that it first learnt, which the IDF of unknown features gives away."""
        return round(float(np.exp(self.features.idf_F[-1] ** (1 / IDF_POWER) - 1))) - 1

    def row_shares(self, words: Sequence[str]) -> np.ndarray:
        """About what share of those had each word: that of its rarest feature, or 0 if one is unknown."""
        hashes_F, idf_F, _ = self.features
        order, vocabulary = np.argsort(hashes_F), Vocabulary(2 * MOST_WORDS)
        sorted_F, share_F = (
            np.append(hashes_F[order], -1),
            np.exp(1 - np.append(idf_F[order], 1) ** (1 / IDF_POWER)),
        )
        share_W = np.ones(len(words))
        for bags in vocabulary.read(words, 0):
            hashes_E, _, bounds = _spelt_out(bags)
            vocabulary.forget()
            at_E = sorted_F[:-1].searchsorted(hashes_E.view(np.int32))
            np.minimum.at(
                share_W, np.repeat(bags.text_B, np.diff(bounds)), share_F[at_E] * (sorted_F[at_E] == hashes_E)
            )
        return share_W

    def forget(self) -> None:
        """Empty the caches, for an honest timing."""
        for cache in self._idle:
            cache.vocabulary.forget()

    def contributions(self, words: Sequence[str], word_T: np.ndarray, direction_C: np.ndarray) -> np.ndarray:
        """What each of the different `words` adds to scores @ direction_C, for the text words[word_T].

        The text is taken as one window, and its pairs are left out.
        """
        moved_W, squares_W = np.zeros(len(words)), np.zeros(len(words))
        vocabulary = Vocabulary(2 * MOST_WORDS)
        for bags in vocabulary.read(words, 0, SCORES_AT_ONCE // self._width + 1):
            sums_BC, squares_B = self._project(_spelt_out(bags))
            vocabulary.forget()
            np.add.at(moved_W, bags.text_B, sums_BC[:, : len(direction_C)] @ direction_C)
            np.add.at(squares_W, bags.text_B, squares_B)
        emphasis_T = self.features.lead * np.maximum(1 - np.arange(len(word_T)) / OPENING, 0)
        value_W = 1 + np.log(np.bincount(word_T, 1 + emphasis_T, len(words)))
        return value_W * moved_W / np.sqrt(max(value_W**2 @ squares_W, 1))

    def arrays(self) -> dict[str, np.ndarray]:
        dense_FC, sparse_K, label_K, bounds = self.weights
        arrays = {
            "format": np.array([FORMAT], np.int32),
            "hashes": self.features.hashes_F,
            "idf": self.features.idf_F,
            "lead": np.array([self.features.lead], np.int32),
            "scales": self.scales_F,
            "bias": self.bias_C,
        }
        if self.weights.is_dense:
            return arrays | {"weights": np.ascontiguousarray(dense_FC[:, : len(self.bias_C)])}
        return arrays | {"weights": sparse_K, "labels": label_K, "bounds": bounds.astype(np.int32)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """The inverse of `arrays`. Kernels do not check bounds, so every shape is checked here."""
        F, C = np.size(arrays.get("hashes", ())), np.size(arrays.get("bias", ()))
        hashes_F = checked_array(arrays, "hashes", np.int32, F)
        idf_F = checked_array(arrays, "idf", np.float32, F + 1)
        lead = int(checked_array(arrays, "lead", np.int32, 1)[0])
        if not np.diff(np.sort(hashes_F)).all() or (idf_F < 1).any() or not 0 <= lead <= MOST_LEAD:
            raise damaged("it has a repeated hash, an IDF below 1 or an impossible lead")
        if "bounds" in arrays:
            bounds, K = checked_array(arrays, "bounds", np.int32, F + 2), np.size(arrays.get("labels", ()))
            label_K = checked_array(arrays, "labels", np.int32, K)
            if (np.diff(bounds.astype(int), prepend=0, append=K) < 0).any() or (
                (label_K < 0) | (label_K >= C)
            ).any():
                raise damaged("its bounds or its labels are out of range")
            weights = sparse(checked_array(arrays, "weights", np.int8, K), label_K, bounds)
        else:
            weights_FC = checked_array(arrays, "weights", np.int8, F + 1, C)
            weights = dense(np.pad(weights_FC, ((0, 0), (0, padded(C) - C))))
        scales_F, bias_C = (
            checked_array(arrays, "scales", np.float32, F + 1),
            checked_array(arrays, "bias", np.float32, C),
        )
        return cls(Features(hashes_F, idf_F, lead), weights, scales_F, bias_C)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_arrays, (self.arrays(),)

    def _new_cache(self) -> _Cache:
        if not self.weights.is_dense:
            return _Cache(Vocabulary(2 * MOST_WORDS), np.empty(0), np.empty(0))
        words = max(min(CACHE_BYTES // (4 * self._width), MOST_CACHED_WORDS), MOST_WORDS)
        return _Cache(Vocabulary(words), aligned_empty((words, self._width)), np.empty(words, np.float32))

    def _project(
        self, rows: SparseRows, sums_RC: np.ndarray | None = None, squares_R: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The scores and the squared length of each row of hashes, in the arrays given or in new ones."""
        if sums_RC is None or squares_R is None:
            R = len(rows.bounds) - 1
            sums_RC, squares_R = np.empty((R, self._width), np.float32), np.empty(R, np.float32)
        sums_RC[:], squares_R[:] = 0, 0
        self._add_rows(rows, sums_RC, squares_R)
        return sums_RC, squares_R

    def _add_rows(self, rows: SparseRows, sums_RC: np.ndarray, squares_R: np.ndarray) -> None:
        _add_features(rows, self._table, self._factors_F2, self.weights, sums_RC, squares_R)


def _spelt_out(bags: Bags) -> SparseRows:
    """The features of each window's words, all of which must be new."""
    (number_E, value_E, bounds), features = bags.words, bags.new_words
    count_E = np.diff(features.bounds)[number_E]
    at = np.repeat(features.bounds[number_E], count_E) + positions_within(count_E)
    values = features.values[at] * np.repeat(value_E, count_E)
    return SparseRows(features.columns[at], values, np.append(0, np.cumsum(count_E))[bounds])


@kernel
def _add_features(
    rows: SparseRows,
    table: np.ndarray,
    factors_F2: np.ndarray,
    weights: LinearWeights,
    sums_RC: np.ndarray,
    squares_R: np.ndarray,
) -> None:
    """Overwrites the hashes with their columns, and the values."""
    hashes, values, bounds = rows
    unknown, mask = len(factors_F2) - 1, np.uint64(len(table) - 1)
    dense_FC, R = weights.dense_FC, len(bounds) - 1
    for first in range(0, R, _ROWS_AT_ONCE):
        rows_here = range(first, min(first + _ROWS_AT_ONCE, R))
        start, end = np.uint64(bounds[first]), np.uint64(bounds[min(first + _ROWS_AT_ONCE, R)])
        # Each loop fetches what the next will read, so that many cache misses are waited for at once.
        for n in range(start, end):
            prefetch(pointer_to(table), 2 * np.int64(hashes[n] & mask))
        for n in range(start, end):
            slot = hashes[n] & mask
            while (table[slot, 1] != unknown) & (table[slot, 0] != hashes[n]):
                slot = (slot + np.uint64(1)) & mask
            column = hashes[n] = table[slot, 1]
            prefetch(pointer_to(factors_F2), 2 * np.int64(column))
            prefetch(pointer_to(dense_FC), dense_FC.shape[1] * np.int64(column))
        for row in rows_here:
            squares = squares_R[row]
            for n in range(np.uint64(bounds[row]), np.uint64(bounds[row + 1])):
                value = values[n] * factors_F2[hashes[n], 0]
                squares, values[n] = squares + value * value, values[n] * factors_F2[hashes[n], 1]
            squares_R[row] = squares
            if len(weights.bounds):
                add_scores(
                    hashes[bounds[row] : bounds[row + 1]],
                    values[bounds[row] : bounds[row + 1]],
                    weights,
                    sums_RC[row],
                )
                continue
            for tile in range(0, dense_FC.shape[1], LANES):
                codes, sums = (
                    zeros(np.int8, LANES),
                    load(pointer_to(sums_RC), row * dense_FC.shape[1] + tile, zeros(np.float32, LANES)),
                )
                for n in range(np.uint64(bounds[row]), np.uint64(bounds[row + 1])):
                    codes = load(pointer_to(dense_FC), np.int64(hashes[n]) * dense_FC.shape[1] + tile, codes)
                    sums = fma(splat(values[n], sums), to_float(codes), sums)
                store(pointer_to(sums_RC), row * dense_FC.shape[1] + tile, sums)


@kernel
def _add_words(
    words: SparseRows,
    scores_WC: np.ndarray,
    squares_W: np.ndarray,
    sums_BC: np.ndarray,
    squares_B: np.ndarray,
) -> None:
    for bag in range(len(sums_BC)):
        start, end = words.bounds[bag], words.bounds[bag + 1]
        numbers, values, squares = words.columns[start:end], words.values[start:end], squares_B[bag]
        for n in range(len(numbers)):
            squares += values[n] * values[n] * squares_W[numbers[n]]
        squares_B[bag] = squares
        add_product(numbers, values, scores_WC, sums_BC[bag])


@kernel
def _add_windows(
    sums_BC: np.ndarray, squares_B: np.ndarray, text_B: np.ndarray, share_B: np.ndarray, scores_NC: np.ndarray
) -> None:
    for bag in range(len(text_B)):
        scale = share_B[bag] / np.sqrt(max(squares_B[bag], np.float32(1)))
        for c in range(scores_NC.shape[1]):
            scores_NC[text_B[bag], c] += scale * sums_BC[bag, c]
