"""Arrays that start on a cache line, so that no vector straddles two."""

import math

import numpy as np

CACHE_LINE = 64


def aligned_empty(shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, offset=-raw.ctypes.data % CACHE_LINE)
