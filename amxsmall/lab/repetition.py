"""The transfer check: does a model that copies random tokens also gain from repeats in real text?"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from amxsmall.model.network import Batch, Network
from amxsmall.model.scoring import token_losses
from amxsmall.tasks.shared.uncertainty import standard_error

NGRAM = 3


def repetition_gain(network: Network, batches: Iterable[Batch]) -> dict[str, Any]:
    """Where three tokens recur within the window: the loss of the third the first time, less its loss now.

    Both times the model has the same two tokens before it, so what it knows of the language cancels.
    """
    gains, counts = [], []
    for batch in batches:
        losses_T = token_losses(network, batch)
        for first, end in pairwise(batch.bounds):
            pairs = repeats(batch.ids_T[first:end].tolist(), network.config.window)
            gains.append(sum(float(losses_T[first + a - 1] - losses_T[first + b - 1]) for a, b in pairs))
            counts.append(len(pairs))
    return {
        "gain": sum(gains) / sum(counts) if sum(counts) else None,
        "standard_error": standard_error(np.array(gains), np.array(counts)),
        "n": sum(counts),
    }


def repeats(ids: list[int], window: int) -> list[tuple[int, int]]:
    """The places of a run's last token at its first and its second occurrence."""
    places = defaultdict(list)
    for place in range(NGRAM - 1, len(ids)):
        places[tuple(ids[place - NGRAM + 1 : place + 1])].append(place)
    return [(at[0], at[1]) for at in places.values() if len(at) > 1 and at[1] - at[0] <= window - NGRAM]
