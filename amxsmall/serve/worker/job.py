"""A request under way. Its work is cut into turns, which it shares with others of the same key."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Self

from amxsmall.serve.messages import Refusal, Work

# Work is measured in characters. So many fill a few batches of the network, and take milliseconds.
TURN = 1 << 14


class ScheduledJob(ABC):
    key: Hashable
    cost: int  # Of all that is left to do.
    step_cost: int  # Of the least that it can do in a turn.
    is_stream = False

    def __init__(self) -> None:
        self.outbox: list[bytes] = []  # Ready to be sent.
        self.is_done = False
        self.refusal: Refusal | None = None

    @classmethod
    @abstractmethod
    def advance(cls, jobs: Sequence[Self]) -> list[Work]:
        """One turn. The first job always advances, and the others while there is room."""

    def end(self, refusal: Refusal | None = None) -> None:
        self.is_done, self.refusal = True, refusal
