"""The float32 micro-kernel, and the small products that attention builds from it."""

import numpy as np

from amxsmall.kernels.jit import inlined, kernel
from amxsmall.kernels.simd import (
    SQUARE,
    Lanes,
    Pointer,
    ahead,
    fma,
    load,
    pointer_to,
    splat,
    store,
    transpose_square,
    zeros,
)

TILE_ROWS = 6
# Attention takes tokens this many at a time, one in each lane.
BLOCK = 16
_SHORT_TILE_ROWS = 4

# A matrix inside a larger one: where it starts, and the distance from each row to the next.
Rows = tuple[Pointer, int]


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
def rows_at(matrix: np.ndarray, row: int, column: int) -> Rows:
    return ahead(pointer_to(matrix), row * matrix.shape[1] + column), matrix.shape[1]


@inlined
def below(x: Rows, rows: int) -> Rows:
    return ahead(x[0], rows * x[1]), x[1]


@inlined
def product(out: Rows, a: Rows, b: Rows, shape: tuple[int, int, int], add: bool) -> None:
    """Write or add a @ b, for unpacked operands in cache. In `shape`, (M, K, N), BLOCK divides N."""
    _product(out, a[0], (a[1], 1), b, shape, bool(add))


@inlined
def transposed_product(out: Rows, a: Rows, b: Rows, shape: tuple[int, int, int], add: bool) -> None:
    """The same with a.T @ b."""
    _product(out, a[0], (1, a[1]), b, shape, bool(add))


@kernel
def _product(out: Rows, a: Pointer, steps: tuple, b: Rows, shape: tuple[int, int, int], add: bool) -> None:
    (M, K, N), (row_step, k_step) = shape, steps
    zero = zeros(np.float32, BLOCK)
    for m in range(0, M, TILE_ROWS):
        top = ahead(a, m * row_step)
        for n in range(0, N, BLOCK):
            target = ahead(out[0], m * out[1] + n), out[1]
            # LLVM drops the sums that are never stored, which leaves a shorter tile for the last rows.
            if M - m > _SHORT_TILE_ROWS:
                sums = tile_sums(top, row_step, k_step, M - m, ahead(b[0], n), b[1], K, zero)
                _write_tile(target, sums, M - m, add)
            else:
                sums = tile_sums(top, row_step, k_step, M - m, ahead(b[0], n), b[1], K, zero)
                _write_tile(target, sums[:_SHORT_TILE_ROWS], M - m, add)


@inlined
def _write_tile(out: Rows, sums: tuple[Lanes, ...], rows: int, add: bool) -> None:
    for row in range(len(sums)):
        if row < rows:
            store(
                out[0], row * out[1], load(out[0], row * out[1], sums[row]) + sums[row] if add else sums[row]
            )


@inlined
def dot_with_block(out: Pointer, others: Rows, block: Rows, shape: tuple, spare: Pointer) -> None:
    """out[s, t] = others[s] . block[t], with t across the lanes. `shape` is (others, tokens, width).

    The lanes past the last token repeat it.
    """
    count, tokens, width = shape
    for t in range(0, BLOCK, SQUARE):
        top = min(t, tokens - 1)
        for d in range(0, width, SQUARE):
            source = ahead(block[0], top * block[1] + d)
            transpose_square(ahead(spare, d * BLOCK + t), BLOCK, source, block[1], tokens - top)
    product((out, BLOCK), others, (spare, BLOCK), (count, width, BLOCK), False)


@inlined
def copy_rows(out: Rows, x: Rows, rows: int, width: int) -> None:
    for row in range(rows):
        for d in range(0, width, BLOCK):
            store(out[0], row * out[1] + d, load(x[0], row * x[1] + d, zeros(np.float32, BLOCK)))


@inlined
def clear(out: Rows, rows: int, width: int) -> None:
    for row in range(rows):
        for d in range(0, width, BLOCK):
            store(out[0], row * out[1] + d, zeros(np.float32, BLOCK))
