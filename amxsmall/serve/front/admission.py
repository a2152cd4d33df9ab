"""Admission control: limits on the requests and bytes held. The excess is refused before it is read."""

from collections.abc import Iterator
from contextlib import contextmanager

from amxsmall.serve.messages import Refusal
from amxsmall.serve.settings import ServeSettings

LARGE_BODIES = 4  # So many of the largest may be held for each worker.
SMALL_BYTES = 1 << 16


class Admission:
    """Small requests may fill twice the bytes that large ones may, so large ones cannot shut them out."""

    def __init__(self, settings: ServeSettings) -> None:
        self.requests = self.bytes = 0
        self.max_body_bytes = settings.max_body_bytes
        self._max_requests = settings.max_queue * settings.workers
        per_worker = max(LARGE_BODIES * settings.max_body_bytes, settings.max_queue * SMALL_BYTES)
        self._max_bytes = per_worker * settings.workers

    @contextmanager
    def ticket(self) -> Iterator["Ticket"]:
        ticket = Ticket(self)
        try:
            yield ticket
        finally:
            self.requests -= ticket.is_queued
            self.bytes -= ticket.bytes

    def check(self, body_bytes: int, more_bytes: int) -> None:
        """Refuse a body of this size, of which `more_bytes` are not yet held."""
        if body_bytes > self.max_body_bytes:
            limit = f"the limit of {self.max_body_bytes:,} bytes"
            raise Refusal(413, f"The body is over {limit}. Send fewer rows at a time.", "body_too_large")
        room = self._max_bytes * (2 if body_bytes <= SMALL_BYTES else 1)
        if self.requests >= self._max_requests or self.bytes + more_bytes > room:
            raise Refusal(429, "The queue is full. Try again shortly.", "queue_full")


class Ticket:
    """What one request holds. It takes no place in the queue until its body has come."""

    def __init__(self, admission: Admission) -> None:
        self.admission, self.bytes, self.is_queued = admission, 0, False

    def receive(self, count: int) -> None:
        self.admission.check(self.bytes + count, count)
        self.hold(count)

    def hold(self, count: int) -> None:
        self.bytes += count
        self.admission.bytes += count

    def enqueue(self) -> None:
        self.admission.check(self.bytes, 0)
        self.admission.requests += 1
        self.is_queued = True
