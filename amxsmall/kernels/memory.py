"""Where the kernels' arrays come from."""

import ctypes
import math

import numpy as np

CACHE_LINE = 64
LINE_WORDS = CACHE_LINE // 4


def aligned_empty(shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    """An array that starts on a cache line, so that no vector straddles two."""
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % CACHE_LINE)
