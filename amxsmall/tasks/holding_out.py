"""Choosing the rows that judge a training."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

ONE_IN = 10
MOST_ROWS = 3000


def hold_out(texts: Sequence[str], kinds: Sequence[Hashable], seed: int) -> np.ndarray:
    """A mask of a tenth of the rows of each kind, at random.

    Repeats of a text stay together, or they would flatter the score. A kind of under five texts gives none.
    """
    kind_of = dict(zip(texts, kinds, strict=True))
    different = list(kind_of)
    period = max(ONE_IN, len(different) // MOST_ROWS)
    seen: Counter[Hashable] = Counter()
    held = set()
    for number in np.random.default_rng(seed).permutation(len(different)):
        text = different[number]
        seen[kind_of[text]] += 1
        if seen[kind_of[text]] % period == period // 2:
            held.add(text)
    return np.array([text in held for text in texts])
