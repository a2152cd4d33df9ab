"""Workers on a Dask cluster. Models go through the scheduler, as do files that workers cannot open."""

import logging
import pickle
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

from amxsmall.corpus.job import Job
from amxsmall.corpus.workers import Pool
from amxsmall.errors import AmxsmallError, import_extra
from amxsmall.rows.blocks import BLOCK_SIZE

log = logging.getLogger(__name__)

CONNECT_SECONDS = 10
POLL_SECONDS = 2.0
NO_WORKERS_SECONDS = 60.0  # How long a cluster that has lost every worker is given to find another.


class DaskPool(Pool):
    task_size = 4 * BLOCK_SIZE  # The scheduler spends about a millisecond on each task.
    fewest_units = 16  # The cluster may yet grow, and a worker that joins cannot share a unit.

    def __init__(self, job: Job, address: str) -> None:
        super().__init__(job)
        self._dask = import_extra("distributed", "cluster")
        try:
            self._client = self._dask.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise AmxsmallError(f"--scheduler {address}: no Dask scheduler answers ({error}).") from error
        # Unlike scattered data, a task's result can be made again when the workers that held it die.
        self._job = self._client.submit(pickle.loads, pickle.dumps(job), pure=False)
        self._polled = -POLL_SECONDS
        self._last_had_workers: float | None = None  # When the cluster last had a worker.
        self._poll()
        if self._last_had_workers is None:
            log.info("Waiting for a worker to join %s.", address)

    def submit(self, method: Callable[[Job, Any], Any], task: Any) -> Any:
        # As bytes, or Dask would search the task's lists and dataclasses for futures.
        return self._client.submit(_run_task, self._job, pickle.dumps((method, task)), pure=False)

    def result(self, future: Any) -> Any:
        try:
            while True:
                self._poll()
                try:
                    return future.result(timeout=POLL_SECONDS)
                except TimeoutError:
                    continue
        except (self._dask.KilledWorker, CancelledError, OSError) as error:
            cause = str(error).split(". ")[0] or type(error).__name__
            raise AmxsmallError(f"The cluster failed: {cause}. The same command resumes the run.") from error

    def close(self) -> None:
        self._client.close()

    def _poll(self) -> None:
        """Follow the size of the cluster, since workers come and go."""
        if (now := time.monotonic()) - self._polled < POLL_SECONDS:
            return
        if self._client.status != "running":
            raise ConnectionError("the scheduler is gone")
        threads = sum(self._client.nthreads().values())
        self.count, self._polled = max(threads, 1), now
        if threads:
            self._last_had_workers = now
        elif self._last_had_workers is not None and now - self._last_had_workers > NO_WORKERS_SECONDS:
            raise ConnectionError("every worker is gone")


def _run_task(job: Job, call: bytes) -> Any:
    method, task = pickle.loads(call)
    return method(job, task)
