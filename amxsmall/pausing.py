"""Yield points for cooperative scheduling: a server can run other work there, or cancel by raising."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_on_pause: ContextVar[Callable[[], None] | None] = ContextVar("on_pause", default=None)


@contextmanager
def pausing(on_pause: Callable[[], None] | None) -> Iterator[None]:
    token = _on_pause.set(on_pause)
    try:
        yield
    finally:
        _on_pause.reset(token)


def pause_point() -> None:
    """Call it only between batches: what runs meanwhile may use the same model."""
    if on_pause := _on_pause.get():
        on_pause()
