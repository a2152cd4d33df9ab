"""Quantising the right-hand side of an int8 product, straight into the layout that its tiles read.

Inference does this once for each weight. Training does it for every product, so it is a kernel.
The codes and scales are those of `quantise_weights`, bit for bit.
"""

from typing import NamedTuple

import numpy as np

from amxsmall.kernels.amx import INT8_STEP
from amxsmall.kernels.integer_tile import ADJACENT_WORDS, PANEL_COLUMNS, SIGNED_ACTIVATIONS, STEP_WORDS
from amxsmall.kernels.jit import inlined, kernel
from amxsmall.kernels.memory import aligned_empty
from amxsmall.kernels.quantise import LARGEST_FOUR, SMALLEST_PEAK, STEP, ZERO_CODE
from amxsmall.kernels.simd import (
    ROUNDER,
    Lanes,
    Pointer,
    ahead,
    lane,
    load,
    low_bytes,
    maximum,
    pointer_to,
    splat,
    store,
    zeros,
)
from amxsmall.kernels.tile import Rows, rows_at

STRIP = 64  # The columns of a block's sums in memory: INT8_STRIP in kernels/amx.h.


class Panels(NamedTuple):
    """Quantised weights, padded with zeros to whole strips, and along K to whole AMX tiles."""

    words: np.ndarray  # (panels, K / 4, PANEL_COLUMNS), in the order that integer_tile.py describes
    scale_N: np.ndarray
    start_N: np.ndarray  # What each column's sum starts from, to cancel the activations' zero point.


def pack_int8(b_KN: np.ndarray) -> Panels:
    b_KN = np.ascontiguousarray(b_KN, np.float32)
    K, N = b_KN.shape
    K, N = K + -K % INT8_STEP, N + -N % STRIP
    words = aligned_empty((N // PANEL_COLUMNS, K // 4, PANEL_COLUMNS), np.int32)
    panels = Panels(words, np.empty(N, np.float32), np.empty(N, np.int32))
    quantise_panels(panels, b_KN, np.empty(STEP * PANEL_COLUMNS + N, np.float32))
    return panels


@kernel
def quantise_panels(panels: Panels, b_KN: np.ndarray, scratch: np.ndarray) -> None:
    """Both passes go along the rows. A panel's columns alone would fight over a few cache sets."""
    (words, scale_N, start_N), zero = panels, zeros(np.float32, PANEL_COLUMNS)
    K, N, scales = 4 * words.shape[1], len(scale_N), pointer_to(scale_N)
    spare, totals = pointer_to(scratch), ahead(pointer_to(scratch), STEP * PANEL_COLUMNS)
    for n in range(N):
        scales[n], totals[n] = SMALLEST_PEAK, 0
    for k in range(0, len(b_KN), STEP):
        for n in range(0, N, PANEL_COLUMNS):
            step = _step_at(b_KN, k, n, spare)
            peaks = maximum(_largest_of_four(step, 0), _largest_of_four(step, 2))
            store(scales, n, maximum(load(scales, n, zero), peaks))
    for n in range(N):
        scales[n] /= np.float32(LARGEST_FOUR)
    rounder = splat(ROUNDER, zero)
    for k in range(0, K, STEP):
        for n in range(0, N, PANEL_COLUMNS):
            step, scale, total = _step_at(b_KN, k, n, spare), load(scales, n, zero), load(totals, n, zero)
            out = ahead(pointer_to(words), (n * K + k * PANEL_COLUMNS) // 4)
            for word in range(STEP_WORDS):
                a, b = _row(step, 4 * word) / scale + rounder, _row(step, 4 * word + 1) / scale + rounder
                c, d = _row(step, 4 * word + 2) / scale + rounder, _row(step, 4 * word + 3) / scale + rounder
                total = total + ((a - rounder) + (b - rounder) + (c - rounder) + (d - rounder))
                _store_words(out, word, low_bytes(a, b, c, d))
            store(totals, n, total)
    for n in range(N):
        start_N[n] = 0 if SIGNED_ACTIVATIONS else -ZERO_CODE * np.int32(totals[n])


@inlined
def _step_at(b_KN: np.ndarray, k: int, n: int, spare: Pointer) -> Rows:
    """STEP rows of one panel. Where they cross the matrix's edge, a copy that is padded with zeros."""
    K, N = b_KN.shape
    if k + STEP <= K and n + PANEL_COLUMNS <= N:
        return rows_at(b_KN, k, n)
    for row in range(STEP):
        store(spare, row * PANEL_COLUMNS, zeros(np.float32, PANEL_COLUMNS))
    for column in range(min(PANEL_COLUMNS, N - n)):
        for row in range(min(STEP, K - k)):
            spare[row * PANEL_COLUMNS + column] = b_KN[k + row, n + column]
    return Rows(spare, np.intp(PANEL_COLUMNS))  # type: ignore[arg-type]  # Numba needs one type.


@inlined
def _row(step: Rows, row: int) -> Lanes:
    return load(step.data, row * step.stride, zeros(np.float32, PANEL_COLUMNS))


@inlined
def _largest_of_four(step: Rows, first: int) -> Lanes:
    """Of four weights whose products AVX2 adds in 16 bits: the sum of the positive or the negative ones."""
    zero = above = below = zeros(np.float32, PANEL_COLUMNS)
    for number in range(4):
        weights = _row(step, first + number % 2 + number // 2 * 4)
        above, below = above + maximum(zero, weights), below + maximum(zero, zero - weights)
    return maximum(above, below)


@inlined
def _store_words(out: Pointer, word: int, words: Lanes) -> None:
    if ADJACENT_WORDS == 1:
        store(out, word * PANEL_COLUMNS, words)
    else:
        for column in range(PANEL_COLUMNS):
            out[column * ADJACENT_WORDS + word] = lane(words, column)
