"""How near predicted numbers are to the true ones."""

from collections.abc import Sequence

import numpy as np

from amxsmall.tasks.shared.metrics import MISTAKES, Scores

BANDS = 5


def regression_scores(texts: Sequence[str], true_N: np.ndarray, predicted_N: np.ndarray) -> Scores:
    """A figure that needs the scores to vary is None where they do not."""
    error_N = predicted_N - true_N
    worst = np.argsort(-np.abs(error_N), kind="stable")[:MISTAKES].tolist()
    bands = np.array_split(np.argsort(predicted_N, kind="stable"), min(BANDS, len(true_N)))
    return {
        "rows": len(true_N),
        "pearson": pearson(true_N, predicted_N),
        "spearman": spearman(true_N, predicted_N),
        "mae": float(np.abs(error_N).mean()),
        "rmse": float(np.sqrt(np.mean(error_N**2))),
        "r2": float(1 - np.mean(error_N**2) / true_N.var()) if np.ptp(true_N) else None,
        "bands": [
            {
                "lowest": float(predicted_N[rows[0]]),
                "highest": float(predicted_N[rows[-1]]),
                "rows": len(rows),
                "mean_true": float(true_N[rows].mean()),
                "mae": float(np.abs(error_N[rows]).mean()),
            }
            for rows in bands
        ],
        "mistakes": [
            {"text": texts[row], "true": [float(true_N[row])], "predicted": [float(predicted_N[row])]}
            for row in worst
            if error_N[row]
        ],
    }


def pearson(a_N: np.ndarray, b_N: np.ndarray) -> float | None:
    return float(np.corrcoef(a_N, b_N)[0, 1]) if np.ptp(a_N) and np.ptp(b_N) else None


def spearman(a_N: np.ndarray, b_N: np.ndarray) -> float | None:
    return pearson(_ranks(a_N), _ranks(b_N))


def _ranks(values_N: np.ndarray) -> np.ndarray:
    """Equal values share the mean of their ranks."""
    _, kind_N, counts = np.unique(values_N, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[kind_N]
