"""The float32 product x.T @ dy, a weight's gradient: a small result, summed over many tokens.

Packing all of dy first would send it through memory twice more. Here each piece of a panel is packed
into L1 just before its only use, while the next piece is fetched.
"""

import numpy as np

from amxsmall.kernels.gemm import pack_panel, write_tile
from amxsmall.kernels.jit import inlined, kernel
from amxsmall.kernels.memory import LINE_WORDS, aligned_empty
from amxsmall.kernels.simd import Pointer, ahead, load, pointer_to, prefetch, store, zeros
from amxsmall.kernels.target import TILE_COLUMNS
from amxsmall.kernels.tile import TILE_ROWS, Rows, rows_at, tile_sums

BLOCK_TOKENS = 128
BLOCK_ROWS = 44 * TILE_ROWS
_SLIVER = 8  # TILE_ROWS, rounded up to a vector.
_SLIVER_STEP = BLOCK_TOKENS * TILE_ROWS + 16  # The gap takes the end of the last vector.


def multiply_transposed_reference(x_TM: np.ndarray, dy_TN: np.ndarray) -> np.ndarray:
    return (x_TM.T.astype(np.float64) @ dy_TN).astype(x_TM.dtype)


def multiply_transposed(x_TM: np.ndarray, dy_TN: np.ndarray) -> np.ndarray:
    out_MN = aligned_empty((x_TM.shape[1], dy_TN.shape[1]))
    if len(x_TM) == 0:
        return np.zeros_like(out_MN)
    scratch = aligned_empty((BLOCK_TOKENS * TILE_COLUMNS + BLOCK_ROWS // TILE_ROWS * _SLIVER_STEP,))
    _multiply_transposed(x_TM, dy_TN, out_MN, scratch)
    return out_MN


@kernel
def _multiply_transposed(
    x_TM: np.ndarray, dy_TN: np.ndarray, out_MN: np.ndarray, scratch: np.ndarray
) -> None:
    (M, N), T, zero = out_MN.shape, len(x_TM), zeros(np.float32, TILE_COLUMNS)
    panel, slivers = pointer_to(scratch), ahead(pointer_to(scratch), BLOCK_TOKENS * TILE_COLUMNS)
    for top in range(0, M, BLOCK_ROWS):
        rows = min(BLOCK_ROWS, M - top)
        tiles = (rows + TILE_ROWS - 1) // TILE_ROWS
        share = (BLOCK_TOKENS + tiles - 1) // tiles
        for t in range(0, T, BLOCK_TOKENS):
            depth = min(BLOCK_TOKENS, T - t)
            _gather_slivers(slivers, rows_at(x_TM, t, top), rows, depth)
            for n in range(0, N, TILE_COLUMNS):
                pack_panel(panel, rows_at(dy_TN, t, n), depth, N - n)
                coming = (
                    rows_at(dy_TN, t, n + TILE_COLUMNS)
                    if n + TILE_COLUMNS < N
                    else rows_at(dy_TN, t + depth, 0)
                )
                for tile in range(tiles):
                    for token in range(tile * share, (tile + 1) * share):
                        for column in range(TILE_COLUMNS - 1, 0, -LINE_WORDS):
                            prefetch(coming.data, token * N + column)
                    a, m = ahead(slivers, tile * _SLIVER_STEP), top + tile * TILE_ROWS
                    sums = tile_sums(a, 1, TILE_ROWS, TILE_ROWS, panel, TILE_COLUMNS, depth, zero)
                    write_tile(rows_at(out_MN, m, n), sums, M - m, N - n, t > 0)


@inlined
def _gather_slivers(slivers: Pointer, x: Rows, columns: int, depth: int) -> None:
    """Bring each tile's columns of x together. In place they would fight over a few cache sets."""
    whole = max(0, (columns - _SLIVER + TILE_ROWS) // TILE_ROWS)
    for k in range(depth):
        source, target = ahead(x.data, k * x.stride), ahead(slivers, k * TILE_ROWS)
        for tile in range(whole):
            store(target, tile * _SLIVER_STEP, load(source, tile * TILE_ROWS, zeros(np.float32, _SLIVER)))
        for tile in range(whole, (columns + TILE_ROWS - 1) // TILE_ROWS):
            for m in range(TILE_ROWS):
                target[tile * _SLIVER_STEP + m] = source[min(tile * TILE_ROWS + m, columns - 1)]
