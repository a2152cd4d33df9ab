"""A teacher's probabilities as targets. They also say which rows are hard, and which labels are alike."""

import logging
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from amxsmall.errors import DataError
from amxsmall.tasks.classification.labels import Labels
from amxsmall.tasks.shared.arguments import as_answers

log = logging.getLogger(__name__)

ROUNDING = 0.01  # How far written probabilities may seem to contradict the label that was chosen by them.


def soft_targets(labels: Labels, given_NC: np.ndarray, probabilities: Any) -> np.ndarray:
    """(N, C) of float32. A label that they contradict has been corrected by someone, and it holds."""
    p_NC = given_NC.astype(np.float32)
    column = {name: number for number, name in enumerate(labels.names)}
    told_N = np.zeros(len(p_NC), bool)
    for row, chances in enumerate(as_answers(probabilities, "probabilities", given_NC)):
        if chances is not None:
            chances = checked_probabilities(_by_label(chances, labels), f"probabilities[{row}]")
            known = {column[name]: p for name, p in chances.items() if name in column}
            if known and not labels.multi_label:
                p_NC[row] = 0
            p_NC[row, list(known)] = list(known.values())
            told_N[row] = bool(known)

    if labels.multi_label:
        corrected_NC = np.abs(p_NC - given_NC) > 0.5 + ROUNDING
    else:
        p_NC /= np.maximum(p_NC.sum(axis=1, keepdims=True), 1e-12)  # Only the likeliest may be listed.
        own_N1 = p_NC[given_NC][:, None]
        corrected_NC = (own_N1 == 0) | (own_N1 < p_NC.max(axis=1, keepdims=True) - ROUNDING)
    corrected_N = corrected_NC.any(axis=1)
    log.info("Rows with a teacher's probabilities to learn from: %d.", np.sum(told_N & ~corrected_N))
    if corrected_N.any():
        log.info(
            "Rows whose label is learnt though their probabilities contradict it: %d.", corrected_N.sum()
        )
    return np.where(corrected_NC, given_NC, p_NC)


def checked_probabilities(chances: Any, place: str) -> Mapping[Any, float]:
    if not isinstance(chances, Mapping):
        raise DataError(f"{place}: expected a probability for each label, not {chances!r:.40}.")
    for name, p in chances.items():
        if not (isinstance(p, Real) and 0 <= float(p) <= 1):
            raise DataError(
                f"{place}: the probability of {name!r:.40} is {p!r:.40}, not a number from 0 to 1."
            )
    return chances


def _by_label(chances: Any, labels: Labels) -> Any:
    """A row of a matrix has a column for each label, in sorted order."""
    is_row = isinstance(chances, list | tuple | np.ndarray) and len(chances) == len(labels.names)
    return dict(zip(labels.names, chances, strict=True)) if is_row else chances
