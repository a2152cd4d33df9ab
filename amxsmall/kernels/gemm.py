"""The float32 matrix product: pack B into panels, then sweep register tiles over blocks of A.

B may be a transposed view, which gives two of the three products that training needs, x @ w and
dy @ w.T; gemm_transposed.py has the third. A row of the result does not depend on the other rows.
"""

import numpy as np

from amxsmall.kernels.jit import inlined, kernel
from amxsmall.kernels.memory import LINE_WORDS, aligned_empty
from amxsmall.kernels.simd import (
    SQUARE,
    Lanes,
    Pointer,
    ahead,
    lane,
    load,
    pointer_to,
    store,
    transpose_square,
    zeros,
)
from amxsmall.kernels.target import TILE_COLUMNS
from amxsmall.kernels.tile import TILE_ROWS, Rows, rows_at, tile_sums

# BLOCK_DEPTH rows of a panel stay in L1, while BLOCK_ROWS x BLOCK_DEPTH of A stay in L2.
BLOCK_DEPTH = 256
BLOCK_ROWS = 16 * TILE_ROWS


class ReferenceMatrix:
    """What every packed matrix computes."""

    def __init__(self, b_KN: np.ndarray) -> None:
        self._b_KN = b_KN.astype(np.float64)

    def multiply(self, a_MK: np.ndarray) -> np.ndarray:
        return (a_MK @ self._b_KN).astype(a_MK.dtype)


class PanelMatrix:
    """B cut into panels of TILE_COLUMNS columns, each stored in the order that a tile reads it."""

    def __init__(self, b_KN: np.ndarray) -> None:
        self.shape = K, N = b_KN.shape
        self._panels = aligned_empty((-(-N // TILE_COLUMNS), K, TILE_COLUMNS))
        if is_transposed(b_KN):
            _pack_transposed(np.asarray(b_KN.T, np.float32), self._panels)
        else:
            _pack(np.ascontiguousarray(b_KN, np.float32), self._panels)

    def multiply(self, a_MK: np.ndarray) -> np.ndarray:
        check_depth(a_MK, self.shape)
        out_MN = aligned_empty((len(a_MK), self.shape[1]))
        if self.shape[0] == 0:
            return np.zeros_like(out_MN)
        _multiply(np.ascontiguousarray(a_MK, np.float32), self._panels, out_MN)
        return out_MN


def check_depth(a_MK: np.ndarray, shape: tuple[int, ...]) -> None:
    if a_MK.ndim != 2 or a_MK.shape[1] != shape[0]:
        raise ValueError(f"cannot multiply a matrix of shape {a_MK.shape} by one of shape {shape}")


def is_transposed(matrix: np.ndarray) -> bool:
    return matrix.flags.f_contiguous and not matrix.flags.c_contiguous


@kernel
def transpose(out_NM: np.ndarray, x_MN: np.ndarray) -> None:
    M, N = x_MN.shape
    whole_M, whole_N = M - M % SQUARE, N - N % SQUARE
    for top in range(0, whole_M, LINE_WORDS):  # So that each line of the result is written at one visit.
        for n in range(0, whole_N, SQUARE):
            for m in range(top, min(top + LINE_WORDS, whole_M), SQUARE):
                transpose_square(rows_at(out_NM, n, m).data, M, rows_at(x_MN, m, n).data, N, SQUARE)
    for m in range(M):
        for n in range(whole_N if m < whole_M else 0, N):
            out_NM[n, m] = x_MN[m, n]


@inlined
def pack_panel(panel: Pointer, b: Rows, depth: int, columns_left: int) -> None:
    """Copy `depth` rows of one panel. Past the matrix's last column it holds zeros."""
    zero = zeros(np.float32, TILE_COLUMNS)
    for k in range(depth):
        if columns_left >= TILE_COLUMNS:
            store(panel, k * TILE_COLUMNS, load(b.data, k * b.stride, zero))
        else:
            store(panel, k * TILE_COLUMNS, zero)
            for n in range(columns_left):
                panel[k * TILE_COLUMNS + n] = b.data[k * b.stride + n]


@kernel
def _pack(b_KN: np.ndarray, panels: np.ndarray) -> None:
    K, N = b_KN.shape
    # A few rows at a time, so that both the reads and the writes run along cache lines.
    for k in range(0, K, SQUARE):
        for n in range(0, N, TILE_COLUMNS):
            panel = ahead(pointer_to(panels), n * K + k * TILE_COLUMNS)
            pack_panel(panel, rows_at(b_KN, k, n), min(SQUARE, K - k), N - n)


@kernel
def _pack_transposed(b_NK: np.ndarray, panels: np.ndarray) -> None:
    """Past the matrix's last column, a panel repeats it."""
    N, K = b_NK.shape
    for n in range(0, len(panels) * TILE_COLUMNS, SQUARE):
        out = ahead(pointer_to(panels), n // TILE_COLUMNS * K * TILE_COLUMNS + n % TILE_COLUMNS)
        top = min(n, N - 1)
        for k in range(0, K - SQUARE + 1, SQUARE):
            transpose_square(
                ahead(out, k * TILE_COLUMNS), TILE_COLUMNS, rows_at(b_NK, top, k).data, K, N - top
            )
        for k in range(K - K % SQUARE, K):
            for column in range(SQUARE):
                out[k * TILE_COLUMNS + column] = b_NK[min(n + column, N - 1), k]


@kernel
def _multiply(a_MK: np.ndarray, panels: np.ndarray, out_MN: np.ndarray) -> None:
    (M, N), K = out_MN.shape, panels.shape[1]
    zero, blocks = zeros(np.float32, TILE_COLUMNS), (K + BLOCK_DEPTH - 1) // BLOCK_DEPTH
    block_depth = (K + blocks - 1) // blocks
    for top in range(0, M, BLOCK_ROWS):
        for k in range(0, K, block_depth):
            depth = min(block_depth, K - k)
            for n in range(0, N, TILE_COLUMNS):
                b = ahead(pointer_to(panels), n * K + k * TILE_COLUMNS)
                for m in range(top, min(top + BLOCK_ROWS, M), TILE_ROWS):
                    sums = tile_sums(rows_at(a_MK, m, k).data, K, 1, M - m, b, TILE_COLUMNS, depth, zero)
                    write_tile(rows_at(out_MN, m, n), sums, M - m, N - n, k > 0)


@inlined
def write_tile(out: Rows, sums: tuple[Lanes, ...], rows_left: int, columns_left: int, add: bool) -> None:
    for row in range(len(sums)):
        if row < rows_left:
            target = ahead(out.data, row * out.stride)
            write_row(target, sums[row], columns_left, add, target)


@inlined
def write_row(out: Pointer, sums: Lanes, columns_left: int, add: bool, onto: Pointer) -> None:
    """Store one row of a tile, or as much of it as lies inside the matrix. `onto` is read only to `add`."""
    if columns_left >= TILE_COLUMNS:
        store(out, 0, load(onto, 0, sums) + sums if add else sums)
    else:
        for n in range(columns_left):
            out[n] = onto[n] + lane(sums, n) if add else lane(sums, n)
