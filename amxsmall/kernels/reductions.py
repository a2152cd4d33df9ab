"""Sums and maxima along a row. LLVM will not vectorise these by itself, since that reorders them."""

import numpy as np

from amxsmall.kernels.jit import inlined
from amxsmall.kernels.simd import (
    Pointer,
    absolute,
    ahead,
    fma,
    lane_max,
    lane_sum,
    load,
    maximum,
    no_unrolling,
    pointer_to,
    splat,
    zeros,
)

LANES = 32  # Several registers, so that each addition need not wait for the last.


@inlined
def row(matrix: np.ndarray, index: int) -> Pointer:
    return ahead(pointer_to(matrix), index * matrix.shape[1])


@inlined
def dot(a: Pointer, b: Pointer, length: int) -> np.float32:
    sums = zeros(np.float32, LANES)
    for step in range(length // LANES):
        no_unrolling()
        sums = fma(load(a, step * LANES, sums), load(b, step * LANES, sums), sums)
    total = lane_sum(sums)
    for at in range(length - length % LANES, length):
        no_unrolling()
        total += a[at] * b[at]
    return total


@inlined
def row_sum(x: Pointer, length: int) -> np.float32:
    sums = zeros(np.float32, LANES)
    for step in range(length // LANES):
        no_unrolling()
        sums = sums + load(x, step * LANES, sums)
    total = lane_sum(sums)
    for at in range(length - length % LANES, length):
        no_unrolling()
        total += x[at]
    return total


@inlined
def largest(x: Pointer, length: int, either_sign: bool) -> np.float32:
    """The maximum of x, or with `either_sign`, of its absolute values."""
    zero = zeros(np.float32, LANES)
    highs = splat(-np.inf, zero)
    for step in range(length // LANES):
        no_unrolling()
        values = load(x, step * LANES, zero)
        highs = maximum(highs, absolute(values) if either_sign else values)
    high = lane_max(highs)
    for at in range(length - length % LANES, length):
        no_unrolling()
        high = max(high, abs(x[at]) if either_sign else x[at])
    return high
