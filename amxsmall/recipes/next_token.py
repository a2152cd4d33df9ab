"""The next-token loss: a sampled softmax in training, and the full softmax for validation."""

from collections.abc import Callable, Sequence

import numpy as np

from amxsmall.autograd import Tensor
from amxsmall.autograd.layers import embed
from amxsmall.autograd.sampled_softmax import sampled_softmax
from amxsmall.model.chunks import batch_by_size
from amxsmall.model.language import readout_input
from amxsmall.model.negatives import Proposal
from amxsmall.model.network import Batch, Network
from amxsmall.model.routing import Route, balanced
from amxsmall.model.scoring import BATCH_TOKENS, predictions
from amxsmall.recipes.mix.mixture import Mixture
from amxsmall.recipes.mix.token_files import ANSWER, AVOIDED, TEXT, Document
from amxsmall.training.loop import Loss

# From a document's roles and its source's answer_weight, to how much each of its tokens counts.
LossWeighting = Callable[[np.ndarray, float], np.ndarray]


def every_token(role_T: np.ndarray, answer_weight: float) -> np.ndarray:
    return (role_T == TEXT) + answer_weight * (role_T >= ANSWER)


def answers_only(role_T: np.ndarray, answer_weight: float) -> np.ndarray:
    """Documents count alike, or one long answer would drown many short ones. Plain text is its own answer."""
    scored_T = _scored(role_T)
    return scored_T * (answer_weight / np.count_nonzero(scored_T))


def next_token_loss(
    network: Network, mixture: Mixture, proposal: Proposal, weigh: LossWeighting, balance: float
) -> Loss:
    def loss(rows_N2: np.ndarray, rng: np.random.Generator) -> Tensor:
        documents, sources = mixture.read(rows_N2), (mixture.sources[n] for n in rows_N2[:, 0])
        batch, routes = Batch.from_ids([document.ids_T for document in documents]), list[Route]()
        weight_T = np.concatenate(
            [weigh(one.role_T, source.answer_weight) for one, source in zip(documents, sources, strict=True)]
        )
        role_T = np.concatenate([one.role_T for one in documents])
        asked_N = np.flatnonzero(weight_T)  # The others are only read, and cost no readout.
        states_ND = embed(network.states(batch, routes=routes), asked_N - 1)
        mean = sampled_softmax(
            readout_input(states_ND),
            network.weights["embedding"],
            batch.ids_T[asked_N],
            weight_T[asked_N] / weight_T.sum(),
            *proposal.draw(rng),
            avoid_N=role_T[asked_N] == AVOIDED,
            precision=network.precision,
        )
        return balanced(mean, routes, balance)

    return loss


def validation_loss(network: Network, documents: Sequence[Document]) -> float:
    """The mean over the tokens of answers, or of the text where there are none."""
    losses = []
    for run in batch_by_size(np.array([len(document.ids_T) for document in documents]), BATCH_TOKENS):
        batch = Batch.from_ids([documents[number].ids_T for number in run])
        asked_N = np.flatnonzero(np.concatenate([_scored(documents[number].role_T) for number in run]))
        losses_N = predictions(network, batch, asked_N)[0]
        avoid_N = np.concatenate([documents[number].role_T for number in run])[asked_N] == AVOIDED
        losses.append(np.where(avoid_N, -np.log(-np.expm1(-np.maximum(losses_N, 1e-7))), losses_N))
    return float(np.concatenate(losses).mean(dtype=float))


def _scored(role_T: np.ndarray) -> np.ndarray:
    return role_T == role_T.max()
