"""The scheduler, with dynamic batching: a batch is whatever has arrived, so no request waits for more."""

import logging
import math
import traceback
from collections.abc import Callable, Iterable
from functools import partial

from amxsmall.errors import DataError, UsageError
from amxsmall.pausing import pausing
from amxsmall.serve.messages import (
    CHAT,
    COMPLETIONS,
    EMBEDDINGS,
    PREDICT,
    Call,
    Cancel,
    Refusal,
    Reply,
    TurnReport,
    Work,
)
from amxsmall.serve.worker.bodies import in_request_terms
from amxsmall.serve.worker.catalogue import Catalogue
from amxsmall.serve.worker.completing import ChatJob, CompletionJob
from amxsmall.serve.worker.job import TURN, ScheduledJob
from amxsmall.serve.worker.predicting import EmbeddingJob, PredictJob

log = logging.getLogger(__name__)

JOBS: dict[str, Callable[[Catalogue, bytes], ScheduledJob]] = {
    PREDICT: PredictJob,
    EMBEDDINGS: EmbeddingJob,
    CHAT: ChatJob,
    COMPLETIONS: CompletionJob,
}


class _Abandoned(BaseException):
    """Unwinds the work on a long text whose client has left."""


class Scheduler:
    """Turns go alternately to the job with the least left to do and to the oldest, so neither starves."""

    def __init__(
        self,
        catalogue: Catalogue,
        arrivals: Callable[[], Iterable[Call | Cancel]],
        send: Callable[[TurnReport], None],
    ) -> None:
        self._catalogue, self._arrivals, self._send = catalogue, arrivals, send
        self._jobs: dict[int, ScheduledJob] = {}
        self._is_shortest_next = True

    def take(self, message: Call | Cancel) -> None:
        if isinstance(message, Cancel):
            if job := self._jobs.pop(message.id, None):
                job.end()
            return
        try:
            self._jobs[message.id] = JOBS[message.endpoint](self._catalogue, message.body)
        except Exception as error:
            refusal = _refusal(error)
            self._send(TurnReport([Reply(message.id, refusal.status, refusal.body)], []))

    def run(self) -> None:
        """Until no job is left."""
        while self._jobs:
            self._turn(math.inf)

    def _turn(self, most: float) -> None:
        for message in self._arrivals():
            self.take(message)
        waiting = [job for job in self._jobs.values() if job.step_cost <= most]
        if not waiting:
            return
        if self._is_shortest_next:
            waiting.sort(key=lambda job: job.cost)
        self._is_shortest_next = not self._is_shortest_next
        first = waiting[0]
        mates = [first] if first.step_cost > TURN else [job for job in waiting if job.key == first.key]
        work = self._advance(mates)
        self._send(TurnReport(self._replies(), work))

    def _advance(self, jobs: list[ScheduledJob]) -> list[Work]:
        first = jobs[0]
        try:
            with pausing(partial(self._interleave, first) if first.step_cost > TURN else None):
                return first.advance(jobs)
        except _Abandoned:
            return []
        except Exception as error:
            if len(jobs) > 1:  # The fault may be one request's, and must not fail the others.
                return [work for job in jobs if not job.is_done for work in self._advance([job])]
            first.end(_refusal(error))
            return []

    def _interleave(self, job: ScheduledJob) -> None:
        """A text is not cut into turns. So between its batches, much shorter work gets a turn."""
        self._turn(job.step_cost / 2)
        if job.is_done:
            raise _Abandoned

    def _replies(self) -> list[Reply]:
        replies = []
        for id, job in list(self._jobs.items()):
            if job.refusal:
                replies.append(Reply(id, job.refusal.status, job.refusal.body))
            elif job.outbox:
                replies.append(Reply(id, 200, b"".join(job.outbox), job.is_stream, job.is_done))
                job.outbox.clear()
            if job.is_done:
                del self._jobs[id]
        return replies


def _refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, UsageError | DataError):
        return Refusal(400, in_request_terms(str(error)), "invalid_value")
    if isinstance(error, RecursionError):
        return Refusal(400, "The body nests too deeply.", "invalid_json")
    # Not the error's own message, which may quote a text.
    log.error(
        "A request failed with %s at:\n%s",
        type(error).__name__,
        "".join(traceback.format_tb(error.__traceback__)),
    )
    return Refusal(500, "The server failed on this request. Its log says where.", "internal_error")
