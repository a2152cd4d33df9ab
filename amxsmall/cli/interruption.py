"""Ctrl-C and SIGTERM as one exception, so that either ends the workers and removes temporary files.

Without a handler, SIGTERM kills a process where it stands, and process 1 of a container never gets it.
"""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

RESEND_SECONDS = 0.01


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


@contextmanager
def interruptible() -> Iterator[None]:
    """Raises `Interrupted`. A signal that the caller handles or ignores is left to the caller."""
    received: list[int] = []
    report_unraisable = sys.unraisablehook

    def interrupt(number: int, frame: object) -> None:
        # `timeout` sends SIGTERM to the process and again to its group. The second must not end the clean-up.
        if number == signal.SIGINT or not isinstance(sys.exception(), KeyboardInterrupt):
            received.append(number)
            raise Interrupted(number)

    def resend(unraisable: Any) -> None:
        """Python drops what is raised in a finalizer or a C callback, and compiling runs many of both."""
        if isinstance(unraisable.exc_value, Interrupted):
            to_main = threading.main_thread().ident, unraisable.exc_value.number
            threading.Timer(RESEND_SECONDS, signal.pthread_kill, to_main).start()
        else:
            report_unraisable(unraisable)

    defaults: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    is_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in defaults if is_main and signal.getsignal(number) == defaults[number]]
    try:
        sys.unraisablehook = resend
        for number in taken:
            signal.signal(number, interrupt)
        yield
    except Exception as error:
        # Numba turns an interruption into a SystemError if it comes while a kernel returns an array.
        if received:
            raise Interrupted(received[0]) from error
        raise
    finally:
        for number in taken:
            signal.signal(number, defaults[number])
        sys.unraisablehook = report_unraisable
