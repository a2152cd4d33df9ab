"""Choosing texts to label: a uniform sample, or uncertainty sampling for active learning."""

import hashlib
import heapq
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

BATCH_ROWS = 1024


class Candidate(NamedTuple):
    text: str
    place: str


class Student(Protocol):
    def certainty(self, texts: Sequence[str]) -> Any:
        """An array with a number from 0 to 1 for each text. Lower is less sure."""


def draw_sample(candidates: Iterable[Candidate], size: int, seed: int) -> list[Candidate]:
    """A uniform sample of the distinct texts, in random order, in one pass that holds only the sample.

    It keeps the texts with the highest hashes (a bottom-k sketch). So the order of the rows does not matter,
    a larger sample begins with the smaller one, and a corpus that has grown keeps most of its sample.
    """
    salt = f"{seed}:".encode()
    heap: list[tuple[bytes, Candidate]] = []
    held = set()
    for candidate in candidates:
        rank = hashlib.blake2b(salt + candidate.text.encode(), digest_size=16).digest()
        if rank in held or (len(heap) == size and rank < heap[0][0]):
            continue
        held.add(rank)
        heapq.heappush(heap, (rank, candidate))
        if len(heap) > size:
            held.remove(heapq.heappop(heap)[0])
    return [candidate for _, candidate in sorted(heap, reverse=True)]


def least_certain(pool: Sequence[Candidate], size: int, student: Student) -> list[Candidate]:
    """The least certain first. Ties keep the pool's order."""
    certainties: list[float] = []
    for start in range(0, len(pool), BATCH_ROWS):
        certainties.extend(student.certainty([text for text, _ in pool[start : start + BATCH_ROWS]]))
    return [pool[index] for index in heapq.nsmallest(size, range(len(pool)), key=certainties.__getitem__)]
