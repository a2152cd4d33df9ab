"""Drawing one token from each row of logits, after top-k, top-p and min-p have narrowed the choice.

Each filter is a floor on a token's weight, so tokens that tie are kept or dropped together. The kernel
finds a floor by bisection, in passes that vectorise, where a sort of the vocabulary would cost more than
the network does.
"""

from typing import NamedTuple

import numpy as np

from amxsmall.kernels.exponential import exp
from amxsmall.kernels.jit import inlined, kernel
from amxsmall.kernels.reductions import LANES, largest, row
from amxsmall.kernels.simd import Pointer, keep_where_at_least, lane_sum, load, pointer_to, splat, zeros

_LEAST_WEIGHT = 1e-20  # Of the best token's. Lighter ones are never drawn.


class Filters(NamedTuple):
    """They apply in this order, each to what the last one left."""

    temperature: float
    top_k: int
    top_p: float
    min_p: float


def draw_reference(logits_BV: np.ndarray, uniform_B: np.ndarray, filters: Filters) -> np.ndarray:
    """`uniform_B`, in [0, 1), says how far along the weights that are left each row's token lies."""
    ids_B = np.empty(len(logits_BV), np.int64)
    for b, logits_V in enumerate(logits_BV):
        weights_V = np.exp((logits_V - logits_V.max()).astype(np.float64) / filters.temperature)
        falling_K = np.sort(weights_V)[::-1][: filters.top_k]
        needed = np.searchsorted(np.cumsum(falling_K), filters.top_p * np.cumsum(falling_K)[-1])
        running_V = np.cumsum(weights_V * (weights_V >= max(falling_K[needed], filters.min_p, _LEAST_WEIGHT)))
        ids_B[b] = np.searchsorted(running_V, uniform_B[b] * running_V[-1], "right")
    return ids_B


def draw(logits_BV: np.ndarray, uniform_B: np.ndarray, filters: Filters) -> np.ndarray:
    room = logits_BV.shape[1] + LANES
    return _draw(logits_BV, uniform_B, filters, np.empty(room, np.float32), np.empty(room, np.int32))


@kernel
def _draw(
    logits_BV: np.ndarray, uniform_B: np.ndarray, filters: Filters, weights_V: np.ndarray, ids_V: np.ndarray
) -> np.ndarray:
    (B, V), weights, ids = logits_BV.shape, pointer_to(weights_V), pointer_to(ids_V)
    drawn_B, sharpness = np.empty(B, np.int64), np.float32(1 / filters.temperature)
    for b in range(B):
        peak, left = largest(row(logits_BV, b), V, False), V
        for v in range(V):
            weights[v], ids[v] = exp((logits_BV[b, v] - peak) * sharpness), v
        weights_V[V:] = 0
        if filters.top_k < V:
            left = _keep(weights, ids, left, _floor(weights, left, filters.top_k, True))
        floor = np.float32(max(filters.min_p, _LEAST_WEIGHT))
        if filters.top_p < 1:
            goal = filters.top_p * _measure(weights, left, np.float32(0), False)
            floor = max(floor, _floor(weights, left, goal, False))
        left = _keep(weights, ids, left, floor)
        rest, at = uniform_B[b] * _measure(weights, left, floor, False), 0
        while at < left - 1 and rest >= weights[at]:
            rest, at = rest - weights[at], at + 1
        drawn_B[b] = ids[at]
    return drawn_B


@inlined
def _measure(weights: Pointer, length: int, floor: float, counting: bool) -> float:
    """The sum of the weights from `floor` up, or their number. A vector of zeros follows the last."""
    sums = zeros(np.float32, LANES)
    floors, ones = splat(floor, sums), splat(1, sums)
    for step in range((length + LANES - 1) // LANES):
        values = load(weights, step * LANES, sums)
        sums = sums + keep_where_at_least(ones if counting else values, values, floors)
    return lane_sum(sums)


@inlined
def _floor(weights: Pointer, length: int, goal: float, counting: bool) -> np.float32:
    """The highest floor whose measure reaches the goal. Positive floats sort as their bits do."""
    low, high = np.float32(_LEAST_WEIGHT).view(np.int32) + 0, np.float32(1).view(np.int32) + 1
    while high - low > 1:
        middle = (low + high) // 2
        if _measure(weights, length, np.int32(middle).view(np.float32), counting) >= goal:
            low = middle
        else:
            high = middle
    return np.int32(low).view(np.float32)


@inlined
def _keep(weights: Pointer, ids: Pointer, length: int, floor: float) -> int:
    """Move the tokens from `floor` up to the front, and return their number."""
    kept = 0
    for at in range(length):
        weight = weights[at]
        weights[kept], ids[kept] = weight, ids[at]
        kept += weight >= floor
    for at in range(kept, kept + LANES):
        weights[at] = 0
    return kept
