"""Teacher forcing: a language model's logits at each place of a given text."""

from collections.abc import Iterable, Iterator

import numpy as np

from amxsmall.model.network import Batch, Network
from amxsmall.model.scoring import logits_for


def forced_logits(network: Network, batches: Iterable[Batch]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A few places at a time: the logits of the next token, (R, V), and the token that does come, (R,)."""
    for batch in batches:
        asked_N = np.flatnonzero(batch.position_T)
        for rows, logits_RV in logits_for(network, batch, asked_N):
            yield logits_RV, batch.ids_T[asked_N[rows]]
