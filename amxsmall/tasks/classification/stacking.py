"""How a classifier's two branches become probabilities, and when the n-grams may answer alone.

All of it is fitted on validation rows, which neither branch has seen.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import Self

import numpy as np

from amxsmall.tasks.classification.labels import Labels
from amxsmall.tasks.shared.calibration import fit_weights

MOST_COST = 0.002  # The accuracy that the cascade may give up.
DOUBT_ROWS = 50  # With this many validation rows, only half of what seems safe to skip is skipped.


@dataclass(frozen=True)
class Stacking:
    """The defaults serve where there are no validation rows. A bias matters only with many labels a row."""

    network_weight: float = 0.7
    ngram_weight: float = 2.5
    bias: float = 0.0
    alone_weight: float = 5.0
    alone_bias: float = 0.0
    threshold: float | None = None  # The n-grams answer alone above this margin.

    def __post_init__(self) -> None:
        if not np.isfinite([value for value in astuple(self) if value is not None]).all():
            raise ValueError("the stacking weights must be finite numbers")

    @classmethod
    def fit(
        cls, labels: Labels, network_NC: np.ndarray, ngrams_NC: np.ndarray, targets_NC: np.ndarray
    ) -> Self:
        def weights(scores: Sequence[np.ndarray], usual: Sequence[float]) -> list[float]:
            return fit_weights(scores, targets_NC, usual, independent=labels.multi_label)

        def right(logits_NC: np.ndarray) -> np.ndarray:
            return (labels.chosen(labels.probabilities(logits_NC)) == targets_NC).all(axis=1)

        both = weights([network_NC, ngrams_NC], [cls.network_weight, cls.ngram_weight])
        alone = weights([ngrams_NC], [cls.alone_weight])
        stacking = cls(*both, *alone)
        lost_N = right(stacking.together(network_NC, ngrams_NC)).astype(int) - right(
            stacking.alone(ngrams_NC)
        )
        return replace(stacking, threshold=cascade_threshold(labels.margin(ngrams_NC), lost_N))

    def together(self, network_NC: np.ndarray, ngrams_NC: np.ndarray) -> np.ndarray:
        return self.network_weight * network_NC + self.ngram_weight * ngrams_NC + self.bias

    def alone(self, ngrams_NC: np.ndarray) -> np.ndarray:
        return self.alone_weight * ngrams_NC + self.alone_bias

    def skips(self, labels: Labels, ngrams_NC: np.ndarray) -> np.ndarray:
        if self.threshold is None:
            return np.zeros(len(ngrams_NC), bool)
        return labels.margin(ngrams_NC) > self.threshold


def cascade_threshold(margin_N: np.ndarray, lost_N: np.ndarray) -> float | None:
    """Skip rows from the widest margin down, and stop before the answers lost first pass the allowance."""
    N, order = len(margin_N), np.argsort(-margin_N, kind="stable")
    too_many = np.flatnonzero(np.cumsum(lost_N[order]) > MOST_COST * N)
    safe = int((too_many[0] if len(too_many) else N) * N / (N + DOUBT_ROWS))
    return float(margin_N[order[safe]]) if safe else None
