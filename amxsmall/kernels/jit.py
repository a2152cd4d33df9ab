"""The one way that this package compiles a function with Numba."""

from collections.abc import Callable
from typing import Any

from numba import njit


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call, keep the machine code on disk, and run without the GIL."""
    return njit(cache=True, nogil=True, error_model="numpy")(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A helper that LLVM pastes into the kernels that call it."""
    return njit(forceinline=True, error_model="numpy")(function)
