"""A linear SVM with squared hinge loss for each label, all trained at once by dual coordinate descent.

For targets y of 1 or -1, each minimises (|w|^2 + b^2) / 2 + sum(cost * max(0, 1 - y (w.x + b))^2).
A teacher's probability p gives the target y = 2p - 1, whose loss is (y - w.x - b)^2 unless p is near 0 or 1.
With that loss on every row, it is ridge regression. The method is that of Hsieh and others, "A Dual
Coordinate Descent Method for Large-scale Linear SVM" (2008). Weights are stored feature by feature, so one
vector loop serves every label.
"""

from collections.abc import Sequence

import numpy as np

from amxsmall.kernels.jit import kernel
from amxsmall.text.tfidf import SparseRows

# Training ends when no row's margin is further than this from what the optimum demands of it,
# or after so many epochs that accuracy on held-out rows has long stopped changing.
TOLERANCE = 0.05
MOST_EPOCHS = 12
COST = 0.5
# A rare label's few rows cost more each, up to this factor, or "never" would be its cheapest answer.
MOST_EMPHASIS = 4
SURE = 0.9  # A score may go past a target this far from 0 at no cost, which saves most updates.


def positive_costs(targets_NC: np.ndarray) -> np.ndarray:
    """The cost of each label's own rows. The others cost COST."""
    positives_C = targets_NC.sum(axis=0)
    rarity_C = (len(targets_NC) - positives_C) / np.maximum(positives_C, 1)
    return COST * np.sqrt(rarity_C).clip(1, MOST_EMPHASIS)


def fit_svm(
    blocks: Sequence[SparseRows],
    targets_NC: np.ndarray,
    feature_count: int,
    rng: np.random.Generator,
    *,
    regression: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns (weights_FC, bias_C). The blocks hold the N rows, which should be in no order of label.

    The targets are booleans or probabilities, or for `regression`, numbers with a spread of about 1.
    """
    weights_FC = np.zeros((feature_count, targets_NC.shape[1]), np.float32)
    bias_C = np.zeros(targets_NC.shape[1], np.float32)
    duals_NC = np.zeros(targets_NC.shape, np.float32)
    positive_cost_C = np.full(len(bias_C), COST) if regression else positive_costs(targets_NC)
    sure = np.inf if regression else SURE
    edges = np.cumsum([0, *(len(block.bounds) - 1 for block in blocks)])
    for _ in range(MOST_EPOCHS):
        worst = 0.0
        for b in rng.permutation(len(blocks)):
            rows = slice(edges[b], edges[b + 1])
            order = rng.permutation(rows.stop - rows.start)
            y_BC = targets_NC[rows].astype(np.float32)
            y_BC = y_BC if regression else 2 * y_BC - 1
            error = _descend(
                *blocks[b], order, y_BC, duals_NC[rows], weights_FC, bias_C, positive_cost_C, sure
            )
            worst = max(worst, error)
        if worst < TOLERANCE:
            break
    return weights_FC, bias_C


@kernel
def add_product(columns: np.ndarray, values: np.ndarray, weights_FC: np.ndarray, sums_C: np.ndarray) -> None:
    """sums_C += values @ weights_FC[columns]"""
    # Four rows a pass, so that the sums are loaded and stored a quarter as often.
    whole = len(columns) - len(columns) % 4
    for n in range(0, whole, 4):
        f0, f1, f2, f3 = columns[n], columns[n + 1], columns[n + 2], columns[n + 3]
        x0, x1, x2, x3 = values[n], values[n + 1], values[n + 2], values[n + 3]
        for c in range(len(sums_C)):
            sums_C[c] += (x0 * np.float32(weights_FC[f0, c]) + x1 * np.float32(weights_FC[f1, c])) + (
                x2 * np.float32(weights_FC[f2, c]) + x3 * np.float32(weights_FC[f3, c])
            )
    for n in range(whole, len(columns)):
        for c in range(len(sums_C)):
            sums_C[c] += values[n] * np.float32(weights_FC[columns[n], c])


@kernel
def _descend(
    columns: np.ndarray,
    values: np.ndarray,
    bounds: np.ndarray,
    order: np.ndarray,
    y_NC: np.ndarray,
    duals_NC: np.ndarray,
    weights_FC: np.ndarray,
    bias_C: np.ndarray,
    positive_cost_C: np.ndarray,
    sure: float,
) -> float:
    """Set each row's dual variables to their best values in turn. Returns the largest gradient met."""
    margins_C = np.empty_like(bias_C)
    worst = 0.0
    for row in order:
        row_columns, row_values = (
            columns[bounds[row] : bounds[row + 1]],
            values[bounds[row] : bounds[row + 1]],
        )
        for c in range(len(bias_C)):
            margins_C[c] = bias_C[c]
        add_product(row_columns, row_values, weights_FC, margins_C)
        squares = 1.0  # The bias is the weight of a feature that is always 1.
        for value in row_values:
            squares += value * value
        for c in range(len(bias_C)):
            sign, ridge = (1, 0.5 / positive_cost_C[c]) if y_NC[row, c] > 0 else (-1, 0.5 / COST)
            curvature = squares + ridge
            wanted = sign * y_NC[row, c]
            change = -(sign * margins_C[c] - wanted + ridge * duals_NC[row, c]) / curvature
            if wanted >= sure:
                change = max(change, -duals_NC[row, c])
            # Most labels are far on the right side of most rows, and need no update.
            if change != 0:
                worst = max(worst, abs(change) * curvature)
                duals_NC[row, c] += change
                step = np.float32(sign * change)
                bias_C[c] += step
                for n in range(len(row_columns)):
                    weights_FC[row_columns[n], c] += step * row_values[n]
    return worst
