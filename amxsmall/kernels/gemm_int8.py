"""The int8 matrix product: floats in, quantised row by row, exact integer sums, floats out.

It is so quick that the passes on either side of it matter. So it can do them itself, a block of rows at
a time while they are in L1: a norm before, and a gate or a residual sum after, or a whole MLP.
The bits are the same. Backends differ only in what makes the integer sums: vector registers or AMX tiles.
"""

import numpy as np

from amxsmall.kernels import amx
from amxsmall.kernels.activation import reglu
from amxsmall.kernels.gemm import check_depth
from amxsmall.kernels.integer_tile import (
    INT8_COLUMNS,
    INT8_ROWS,
    PANEL_COLUMNS,
    SIGNED_ACTIVATIONS,
    int8_tile,
    load_int8_tile,
)
from amxsmall.kernels.jit import inlined, kernel
from amxsmall.kernels.memory import LINE_WORDS, aligned_empty
from amxsmall.kernels.norm import NORM_ROWS, normalise_rows
from amxsmall.kernels.pack_int8 import STRIP, Panels, pack_int8
from amxsmall.kernels.quantise import STEP, quantise_rows, quantise_rows_reference, quantise_weights
from amxsmall.kernels.simd import (
    Lanes,
    Pointer,
    ahead,
    call_address,
    load,
    maximum,
    next_line,
    no_unrolling,
    pointer_to,
    splat,
    store,
    to_float,
    zeros,
)
from amxsmall.kernels.tile import Rows, below, prefetch_rows, rows_at

BLOCK_ROWS = 48
# A few more rows, such as a step of decoding has, are not worth a second pass over the weights. AMX always
# takes this many, which whole tiles of both kinds fill.
MOST_ROWS = 96
_SHORT_TILE_ROWS = 2

# An empty array stands for None, so that one compilation serves every case.
_NO_GAIN, _NO_RESIDUAL = np.empty(0, np.float32), np.empty((0, 0), np.float32)


class ReferenceInt8Matrix:
    def __init__(self, b_KN: np.ndarray) -> None:
        self._weights = quantise_weights(b_KN)

    def multiply(self, a_MK: np.ndarray) -> np.ndarray:
        codes_MK, scale_M = quantise_rows_reference(a_MK)
        codes_KN, scale_N, offset_N = self._weights
        sums_MN = codes_MK.astype(np.float64) @ codes_KN - offset_N
        return sums_MN.astype(np.float32) * scale_M[:, None] * scale_N


class PanelInt8Matrix:
    """Products of at least `amx_rows` rows run on AMX tiles. With None, all run on vector registers."""

    def __init__(self, b_KN: np.ndarray, amx_rows: int | None = None) -> None:
        self.shape, self._amx_rows = b_KN.shape, amx_rows
        self._panels = pack_int8(b_KN)
        self._scratch_words = scratch_words.py_func(4 * self._panels.words.shape[1])

    def multiply(
        self,
        a_MK: np.ndarray,
        gain_K: np.ndarray | None = None,
        gated: bool = False,
        onto_MN: np.ndarray | None = None,
    ) -> np.ndarray:
        """onto + reglu(rms_norm(a, gain) @ b), with the steps that are not asked for left out."""
        check_depth(a_MK, self.shape)
        M, (K, N) = len(a_MK), self.shape
        if gated and N % (2 * INT8_COLUMNS):  # The values do not start on a tile.
            gated_MN = reglu(self.multiply(a_MK, gain_K))
            return gated_MN if onto_MN is None else onto_MN + gated_MN
        out_MN = aligned_empty((M, N // 2 if gated else N))
        multiply_fused(
            out_MN,
            np.ascontiguousarray(a_MK, np.float32),
            _NO_GAIN if gain_K is None else _checked(gain_K, (K,)),
            self._panels,
            gated,
            _NO_RESIDUAL if onto_MN is None else _checked(onto_MN, out_MN.shape),
            self._tiles(M),
            np.empty(self._scratch_words, np.float32),
        )
        return out_MN

    def add_mlp(self, x_MK: np.ndarray, gain_K: np.ndarray, second: "PanelInt8Matrix") -> np.ndarray:
        """x + reglu(rms_norm(x, gain) @ self) @ second. The hidden rows never leave the cache."""
        check_depth(x_MK, self.shape)
        M, (K, N) = len(x_MK), self.shape
        if N % (2 * INT8_COLUMNS) or second.shape != (N // 2, K):
            return second.multiply(self.multiply(x_MK, gain_K, gated=True), onto_MN=x_MK)
        out_MK = aligned_empty((M, K))
        mlp_fused(
            out_MK,
            np.ascontiguousarray(x_MK, np.float32),
            _checked(gain_K, (K,)),
            self._panels,
            second._panels,
            aligned_empty((MOST_ROWS, N // 2)),
            self._tiles(M),
            np.empty(max(self._scratch_words, second._scratch_words), np.float32),
        )
        return out_MK

    def _tiles(self, rows: int) -> amx.Int8Tiles:
        return amx.NO_TILES if self._amx_rows is None or rows < self._amx_rows else amx.int8_tiles()


@inlined
def scratch_words(K: int) -> int:
    """What `_multiply_block` needs, for panels of that depth."""
    return LINE_WORDS + MOST_ROWS * (STRIP + 1 + K // 4) + NORM_ROWS * K


def _checked(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.shape != shape:
        raise ValueError(f"expected an array of shape {shape}, found {array.shape}")
    return np.ascontiguousarray(array, np.float32)


@kernel
def multiply_fused(
    out_MN: np.ndarray,
    a_MK: np.ndarray,
    gain_K: np.ndarray,
    panels: Panels,
    gated: bool,
    onto_MN: np.ndarray,
    tiles: amx.Int8Tiles,
    scratch: np.ndarray,
) -> None:
    rows = _begin(tiles, len(a_MK))
    for top in range(0, len(a_MK), rows):
        out_RN, a_RK, onto_RN = out_MN[top : top + rows], a_MK[top : top + rows], onto_MN[top : top + rows]
        _multiply_block(out_RN, a_RK, gain_K, panels, gated, onto_RN, tiles.multiply, scratch)
    _end(tiles)


@kernel
def mlp_fused(
    out_MK: np.ndarray,
    x_MK: np.ndarray,
    gain_K: np.ndarray,
    first: Panels,
    second: Panels,
    hidden: np.ndarray,
    tiles: amx.Int8Tiles,
    scratch: np.ndarray,
) -> None:
    rows = _begin(tiles, len(x_MK))
    for top in range(0, len(x_MK), rows):
        out_RK, x_RK = out_MK[top : top + rows], x_MK[top : top + rows]
        hidden_RF = hidden[: len(x_RK)]
        _multiply_block(hidden_RF, x_RK, gain_K, first, np.bool_(True), x_RK[:0], tiles.multiply, scratch)
        _multiply_block(out_RK, hidden_RF, gain_K[:0], second, np.bool_(False), x_RK, tiles.multiply, scratch)
    _end(tiles)


@inlined
def _begin(tiles: amx.Int8Tiles, M: int) -> int:
    """Configure the AMX tiles if they are to be used, and return the rows in a block."""
    if tiles.configure:
        call_address(tiles.configure, ())
    return MOST_ROWS if tiles.configure or M <= MOST_ROWS else BLOCK_ROWS


@inlined
def _end(tiles: amx.Int8Tiles) -> None:
    if tiles.release:
        call_address(tiles.release, ())


@kernel
def _multiply_block(
    out_RN: np.ndarray,
    a_RK: np.ndarray,
    gain_K: np.ndarray,
    panels: Panels,
    gated: bool,
    onto_RN: np.ndarray,
    amx_multiply: int,
    scratch: np.ndarray,
) -> None:
    (R, N), K, W = out_RN.shape, a_RK.shape[1], panels.words.shape[1]
    strip = Rows(next_line(pointer_to(scratch)), STRIP)
    row_scales = below(strip, MOST_ROWS).data
    codes = Rows(ahead(row_scales, MOST_ROWS), W)
    _quantise_block(
        codes, row_scales, rows_at(a_RK, 0, 0), gain_K, R, K, Rows(below(codes, MOST_ROWS).data, K)
    )
    halves, steps = 2 if gated else 1, (K + STEP - 1) // STEP
    for n in range(0, N, INT8_COLUMNS):
        out, onto, columns = rows_at(out_RN, 0, n), rows_at(onto_RN, 0, n), min(INT8_COLUMNS, N - n)
        ragged = columns < INT8_COLUMNS  # Whole tiles then go to the strip, to be copied out in part.
        # The gates wait in the output for their values, which are N columns further on.
        for half in range(halves):
            column, adds = n + half * N, len(onto_RN) > 0 and half == halves - 1
            b = Rows(ahead(pointer_to(panels.words), column * W), PANEL_COLUMNS * W)
            start = ahead(pointer_to(panels.start_N), column)
            if amx_multiply:
                call_address(amx_multiply, (strip.data, start, codes.data, b.data, R, W, columns))
            target, adds_whole = strip if ragged else out, adds and not ragged
            for r in range(0, R, INT8_ROWS):
                if half == 0:
                    prefetch_rows(below(out, r), INT8_ROWS, INT8_COLUMNS)
                if adds:
                    prefetch_rows(below(onto, r), INT8_ROWS, INT8_COLUMNS)
                if amx_multiply:
                    sums = load_int8_tile(below(strip, r))
                elif R - r <= _SHORT_TILE_ROWS < INT8_ROWS:
                    sums = int8_tile(start, below(codes, r), b, steps, _SHORT_TILE_ROWS, INT8_COLUMNS)
                elif columns <= PANEL_COLUMNS < INT8_COLUMNS:
                    sums = int8_tile(start, below(codes, r), b, steps, INT8_ROWS, PANEL_COLUMNS)
                else:
                    sums = int8_tile(start, below(codes, r), b, steps, INT8_ROWS, INT8_COLUMNS)
                scales = ahead(row_scales, r), ahead(pointer_to(panels.scale_N), column)
                _write_tile(below(target, r), sums, R - r, scales, half == 1, adds_whole, below(onto, r))
            if ragged:
                _write_ragged(out, strip, R, columns, adds, onto)


@inlined
def _quantise_block(
    codes: Rows, scales: Pointer, x: Rows, gain_K: np.ndarray, rows: int, K: int, normed: Rows
) -> None:
    for r in range(0, rows, NORM_ROWS):
        source, count = below(x, r), min(NORM_ROWS, rows - r)
        if len(gain_K):
            normalise_rows(normed, ahead(scales, r), source, pointer_to(gain_K), count, K)
            source = normed
        quantise_rows(below(codes, r), ahead(scales, r), source, count, K, SIGNED_ACTIVATIONS)


@inlined
def _write_tile(
    out: Rows, sums: tuple[Lanes, ...], rows: int, scales: tuple, gates: bool, adds: bool, onto: Rows
) -> None:
    """With `gates`, what the output holds is the gate of each value."""
    (row_scales, column_scales), zero = scales, zeros(np.float32, INT8_COLUMNS)
    for row in range(INT8_ROWS):
        if row < rows:
            y = to_float(sums[row]) * splat(row_scales[row], zero) * load(column_scales, 0, zero)
            if gates:
                y = maximum(zero, load(out.data, row * out.stride, zero)) * y
            store(out.data, row * out.stride, load(onto.data, row * onto.stride, zero) + y if adds else y)


@inlined
def _write_ragged(out: Rows, y: Rows, rows: int, columns: int, adds: bool, onto: Rows) -> None:
    for row in range(rows):
        source, target, residual = below(y, row).data, below(out, row).data, below(onto, row).data
        for n in range(columns):
            no_unrolling()
            target[n] = residual[n] + source[n] if adds else source[n]
