"""The one way that this package compiles a function with Numba."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit

from amxsmall.kernels.internals import numba_internals

# A child forked while another thread compiles would wait for ever for that thread's lock.
with suppress(ImportError, AttributeError):  # Windows has no fork, and Numba may move the lock.
    from numba.core.compiler_lock import global_compiler_lock

    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call, keep the machine code on disk, and run without the GIL."""
    dispatcher: Any = njit(nogil=True, error_model="numpy")(_named_apart(function))
    with numba_internals():
        from amxsmall.kernels.cache import attach_cache

        attach_cache(dispatcher)
    return dispatcher


def inlined(function: Callable[..., Any]) -> Any:
    """A helper that LLVM pastes into the kernels that call it."""
    return njit(forceinline=True, error_model="numpy")(_named_apart(function))


def _named_apart(function: Callable[..., Any]) -> Callable[..., Any]:
    # Numba tells the closures of one factory apart by a counter that restarts in each process, so
    # two that were cached by different processes could share a symbol and run each other's code.
    if function.__closure__:
        with numba_internals():
            from amxsmall.kernels.fingerprint import fingerprint

            function.__qualname__ += f"_{fingerprint(function)}"
    return function
