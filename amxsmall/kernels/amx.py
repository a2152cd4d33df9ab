"""Matrix products on Intel's AMX tiles, through the C library in kernels/.

The library trusts its pointers, so every shape and type is checked here. Calls release the GIL.
"""

import ctypes
import math
from functools import cache
from typing import NamedTuple

import numpy as np

from amxsmall.kernels.amx_detection import AmxUnavailable, detect
from amxsmall.kernels.memory import aligned_empty

# The layout of panels, as kernels/amx.h describes it.
TILE = 16
PANEL = 2 * TILE
WORD_BYTES = 4
INT8_STEP = TILE * WORD_BYTES
MAX_CODE_PADDING = 7


class AmxStatus(NamedTuple):
    usable: bool
    reason: str


def status() -> AmxStatus:
    """Whether AMX can be used, or why not. Detection runs once in a process."""
    library, reason = _detected()
    return AmxStatus(library is not None, reason)


def pack_bf16(b_KN: np.ndarray) -> np.ndarray:
    """Round float32 weights to bf16, to nearest even, and lay them out for `matmul_bf16`."""
    b_KN, k_stride, n_stride = _with_a_unit_stride(b_KN)
    K, N = b_KN.shape
    panels = aligned_empty(_panel_shape(K, N, np.uint16), np.uint16)
    _library().amx_pack_bf16(b_KN.ctypes.data, k_stride, n_stride, K, N, panels.ctypes.data)
    return panels


def matmul_bf16(a_MK: np.ndarray, panels: np.ndarray, out_MN: np.ndarray) -> None:
    """Write a @ b to `out_MN`. `a_MK` is rounded to bf16, and the sums are float32."""
    a_MK, m_stride, k_stride = _with_a_unit_stride(a_MK)
    (M, K), N = a_MK.shape, out_MN.shape[1]
    b = _address(panels, np.uint16, _panel_shape(K, N, np.uint16))
    out = _address(out_MN, np.float32, (M, N), written=True)
    if _library().amx_matmul_bf16(a_MK.ctypes.data, m_stride, k_stride, b, out, M, K, N):
        raise MemoryError


def pack_int8(codes_KN: np.ndarray) -> np.ndarray:
    """Lay int8 weights out for `matmul_int8`. They are packed once, so NumPy is fast enough."""
    K, N = codes_KN.shape
    panels = aligned_empty(_panel_shape(K, N, np.int8), np.int8)
    n_panels, steps = panels.shape[:2]
    padded = np.pad(codes_KN, [(0, -K % INT8_STEP), (0, -N % PANEL)])
    words = padded.reshape(steps, TILE, WORD_BYTES, n_panels, 2, TILE)
    np.copyto(panels, words.transpose(3, 0, 4, 1, 5, 2), casting="no")
    return panels


def matmul_int8(
    codes_MK: np.ndarray,
    row_scale_M: np.ndarray,
    panels: np.ndarray,
    column_scale_N: np.ndarray,
    column_offset_N: np.ndarray,
    out_MN: np.ndarray,
) -> None:
    """Write float32(codes @ weights - column_offset) * row_scale * column_scale to `out_MN`.

    The codes are uint8, and may end in up to 7 columns of padding, which are ignored.
    """
    (M, width), N = codes_MK.shape, out_MN.shape[1]
    # Padding either meets the zeros that end the panels or lies past them, and is cut off here.
    K = max(min(width, panels.shape[1] * INT8_STEP), width - MAX_CODE_PADDING)
    if _library().amx_matmul_int8(
        _address(codes_MK, np.uint8, (M, width)),
        width,
        _address(row_scale_M, np.float32, (M,)),
        _address(panels, np.int8, _panel_shape(K, N, np.int8)),
        _address(column_scale_N, np.float32, (N,)),
        _address(column_offset_N, np.int32, (N,)),
        _address(out_MN, np.float32, (M, N), written=True),
        M,
        K,
        N,
    ):
        raise MemoryError


@cache
def _detected() -> tuple[ctypes.CDLL | None, str]:
    try:
        return detect(), "usable"
    except AmxUnavailable as error:
        return None, str(error)


def _library() -> ctypes.CDLL:
    # Panels can arrive by pickle in a process that has not asked for permission, or has no AMX.
    library, reason = _detected()
    if library is None:
        raise AmxUnavailable(f"AMX cannot be used: {reason}")
    return library


def _panel_shape(K: int, N: int, dtype: type) -> tuple[int, ...]:
    """Panel, step, half, word along K, column, element in the word."""
    per_word = WORD_BYTES // np.dtype(dtype).itemsize
    return math.ceil(N / PANEL), math.ceil(K / (TILE * per_word)), 2, TILE, TILE, per_word


def _with_a_unit_stride(matrix: np.ndarray) -> tuple[np.ndarray, int, int]:
    """The matrix, copied only if neither axis is contiguous, and its strides in elements."""
    if matrix.dtype != np.float32:
        raise ValueError(f"expected float32, found {matrix.dtype}")
    if matrix.itemsize not in matrix.strides or not matrix.flags.aligned:
        matrix = matrix.copy()
    row_bytes, column_bytes = matrix.strides
    return matrix, row_bytes // matrix.itemsize, column_bytes // matrix.itemsize


def _address(array: np.ndarray, dtype: type, shape: tuple[int, ...], *, written: bool = False) -> int:
    if array.dtype != dtype or array.shape != shape or not array.flags.c_contiguous:
        raise ValueError(
            f"expected C-contiguous {np.dtype(dtype)} {shape}, "
            f"found {array.dtype} {array.shape} with strides {array.strides}"
        )
    if written and not array.flags.writeable:
        raise ValueError("the output is read-only")
    return array.ctypes.data
