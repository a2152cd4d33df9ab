"""Abstention: a guess's calibrated confidence, and the threshold below which no answer is given."""

import logging
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, log_expit

from amxsmall.tasks.answering.pointing import Guesses
from amxsmall.tasks.shared.annotation import rounded
from amxsmall.tasks.shared.calibration import fit_weights

log = logging.getLogger(__name__)

USUAL_FLOOR = 0.25
_STEP = 1e-4  # Between one written confidence and the next.


@dataclass(frozen=True)
class Abstention:
    """Confidence is the chance that the guess is an exact match: the pointers' own, with Platt's scaling."""

    weight: float = 1.0
    bias: float = 0.0
    min_confidence: float = 0.0

    def confidence(self, guesses: Guesses) -> np.ndarray:
        return rounded(expit(self.weight * _log_odds(guesses) + self.bias))

    def with_usual_floor(self, *, has_unanswerable: bool) -> Self:
        """The default floor, for when the held-out rows lack answerable or unanswerable ones."""
        if not has_unanswerable:
            log.warning("Every training row has an answer, so the model will not abstain by itself.")
            return replace(self, min_confidence=0.0)
        log.warning("Too few rows are held out to learn when to abstain. The floor is %s.", USUAL_FLOOR)
        return replace(self, min_confidence=USUAL_FLOOR)

    @classmethod
    def fit(
        cls, guesses: Guesses, scores_N2: np.ndarray, answerable_N: np.ndarray, false_answers: float | None
    ) -> Self:
        """`scores_N2` holds the exact match and F1 of each guess, on rows that training has not seen."""
        right_N1 = (answerable_N & (scores_N2[:, 0] > 0))[:, None]
        fitted = cls(*fit_weights([_log_odds(guesses)[:, None]], right_N1, [1.0], independent=True))
        floor = choose_floor(fitted.confidence(guesses), scores_N2[:, 1], answerable_N, false_answers)
        return replace(fitted, min_confidence=floor)


def choose_floor(
    confidence_N: np.ndarray, f1_N: np.ndarray, answerable_N: np.ndarray, false_answers: float | None
) -> float:
    """The lowest floor that keeps within `false_answers`.

    Without that, the one with the best product of F1 on the answerable rows and silence on the others.
    The best overall F1 would depend on the share of each kind, and teach a weak model never to answer.
    """
    if answerable_N.all():
        return 0.0
    floor_F = np.append(0, rounded(np.unique(confidence_N) + _STEP))
    order = np.argsort(confidence_N)
    dropped_F = np.searchsorted(confidence_N[order], floor_F)

    def kept(values_N: np.ndarray) -> np.ndarray:
        """The sum over the rows that each floor keeps."""
        from_here_N = np.cumsum(values_N[order][::-1])[::-1]
        return np.append(from_here_N, 0)[dropped_F]

    false_F = kept(~answerable_N) / np.count_nonzero(~answerable_N)
    if false_answers is not None:
        return float(floor_F[np.argmax(false_F <= false_answers)])
    return float(floor_F[np.argmax(kept(f1_N * answerable_N) * (1 - false_F))])


def _log_odds(guesses: Guesses) -> np.ndarray:
    """Of the guess, as the pointers have them."""
    log_chance_N = np.minimum(guesses.log_share_N + log_expit(guesses.log_odds_N), -_STEP)
    return log_chance_N - np.log(-np.expm1(log_chance_N))
