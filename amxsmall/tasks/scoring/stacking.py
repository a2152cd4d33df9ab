"""Stacking a scorer's two tiers, and the margins of its cascade and its early exit.

All of it is fitted on validation rows, and all of it is in standard units: see Scale.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from amxsmall.tasks.lexical.early_exit import PrefixScores
from amxsmall.tasks.shared.details import check_finite

PRIOR_ROWS = 2.0  # A ridge penalty towards the usual weights, since the tiers' scores are nearly collinear.
MOST_FLIPPED = 0.01  # Rows that the cascade may put across a cutoff, as a share of its rarer side.
CUTOFF_QUANTILES = np.linspace(0.05, 0.95, 19)
LEAST_ROWS = 30  # Fewer validation rows say too little of how far the tiers differ.
DOUBT_ROWS = 30  # With this many, the margin is twice as wide as seems safe.


@dataclass(frozen=True)
class Scale:
    """The mean and the standard deviation of the training scores."""

    mean: float
    spread: float

    def __post_init__(self) -> None:
        if not (math.isfinite(self.mean) and 0 < self.spread < math.inf):
            raise ValueError("the scale of the scores must be finite, and its spread above 0")

    def standard(self, scores: Sequence[float]) -> np.ndarray:
        return (np.array(scores, float) - self.mean) / self.spread

    def original(self, standard_N: np.ndarray) -> np.ndarray:
        """With about four digits of the spread: more would be noise. Filters apply to what is written."""
        decimals = max(4, 3 - math.floor(math.log10(self.spread)))
        return (self.mean + self.spread * standard_N).round(decimals)


@dataclass(frozen=True)
class ScoreStacking:
    """The defaults serve where there are no validation rows."""

    network_weight: float = 0.6
    ngram_weight: float = 0.5
    bias: float = 0.0
    alone_weight: float = 1.0
    alone_bias: float = 0.0
    margin: float | None = None  # The n-grams answer alone when further than this from every cutoff.
    sureness: float | None = None  # The network exits early above this distance times a prefix's steadiness.

    def __post_init__(self) -> None:
        check_finite(self, "the stacking weights")

    @classmethod
    def fit(
        cls,
        network_N: np.ndarray,
        ngrams_N: np.ndarray,
        true_N: np.ndarray,
        prefixes: Sequence[PrefixScores] = (),
    ) -> Self:
        both = _least_squares([network_N, ngrams_N], true_N, [cls.network_weight, cls.ngram_weight])
        stacking = cls(*both, *_least_squares([ngrams_N], true_N, [cls.alone_weight]))
        whole_N = stacking.together(network_N, ngrams_N)
        stacking = replace(stacking, margin=cascade_margin(stacking.alone(ngrams_N), whole_N))
        if not prefixes:
            return stacking
        row_S = np.concatenate([prefix.row_B for prefix in prefixes])
        early_S = stacking.together(np.concatenate([x.scores_BC[:, 0] for x in prefixes]), ngrams_N[row_S])
        steadiness_S = np.concatenate([np.full(len(prefix.row_B), prefix.steadiness) for prefix in prefixes])
        is_part_S = ~np.concatenate([prefix.is_whole_B for prefix in prefixes])
        sureness = cascade_margin(early_S[is_part_S], whole_N[row_S[is_part_S]], steadiness_S[is_part_S])
        return replace(stacking, sureness=sureness)

    def together(self, network_N: np.ndarray, ngrams_N: np.ndarray) -> np.ndarray:
        return self.network_weight * network_N + self.ngram_weight * ngrams_N + self.bias

    def alone(self, ngrams_N: np.ndarray) -> np.ndarray:
        return self.alone_weight * ngrams_N + self.alone_bias

    def skips(self, alone_N: np.ndarray, cutoffs_K: np.ndarray) -> np.ndarray:
        """With no cutoff, any row's exact score may matter."""
        if self.margin is None or not len(cutoffs_K):
            return np.zeros(len(alone_N), bool)
        return distances(alone_N, cutoffs_K) > self.margin


def distances(score_N: np.ndarray, cutoffs_K: np.ndarray) -> np.ndarray:
    return np.abs(score_N[:, None] - cutoffs_K).min(axis=1)


def cascade_margin(
    alone_N: np.ndarray, together_N: np.ndarray, steadiness_N: np.ndarray | None = None
) -> float | None:
    """The least that keeps within MOST_FLIPPED, on average over cutoffs from all across the scores."""
    N = len(alone_N)
    if N < LEAST_ROWS:
        return None
    cutoff_K = np.quantile(together_N, CUTOFF_QUANTILES)
    row_F, cutoff_F = np.nonzero((alone_N[:, None] >= cutoff_K) != (together_N[:, None] >= cutoff_K))
    distance_F = np.abs(alone_N[row_F] - cutoff_K[cutoff_F]) * (
        1 if steadiness_N is None else steadiness_N[row_F]
    )
    rarer_K = N * np.minimum(CUTOFF_QUANTILES, 1 - CUTOFF_QUANTILES)
    order = np.argsort(-distance_F)
    too_many = np.cumsum(1 / rarer_K[cutoff_F[order]]) > MOST_FLIPPED * len(cutoff_K)
    return float(distance_F[order][too_many].max(initial=0) * (1 + DOUBT_ROWS / N))


def _least_squares(scores: Sequence[np.ndarray], true_N: np.ndarray, usual: Sequence[float]) -> list[float]:
    """A weight for each array of scores, then a bias. A weight below zero would count backwards."""
    from scipy.optimize import lsq_linear  # Slow to import, and workers never need it.

    x_NK, prior_KK = np.column_stack([*scores, np.ones(len(true_N))]), np.eye(len(scores) + 1)
    prior_KK *= math.sqrt(PRIOR_ROWS)
    wanted = np.concatenate([true_N, prior_KK @ [*usual, 0]])
    return lsq_linear(np.vstack([x_NK, prior_KK]), wanted, ([*[0] * len(scores), -np.inf], np.inf)).x.tolist()
