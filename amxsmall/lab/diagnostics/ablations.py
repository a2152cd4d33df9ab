"""Routing ablations: give blocks the wrong experts on purpose, and see whether the loss notices.

Shapes: N documents, R trials, B blocks, E routed experts, K chosen for each block.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from tqdm import tqdm

from amxsmall.autograd import Tensor, no_grad
from amxsmall.errors import UsageError
from amxsmall.model.config import Config
from amxsmall.model.network import Batch, Network
from amxsmall.model.routing import Route
from amxsmall.model.scoring import token_losses
from amxsmall.model.weights import Arrays
from amxsmall.tasks.shared.uncertainty import standard_error

# A cost matters above so many standard errors and so many nats. A silent branch has a tiny error too.
FLOORS, LEAST_COST = 3, 0.001

Ablation = Callable[[Route, np.random.Generator], Route]


def reassign(route: Route, rng: np.random.Generator) -> Route:
    """Relabel the experts by a random permutation. Do the experts differ?"""
    return replace(route, chosen_BK=rng.permutation(route.logits_BE.shape[1])[route.chosen_BK])


def permute(route: Route, rng: np.random.Generator) -> Route:
    """Shuffle the choices, with their gates, among the blocks of each document. Does their place matter?

    A first block keeps its own, since the router did not choose them from the text.
    """
    is_first_B = route.blocks.number_B == 0
    document_B, random_B = np.cumsum(is_first_B), np.where(is_first_B, -1, rng.random(len(is_first_B)))
    order_B = np.lexsort((random_B, document_B))  # By document, and at random within each.
    return replace(route, chosen_BK=route.chosen_BK[order_B], gates_BK=route.gates_BK[order_B])


def swap(route: Route, rng: np.random.Generator) -> Route:
    """Exchange one expert of each block for one that it did not choose. Does each choice matter?"""
    (B, K), E = route.chosen_BK.shape, route.logits_BE.shape[1]
    if K == E:
        return route
    random_BE, chosen_BK = rng.random((B, E)), route.chosen_BK.copy()
    np.put_along_axis(random_BE, chosen_BK, -1, axis=1)
    chosen_BK[np.arange(B), rng.integers(K, size=B)] = random_BE.argmax(axis=1)
    return replace(route, chosen_BK=chosen_BK)


TRIALS: dict[Ablation, int] = {reassign: 16, permute: 4, swap: 4}


@dataclass(frozen=True)
class Effect:
    """What an ablation does to the loss, in nats a token."""

    cost: float  # The mean over the trials.
    noise_floor: float | None  # The standard error of the cost over documents. One document has none.
    spread: float  # The standard deviation of the cost over the trials.
    changed_share: float  # Of blocks: those whose set of experts became another.
    trials: int

    @property
    def matters(self) -> bool:
        return self.noise_floor is not None and self.cost > max(FLOORS * self.noise_floor, LEAST_COST)


def ablate(config: Config, weights: Arrays, batches: Iterable[Batch], *, seed: int = 0) -> dict[str, Effect]:
    """The effects of "reassign", "permute" and "swap" on a language model, at the price of 25 passes."""
    if not (config.experts and config.causal):
        raise UsageError("the ablations need a language model with experts")
    network, batches = Network.for_inference(config, weights, "fp32"), list(batches)
    if not any(batch.position_T.any() for batch in batches):
        raise UsageError("the ablations need a document of two tokens or more")
    routes = [routes_of(network, batch) for batch in batches]
    tokens_N = np.concatenate([np.diff(batch.bounds) - 1 for batch in batches])
    before_N, effects = _document_losses(network, batches, routes), {}
    for ablation, trials in TRIALS.items():
        costs_RN, changed = [], list[np.ndarray]()
        for trial in tqdm(range(trials), ablation.__name__, leave=False, disable=None):
            wrong = [_ablated(by_layer, ablation, [seed, trial]) for by_layer in routes]
            costs_RN.append(_document_losses(network, batches, wrong) - before_N)
            changed += map(_changed_blocks, routes, wrong)
        effects[ablation.__name__] = _effect(np.array(costs_RN), tokens_N, np.concatenate(changed).mean())
    return effects


def routes_of(network: Network, batch: Batch) -> dict[str, Route]:
    """What each expert layer chooses when it is left alone."""
    routes: list[Route] = []
    with no_grad():
        network.states(batch, routes=routes)
    return dict(zip(network.config.expert_layers, routes, strict=True))


@dataclass(frozen=True)
class _Replaying(Network):
    """Its routes are given, so that a later router cannot react to what was done to an earlier one."""

    given: Mapping[str, Route] = field(default_factory=dict)

    def route(self, normed_TD: Tensor, layer: str, batch: Batch) -> Route:
        return self.given[layer]


def _ablated(routes: Mapping[str, Route], ablation: Ablation, seed: list[int]) -> dict[str, Route]:
    """Each batch starts from the same seed, so that one trial is one relabelling for the whole text."""
    rng = np.random.default_rng(seed)
    return {layer: ablation(route, rng) for layer, route in routes.items()}


def _document_losses(
    network: Network, batches: Sequence[Batch], routes: Sequence[Mapping[str, Route]]
) -> np.ndarray:
    sums = []
    for batch, given in zip(batches, routes, strict=True):
        losses_T = token_losses(_Replaying(network.config, network.weights, given=given), batch)
        sums.append(np.add.reduceat(losses_T.astype(np.float64), batch.bounds[:-1]))
    return np.concatenate(sums)


def _changed_blocks(before: Mapping[str, Route], after: Mapping[str, Route]) -> np.ndarray:
    """For each block of each layer, whether its set of experts became another."""
    differ = (np.sort(before[layer].chosen_BK) != np.sort(after[layer].chosen_BK) for layer in before)
    return np.concatenate([differ_BK.any(axis=1) for differ_BK in differ])


def _effect(costs_RN: np.ndarray, tokens_N: np.ndarray, changed_share: float) -> Effect:
    costs_R = costs_RN.sum(axis=1) / tokens_N.sum()
    floor = standard_error(costs_RN.mean(axis=0), tokens_N)
    return Effect(
        float(costs_R.mean()), floor, float(costs_R.std(ddof=1)), float(changed_share), len(costs_R)
    )
