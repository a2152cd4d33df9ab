"""The int8 product for training, which uses each operand once: transposing, packing and multiplying.

They are one kernel, so that a step makes few calls from Python and threads seldom wait for the GIL.
"""

from typing import Any

import numpy as np

from amxsmall.kernels import amx
from amxsmall.kernels.gemm import check_depth, is_transposed, transpose
from amxsmall.kernels.gemm_int8 import ReferenceInt8Matrix, multiply_fused, scratch_words
from amxsmall.kernels.integer_tile import PANEL_COLUMNS
from amxsmall.kernels.jit import inlined, kernel
from amxsmall.kernels.memory import LINE_WORDS, aligned_empty
from amxsmall.kernels.pack_int8 import STRIP, Panels, quantise_panels
from amxsmall.kernels.quantise import STEP

# A weight's gradient, x.T @ dy, takes new scales for every so many tokens, so a loud one coarsens only those.
GRADIENT_TOKENS = 512


def multiply_int8_reference(a_MK: np.ndarray, b_KN: np.ndarray) -> np.ndarray:
    K = len(b_KN)
    pieces = -(-K // GRADIENT_TOKENS) if is_transposed(a_MK) else 1
    slices = (slice(piece * K // pieces, (piece + 1) * K // pieces) for piece in range(pieces))
    first, *rest = (ReferenceInt8Matrix(b_KN[k]).multiply(a_MK[:, k]) for k in slices)
    return sum(rest, first)


def multiply_int8(a_MK: np.ndarray, b_KN: np.ndarray) -> np.ndarray:
    """One operand may be a transposed view."""
    check_depth(a_MK, b_KN.shape)
    a_transposed = is_transposed(a_MK)
    b_transposed = is_transposed(b_KN) and not a_transposed
    a = np.ascontiguousarray(a_MK.T if a_transposed else a_MK, np.float32)
    b = np.ascontiguousarray(b_KN.T if b_transposed else b_KN, np.float32)
    out_MN = aligned_empty((len(a_MK), b_KN.shape[1]))
    _multiply_int8(out_MN, a, a_transposed, b, b_transposed)
    return out_MN


@kernel
def _multiply_int8(
    out_MN: np.ndarray, a: np.ndarray, a_transposed: bool, b: np.ndarray, b_transposed: bool
) -> None:
    b_KN = _transposed(b) if b_transposed else b
    K, no_gain = len(b_KN), np.empty(0, np.float32)
    null: Any = np.intp(0)  # Numba would compile a literal 0 as a type of its own.
    no_tiles = amx.Int8Tiles(null, null, null)
    pieces = -(-K // GRADIENT_TOKENS) if a_transposed else 1
    for piece in range(pieces):
        first, end = piece * K // pieces, (piece + 1) * K // pieces
        a_piece, panels = _transposed(a[first:end]) if a_transposed else a, _packed(b_KN[first:end])
        so_far = out_MN[: len(out_MN) if piece else 0]
        scratch = np.empty(scratch_words(4 * panels.words.shape[1]), np.float32)
        multiply_fused(out_MN, a_piece, no_gain, panels, np.bool_(False), so_far, no_tiles, scratch)


@inlined
def _transposed(x_MN: np.ndarray) -> np.ndarray:
    out_NM = np.empty((x_MN.shape[1], len(x_MN)), np.float32)
    transpose(out_NM, x_MN)
    return out_NM


@inlined
def _packed(b_KN: np.ndarray) -> Panels:
    """`pack_int8`, without the padding that only AMX needs."""
    K, N = len(b_KN) + -len(b_KN) % STEP, b_KN.shape[1] + -b_KN.shape[1] % STRIP
    room = np.empty(K // 4 * N + LINE_WORDS, np.int32)
    first = -np.intp(room.ctypes.data) // 4 % LINE_WORDS  # Of a cache line.
    words = room[first : first + K // 4 * N].reshape(N // PANEL_COLUMNS, K // 4, PANEL_COLUMNS)
    panels = Panels(words, np.empty(N, np.float32), np.empty(N, np.int32))
    quantise_panels(panels, b_KN, np.empty(STEP * PANEL_COLUMNS + N, np.float32))
    return panels
