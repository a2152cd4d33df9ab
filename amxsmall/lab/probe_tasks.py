"""Three synthetic probes that memory cannot pass: induction, shift and addition. They train and test.

induct: k1 v1 k2 v2 ... k14 v14, then a key again     the token that followed that key
shift: t9 t8 ... t1, then a digit d                   the token d places back
add: 47+38=                                           85 and a line break
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal, get_args

import numpy as np

from amxsmall.errors import DataError
from amxsmall.text.bpe import BytePairTokenizer

Probe = Literal["induct", "shift", "add"]
PROBES: tuple[Probe, ...] = get_args(Probe)
PAIRS, OFFSETS = 14, 9
_ITEMS = {"induct": PAIRS, "shift": 6, "add": 8}  # In one training document.
_DIGITS = ord("0") + np.arange(10)  # A byte's id is its value, and digits are never merged.


def _held_out_sums() -> np.ndarray:
    """About a tenth of the pairs, with a + b and b + a on one side. A formula, so that it never moves."""
    low, high = np.sort(np.indices((100, 100)), axis=0)
    return (low >= 10) & ((100 * low + high) ** 3 % 10007 % 10 == 0)


HELD_OUT_SUMS = _held_out_sums()
TRAINING_SUMS = np.argwhere(~HELD_OUT_SUMS & (np.indices((100, 100)).min(axis=0) >= 10))


@dataclass(frozen=True)
class ProbeItem:
    given: np.ndarray
    answer: np.ndarray


class ProbeTasks:
    def __init__(self, tokenizer: BytePairTokenizer, counts_V: np.ndarray) -> None:
        """Ids are drawn by `counts_V`. Drawn evenly, most would be rare, and test only their embeddings."""
        self._prefixes = {
            name: np.append(tokenizer.start_id, tokenizer.encode([f"{name}:"]).ids) for name in PROBES
        }
        counts_V = counts_V.copy()
        counts_V[[tokenizer.start_id, tokenizer.unknown_id, tokenizer.end_id, *_DIGITS]] = 0
        if np.count_nonzero(counts_V) < 2 * PAIRS:
            raise DataError(f"The probe tasks need text with at least {2 * PAIRS} different tokens.")
        self._edges_V = np.cumsum(counts_V)

    def lesson(self, name: Probe, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A training document of several items: its ids, and which of them are answers."""
        items = list(islice(self._items(name, rng), _ITEMS[name]))
        parts = [self._prefixes[name], *(part for item in items for part in (item.given, item.answer))]
        is_answer = [False, *[False, True] * len(items)]
        return np.concatenate(parts), np.repeat(is_answer, list(map(len, parts)))

    def question(self, name: Probe, rng: np.random.Generator) -> ProbeItem:
        """A document of one item, so that no earlier answer can help."""
        return self._prefixed(name, next(self._items(name, rng)))

    def sum_question(self, a: int, b: int) -> ProbeItem:
        """The same for a chosen sum, since `question` draws only from those that lessons teach."""
        return self._prefixed("add", _sum(a, b))

    def _prefixed(self, name: Probe, item: ProbeItem) -> ProbeItem:
        return ProbeItem(np.append(self._prefixes[name], item.given), item.answer)

    def _items(self, name: Probe, rng: np.random.Generator) -> Iterator[ProbeItem]:
        return {"induct": self._inductions, "shift": self._shifts, "add": _training_sums}[name](rng)

    def _inductions(self, rng: np.random.Generator) -> Iterator[ProbeItem]:
        """The first item gives all the pairs, and the others only ask about them."""
        pairs_P2 = self._distinct(2 * PAIRS, rng).reshape(PAIRS, 2)
        for number, pair in enumerate(rng.permutation(pairs_P2)):
            yield ProbeItem(pair[:1] if number else np.append(pairs_P2, pair[0]), pair[1:])

    def _shifts(self, rng: np.random.Generator) -> Iterator[ProbeItem]:
        while True:
            tokens, offset = self._distinct(OFFSETS, rng), rng.integers(1, OFFSETS + 1)
            yield ProbeItem(np.append(tokens, _DIGITS[offset]), tokens[[-offset]])

    def _distinct(self, count: int, rng: np.random.Generator) -> np.ndarray:
        drawn: dict[int, None] = {}
        while len(drawn) < count:
            draws = rng.integers(self._edges_V[-1], size=2 * count)
            drawn |= dict.fromkeys(np.searchsorted(self._edges_V, draws, "right").tolist())
        # Frequent tokens are drawn sooner, so without a shuffle a token's place would hint at its identity.
        return rng.permutation(list(drawn)[:count])


def sums_in(ids_T: np.ndarray, tokenizer: BytePairTokenizer) -> list[str]:
    """The held-out pairs that these tokens spell, as real text may: they are no longer a fair test."""
    found = []
    for plus in np.flatnonzero(np.isin(ids_T, tokenizer.encode(["+", " +"]).ids[[0, -1]])):
        a = tokenizer.decode(ids_T[max(plus - 4, 0) : plus].tolist()).rstrip()[-2:]
        b = tokenizer.decode(ids_T[plus + 1 : plus + 5].tolist()).lstrip()[:2]
        if (a + b).isascii() and a.isdigit() and b.isdigit() and HELD_OUT_SUMS[int(a), int(b)]:
            found.append("+".join(sorted([a, b])))
    return found


def _training_sums(rng: np.random.Generator) -> Iterator[ProbeItem]:
    while True:
        yield _sum(*TRAINING_SUMS[rng.integers(len(TRAINING_SUMS))])


def _sum(a: int, b: int) -> ProbeItem:
    return ProbeItem(_spelt(f"{a}+{b}="), _spelt(f"{a + b}\n"))


def _spelt(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(), np.uint8)
