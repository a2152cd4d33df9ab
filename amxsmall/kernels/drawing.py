"""Sampling one token from each row of logits, after top-k, top-p and min-p have narrowed the choice.

Each filter is a floor on a token's weight, so tokens that tie are kept or dropped together. A sort of the
vocabulary would cost more than the network does. The kernel finds a floor by bisection instead, and
handles tokens only in groups of LANES until it knows which group holds the one that is drawn.
"""

from typing import NamedTuple

import numpy as np

from amxsmall.kernels.exponential import exp
from amxsmall.kernels.jit import inlined, kernel
from amxsmall.kernels.memory import aligned_empty
from amxsmall.kernels.reductions import LANES, largest, row
from amxsmall.kernels.simd import (
    Pointer,
    ahead,
    keep_where_at_least,
    lane_max,
    lane_sum,
    load,
    pointer_to,
    splat,
    store,
    zeros,
)

_LEAST_WEIGHT = 1e-20  # Of the best token's. Lighter ones are never drawn.


class Filters(NamedTuple):
    """They apply in this order, each to what the last one left."""

    temperature: float
    top_k: int
    top_p: float
    min_p: float


def draw_reference(
    logits_BV: np.ndarray, bias_V: np.ndarray, uniform_B: np.ndarray, filters: Filters
) -> np.ndarray:
    """`uniform_B`, in [0, 1), says how far along the weights that are left each row's token lies."""
    ids_B = np.empty(len(logits_BV), np.int64)
    for b, scores_V in enumerate(logits_BV + bias_V):
        weights_V = np.exp((scores_V - scores_V.max()).astype(np.float64) / filters.temperature)
        falling_V = np.sort(weights_V)[::-1]
        sums_K = np.cumsum(falling_V[falling_V >= falling_V[: filters.top_k][-1]])
        floor = max(falling_V[np.searchsorted(sums_K, filters.top_p * sums_K[-1])], filters.min_p)
        running_V = np.cumsum(weights_V * (weights_V >= max(floor, _LEAST_WEIGHT)))
        ids_B[b] = np.searchsorted(running_V, uniform_B[b] * running_V[-1], "right")
    return ids_B


def draw(logits_BV: np.ndarray, bias_V: np.ndarray, uniform_B: np.ndarray, filters: Filters) -> np.ndarray:
    N = -(-len(bias_V) // LANES)
    scratch = aligned_empty((N * LANES,)), np.zeros(N + LANES, np.float32), np.zeros(N, np.int64)
    return _draw(logits_BV, bias_V, uniform_B, filters, scratch)


@kernel
def _draw(
    logits_BV: np.ndarray, bias_V: np.ndarray, uniform_B: np.ndarray, filters: Filters, scratch: tuple
) -> np.ndarray:
    (B, V), (weights_V, _, group_N) = logits_BV.shape, scratch
    weights, drawn_B = pointer_to(weights_V), np.empty(B, np.int64)
    for b in range(B):
        logits = row(logits_BV, b)
        for v in range(V):
            weights_V[v] = logits[v] + bias_V[v]
        weights_V[V:] = -np.inf
        groups, floor = _weigh_contenders(scratch, filters), np.float32(_LEAST_WEIGHT)
        if filters.top_k < V:
            floor = _floor(weights, groups, floor, filters.top_k, True)
        if filters.top_p < 1:
            total = _measure(weights, groups, floor, False)
            # Tokens lighter than this could all go, and the rest would still make up top_p.
            least = max(floor, min(np.float32((1 - filters.top_p) * total / V), np.float32(1)))
            floor = _floor(weights, groups, least, filters.top_p * total, False)
        at = _find(weights, groups, max(floor, np.float32(filters.min_p)), uniform_B[b])
        drawn_B[b] = group_N[at // LANES] * LANES + at % LANES
    return drawn_B


@inlined
def _weigh_contenders(scratch: tuple, filters: Filters) -> int:
    """Turn scores into weights, keeping only the groups that may hold one of the top k. Returns how many.

    The top k tokens are at least as heavy as the kth of the groups' best.
    """
    (weights_V, best_N, group_N), zero = scratch, zeros(np.float32, LANES)
    weights, N, sharpness = pointer_to(weights_V), len(group_N), np.float32(1 / filters.temperature)
    for n in range(N):
        best_N[n] = lane_max(load(weights, n * LANES, zero))
    peak, kept = largest(pointer_to(best_N), N, False), 0
    for n in range(N):
        best_N[n] = exp((best_N[n] - peak) * sharpness)
    floor = _floor(pointer_to(best_N), len(best_N) // LANES, _LEAST_WEIGHT, filters.top_k, True)
    for n in range(N):
        if best_N[n] >= floor:
            scores = load(weights, n * LANES, zero) - splat(peak, zero)
            store(weights, kept * LANES, exp(scores * splat(sharpness, zero)))
            group_N[kept], kept = n, kept + 1
    return kept


@inlined
def _measure(weights: Pointer, groups: int, floor: float, counting: bool) -> float:
    """The sum of the weights from `floor` up, or their number."""
    sums = zeros(np.float32, LANES)
    floors, ones = splat(floor, sums), splat(1, sums)
    for n in range(groups):
        values = load(weights, n * LANES, sums)
        sums = sums + keep_where_at_least(ones if counting else values, values, floors)
    return lane_sum(sums)


@inlined
def _floor(weights: Pointer, groups: int, least: float, goal: float, counting: bool) -> np.float32:
    """A floor that leaves the fewest weights whose measure reaches the goal. Floats sort as their bits do."""
    low, high = np.float32(least).view(np.int32) + 0, np.float32(1).view(np.int32) + 1
    while high - low > 1:
        middle = (low + high) // 2
        floor = np.int32(middle).view(np.float32)
        surplus = _measure(weights, groups, floor, counting) - goal
        if 0 <= surplus < (1 if counting else floor):  # Not even the lightest can be spared.
            return floor
        low, high = (middle, high) if surplus > 0 else (low, middle)
    return np.int32(low).view(np.float32)


@inlined
def _find(weights: Pointer, groups: int, floor: float, share: float) -> int:
    """The weight that lies so far along those from `floor` up, or if rounding overshoots, the last."""
    rest, first, mass = share * _measure(weights, groups, floor, False), 0, 0.0
    for n in range(groups):
        next_mass = _measure(ahead(weights, n * LANES), np.int64(1), floor, False)
        if next_mass > 0:
            rest, first, mass = rest - mass, n * LANES, next_mass
            if rest < mass:
                break
    found = first
    for at in range(first, first + LANES):
        if weights[at] >= floor and rest >= 0:
            found, rest = at, rest - weights[at]
    return found
