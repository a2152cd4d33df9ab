"""The kernel cache uses parts of Numba that any release may move. Kernels must run without it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numba

log = logging.getLogger(__name__)

_has_warned = False


@contextmanager
def numba_internals() -> Iterator[None]:
    """Abandon the block at any error, and warn of the first."""
    global _has_warned
    try:
        yield
    except Exception as error:
        if not _has_warned:
            log.warning(
                "The kernel cache does not work with Numba %s (%r), so kernels are compiled at every start. "
                "Upgrade amxsmall, or install an earlier Numba.",
                numba.__version__,
                error,
            )
        _has_warned = True
