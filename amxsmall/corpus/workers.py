"""Worker pools: tasks run in this process or in several, and their results come in order."""

import math
import os
import pickle
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import chain, islice
from multiprocessing import Pipe
from typing import Any, TypeVar

from amxsmall.corpus.cores import ONE_THREAD
from amxsmall.corpus.job import Job
from amxsmall.errors import AmxsmallError
from amxsmall.rows.blocks import BLOCK_SIZE

T = TypeVar("T")
R = TypeVar("R")

TASKS_AHEAD = 4  # For each worker: enough to keep it busy, and too few to fill memory.


class Workers:
    """One worker: this process."""

    count = 1
    fewest_units: float = math.inf  # With fewer, workers are given blocks and not whole units.
    task_size = BLOCK_SIZE // 2  # A whole block, or many small files.

    def __init__(self, job: Job) -> None:
        self.job = job

    def map(self, method: Callable[[Job, T], R], tasks: Iterable[T], ahead: int = TASKS_AHEAD) -> Iterator[R]:
        return (method(self.job, task) for task in tasks)

    def close(self) -> None:
        pass


class Pool(Workers, ABC):
    """Workers in other processes."""

    def map(self, method: Callable[[Job, T], R], tasks: Iterable[T], ahead: int = TASKS_AHEAD) -> Iterator[R]:
        pending: deque[Any] = deque()
        for task in tasks:
            pending.append(self.submit(method, task))
            while pending and (len(pending) >= ahead * self.count or pending[0].done()):
                yield self.result(pending.popleft())
        while pending:
            yield self.result(pending.popleft())

    @abstractmethod
    def submit(self, method: Callable[[Job, T], R], task: T) -> Any:
        """A future of `method(job, task)`."""

    def result(self, future: Any) -> Any:
        return future.result()


class LocalPool(Pool):
    """A process for each worker, and a thread here that talks to it.

    ProcessPoolExecutor shares one pipe among its workers, and waits for ever if one is killed while it is
    writing. With a connection each, a death at either end is an end of file at the other.
    """

    fewest_units = 2

    def __init__(self, job: Job, count: int) -> None:
        super().__init__(job)
        self.count = count
        self._threads = ThreadPoolExecutor(count)
        self._own = threading.local()
        self._processes: list[subprocess.Popen[bytes]] = []

    def map(self, method: Callable[[Job, T], R], tasks: Iterable[T], ahead: int = TASKS_AHEAD) -> Iterator[R]:
        tasks = iter(tasks)
        first = list(islice(tasks, 2))
        if len(first) < 2:  # Not worth starting a process for.
            return Workers.map(self, method, first)
        return super().map(method, chain(first, tasks), ahead)

    def submit(self, method: Callable[[Job, T], R], task: T) -> Any:
        return self._threads.submit(self._call, method, task)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process in self._processes:
            process.kill()
        self._threads.shutdown()
        for process in self._processes:
            process.kill()  # In case it was still starting a moment ago.
            process.communicate()

    @cached_property
    def _pickled_job(self) -> bytes:
        return pickle.dumps(self.job)

    def _call(self, method: Callable[[Job, T], R], task: T) -> R:
        own = self._own
        if is_new := not hasattr(own, "process"):
            own.connection, own.process = self._start()
        try:
            if is_new:
                own.connection.send_bytes(self._pickled_job)
            own.connection.send((method, task))
            result = own.connection.recv()
        except (EOFError, OSError):
            status = own.process.wait()
            how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            raise AmxsmallError(
                f"A worker {how}. The same command resumes the run; if memory ran out, use fewer --workers."
            ) from None
        if isinstance(result, Exception):
            raise result
        return result

    def _start(self) -> tuple[Any, subprocess.Popen[bytes]]:
        ours, theirs = Pipe()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "amxsmall.corpus.child", str(theirs.fileno())],
                env=os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.PIPE,  # Never written to. Its end tells the worker that we are gone.
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,  # Ctrl-C reaches only this process, which then ends the workers.
            )
        self._processes.append(process)
        return ours, process
