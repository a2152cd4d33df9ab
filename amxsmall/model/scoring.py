"""A language model's loss on given text (teacher forcing), under the full softmax."""

from collections.abc import Iterator, Sequence

import numpy as np

from amxsmall.autograd import Tensor, no_grad
from amxsmall.kernels import backend
from amxsmall.model.chunks import batch_by_size
from amxsmall.model.language import readout
from amxsmall.model.network import Batch, Network

BATCH_TOKENS = 4096
_READOUT_ROWS = 512  # Bounds the memory of the logits.


def batches_of(documents: Sequence[np.ndarray]) -> Iterator[Batch]:
    for run in batch_by_size(np.array([len(document) for document in documents]), BATCH_TOKENS):
        yield Batch.from_ids([documents[number] for number in run])


def logits_for(network: Network, batch: Batch, asked_N: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """The logits that predict the tokens at `asked_N`, a slice of it at a time. None may open a document."""
    with no_grad():
        states_TD = network.states(batch).data
    for first in range(0, len(asked_N), _READOUT_ROWS):
        rows = slice(first, first + _READOUT_ROWS)
        yield rows, readout(network, Tensor(states_TD[asked_N[rows] - 1])).data


def predictions(network: Network, batch: Batch, asked_N: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the tokens at `asked_N`: their loss, and the likeliest token."""
    losses_N, best_N = np.empty(len(asked_N), np.float32), np.empty(len(asked_N), np.int64)
    for rows, logits_RV in logits_for(network, batch, asked_N):
        wanted_R = logits_RV[np.arange(len(logits_RV)), batch.ids_T[asked_N[rows]]]
        losses_N[rows] = backend.current().softmax(logits_RV)[1] - wanted_R
        best_N[rows] = logits_RV.argmax(axis=1)
    return losses_N, best_N


def token_losses(network: Network, batch: Batch) -> np.ndarray:
    """At each token, the loss of the next, (T,). It is 0 at the end of a document."""
    asked_N, losses_T = np.flatnonzero(batch.position_T), np.zeros(len(batch.ids_T), np.float32)
    losses_T[asked_N - 1] = predictions(network, batch, asked_N)[0]
    return losses_T
