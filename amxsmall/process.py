"""Malloc and the garbage collector. Our commands and workers change their settings; the library does not."""

import ctypes
import gc
import platform
from functools import cache

# M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD in glibc's malloc.h. The pad keeps a thread's heaps too.
_MALLOC_SETTINGS = {-1: 1 << 30, -2: 64 << 20, -3: 32 << 20}


@cache
def keep_freed_memory() -> None:
    """Have glibc keep up to 1 GiB of freed memory.

    By default it hands a batch's activations back to the system, and the next batch takes a page fault
    for every 4 KiB of them.
    """
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in _MALLOC_SETTINGS.items():
            ctypes.CDLL(None).mallopt(parameter, value)


def return_freed_memory() -> None:
    """Between two phases of a job. Large arrays get new pages, so they would not reuse what glibc keeps."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def collect_garbage_rarely() -> None:
    """Or the collector walks all of Numba, and each block's rows, again and again as rows come and go."""
    gc.freeze()
    gc.set_threshold(100_000)
