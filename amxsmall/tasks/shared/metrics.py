"""The metrics that tasks share: precision, recall, F1, calibration error (ECE), coverage and confusions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from amxsmall.tasks.shared.row_weights import or_ones

Scores = dict[str, Any]  # As `evaluate` gives them, and `eval --json` prints them.
Rows = Sequence[Iterable[Any]]  # The labels of each.

CALIBRATION_BINS = 15
COVERAGES = (1.0, 0.95, 0.9, 0.8, 0.7, 0.5)
CONFUSIONS, MISTAKES = 10, 5


def f1_scores(right: float, predicted: float, true: float) -> dict[str, float]:
    return {
        "precision": right / (predicted or 1),
        "recall": right / (true or 1),
        "f1": 2 * right / (predicted + true or 1),
    }


def calibration_error(
    confidence_N: np.ndarray, right_N: np.ndarray, weight_N: np.ndarray | None = None
) -> float:
    """The mean gap between confidence and accuracy, over bins of equal width."""
    bin_N = np.minimum((confidence_N * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    weight_N = or_ones(weight_N, len(bin_N))
    return float(
        np.abs(np.bincount(bin_N, weight_N * (confidence_N - right_N))).sum() / (weight_N.sum() or 1)
    )


def coverage_table(
    confidence_N: np.ndarray, right_N: np.ndarray, weight_N: np.ndarray | None = None
) -> list[dict[str, float]]:
    """What `min_confidence` keeps, and how much of that is right."""
    descending_N = np.sort(confidence_N)[::-1]
    floors = {float(descending_N[int(np.ceil(c * len(right_N))) - 1]) for c in COVERAGES if len(right_N)}
    table, weight_N = [], or_ones(weight_N, len(right_N))
    for floor in sorted(floors):
        kept_N = confidence_N >= floor
        coverage = float(np.average(kept_N, weights=weight_N))
        accuracy = float(np.average(right_N[kept_N], weights=weight_N[kept_N]))
        table.append({"min_confidence": floor, "coverage": coverage, "accuracy": accuracy})
    return table


def scores_by_label(
    right: Rows, predicted: Rows, true: Rows, weight_N: np.ndarray
) -> tuple[list[dict[str, Any]], dict[str, float]]:
    """From the labels that were right, predicted and true in each row, to each label's scores and all's."""
    totals = [label_totals(column, weight_N) for column in (right, predicted, true)]
    support = Counter(label for row in true for label in row)
    by_label = [
        {"label": label, **f1_scores(*(total.get(label, 0) for total in totals)), "support": support[label]}
        for label in sorted(totals[1] | totals[2], key=str)
    ]
    return by_label, f1_scores(*(sum(total.values()) for total in totals))


def label_totals(rows: Rows, weight_N: np.ndarray) -> dict[Any, float]:
    """The weight of the rows that have each label, once for each time that they have it."""
    totals: dict[Any, float] = {}
    for labels, weight in zip(rows, weight_N.tolist(), strict=True):
        for label in labels:
            totals[label] = totals.get(label, 0) + weight
    return totals


def commonest(confusions: Counter[tuple[Any, Any]]) -> list[dict[str, Any]]:
    ranked = sorted(confusions.items(), key=lambda item: (-item[1], str(item[0])))[:CONFUSIONS]
    return [{"true": true, "predicted": predicted, "count": count} for (true, predicted), count in ranked]


def evenly_spaced(rows: np.ndarray) -> list[int]:
    """A few from all over, because files are often sorted by label."""
    return rows[:: max(len(rows) // MISTAKES, 1)][:MISTAKES].tolist()
