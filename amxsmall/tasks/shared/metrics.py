"""The parts that each task's scores are made of, as plain dictionaries."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

Scores = dict[str, Any]  # As `evaluate` gives them, and `eval --json` prints them.

CALIBRATION_BINS = 15
COVERAGES = (1.0, 0.95, 0.9, 0.8, 0.7, 0.5)
CONFUSIONS, MISTAKES = 10, 5


def f1_scores(right: int, predicted: int, true: int) -> dict[str, float]:
    return {
        "precision": right / max(predicted, 1),
        "recall": right / max(true, 1),
        "f1": 2 * right / max(predicted + true, 1),
    }


def calibration_error(confidence_N: np.ndarray, right_N: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over bins of equal width."""
    bin_N = np.minimum((confidence_N * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bin_N, confidence_N - right_N)).sum() / max(len(bin_N), 1))


def coverage_table(confidence_N: np.ndarray, right_N: np.ndarray) -> list[dict[str, float]]:
    """What `min_confidence` keeps, and how much of that is right."""
    descending_N = np.sort(confidence_N)[::-1]
    floors = {float(descending_N[int(np.ceil(c * len(right_N))) - 1]) for c in COVERAGES if len(right_N)}
    table = []
    for floor in sorted(floors):
        kept_N = confidence_N >= floor
        coverage, accuracy = float(kept_N.mean()), float(right_N[kept_N].mean())
        table.append({"min_confidence": floor, "coverage": coverage, "accuracy": accuracy})
    return table


def scores_by_label(*columns: Iterable[Iterable[Any]]) -> tuple[list[dict[str, Any]], dict[str, float]]:
    """From the labels that were right, predicted and true in each row, to each label's scores and all's."""
    right, predicted, true = (Counter(label for row in column for label in row) for column in columns)
    by_label = [
        {"label": label, **f1_scores(right[label], predicted[label], true[label]), "support": true[label]}
        for label in sorted(predicted | true, key=str)
    ]
    return by_label, f1_scores(right.total(), predicted.total(), true.total())


def commonest(confusions: Counter[tuple[Any, Any]]) -> list[dict[str, Any]]:
    ranked = sorted(confusions.items(), key=lambda item: (-item[1], str(item[0])))[:CONFUSIONS]
    return [{"true": true, "predicted": predicted, "count": count} for (true, predicted), count in ranked]


def spread(rows: np.ndarray) -> list[int]:
    """A few from all over, because files are often sorted by label."""
    return rows[:: max(len(rows) // MISTAKES, 1)][:MISTAKES].tolist()
