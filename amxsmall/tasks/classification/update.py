"""Updating a classifier: its labels and the new ones, and whether the rows are for the same task."""

from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack
from scipy.special import expit, logsumexp

from amxsmall.model.folder import Stored
from amxsmall.tasks.classification.labels import (
    SMOOTHING,
    Labels,
    are_flags,
    is_matrix,
    label_rows,
    label_sets,
)
from amxsmall.tasks.classification.predictor import LabelPredictor
from amxsmall.tasks.classification.stacking import row_blocks
from amxsmall.tasks.lexical.updating import MOST_REHEARSED, USUAL_ROWS, CascadeUpdate
from amxsmall.tasks.shared.annotation import PredictionOptions
from amxsmall.tasks.shared.arguments import as_texts
from amxsmall.tasks.shared.metrics import label_totals
from amxsmall.tasks.shared.novelty import Novelty
from amxsmall.tasks.shared.objective import Labelled
from amxsmall.tasks.shared.spellings import known_spellings

MOST_RIVALS = 200  # The old labels that are rehearsed, of those that the new rows come nearest to.
ANCHORED = 24  # The highest scores of a made-up text. The others need only stay low.
SAMPLED_ROWS, LEAST_TO_DOUBT = 1000, 20
LEAST_GAP = 0.05  # A probability this near its target is right.
LEAST_GAIN, MOST_GAIN, MOST_MAKE_UP = 1.25, 4, 2  # On the rows of a new label. The last is for having few.
# Rows pass for another label's if so many have it at so high a mean probability. Corrections are mistakes by
# design, so the bar is higher for a label that the model has.
NEW_LOOKALIKES, OLD_LOOKALIKES = (5, 0.7), (20, 0.85)
FAMILIAR_NOVELTY = 0.85  # Above it, a probability says little.
LEAST_CHECKED = 10  # Made-up texts of a label, to judge it by itself.


class LabelUpdate(CascadeUpdate[LabelPredictor]):
    main_score, is_regression = "accuracy", False

    def __init__(self, earlier: LabelPredictor, name: str, X: Any, y: Any) -> None:
        super().__init__(earlier, name)
        self._texts, old = as_texts(X), earlier.labels
        answers = label_rows(y, "labels", self._texts)
        self._as_matrix = is_matrix(y) or are_flags(answers)
        self._has_lists = self._as_matrix or any(
            isinstance(row, list | tuple | Set | np.ndarray) for row in answers
        )
        if self._as_matrix:
            own = Labels.of(answers, True)
            self._width, sets = len(own.names), own.sets(answers, True)
        else:
            sets = label_sets(answers)
        meant = known_spellings({name for row in sets for name in row}, old.names)
        self._sets = [frozenset(meant.get(name, name) for name in row) for row in sets] if meant else sets
        self.old_labels, self.counts = old.names, Counter(name for row in self._sets for name in row)

    @cached_property
    def labels(self) -> Labels:
        return replace(self.earlier.labels, names=sorted({*self.old_labels, *self.counts}))

    @cached_property
    def column_C(self) -> np.ndarray:  # type: ignore[override]
        column = {name: number for number, name in enumerate(self.labels.names)}
        return np.array([column[name] for name in self.old_labels])

    def mismatch(self) -> str | None:
        old = self.earlier.labels
        if self._as_matrix != old.as_matrix or (self._as_matrix and self._width != len(old.names)):
            return "its labels and those of the rows are not the columns of the same matrix"
        if len({isinstance(name, str) for name in (*old.names, *self.counts)}) > 1:
            return "its labels and those of the rows are not both strings, or both numbers"
        if not old.multi_label and any(len(row) != 1 for row in self._sets):
            return "it gives one label a row, and the rows have lists of them"
        return None

    def doubt(self) -> str | None:
        """Rows that could train no classifier of their own can only be an update."""
        if len(set(self._sets)) < 2:
            return None
        if self._has_lists != self.earlier.labels.multi_label:
            return "only one of it and the rows has lists of labels"
        return super().doubt() or (
            "its numbers seem to mean other labels" if self._are_renumbered() else None
        )

    def _are_renumbered(self) -> bool:
        """Many tasks number their labels from 0 or 1. Another task's then look like chance to the model."""
        names, old = set(map(str, self.counts)), self.earlier.labels
        shared = [at for at, name in enumerate(old.names) if name in self.counts]
        if len(shared) < 2 or len(self._texts) < LEAST_TO_DOUBT:
            return False
        if all(names != set(map(str, range(first, first + len(names)))) for first in (0, 1)):
            return False
        rows = slice(None, None, len(self._texts) // SAMPLED_ROWS + 1)
        scores_NK = self.earlier.first_tier.scores(self._texts[rows])[:, shared]
        true_NK = old.targets(self._sets[rows])[:, shared]
        scores_NK = (scores_NK - scores_NK.mean(axis=0)) / scores_NK.std(axis=0).clip(1e-6)
        # How far a row's own labels score from their mean, in standard errors. Corrections score below it.
        return bool(abs(scores_NK[true_NK].sum()) < 1.5 * true_NK.sum() ** 0.5)

    def labels_in(self, rows: Labelled) -> set[Any]:
        return set().union(*set(rows.answers))

    def forgetting(self, model: LabelPredictor) -> dict[Any, float]:
        """An answer is worth its earlier probability, so that a near tie may turn at little cost."""
        options, old = PredictionOptions(), self.earlier.labels
        lost_C, count_C = np.zeros((2, len(old.names)))
        for rows, (p_BC, _) in self.earlier.in_blocks(self._checked, options):
            was_BC = old.chosen(p_BC)
            is_BC = model.labels.chosen(model.chances(self._checked[rows], options).p_NC)[:, self.column_C]
            if old.multi_label:
                lost_C += np.sum((was_BC != is_BC) * np.abs(2 * p_BC - 1), axis=0)
            else:
                lost_C += np.sum(p_BC * was_BC - p_BC * is_BC, axis=1) @ was_BC
            count_C += was_BC.sum(axis=0)
        shares_C = lost_C / np.maximum(count_C, LEAST_CHECKED)
        return {old.names[at]: float(shares_C[at]) for at in np.flatnonzero(count_C)}

    def conflict(self) -> str | None:
        """Rows that pass for those of a label with no new rows would draw that label's texts to their own."""
        if self.labels.multi_label:
            return None
        rows_of, missing = defaultdict(list), set(self.missing)
        for text, (name,) in zip(self._texts, self._sets, strict=True):
            rows_of[name].append(text)
        for name, texts in rows_of.items():
            least_rows, least_p = OLD_LOOKALIKES if name in self.old_labels else NEW_LOOKALIKES
            if len(texts) >= least_rows and missing:
                p_C = self.earlier.chances(texts := texts[:MOST_RIVALS], PredictionOptions()).p_NC.mean(
                    axis=0
                )
                other = self.old_labels[p_C.argmax()]
                if other in missing and p_C.max() >= least_p and self._are_familiar(texts):
                    return f"those of {name!r} look just like {other!r}, which has no rows to tell them from"
        return None

    def _are_familiar(self, texts: Sequence[str]) -> bool:
        """With few labels, a model is often sure of texts that are about none of them."""
        if Novelty.read(self.earlier.stored) is None:
            return len(self.old_labels) > 3
        return bool(np.median(self.earlier.novelties(texts, PredictionOptions())[0]) < FAMILIAR_NOVELTY)

    def _surprises(self) -> Any:
        """The gap between each probability and its target, or with one label a row, the largest."""
        parts = []
        for rows, (p_BC, _) in self.earlier.in_blocks(self._texts, PredictionOptions()):
            gaps_BC = self.targets_NC[rows].toarray().astype(np.float32)
            gaps_BC[:, self.column_C] -= p_BC
            # Most labels are absent from every row, and would all be pushed down a little by each.
            parts.append(csr_array(np.abs(gaps_BC) * ((gaps_BC > LEAST_GAP) | (gaps_BC < -0.5))))
        gaps_NC = csr_array(vstack(parts, "csr"))
        self._surprise_N = gaps_NC.max(axis=1).toarray().ravel()
        return gaps_NC if self.labels.multi_label else self._surprise_N[:, None]

    def _emphasis(self) -> np.ndarray:
        """An old label may pull about as hard as the others do, however many rows it has.

        A new label has only these rows to set against all the made-up texts, of which there are more where
        they are short. So its rows count for more, and the more so the fewer they are.
        """
        kinds = [row or [None] for row in self._sets]
        pulls = dict.fromkeys(self.old_labels, 0.0) | label_totals(kinds, self._surprise_N)
        low = np.quantile([pulls[name] for name in self.old_labels], 0.25, method="lower")
        old, usual = {None, *self.old_labels}, USUAL_ROWS + 2 * low
        gain = max(MOST_GAIN * len(self._rehearsed) / MOST_REHEARSED, LEAST_GAIN)

        def of_label(name: Any, pull: float) -> float:
            if name in old:
                return usual / max(pull, usual)
            return gain * max(min(USUAL_ROWS / pull, MOST_MAKE_UP), min(usual / pull, 1) ** 0.5)

        emphasis = {name: of_label(name, pull) for name, pull in pulls.items()}
        return np.array([max(emphasis[name] for name in row) for row in kinds])

    def _columns_at_stake(self) -> np.ndarray:
        tier, texts = self.earlier.first_tier, self._texts[:: len(self._texts) // SAMPLED_ROWS + 1]
        blocks = row_blocks(len(texts), len(self.old_labels))
        nearness_C = np.max([tier.scores(texts[rows]).max(axis=0) for rows in blocks], axis=0)
        self._rivals = np.argsort(-nearness_C, kind="stable")[:MOST_RIVALS]
        return np.union1d(self.column_C[self._rivals], self.targets_NC.indices)

    def _leanings(self, scores_BC: np.ndarray) -> np.ndarray:
        """With any number of labels a row, there are also rows with none."""
        leanings_BK = scores_BC[:, self._rivals]
        return np.pad(leanings_BK, ((0, 0), (0, self.labels.multi_label)))

    def _first_tier_anchors(self, texts: Sequence[str]) -> csr_array:
        parts, has_rows_C = [], np.array([name in self.counts for name in self.old_labels])
        for rows in row_blocks(len(texts), len(self.old_labels)):
            p_BC = (self.earlier.first_tier.scores(texts[rows]).clip(-1, 1) + 1) / 2
            floor_B1 = np.sort(p_BC, axis=1)[:, -ANCHORED:][:, :1]
            parts.append(csr_array(np.where((p_BC >= floor_B1) | has_rows_C, p_BC, 0)))
        old_MC = vstack(parts, "csr")
        shape = len(texts), len(self.labels.names)
        return csr_array((old_MC.data, self.column_C[old_MC.indices], old_MC.indptr), shape)

    def _loss(self, outputs_RK: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.labels.multi_label:
            return np.logaddexp(0, outputs_RK).sum(axis=1, keepdims=True), expit(outputs_RK)
        log_total_R1 = logsumexp(outputs_RK, axis=1, keepdims=True)
        return log_total_R1, np.exp(outputs_RK - log_total_R1)

    def _head_targets(self, given_NK: np.ndarray) -> np.ndarray:
        return (
            given_NK
            if self.labels.multi_label
            else (1 - SMOOTHING) * given_NK + SMOOTHING / given_NK.shape[1]
        )

    def _predictor(self, stored: Stored) -> LabelPredictor:
        return LabelPredictor(replace(stored, details=stored.details | {"labels": asdict(self.labels)}))
