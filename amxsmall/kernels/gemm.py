"""The float32 matrix product: pack B into panels, then sweep register tiles over blocks of A.

Either operand may be a transposed view, which gives the three products that training needs:
x @ w, dy @ w.T and x.T @ dy. A row of the result does not depend on the other rows.
"""

import numpy as np

from amxsmall.kernels.jit import inlined, kernel
from amxsmall.kernels.memory import aligned_empty
from amxsmall.kernels.simd import Lanes, Pointer, ahead, lane, load, pointer_to, store, zeros
from amxsmall.kernels.target import TILE_COLUMNS
from amxsmall.kernels.tile import TILE_ROWS, tile_sums

# BLOCK_DEPTH rows of a panel stay in L1, while BLOCK_ROWS x BLOCK_DEPTH of A stay in L2.
BLOCK_DEPTH = 256
BLOCK_ROWS = 16 * TILE_ROWS
_SLIVER = 8  # TILE_ROWS, rounded up to a vector.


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
        _pack(*_as_stored(b_KN), self._panels)

    def multiply(self, a_MK: np.ndarray) -> np.ndarray:
        check_depth(a_MK, self.shape)
        out_MN = aligned_empty((len(a_MK), self.shape[1]))
        if self.shape[0] == 0:
            return np.zeros_like(out_MN)
        stored, transposed = _as_stored(a_MK)
        slivers = np.empty(transposed * BLOCK_ROWS // TILE_ROWS * BLOCK_DEPTH * _SLIVER, np.float32)
        _multiply(stored, transposed, self._panels, out_MN, slivers)
        return out_MN


def check_depth(a_MK: np.ndarray, shape: tuple[int, ...]) -> None:
    if a_MK.ndim != 2 or a_MK.shape[1] != shape[0]:
        raise ValueError(f"cannot multiply a matrix of shape {a_MK.shape} by one of shape {shape}")


def _as_stored(matrix: np.ndarray) -> tuple[np.ndarray, bool]:
    """A row-major array, and whether `matrix` is its transpose."""
    transposed = matrix.flags.f_contiguous and not matrix.flags.c_contiguous
    return np.ascontiguousarray(matrix.T if transposed else matrix, np.float32), transposed


@kernel
def _pack(stored: np.ndarray, transposed: bool, panels: np.ndarray) -> None:
    K, N = stored.shape[::-1] if transposed else stored.shape
    k_step, n_step = (1, K) if transposed else (N, 1)
    zero = zeros(np.float32, TILE_COLUMNS)
    # A few rows at a time, so that both the reads and the writes run along cache lines.
    for first in range(0, K, 16):
        for panel in range(len(panels)):
            columns = min(TILE_COLUMNS, N - panel * TILE_COLUMNS)
            for k in range(first, min(first + 16, K)):
                source = ahead(pointer_to(stored), k * k_step + panel * TILE_COLUMNS * n_step)
                target = ahead(pointer_to(panels), (panel * K + k) * TILE_COLUMNS)
                if columns < TILE_COLUMNS:
                    store(target, 0, zero)
                    for n in range(columns):
                        target[n] = source[n * n_step]
                elif transposed:
                    for n in range(TILE_COLUMNS):
                        target[n] = source[n * K]
                else:
                    store(target, 0, load(source, 0, zero))


@kernel
def _multiply(
    stored: np.ndarray, transposed: bool, panels: np.ndarray, out_MN: np.ndarray, slivers: np.ndarray
) -> None:
    (M, N), K = out_MN.shape, panels.shape[1]
    zero = zeros(np.float32, TILE_COLUMNS)
    for top in range(0, M, BLOCK_ROWS):
        rows = min(BLOCK_ROWS, M - top)
        for k in range(0, K, BLOCK_DEPTH):
            depth = min(BLOCK_DEPTH, K - k)
            if transposed:
                _gather_slivers(ahead(pointer_to(stored), k * M + top), M, rows, depth, pointer_to(slivers))
            for n in range(0, N, TILE_COLUMNS):
                b = ahead(pointer_to(panels), n * K + k * TILE_COLUMNS)
                for m in range(0, rows, TILE_ROWS):
                    # Two calls, so that LLVM sees constant steps in each.
                    if transposed:
                        a = ahead(pointer_to(slivers), m // TILE_ROWS * depth * _SLIVER)
                        sums = tile_sums(a, 1, _SLIVER, TILE_ROWS, b, TILE_COLUMNS, depth, zero)
                    else:
                        a = ahead(pointer_to(stored), (top + m) * K + k)
                        sums = tile_sums(a, K, 1, rows - m, b, TILE_COLUMNS, depth, zero)
                    out = ahead(pointer_to(out_MN), (top + m) * N + n)
                    for row in range(TILE_ROWS):
                        if m + row < rows:
                            write_row(ahead(out, row * N), sums[row], N - n, k > 0)


@inlined
def _gather_slivers(columns: Pointer, step: int, rows: int, depth: int, slivers: Pointer) -> None:
    """Bring a tile's rows of a transposed A together. In place they would fight over a few cache sets."""
    for k in range(depth):
        for tile in range((rows + TILE_ROWS - 1) // TILE_ROWS):
            source = ahead(columns, k * step + tile * TILE_ROWS)
            target = ahead(slivers, (tile * depth + k) * _SLIVER)
            left = rows - tile * TILE_ROWS
            if left >= _SLIVER:
                store(target, 0, load(source, 0, zeros(np.float32, _SLIVER)))
            else:
                for m in range(TILE_ROWS):
                    target[m] = source[min(m, left - 1)]


@inlined
def write_row(out: Pointer, sums: Lanes, columns_left: int, add: bool) -> None:
    """Store one row of a tile, or as much of it as lies inside the matrix."""
    if columns_left >= TILE_COLUMNS:
        store(out, 0, load(out, 0, sums) + sums if add else sums)
    else:
        for n in range(columns_left):
            out[n] = out[n] + lane(sums, n) if add else lane(sums, n)
