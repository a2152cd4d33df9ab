"""Where the kernels' arrays come from."""

import ctypes
import math
import platform
from functools import cache

import numpy as np

CACHE_LINE = 64
# M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD in glibc's malloc.h. The pad keeps a thread's heaps too.
_MALLOC_SETTINGS = {-1: 1 << 30, -2: 64 << 20, -3: 32 << 20}


def aligned_empty(shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    """An array that starts on a cache line, so that no vector straddles two."""
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % CACHE_LINE)


@cache
def keep_freed_memory() -> None:
    """Have glibc keep up to 1 GiB of freed memory, for the whole process.

    By default it hands a batch's activations back to the system, and the next batch takes a page fault
    for every 4 KiB of them.
    """
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in _MALLOC_SETTINGS.items():
            ctypes.CDLL(None).mallopt(parameter, value)
