"""Scoring a regression: Pearson's and Spearman's correlations, and the mean absolute error."""

from collections.abc import Sequence

import numpy as np

from amxsmall.tasks.shared.metrics import MISTAKES, Scores
from amxsmall.tasks.shared.row_weights import or_ones
from amxsmall.tasks.shared.uncertainty import SPEARMAN_VARIANCE, correlation_interval, size_interval

BANDS = 5


def regression_scores(
    texts: Sequence[str], true_N: np.ndarray, predicted_N: np.ndarray, weight_N: np.ndarray | None = None
) -> Scores:
    """A figure that needs the scores to vary is None where they do not."""
    error_N, weight_N = predicted_N - true_N, or_ones(weight_N, len(true_N))

    def mean(values_N: np.ndarray, rows: np.ndarray | slice = slice(None)) -> float:
        return float(np.average(values_N[rows], weights=weight_N[rows]))

    r, rho = pearson(true_N, predicted_N, weight_N), spearman(true_N, predicted_N, weight_N)
    variance = mean((true_N - mean(true_N)) ** 2)
    worst = np.argsort(-np.abs(error_N), kind="stable")[:MISTAKES].tolist()
    bands = np.array_split(np.argsort(predicted_N, kind="stable"), min(BANDS, len(true_N)))
    return {
        "rows": len(true_N),
        "pearson": r,
        "spearman": rho,
        "mae": mean(np.abs(error_N)),
        "rmse": mean(error_N**2) ** 0.5,
        "r2": 1 - mean(error_N**2) / variance if np.ptp(true_N) and variance else None,
        "intervals": {
            "pearson": correlation_interval(r, weight_N),
            "spearman": correlation_interval(rho, weight_N, SPEARMAN_VARIANCE),
            "mae": size_interval(np.abs(error_N), weight_N),
        },
        "bands": [
            {
                "lowest": float(predicted_N[rows[0]]),
                "highest": float(predicted_N[rows[-1]]),
                "rows": len(rows),
                "mean_true": mean(true_N, rows),
                "mae": mean(np.abs(error_N), rows),
            }
            for rows in bands
        ],
        "mistakes": [
            {"text": texts[row], "true": [float(true_N[row])], "predicted": [float(predicted_N[row])]}
            for row in worst
            if error_N[row]
        ],
    }


def pearson(a_N: np.ndarray, b_N: np.ndarray, weight_N: np.ndarray | None = None) -> float | None:
    if not (np.ptp(a_N) and np.ptp(b_N)):
        return None
    (aa, ab), (_, bb) = np.cov(a_N, b_N, ddof=0, aweights=weight_N)
    return float(np.clip(ab / np.sqrt(aa) / np.sqrt(bb), -1, 1))


def spearman(a_N: np.ndarray, b_N: np.ndarray, weight_N: np.ndarray | None = None) -> float | None:
    return pearson(_ranks(a_N, weight_N), _ranks(b_N, weight_N), weight_N)


def _ranks(values_N: np.ndarray, weight_N: np.ndarray | None) -> np.ndarray:
    """Equal values share the mean of their ranks."""
    _, kind_N = np.unique(values_N, return_inverse=True)
    counts = np.bincount(kind_N, weight_N)
    return (np.cumsum(counts) - (counts - 1) / 2)[kind_N]
