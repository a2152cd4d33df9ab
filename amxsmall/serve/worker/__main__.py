"""The program that each worker runs. It ends when the front's end of the socket closes."""

import gc
import logging
import pickle
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from amxsmall.errors import AmxsmallError
from amxsmall.process import keep_freed_memory
from amxsmall.serve.messages import LENGTH, Ready, framed
from amxsmall.serve.worker.catalogue import Catalogue
from amxsmall.serve.worker.openapi import describe
from amxsmall.serve.worker.scheduler import Scheduler
from amxsmall.serve.worker.warming import warm

MESSAGES_AT_ONCE = 256  # Then a turn is taken, however fast they come.


class Front:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def send(self, message: object) -> None:
        self._connection.sendall(framed(message))

    def receive(self) -> Any:
        (length,) = LENGTH.unpack(self._read(LENGTH.size))
        return pickle.loads(self._read(length))

    def arrivals(self) -> Iterator[Any]:
        """The messages that have come. It waits for none."""
        for _ in range(MESSAGES_AT_ONCE):
            try:
                self._connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
            except BlockingIOError:
                return
            yield self.receive()

    def _read(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (piece := self._connection.recv(count - len(data), socket.MSG_WAITALL)):
                raise SystemExit
            data += piece
        return data


def main(front: Front) -> None:
    # systemd and Slurm signal every process, and the front still needs this one for what is in flight.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    keep_freed_memory()
    try:
        catalogue = Catalogue(front.receive())
        warm(catalogue)
    except (AmxsmallError, OSError) as error:
        return front.send(error)
    logging.getLogger("amxsmall").setLevel(logging.ERROR)  # A stage's warning may quote a row.
    front.send(Ready(catalogue.listing(), describe(catalogue)))
    gc.freeze()  # Or the collector would walk all of Numba again and again as rows come and go.
    scheduler = Scheduler(catalogue, front.arrivals, front.send)
    while True:
        scheduler.take(front.receive())
        scheduler.run()


with suppress(ConnectionError):
    main(Front(socket.socket(fileno=int(sys.argv[1]))))
