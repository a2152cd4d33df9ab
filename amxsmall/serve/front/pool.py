"""The worker processes, as the front sees them."""

import asyncio
import logging
import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

from amxsmall.corpus.cores import ONE_THREAD
from amxsmall.errors import AmxsmallError
from amxsmall.serve.messages import LENGTH, Call, Cancel, Ready, Refusal, Reply, Work, framed
from amxsmall.serve.settings import ServeSettings

log = logging.getLogger(__name__)

CALL_BYTES = 1000  # What a request weighs besides its body, when the least busy worker is chosen.


class Worker:
    def __init__(self) -> None:
        self.listeners: dict[int, Callable[[Reply], None]] = {}  # By the id of their call.
        self.load, self.is_ready = 0, False
        self._process: subprocess.Popen[bytes] | None = None

    async def start(self, settings: ServeSettings) -> Ready:
        ours, theirs = socket.socketpair()
        self._reader, self._writer = await asyncio.open_connection(sock=ours)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "amxsmall.serve.worker", str(theirs.fileno())],
                env=os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,  # Ctrl-C reaches only the front, which lets the work finish.
            )
        self.send(settings)
        ready = await self.receive()
        if not isinstance(ready, Ready):
            raise ready or AmxsmallError(f"A worker {self.stop()} while it was loading the models.")
        self.is_ready = True
        return ready

    def send(self, message: object) -> None:
        if not self._writer.is_closing():
            self._writer.write(framed(message))

    async def receive(self) -> Any:
        """None once the process has died."""
        with suppress(EOFError, OSError):
            (length,) = LENGTH.unpack(await self._reader.readexactly(LENGTH.size))
            return pickle.loads(await self._reader.readexactly(length))
        return None

    def stop(self) -> str:
        """Returns how it ended."""
        self.is_ready = False
        if self._process is None:
            return "never started"
        self._writer.close()
        self._process.kill()
        status = self._process.wait()
        return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"


class WorkerPool:
    def __init__(self, settings: ServeSettings) -> None:
        self._settings, self._ids = settings, count()
        self._workers = [Worker() for _ in range(settings.workers)]

    @property
    def ready_workers(self) -> list[Worker]:
        return [worker for worker in self._workers if worker.is_ready]

    async def start(self) -> Ready:
        return (await asyncio.gather(*(worker.start(self._settings) for worker in self._workers)))[0]

    async def relay(self, record: Callable[[Work], None]) -> None:
        """Hand out the workers' replies. It ends only by raising, if a dead worker cannot be replaced."""
        await asyncio.gather(*(self._relay(worker, record) for worker in self._workers))

    def stop(self) -> None:
        for worker in self._workers:
            worker.stop()

    def check_ready(self) -> None:
        if not self.ready_workers:
            raise Refusal(503, "No worker is ready. Try again shortly.", "not_ready")

    @contextmanager
    def call(self, endpoint: str, body: bytes, listener: Callable[[Reply], None]) -> Iterator[None]:
        """Leaving before the last reply stops the work."""
        self.check_ready()
        worker, id = min(self.ready_workers, key=lambda worker: worker.load), next(self._ids)
        worker.listeners[id] = listener
        worker.load += len(body) + CALL_BYTES
        try:
            worker.send(Call(id, endpoint, body))
            yield
        finally:
            worker.load -= len(body) + CALL_BYTES
            if worker.listeners.pop(id, None):
                worker.send(Cancel(id))

    async def _relay(self, worker: Worker, record: Callable[[Work], None]) -> None:
        while True:
            while report := await worker.receive():
                for work in report.work:
                    record(work)
                for reply in report.replies:
                    if listener := worker.listeners.get(reply.id):
                        listener(reply)
                        if reply.is_last:
                            del worker.listeners[reply.id]
            log.warning("A worker %s. Starting another.", worker.stop())
            lost = Refusal(503, "The worker that had this request died. Try again.", "worker_died")
            while worker.listeners:
                id, listener = worker.listeners.popitem()
                listener(Reply(id, lost.status, lost.body))
            await worker.start(self._settings)
