"""A linear SVM with squared hinge loss for each label, all trained at once by dual coordinate descent.

For targets y of 1 or -1, each minimises |w - w0|^2 / 2 + sum(cost * max(0, 1 - y w.x)^2), where w0 is what it
starts from. A teacher's probability p gives the target y = 2p - 1, whose loss is (y - w.x)^2 unless p is near
0 or 1. With that loss on every row, it is ridge regression. The method is that of Hsieh and others, "A Dual
Coordinate Descent Method for Large-scale Linear SVM" (2008). Weights are stored feature by feature, so one
vector loop serves every label.

The solution is w = w0 + sum(dual * x). Most labels are far on the right side of most rows, with duals of
zero. So a row keeps only its few largest, and no array has a cell for every row and label.
"""

from typing import NamedTuple

import numpy as np

from amxsmall.kernels.jit import kernel
from amxsmall.tasks.lexical.weights import LinearWeights, add_scores
from amxsmall.text.tfidf import SparseRows

COST = 0.5
# A rare label's few rows cost more each, up to this factor, or "never" would be its cheapest answer.
MOST_EMPHASIS = 4
SURE = 0.9  # A score may go past a target this far from 0 at no cost, which saves most updates.
RIVALS = 15  # The duals that a row has beyond those of its own labels.


class Problem(NamedTuple):
    targets: SparseRows  # For each text, the y of the labels that it lists.
    absent: float  # The y of the others.
    sure: float
    positive_cost_C: np.ndarray  # Where y is above 0. Elsewhere the cost is COST.
    text_R: np.ndarray  # Which text each row is a window of.
    weight_R: np.ndarray  # It multiplies the row's costs.


def positive_costs(positives_C: np.ndarray, rows: float) -> np.ndarray:
    rarity_C = np.maximum(rows - positives_C, 0) / np.maximum(positives_C, 1)
    return COST * np.sqrt(rarity_C).clip(1, MOST_EMPHASIS)


def no_duals(problem: Problem) -> SparseRows:
    room_R = np.minimum(np.diff(problem.targets.bounds) + RIVALS, len(problem.positive_cost_C))[
        problem.text_R
    ]
    bounds = np.append(0, np.cumsum(room_R))
    return SparseRows(np.zeros(bounds[-1], np.int32), np.zeros(bounds[-1], np.float32), bounds)


@kernel
def descend(
    x: SparseRows,
    row_B: np.ndarray,
    problem: Problem,
    duals: SparseRows,
    weights: LinearWeights,
    bias_C: np.ndarray,
    share: float = 1.0,
) -> float:
    """Move each row's duals in turn by this share of the way to their best. Returns the largest gradient."""
    targets, absent, sure, positive_cost_C, text_R, weight_R = problem
    C = len(positive_cost_C)
    margins_C, y_C = np.empty_like(bias_C), np.full(C, absent, np.float32)
    old_C, step_C, moved = np.zeros(C, np.float32), np.zeros(C, np.float32), np.empty(2 * C, np.int64)
    worst = 0.0
    for b in range(len(row_B)):
        row = row_B[b]
        columns, values = x.columns[x.bounds[b] : x.bounds[b + 1]], x.values[x.bounds[b] : x.bounds[b + 1]]
        for c in range(len(bias_C)):
            margins_C[c] = bias_C[c]
        add_scores(columns, values, weights, margins_C)
        squares = 1.0  # The bias is the weight of a feature that is always 1.
        for value in values:
            squares += value * value

        listed = range(targets.bounds[text_R[row]], targets.bounds[text_R[row] + 1])
        for n in listed:
            y_C[targets.columns[n]] = targets.values[n]
        first, end, count = duals.bounds[row], duals.bounds[row + 1], 0
        for slot in range(first, end):
            if duals.values[slot]:
                c = moved[count] = duals.columns[slot]
                old_C[c], step_C[c], count = duals.values[slot], -duals.values[slot], count + 1
            duals.values[slot] = 0

        least = first  # The slot with the smallest dual.
        for c in range(C):
            y = y_C[c]
            if (old_C[c] == 0) & (y == -1) & (margins_C[c] <= -1) & (sure <= 1):
                continue
            ridge = 0.5 / (weight_R[row] * (positive_cost_C[c] if y > 0 else COST))
            dual = old_C[c] + share * (y - margins_C[c] - ridge * old_C[c]) / (squares + ridge)
            if abs(dual) > abs(duals.values[least]) and (abs(y) < sure or dual * y > 0):
                duals.columns[least], duals.values[least] = c, dual
                for slot in range(first, end):
                    least = slot if abs(duals.values[slot]) < abs(duals.values[least]) else least

        for slot in range(first, end):
            if duals.values[slot]:
                c = moved[count] = duals.columns[slot]
                step_C[c] += duals.values[slot]
                count += old_C[c] == 0
        _step(columns, values, moved[:count], step_C, weights)
        for c in moved[:count]:
            worst = max(worst, abs(step_C[c]) * (squares + 0.5 / (weight_R[row] * COST)))
            bias_C[c] += step_C[c]
            old_C[c] = step_C[c] = 0
        for n in listed:
            y_C[targets.columns[n]] = absent
    return worst


@kernel
def _step(
    columns: np.ndarray, values: np.ndarray, moved: np.ndarray, step_C: np.ndarray, weights: LinearWeights
) -> None:
    """Add the outer product of a row and step_C, which is zero but for the labels in `moved`."""
    dense_FC, sparse_K, label_K, bounds = weights
    for n in range(len(columns) if len(moved) else 0):
        f, value = np.uint32(columns[n]), values[n]
        if len(bounds):
            for k in range(np.uint64(bounds[f]), np.uint64(bounds[f + 1])):
                sparse_K[k] += value * step_C[np.uint32(label_K[k])]
        else:
            for c in moved:
                dense_FC[f, np.uint32(c)] += value * step_C[np.uint32(c)]
