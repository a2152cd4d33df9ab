"""Updating a classifier or a scorer with few rows. The body stays as it is, and the two linear parts learn.

Each is held to its own earlier outputs on made-up texts, so the stacking and the calibration stay true.
C counts the outputs, K those that the new rows bear on, N the new rows and M the made-up ones.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

from amxsmall.model.chunks import Chunks
from amxsmall.model.folder import Stored, as_stored
from amxsmall.model.weights import Arrays
from amxsmall.tasks.lexical.cascade import Cascade, stored_arrays
from amxsmall.tasks.lexical.ngram_model import NgramModel
from amxsmall.tasks.lexical.rehearsal import MadeUpTexts
from amxsmall.tasks.lexical.training import WordTraining, updated_ngrams
from amxsmall.tasks.lexical.word_model import WordModel
from amxsmall.tasks.shared.fine_tuning import FitSettings
from amxsmall.tasks.shared.novelty import with_familiar
from amxsmall.tasks.shared.objective import Labelled, Objective
from amxsmall.tasks.shared.predictor import HEAD, blocks, mean_states
from amxsmall.tasks.shared.row_weights import or_ones
from amxsmall.tasks.shared.updating import LEAST_ROWS_A_LABEL, Update

T = TypeVar("T", bound=Cascade)

LEARNT_ROWS = "learnt_rows"  # A key of config.json.
AMPLE_ROWS = 5000  # Or half as many as the model has learnt.
REHEARSED_WORDS, LEAST_REHEARSED, MOST_REHEARSED = 60_000, 600, 3000
USUAL_ROWS = 24  # So many rows of one kind count in full.
CHECKED_SHARE = 0.4  # Beside the rehearsed texts, to measure forgetting.
HEAD_PULL = 30.0  # Towards its earlier weights, beside the loss of one row.
HEAD_STEPS, HEAD_OUTPUTS = 60, 1 << 22  # The second is rows times labels, beyond which rows are sampled.


class CascadeUpdate(Update[T]):
    gentler, stronger = (0.5, 0.25), (2, 4)
    unused_settings = ("minutes", "epochs", "learning_rate")
    is_regression: bool
    targets_NC: csr_array  # The Objective sets it.
    column_C: np.ndarray  # Where each old output now is.

    def is_ample(self) -> bool:
        """An old n-gram tier is not trained on from, so the rows must be enough to replace it."""
        tier = self.earlier.first_tier
        N, learnt = self.targets_NC.shape[0], self._learnt_rows()
        least = 1 if learnt <= N else LEAST_ROWS_A_LABEL
        enough = min(learnt / 2, AMPLE_ROWS) if isinstance(tier, WordModel) else learnt / 2
        return enough <= N and all(self.counts[label] >= least for label in self.old_labels)

    def first_tier_start(self) -> tuple[WordModel, np.ndarray] | None:
        tier = self.earlier.first_tier
        return (tier, self.column_C) if isinstance(tier, WordModel) else None

    def head(self) -> Arrays:
        """The earlier one. A new label starts as a little less likely than an average one."""
        weights, C = self.earlier.stored.weights, self.targets_NC.shape[1]
        old_DC, old_C = weights[f"{HEAD}.matrix"], weights[f"{HEAD}.bias"]
        matrix_DC, bias_C = np.repeat(old_DC.mean(axis=1)[:, None], C, 1), np.full(C, old_C.mean() - 2)
        matrix_DC[:, self.column_C], bias_C[self.column_C] = old_DC, old_C
        return {f"{HEAD}.matrix": matrix_DC, f"{HEAD}.bias": bias_C.astype(np.float32)}

    def prepare(self, objective: Objective[T], settings: FitSettings) -> None:
        self._texts, self._seed = objective.rows.inputs, settings.seed
        self._weight_N = or_ones(objective.weight_N, len(self._texts))
        self._surprise_NC = self._surprises()
        self._column_K, rng = self._columns_at_stake(), np.random.default_rng(settings.seed)
        tier, tokenizer = self.earlier.first_tier, self.earlier.stored.tokenizer
        maker = MadeUpTexts(tier, tokenizer, self._texts, self._leanings, rng)
        M = int(np.clip(REHEARSED_WORDS / maker.words_a_text, LEAST_REHEARSED, MOST_REHEARSED))
        self._rehearsed, self._checked = maker.draw(M), maker.draw(int(CHECKED_SHARE * M))
        self._weight_N = self._weight_N * self._emphasis()
        earlier_NC, anchors_MC = map(self._first_tier_anchors, (self._texts, self._rehearsed))
        wanted_NC = earlier_NC + (self.targets_NC - earlier_NC) * self._surprise_NC
        self._first_tier_targets = csr_array(vstack([wanted_NC, anchors_MC], "csr", np.float32))
        self._head_rows = np.sort(rng.permutation(len(self._texts))[: HEAD_OUTPUTS // len(self._column_K)])
        self._states_ND = self._states([self._texts[row] for row in self._head_rows])
        self._states_MD = self._states(self._rehearsed)

    def learn(self, wanted_N: np.ndarray, strength: float) -> T:
        weight_N, stored = strength * self._weight_N * wanted_N, self.earlier.stored
        weights = stored.weights | as_stored(self._learnt_head(weight_N[self._head_rows]))
        extras = {
            name: x for name, x in stored.extras.items() if name not in stored_arrays(self.earlier.first_tier)
        }
        extras |= stored_arrays(self._learnt_first_tier(weight_N))
        return self._predictor(replace(stored, weights=weights, extras=extras))

    def finished(self, model: T, rows: Labelled) -> T:
        details = model.stored.details | {LEARNT_ROWS: self._learnt_rows() + len(rows.inputs)}
        return type(model)(with_familiar(replace(model.stored, details=details), rows.inputs))

    def _learnt_rows(self) -> int:
        """The IDFs tell of the first training alone, so each update notes the total."""
        noted = self.earlier.stored.details.get(LEARNT_ROWS)
        return noted if isinstance(noted, int) else self.earlier.first_tier.training_rows

    def _learnt_first_tier(self, weight_N: np.ndarray) -> WordModel | NgramModel:
        texts, tier = [*self._texts, *self._rehearsed], self.earlier.first_tier
        targets, weights = self._first_tier_targets, np.append(weight_N, np.ones(len(self._rehearsed)))
        if isinstance(tier, NgramModel):
            return updated_ngrams(tier, self.column_C, texts, targets, weights, self._seed)
        # Only the new rows bring features, or each update would leave thousands of made-up pairs of words.
        train, none_N = partial(WordTraining, seed=self._seed, regression=self.is_regression), weight_N < 0
        grown = train(self._texts, self.targets_NC, start=(tier, self.column_C)).learn(none_N)
        start = grown, np.arange(targets.shape[1])
        return train(texts, targets, weight_N=weights, start=start, adds_features=False).learn()

    def _learnt_head(self, weight_N: np.ndarray) -> Arrays:
        from scipy.optimize import minimize  # Slow to import, and workers never need it.

        head, column_K = self.head(), self._column_K
        matrix_DC, bias_C = head[f"{HEAD}.matrix"], head[f"{HEAD}.bias"]
        x_RD = np.vstack([self._states_ND, self._states_MD])
        start_RK = x_RD @ matrix_DC[:, column_K] + bias_C[column_K]
        given_NK = self.targets_NC[self._head_rows][:, column_K].toarray().astype(np.float32)
        wanted_RK, N = self._loss(start_RK)[1].copy(), len(given_NK)
        surprise_NK = self._surprise_NC[self._head_rows]
        surprise_NK = surprise_NK[:, column_K].toarray() if issparse(surprise_NK) else surprise_NK
        wanted_RK[:N] += surprise_NK * (self._head_targets(given_NK) - wanted_RK[:N])
        weight_R1 = np.append(weight_N, np.ones(len(self._states_MD))).astype(np.float32)[:, None]
        centre_D = x_RD.mean(axis=0)
        x_RD = np.column_stack([x_RD - centre_D, np.ones(len(x_RD), np.float32)])

        def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
            change_DK = change.reshape(-1, len(column_K)).astype(np.float32)
            outputs_RK = start_RK + x_RD @ change_DK
            normalisers_R1, predicted_RK = self._loss(outputs_RK)
            losses_R1 = normalisers_R1 - np.sum(wanted_RK * outputs_RK, axis=1, keepdims=True)
            slope_DK = x_RD.T @ (weight_R1 * (predicted_RK - wanted_RK)) + HEAD_PULL * change_DK
            value = np.sum(weight_R1 * losses_R1, dtype=float) + HEAD_PULL / 2 * np.sum(change**2)
            return value, slope_DK.ravel().astype(float)

        none = np.zeros(x_RD.shape[1] * len(column_K))
        change = minimize(loss, none, jac=True, method="L-BFGS-B", options={"maxiter": HEAD_STEPS}).x
        change_DK = change.reshape(-1, len(column_K))
        matrix_DC[:, column_K] += change_DK[:-1]
        bias_C[column_K] += change_DK[-1] - centre_D @ change_DK[:-1]
        return head

    def _states(self, texts: Sequence[str]) -> np.ndarray:
        network, tokenizer = self.earlier.network("int8"), self.earlier.stored.tokenizer
        chunks = (
            Chunks(tokenizer.encode(texts[block]), tokenizer.start_id) for block in blocks(map(len, texts))
        )
        return np.concatenate([mean_states(network, some).data for some in chunks])

    @abstractmethod
    def _columns_at_stake(self) -> np.ndarray:
        """The K outputs, sorted."""

    @abstractmethod
    def _leanings(self, scores_BC: np.ndarray) -> np.ndarray:
        """See MadeUpTexts."""

    @abstractmethod
    def _first_tier_anchors(self, texts: Sequence[str]) -> csr_array:
        """Targets that the earlier first tier meets already."""

    @abstractmethod
    def _loss(self, outputs_RK: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A row's loss is f(outputs) - targets @ outputs. Returns f, and its gradient: the prediction."""

    def _surprises(self) -> Any:
        """From 0 to 1, how far each new row's targets move from the earlier outputs towards its answer.

        A row that was right already then holds the model in place, which real text does best.
        The result is (N, 1), or a sparse (N, C).
        """
        return np.ones((len(self._texts), 1), np.float32)

    @abstractmethod
    def _emphasis(self) -> np.ndarray | float:
        """How much each new row counts, beside a made-up one. Rows of one kind must not tilt every answer."""

    def _head_targets(self, given_NK: np.ndarray) -> np.ndarray:
        return given_NK

    def _predictor(self, stored: Stored) -> T:
        return type(self.earlier)(stored)
