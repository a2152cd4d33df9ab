"""Rounding to fewer bits: int8 activations, int8 weights that cannot overflow, and bf16."""

from typing import NamedTuple

import numpy as np

from amxsmall.kernels.jit import inlined
from amxsmall.kernels.reductions import LANES, largest
from amxsmall.kernels.simd import Pointer, as_bytes, load, no_unrolling, splat, store_bytes, zeros
from amxsmall.kernels.tile import Rows, below

STEP = 8  # The int8 kernel takes K this many at a time.
ZERO_CODE = 128  # x86 multiplies unsigned bytes by signed ones, so activations are stored shifted.
SMALLEST_PEAK = np.float32(1e-20)
LARGEST_FOUR = 126  # What four weights may add up to, since rounding can add a half to each.


class QuantisedWeights(NamedTuple):
    codes_KN: np.ndarray  # int8, with K padded by zeros to a multiple of STEP
    scale_N: np.ndarray
    offset_N: np.ndarray  # What ZERO_CODE adds to each sum.


def quantise_weights(w_KN: np.ndarray) -> QuantisedWeights:
    """Give each column the finest scale at which no 16-bit partial sum can overflow.

    AVX2 is quickest when it adds four products in 16 bits before widening them: those of k = 0, 1, 4, 5
    and of k = 2, 3, 6, 7 in each step. An activation is at most 255, so that is safe whenever the
    positive weights among the four add up to at most 128, and the negative ones likewise.
    """
    K, N = w_KN.shape
    padded_KN = np.pad(w_KN.astype(np.float32), [(0, -K % STEP), (0, 0)])
    fours = padded_KN.reshape(len(padded_KN) // STEP, 2, 2, 2, N)
    parts = np.maximum([fours, -fours], 0)
    sums = parts[:, :, 0, :, 0] + parts[:, :, 0, :, 1] + parts[:, :, 1, :, 0] + parts[:, :, 1, :, 1]
    scale_N = sums.max(axis=(0, 1, 2), initial=SMALLEST_PEAK) / np.float32(LARGEST_FOUR)
    codes_KN = np.rint(padded_KN / scale_N).astype(np.int8, order="C")
    return QuantisedWeights(codes_KN, scale_N, ZERO_CODE * codes_KN.sum(axis=0, dtype=np.int32))


def quantise_rows_reference(x_MK: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """uint8 codes, padded like the weights, and a scale for each row, so that rows stay independent."""
    padded_MK = np.pad(x_MK.astype(np.float32), [(0, 0), (0, -x_MK.shape[1] % STEP)])
    scale_M = np.abs(padded_MK).max(axis=1, initial=SMALLEST_PEAK) / np.float32(127)
    codes_MK = padded_MK * (1 / scale_M[:, None]) + np.float32(ZERO_CODE + 0.5)
    return codes_MK.astype(np.uint8, order="C"), scale_M


@inlined
def quantise_rows(codes: Rows, scales: Pointer, x: Rows, rows: int, K: int, signed: bool) -> None:
    """`quantise_rows_reference` without the padding. `signed` codes have ZERO_CODE taken off again."""
    shift, flipped = np.float32(ZERO_CODE + 0.5), np.uint8(ZERO_CODE if signed else 0)
    shifts = splat(shift, zeros(np.float32, LANES))
    for m in range(rows):
        scales[m] = max(largest(below(x, m).data, K, True), SMALLEST_PEAK) / np.float32(127)
    for m in range(rows):
        source, target, gain = below(x, m).data, as_bytes(below(codes, m).data), np.float32(1) / scales[m]
        for step in range(K // LANES):
            no_unrolling()
            k = step * LANES
            store_bytes(target, k, load(source, k, shifts) * splat(gain, shifts) + shifts, flipped)
        for k in range(K - K % LANES, K):
            no_unrolling()
            target[k] = np.uint8(source[k] * gain + shift) ^ flipped


def round_to_bf16(x: np.ndarray) -> np.ndarray:
    """The nearest floats with 8 significant bits, ties to even and denormals to zero, as AMX reads them."""
    x = x.astype(np.float32, copy=False)
    bits = x.view(np.uint32)
    rounded = ((bits + (0x7FFF + (bits >> 16 & 1))) & 0xFFFF0000).view(np.float32)
    rounded[np.abs(rounded) < np.finfo(np.float32).tiny] = 0
    np.copyto(rounded, x, where=np.isnan(x))
    return rounded
