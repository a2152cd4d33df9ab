"""Matrix products on Intel's AMX tiles, through the C library in kernels/.

The library trusts its pointers, so every shape and type is checked here, or for int8 in gemm_int8.py.
Calls release the GIL.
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
BF16_STEP, INT8_STEP = 2 * TILE, 4 * TILE  # Elements along K in one tile.


class AmxStatus(NamedTuple):
    usable: bool
    reason: str


class Int8Tiles(NamedTuple):
    """The addresses of the library's functions for int8, which a Numba kernel calls."""

    configure: int
    multiply: int
    release: int


NO_TILES = Int8Tiles(0, 0, 0)


def status() -> AmxStatus:
    """Whether AMX can be used, or why not. Detection runs once in a process."""
    library, reason = _detected()
    return AmxStatus(library is not None, reason)


def pack_bf16(b_KN: np.ndarray) -> np.ndarray:
    """Round float32 weights to bf16, to nearest even, and lay them out for `matmul_bf16`."""
    b_KN, k_stride, n_stride = _with_a_unit_stride(b_KN)
    K, N = b_KN.shape
    panels = aligned_empty(_panel_shape(K, N), np.uint16)
    _library().amx_pack_bf16(b_KN.ctypes.data, k_stride, n_stride, K, N, panels.ctypes.data)
    return panels


def matmul_bf16(a_MK: np.ndarray, panels: np.ndarray, out_MN: np.ndarray) -> None:
    """Write a @ b to `out_MN`. `a_MK` is rounded to bf16, and the sums are float32."""
    a_MK, m_stride, k_stride = _with_a_unit_stride(a_MK)
    (M, K), N = a_MK.shape, out_MN.shape[1]
    b = _address(panels, np.uint16, _panel_shape(K, N))
    out = _address(out_MN, np.float32, (M, N), written=True)
    if _library().amx_matmul_bf16(a_MK.ctypes.data, m_stride, k_stride, b, out, M, K, N):
        raise MemoryError


def int8_tiles() -> Int8Tiles:
    """For gemm_int8.py. The addresses hold in this process alone, so they must not be stored."""
    return _addresses(_library())


@cache
def _addresses(library: ctypes.CDLL) -> Int8Tiles:
    functions = library.amx_configure, library.amx_sum_int8, library.amx_release
    return Int8Tiles(*(ctypes.c_ssize_t.from_buffer(function).value for function in functions))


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


def _panel_shape(K: int, N: int) -> tuple[int, ...]:
    """Panel, step, half, word along K, column, element in the word."""
    return math.ceil(N / PANEL), math.ceil(K / BF16_STEP), 2, TILE, TILE, 2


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
