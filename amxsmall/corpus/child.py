"""The program that each process of a `LocalPool` runs."""

import os
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from amxsmall.errors import AmxsmallError
from amxsmall.process import collect_garbage_rarely, keep_freed_memory


def run_tasks(parent: Connection) -> None:
    job = parent.recv()
    collect_garbage_rarely()
    while True:
        method, task = parent.recv()
        try:
            result = method(job, task)
        except (AmxsmallError, OSError) as error:
            result = error
        parent.send(result)


def exit_with_parent() -> None:
    """A task may be a whole file, which must not go on after its run has been killed."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    keep_freed_memory()
    threading.Thread(target=exit_with_parent, daemon=True).start()
    with suppress(EOFError, OSError):  # The parent is gone.
        run_tasks(Connection(int(sys.argv[1])))
