"""What a language model makes of each place in a text that it is given, and does not write itself."""

from collections.abc import Iterable, Iterator

import numpy as np

from amxsmall.autograd import Tensor, no_grad
from amxsmall.model.language import readout
from amxsmall.model.network import Batch, Network

_ROWS = 512  # Bounds the memory of the logits.


def forced_logits(network: Network, batches: Iterable[Batch]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A few places at a time: the logits of the next token, (R, V), and the token that does come, (R,)."""
    for batch in batches:
        asked_N = np.flatnonzero(batch.position_T)
        with no_grad():
            states_TD = network.states(batch).data
        for first in range(0, len(asked_N), _ROWS):
            asked_R = asked_N[first : first + _ROWS]
            yield readout(network, Tensor(states_TD[asked_R - 1])).data, batch.ids_T[asked_R]
