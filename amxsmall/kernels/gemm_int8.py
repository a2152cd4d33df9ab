"""The int8 matrix product: floats in, quantised row by row, exact integer sums, floats out."""

import numpy as np

from amxsmall.kernels.byte_dot import add_byte_products
from amxsmall.kernels.gemm import check_depth, write_row
from amxsmall.kernels.jit import inlined, kernel
from amxsmall.kernels.memory import aligned_empty
from amxsmall.kernels.quantise import quantise_rows, quantise_rows_reference, quantise_weights
from amxsmall.kernels.simd import Lanes, Pointer, ahead, load, pointer_to, splat, to_float, zeros
from amxsmall.kernels.target import TILE_COLUMNS

TILE_ROWS = 3  # A fourth would push a sum out of AVX2's 16 registers.
BLOCK_ROWS = 16 * TILE_ROWS


class ReferenceInt8Matrix:
    def __init__(self, b_KN: np.ndarray) -> None:
        self._weights = quantise_weights(b_KN)

    def multiply(self, a_MK: np.ndarray) -> np.ndarray:
        codes_MK, scale_M = quantise_rows_reference(a_MK)
        codes_KN, scale_N, offset_N = self._weights
        sums_MN = codes_MK.astype(np.float64) @ codes_KN - offset_N
        return sums_MN.astype(np.float32) * scale_M[:, None] * scale_N


class PanelInt8Matrix:
    """Panels as in the float32 product, but a lane holds a word: four bytes of one column, along K."""

    def __init__(self, b_KN: np.ndarray) -> None:
        self.shape = b_KN.shape
        padded_KN = np.pad(b_KN, [(0, 0), (0, -b_KN.shape[1] % TILE_COLUMNS)])
        codes_KN, self._scale_N, self._offset_N = quantise_weights(padded_KN)
        words, panels = len(codes_KN) // 4, padded_KN.shape[1] // TILE_COLUMNS
        packed = aligned_empty((panels, words, TILE_COLUMNS, 4), np.int8)
        packed[:] = codes_KN.reshape(words, 4, panels, TILE_COLUMNS).transpose(2, 0, 3, 1)
        self._panels = packed.view(np.int32)

    def multiply(self, a_MK: np.ndarray) -> np.ndarray:
        check_depth(a_MK, self.shape)
        codes_MK, scale_M = quantise_rows(np.ascontiguousarray(a_MK, np.float32))
        out_MN = aligned_empty((len(a_MK), self.shape[1]))
        _multiply(codes_MK.view(np.int32), scale_M, self._panels, self._scale_N, self._offset_N, out_MN)
        return out_MN


@inlined
def _tile_sums(a: Pointer, rows: int, b: Pointer, words: int, start: Lanes) -> tuple[Lanes, ...]:
    last = rows - 1
    a1, a2 = ahead(a, min(1, last) * words), ahead(a, min(2, last) * words)
    c0 = c1 = c2 = start
    for step in range(words // 2):
        k = 2 * step
        low, high = load(b, k * TILE_COLUMNS, start), load(b, (k + 1) * TILE_COLUMNS, start)
        c0 = add_byte_products(c0, splat(a[k], start), low, splat(a[k + 1], start), high)
        c1 = add_byte_products(c1, splat(a1[k], start), low, splat(a1[k + 1], start), high)
        c2 = add_byte_products(c2, splat(a2[k], start), low, splat(a2[k + 1], start), high)
    return c0, c1, c2


@kernel
def _multiply(
    words_MW: np.ndarray,
    scale_M: np.ndarray,
    panels: np.ndarray,
    scale_N: np.ndarray,
    offset_N: np.ndarray,
    out_MN: np.ndarray,
) -> None:
    (M, N), W = out_MN.shape, words_MW.shape[1]
    integers, floats = zeros(np.int32, TILE_COLUMNS), zeros(np.float32, TILE_COLUMNS)
    for top in range(0, M, BLOCK_ROWS):
        for n in range(0, N, TILE_COLUMNS):
            b = ahead(pointer_to(panels), n * W)
            for m in range(top, min(top + BLOCK_ROWS, M), TILE_ROWS):
                start = integers - load(pointer_to(offset_N), n, integers)
                sums = _tile_sums(ahead(pointer_to(words_MW), m * W), M - m, b, W, start)
                for row in range(TILE_ROWS):
                    if m + row < M:
                        scaled = to_float(sums[row]) * splat(pointer_to(scale_M)[m + row], floats)
                        scaled = scaled * load(pointer_to(scale_N), n, floats)
                        write_row(ahead(pointer_to(out_MN), (m + row) * N + n), scaled, N - n, False)
