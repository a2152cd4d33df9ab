"""Fitting a WordModel. The texts are read once, and what has been learnt is kept for when more rows join."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array, vstack

from amxsmall.errors import DataError
from amxsmall.model.chunks import batch_by_size, positions_within
from amxsmall.process import return_freed_memory
from amxsmall.tasks.lexical import svm
from amxsmall.tasks.lexical.ngram_model import NgramModel
from amxsmall.tasks.lexical.weights import MOST_LABELS, LinearWeights, dense, padded, sparse
from amxsmall.tasks.lexical.windows import as_matrix, read_windows
from amxsmall.tasks.lexical.word_model import WordModel
from amxsmall.text.tfidf import BLOCK_ROWS, SparseRows

# The most that the saved arrays may take. A feature takes a byte a label, and its hash, IDF and scale.
BYTE_BUDGET = 13_900_000
# With more than MOST_LABELS labels, each keeps its share of so many weights, and at least so many.
SPARSE_FEATURES, SPARSE_WEIGHTS, LEAST_WEIGHTS = 500_000, 2_000_000, 200
LEAD = 4  # For labels. A score depends on the end of a text as much as on its start.
# Training ends when no row's margin is further than this from what the optimum demands of it,
# or after so many epochs that accuracy on held-out rows has long stopped changing.
TOLERANCE = 0.05
MOST_EPOCHS, LATER_EPOCHS = 8, 3
MOST_ENTRIES, LEAST_EPOCHS = 100_000_000, 3  # Read in all the epochs. Many rows need fewer of them.
FADING = (1.0, 0.8, 0.6, 0.4, 0.2, 0.1, 0.05)  # The share of each step that is taken, over a last epoch.
FEW_MORE = 0.05
READING_SHARE = 0.1  # Of the `seconds`. It leaves time for a few epochs over what has been read.
# With one label a row, the SVM may start from complement naive Bayes (Rennie and others, 2003), scaled to
# give a row's own label this lead over the rest. An SVM alone neglects words that its rows can do without,
# which costs accuracy on documents. On short rows with noisy labels Bayes misleads, so a trial decides.
BAYES_MARGIN, BAYES_SMOOTHING = 1.2, 0.1
LEAST_TRIAL_ROWS, MOST_TRIAL_ROWS = 200, 10_000
BLOCK_ENTRIES = 1 << 17


class WordTraining:
    """targets[n, c] says whether, or how probably, text n has label c. It may be a sparse array.

    For `regression` they are numbers, with a mean of about 0 and a spread of about 1. `start` is a model to
    go on from, with the column that each of its labels now has. To have a model within `seconds`, it learns
    from fewer texts, for fewer epochs.
    """

    def __init__(
        self,
        texts: Sequence[str],
        targets: Any,
        *,
        seed: int,
        weight_N: np.ndarray | None = None,
        regression: bool = False,
        start: tuple[WordModel, np.ndarray] | None = None,
        seconds: float = math.inf,
        adds_features: bool = True,
    ) -> None:
        if targets.ndim != 2 or targets.shape[0] != len(texts):
            raise DataError(f"{len(texts)} texts need a row of targets each, not the shape {targets.shape}.")
        self._targets, self._regression = csr_array(targets, dtype=np.float32), regression
        self._start, self._rng, self._C = start, np.random.default_rng(seed), targets.shape[1]
        self._weight_N = np.ones(len(texts)) if weight_N is None else np.asarray(weight_N, float)
        C, old, began = self._C, start[0].features if start else None, time.perf_counter()
        most = (BYTE_BUDGET - 5 * C - 16) // (C + 12) if C <= MOST_LABELS else SPARSE_FEATURES
        lead = old.lead if old else 0 if regression else LEAD
        return_freed_memory()  # A large training has its peak from here on.
        read = read_windows(texts, lead, most * adds_features, old, began + READING_SHARE * seconds)
        return_freed_memory()
        self._windows, self._spellings, self._text_R, self._share_R, self._features = read
        self._deadline = began + seconds
        self._is_hurried = time.perf_counter() - began > READING_SHARE * seconds
        self._epochs = int(np.clip(MOST_ENTRIES // max(self._windows.nnz, 1), LEAST_EPOCHS, MOST_EPOCHS))
        self._learnt_N, self._from_bayes = np.ones(len(texts), bool), False
        self._duals: SparseRows | None = None
        self._model: WordModel

    def learn(self, wanted_N: np.ndarray | None = None) -> WordModel:
        """The model of those texts. If they include all that the last call had, it goes on from there.

        Where texts are many or time is short, a few more are not worth that, and the model stays as it was.
        """
        wanted_N = self._weight_N > 0 if wanted_N is None else wanted_N & (self._weight_N > 0)
        is_brief = self._is_hurried or self._epochs < MOST_EPOCHS
        if self._duals is None or (self._learnt_N & ~wanted_N).any():
            self._duals, self._from_bayes = None, not self._is_hurried and self._bayes_helps(wanted_N)
        elif is_brief and np.mean(wanted_N & ~self._learnt_N) < FEW_MORE:
            return self._model
        epochs = self._epochs if self._duals is None else LATER_EPOCHS
        weights, bias_C, self._duals = self._solve(wanted_N, self._duals, self._from_bayes, epochs)
        self._learnt_N = wanted_N
        return_freed_memory()
        self._model = WordModel(self._features, *_quantised(weights), bias_C[: self._C])
        return self._model

    def _solve(
        self, wanted_N: np.ndarray, duals: SparseRows | None, from_bayes: bool, epochs: int
    ) -> tuple[LinearWeights, np.ndarray, SparseRows]:
        """Returns the weights, the bias and the duals."""
        problem = self._problem(
            self._weight_N * wanted_N / (self._weight_N[wanted_N].mean() if wanted_N.any() else 1)
        )
        weights, bias_C = self._starting_point(problem, duals, from_bayes)
        duals, rows = duals or svm.no_duals(problem), np.flatnonzero(problem.weight_R)
        seconds = 0.0
        for epoch in range(1, epochs + 1):
            worst, began = 0.0, time.perf_counter()
            # Short of the optimum, the weights lean towards the latest rows, unless the last steps fade.
            fades = began + 2 * seconds > self._deadline or epoch == self._epochs < MOST_EPOCHS
            parts = np.array_split(self._rng.permutation(rows), len(FADING) if fades else 1)
            for part, share in zip(parts, FADING, strict=False):
                for row_B in self._blocks(part):
                    x = self._windows[row_B] @ self._spellings
                    x_B = SparseRows(x.indices.astype(np.uint32), x.data, x.indptr.astype(np.int64))
                    worst = max(worst, svm.descend(x_B, row_B, problem, duals, weights, bias_C, share))
            if worst < TOLERANCE or fades:
                break
            seconds = time.perf_counter() - began
        return weights, bias_C, duals

    def _bayes_helps(self, wanted_N: np.ndarray) -> bool:
        """Try both starts on some of the rows, and judge them on others."""
        if self._regression or self._start or not 1 < self._C <= MOST_LABELS:
            return False
        if wanted_N.sum() < LEAST_TRIAL_ROWS or not np.allclose(self._targets.sum(axis=1), 1, atol=0.01):
            return False
        texts = self._rng.permutation(np.flatnonzero(wanted_N))[:MOST_TRIAL_ROWS]
        learnt_N = np.isin(np.arange(len(wanted_N)), texts[len(texts) // 4 :])
        judged = np.flatnonzero(np.isin(self._text_R, texts[: len(texts) // 4]))

        def right(from_bayes: bool) -> float:
            (weights, bias_C), total = self._solve(learnt_N, None, from_bayes, LATER_EPOCHS)[:2], 0.0
            for row_B in self._blocks(judged):
                scores_BC = self._windows[row_B] @ self._spellings @ weights.dense_FC + bias_C
                text_B, label_B = self._text_R[row_B], scores_BC[:, : self._C].argmax(axis=1)
                total += self._targets[text_B, label_B] @ (self._weight_N[text_B] * self._share_R[row_B])
            return total

        return right(from_bayes=False) < right(from_bayes=True)

    def _blocks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        # A product also costs a pass over the features, so with very many a block must be larger.
        most = max(BLOCK_ENTRIES, self._spellings.shape[1] // 4)
        return (rows[run] for run in batch_by_size(np.diff(self._windows.indptr)[rows], most))

    def _problem(self, weight_N: np.ndarray) -> svm.Problem:
        targets, weight_R = self._targets, (weight_N[self._text_R] * self._share_R).astype(np.float32)
        y = targets.data if self._regression else 2 * targets.data - 1
        listed = SparseRows(targets.indices.astype(np.uint32), y, targets.indptr.astype(np.int64))
        if self._regression:
            return svm.Problem(listed, 0.0, np.inf, np.full(self._C, svm.COST), self._text_R, weight_R)
        costs_C = svm.positive_costs(weight_N @ targets, weight_N.sum())
        return svm.Problem(listed, -1.0, svm.SURE, costs_C, self._text_R, weight_R)

    def _starting_point(
        self, problem: svm.Problem, duals: SparseRows | None, from_bayes: bool
    ) -> tuple[LinearWeights, np.ndarray]:
        """The prior, plus what the duals have added to it."""
        C, F = self._C, len(self._features.idf_F)
        amounts_RC = csr_array(self._targets[self._text_R] * problem.weight_R[:, None])
        bias_C = np.zeros(padded(C), np.float32)
        mean_C = amounts_RC.sum(axis=0) / max(problem.weight_R.sum(), 1e-9)
        bias_C[:C] = mean_C if self._regression else 2 * mean_C - 1
        old_FC = None
        if self._start:
            model, column_C = self._start
            old_FC, bias_C[:C] = _unquantised(model, column_C, (F, C)), problem.absent
            bias_C[column_C] = model.bias_C
        duals_RC = None if duals is None else as_matrix(duals, C)
        if duals_RC is not None:
            bias_C[:C] += duals_RC.T @ np.ones(duals_RC.shape[0], np.float32)

        if C > MOST_LABELS:
            support = self._support(amounts_RC, old_FC)
            weights = sparse(np.zeros(support.nnz, np.float32), support.indices, support.indptr)
            feature_K = np.repeat(np.arange(F), np.diff(support.indptr))
            if old_FC is not None and support.nnz:
                weights.sparse_K[:] = old_FC[feature_K, weights.label_K]
            for labels, sums_CF in () if duals_RC is None else self._sums(duals_RC):
                here = np.flatnonzero((weights.label_K >= labels.start) & (weights.label_K < labels.stop))
                if len(here):
                    weights.sparse_K[here] += sums_CF[weights.label_K[here] - labels.start, feature_K[here]]
            return weights, bias_C

        weights_FC = np.zeros((F, padded(C)), np.float32)
        if old_FC is not None:
            weights_FC[:, :C] = old_FC.toarray()
        elif from_bayes:
            self._add_sums(amounts_RC, weights_FC)
            _to_naive_bayes(weights_FC[:-1, :C], float(problem.weight_R.sum()))
        if duals_RC is not None:
            self._add_sums(duals_RC, weights_FC)
        return dense(weights_FC), bias_C

    def _sums(self, amounts_RC: csr_array) -> Iterator[tuple[slice, csr_array]]:
        """amounts.T @ x, for some labels at a time."""
        amounts_CR = amounts_RC.T.tocsr()
        amounts_CR.eliminate_zeros()
        # With wider indices than the windows have, each product would make a widened copy of theirs.
        amounts_CR.indices, amounts_CR.indptr = (
            x.astype(np.int32) for x in (amounts_CR.indices, amounts_CR.indptr)
        )
        entries_C = _with_values(amounts_CR, np.ones(amounts_CR.nnz)) @ np.diff(self._windows.indptr)
        for run in batch_by_size(entries_C, 8 * BLOCK_ENTRIES):
            labels = slice(run[0], run[-1] + 1)
            yield labels, amounts_CR[labels] @ self._windows @ self._spellings

    def _add_sums(self, amounts_RC: csr_array, weights_FC: np.ndarray) -> None:
        for labels, sums_CF in self._sums(amounts_RC):
            weights_FC[:, labels] += sums_CF.toarray().T

    def _support(self, amounts_RC: csr_array, old_FC: csr_array | None) -> csr_array:
        """Where weights may be: the features that a label's rows have most of, and those of the old model."""
        each = max(SPARSE_WEIGHTS // self._C, LEAST_WEIGHTS)
        kept_CF = vstack([_largest(abs(sums_CF), each) for _, sums_CF in self._sums(amounts_RC)], "csr")
        support = _largest(kept_CF.T.tocsr(), MOST_LABELS)
        return support if old_FC is None else support + abs(old_FC)


def updated_ngrams(
    model: NgramModel,
    column_C: np.ndarray,
    texts: Sequence[str],
    targets: csr_array,
    weight_N: np.ndarray,
    seed: int,
) -> NgramModel:
    """What WordTraining does with a `start`, for a model of format 1. It gains labels, but no features."""
    arrays, C, rng = model.arrays(), targets.shape[1], np.random.default_rng(seed)
    weights_FC, bias_C = (
        np.zeros((len(arrays["idf"]), padded(C)), np.float32),
        np.full(padded(C), -1, np.float32),
    )
    weights_FC[:, column_C], bias_C[column_C] = arrays["weights"] * arrays["scales"][:, None], model.bias_C
    listed = SparseRows(
        targets.indices.astype(np.uint32), 2 * targets.data - 1, targets.indptr.astype(np.int64)
    )
    costs_C = svm.positive_costs(weight_N @ targets, weight_N.sum())
    problem = svm.Problem(listed, -1.0, svm.SURE, costs_C, np.arange(len(texts)), weight_N.astype(np.float32))
    duals, weights = svm.no_duals(problem), dense(weights_FC)
    for _ in range(MOST_EPOCHS):
        rows = rng.permutation(np.flatnonzero(problem.weight_R))
        for block, x in enumerate(model.tfidf.vectors([texts[row] for row in rows])):
            svm.descend(x, rows[block * BLOCK_ROWS :][:BLOCK_ROWS], problem, duals, weights, bias_C)
    codes, scales_F = _quantised(weights)
    return NgramModel(model.tfidf, codes.dense_FC[:, :C], scales_F, bias_C[:C])


def _to_naive_bayes(sums_FC: np.ndarray, rows: float) -> None:
    """In place, from each label's sum of rows. A feature speaks for a label if the other labels lack it."""
    totals_F, C = sums_FC.sum(axis=1), sums_FC.shape[1]
    others_C = totals_F.sum() - sums_FC.sum(axis=0) + BAYES_SMOOTHING * len(totals_F)
    lead = 0.0
    for first in range(0, len(sums_FC), 4096):
        block_FC, total_F1 = sums_FC[first : first + 4096], totals_F[first : first + 4096, None]
        rest_FC = np.maximum(total_F1 - block_FC, 0)
        bayes_FC = np.log(others_C / (rest_FC + BAYES_SMOOTHING))
        bayes_FC -= bayes_FC.mean(axis=1, keepdims=True)
        lead += float(np.vdot(block_FC, bayes_FC)) * C / (C - 1)
        block_FC[:] = bayes_FC
    sums_FC *= BAYES_MARGIN / max(lead / max(rows, 1), BAYES_MARGIN)


def _quantised(weights: LinearWeights) -> tuple[LinearWeights, np.ndarray]:
    """In int8, with a scale for each feature."""
    dense_FC, sparse_K, label_K, bounds = weights
    if weights.is_dense:
        scales_F = np.maximum(dense_FC.max(axis=1), -dense_FC.min(axis=1)).clip(1e-20) / 127
        dense_FC /= scales_F[:, None]
        return dense(np.rint(dense_FC, out=dense_FC).astype(np.int8)), scales_F
    feature_K, scales_F = (
        np.repeat(np.arange(len(bounds) - 1), np.diff(bounds)),
        np.zeros(len(bounds) - 1, np.float32),
    )
    np.maximum.at(scales_F, feature_K, np.abs(sparse_K) / 127)
    codes_K = np.rint(sparse_K / scales_F.clip(1e-20)[feature_K]).astype(np.int8)
    used = np.flatnonzero(codes_K)
    return sparse(codes_K[used], label_K[used], used.searchsorted(bounds)), scales_F


def _unquantised(model: WordModel, column_C: np.ndarray, shape: tuple[int, int]) -> csr_array:
    dense_FC, sparse_K, label_K, bounds = model.weights
    if model.weights.is_dense:
        codes = coo_array(dense_FC)
    else:
        codes = csr_array((sparse_K, label_K, bounds), (len(model.scales_F), len(column_C))).tocoo()
    return csr_array(
        (codes.data * model.scales_F[codes.row], (codes.row, np.asarray(column_C)[codes.col])), shape
    )


def _largest(matrix: csr_array, count: int) -> csr_array:
    """Only the `count` largest entries of each row."""
    lengths = np.diff(matrix.indptr)
    order = np.lexsort((-matrix.data, np.repeat(np.arange(len(lengths)), lengths)))
    matrix.data[order[positions_within(lengths) >= count]] = 0
    matrix.eliminate_zeros()
    return matrix


def _with_values(matrix: csr_array, values: np.ndarray) -> csr_array:
    return csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
