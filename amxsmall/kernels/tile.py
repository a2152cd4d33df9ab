"""The float32 micro-kernel, and the small products that attention builds from it."""

from typing import NamedTuple

import numpy as np

from amxsmall.kernels.jit import inlined, kernel
from amxsmall.kernels.memory import LINE_WORDS
from amxsmall.kernels.simd import (
    SQUARE,
    Lanes,
    Pointer,
    ahead,
    fma,
    load,
    no_unrolling,
    pointer_to,
    prefetch,
    splat,
    store,
    transpose_square,
    zeros,
)
from amxsmall.kernels.target import REGISTER_LANES

TILE_ROWS = 6
# Attention takes tokens this many at a time, one in each lane.
BLOCK = 16
_SHORT_TILE_ROWS = 4
# With AVX-512 a block is one register, and a tile that narrow spends more on loads than on arithmetic.
WIDE_BLOCK = 2 * BLOCK if REGISTER_LANES == BLOCK else BLOCK


class Rows(NamedTuple):
    """A matrix inside a larger one."""

    data: Pointer  # Its first element.
    stride: int  # Elements from each row to the next.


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
    return Rows(ahead(pointer_to(matrix), row * matrix.shape[1] + column), matrix.shape[1])


@inlined
def below(x: Rows, rows: int) -> Rows:
    return Rows(ahead(x.data, rows * x.stride), x.stride)


@inlined
def beside(x: Rows, columns: int) -> Rows:
    return Rows(ahead(x.data, columns), x.stride)


@inlined
def product(out: Rows, a: Rows, b: Rows, shape: tuple[int, int, int], add: bool) -> None:
    """Write or add a @ b, for unpacked operands in cache. In `shape`, (M, K, N), BLOCK divides N."""
    _product(out, a, np.intp(1), b, shape, bool(add))


@inlined
def transposed_product(out: Rows, a: Rows, b: Rows, shape: tuple[int, int, int], add: bool) -> None:
    """The same with a.T @ b."""
    _product(out, Rows(a.data, 1), a.stride, b, shape, bool(add))


@kernel
def _product(out: Rows, a: Rows, k_step: int, b: Rows, shape: tuple[int, int, int], add: bool) -> None:
    if WIDE_BLOCK > BLOCK and shape[-1] % WIDE_BLOCK == 0:
        _sweep(out, a, k_step, b, shape, add, zeros(np.float32, WIDE_BLOCK), WIDE_BLOCK)
    else:
        _sweep(out, a, k_step, b, shape, add, zeros(np.float32, BLOCK), BLOCK)


@inlined
def _sweep(
    out: Rows, a: Rows, k_step: int, b: Rows, shape: tuple, add: bool, zero: Lanes, width: int
) -> None:
    M, K, N = shape
    for m in range(0, M, TILE_ROWS):
        top = below(a, m).data
        for n in range(0, N, width):
            target = beside(below(out, m), n)
            # LLVM drops the sums that are never stored, which leaves a shorter tile for the last rows.
            if M - m > _SHORT_TILE_ROWS:
                sums = tile_sums(top, a.stride, k_step, M - m, ahead(b.data, n), b.stride, K, zero)
                _write_tile(target, sums, M - m, add)
            else:
                sums = tile_sums(top, a.stride, k_step, M - m, ahead(b.data, n), b.stride, K, zero)
                _write_tile(target, sums[:_SHORT_TILE_ROWS], M - m, add)


@inlined
def _write_tile(out: Rows, sums: tuple[Lanes, ...], rows: int, add: bool) -> None:
    for row in range(len(sums)):
        if row < rows:
            at = row * out.stride
            store(out.data, at, load(out.data, at, sums[row]) + sums[row] if add else sums[row])


@inlined
def transpose_block(out: Pointer, block: Rows, tokens: int, width: int) -> None:
    """out[d, t] = block[t, d], with t across the lanes. The lanes past the last token repeat it."""
    for t in range(0, BLOCK, SQUARE):
        top = min(t, tokens - 1)
        for d in range(0, width, SQUARE):
            no_unrolling()
            source = ahead(block.data, top * block.stride + d)
            transpose_square(ahead(out, d * BLOCK + t), BLOCK, source, block.stride, tokens - top)


@inlined
def dot_with_block(out: Pointer, others: Rows, block: Rows, shape: tuple, spare: Pointer) -> None:
    """out[s, t] = others[s] . block[t], with t across the lanes. `shape` is (others, tokens, width)."""
    count, tokens, width = shape
    transpose_block(spare, block, tokens, width)
    product(Rows(out, BLOCK), others, Rows(spare, BLOCK), (count, width, BLOCK), False)


@inlined
def copy_rows(out: Rows, x: Rows, rows: int, width: int) -> None:
    for row in range(rows):
        for d in range(0, width, BLOCK):
            no_unrolling()
            store(out.data, row * out.stride + d, load(x.data, row * x.stride + d, zeros(np.float32, BLOCK)))


@inlined
def clear(out: Rows, rows: int, width: int) -> None:
    for row in range(rows):
        for d in range(0, width, BLOCK):
            no_unrolling()
            store(out.data, row * out.stride + d, zeros(np.float32, BLOCK))


@inlined
def prefetch_lines(start: Pointer, lines: int) -> Pointer:
    """Returns where they end. Called between tiles, it hides the wait for memory behind their arithmetic."""
    for line in range(lines):
        no_unrolling()
        prefetch(start, line * LINE_WORDS)
    return ahead(start, lines * LINE_WORDS)


@inlined
def prefetch_rows(x: Rows, rows: int, width: int) -> None:
    """For the place of a result, before it is computed. A store would wait for memory as a load does."""
    for row in range(rows):
        for d in range(0, width, LINE_WORDS):
            prefetch(x.data, row * x.stride + d)
