"""The float32 micro-kernel, and the small products that attention builds from it."""

import numpy as np

from amxsmall.kernels.jit import inlined
from amxsmall.kernels.simd import Lanes, Pointer, ahead, fma, load, splat, store, zeros

TILE_ROWS = 6
# Attention takes tokens this many at a time, one in each lane.
BLOCK = 16


@inlined
def tile_sums(
    a: Pointer, row_step: int, k_step: int, rows: int, b: Pointer, b_step: int, depth: int, zero: Lanes
) -> tuple[Lanes, ...]:
    """Six rows of a @ b, as wide as `zero`, with a[m, k] at m * row_step + k * k_step.

    The sums stay in registers for the whole loop, and each vector of b that is loaded serves six
    rows. Where there are fewer `rows` the last is repeated, which costs less than a second loop.
    """
    last = rows - 1
    a1, a2 = ahead(a, min(1, last) * row_step), ahead(a, min(2, last) * row_step)
    a3, a4 = ahead(a, min(3, last) * row_step), ahead(a, min(4, last) * row_step)
    a5 = ahead(a, min(5, last) * row_step)
    c0 = c1 = c2 = c3 = c4 = c5 = zero
    for k in range(depth):
        b_row = load(b, k * b_step, zero)
        c0 = fma(splat(a[k * k_step], zero), b_row, c0)
        c1 = fma(splat(a1[k * k_step], zero), b_row, c1)
        c2 = fma(splat(a2[k * k_step], zero), b_row, c2)
        c3 = fma(splat(a3[k * k_step], zero), b_row, c3)
        c4 = fma(splat(a4[k * k_step], zero), b_row, c4)
        c5 = fma(splat(a5[k * k_step], zero), b_row, c5)
    return c0, c1, c2, c3, c4, c5


@inlined
def add_product(
    out: Pointer,
    out_step: int,
    a: Pointer,
    row_step: int,
    k_step: int,
    b: Pointer,
    b_step: int,
    shape: tuple[int, int, int],
) -> None:
    """out += a @ b for operands that sit in cache, unpacked. In `shape`, (M, K, N), BLOCK divides N."""
    M, K, N = shape
    zero = zeros(np.float32, BLOCK)
    for n in range(0, N, BLOCK):
        for m in range(0, M, TILE_ROWS):
            sums = tile_sums(ahead(a, m * row_step), row_step, k_step, M - m, ahead(b, n), b_step, K, zero)
            for row in range(TILE_ROWS):
                if m + row < M:
                    at = (m + row) * out_step + n
                    store(out, at, load(out, at, zero) + sums[row])


@inlined
def clear(block: Pointer, rows: int) -> None:
    for row in range(rows):
        store(block, row * BLOCK, zeros(np.float32, BLOCK))


@inlined
def dot_with_block(
    out: Pointer,
    others: Pointer,
    other_step: int,
    block: Pointer,
    block_step: int,
    shape: tuple,
    spare: Pointer,
) -> None:
    """out[s, t] = others[s] . block[t], with t across the lanes. `shape` is (others, tokens, width)."""
    count, tokens, width = shape
    clear(spare, width)
    for t in range(tokens):
        for d in range(width):
            spare[d * BLOCK + t] = block[t * block_step + d]
    clear(out, count)
    add_product(out, BLOCK, others, other_step, 1, spare, BLOCK, (count, width, BLOCK))
