"""Mixture-of-experts (MoE) routing: top-k for a block of tokens at once, and the load-balancing loss.

Shapes: T tokens, D width, B blocks, E routed experts, K chosen for each block.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from amxsmall.autograd import Tensor
from amxsmall.autograd.layers import embed, pool
from amxsmall.autograd.ops import concatenate, softmax
from amxsmall.model.config import Experts

BALANCE = 0.01


@dataclass(frozen=True)
class Blocks:
    """Blocks are counted from the start of each document, so no document affects another's."""

    block_T: np.ndarray  # Each token's block.
    number_B: np.ndarray  # Each block's place in its document, from 0.

    @classmethod
    def cut(cls, position_T: np.ndarray, length: int) -> "Blocks":
        opens_T = position_T % length == 0
        return cls(np.cumsum(opens_T) - 1, position_T[opens_T] // length)


@dataclass(frozen=True)
class Route:
    """One layer's choice for one batch."""

    blocks: Blocks
    logits_BE: Tensor
    chosen_BK: np.ndarray  # Numbers of routed experts, rising along each row.
    gates_BK: Tensor  # Their mean is 1, so that equal gates give a dense MLP.

    def with_shared(self, shared: int) -> tuple[np.ndarray, Tensor]:
        """Rows of the bank and their gates. The shared experts come first there, and have gates of 1."""
        if not shared:
            return self.chosen_BK, self.gates_BK
        always_BS = np.tile(np.arange(shared), (len(self.chosen_BK), 1))
        ones_BS = np.ones(always_BS.shape, self.gates_BK.data.dtype)
        return np.hstack([always_BS, shared + self.chosen_BK]), concatenate(ones_BS, self.gates_BK, axis=1)


def summaries(x_TD: Tensor, first_D: Tensor, blocks: Blocks, experts: Experts) -> Tensor:
    """What the router reads for each block, (B, D): the mean of the block before, or of all before it.

    A first block has nothing before it, and reading itself would show a token its future. It reads
    `first_D`, a learnt vector, so every document starts with the same experts.
    """
    B = len(blocks.number_B)
    reads_B = blocks.number_B if experts.routing == "prefix" else np.minimum(blocks.number_B, 1)
    reader_P, back_P = np.nonzero(np.arange(reads_B.max(initial=0)) < reads_B[:, None])
    sums_BD = pool(embed(pool(x_TD, blocks.block_T, B), reader_P - 1 - back_P), reader_P, B)
    tokens_B1 = experts.block * np.maximum(reads_B, 1).astype(x_TD.data.dtype)[:, None]
    return sums_BD / tokens_B1 + first_D * (reads_B == 0).astype(x_TD.data.dtype)[:, None]


def choose(logits_BE: Tensor, blocks: Blocks, experts: Experts) -> Route:
    """The top K, with at most one from each family. Until a model has been grown, a family is one expert."""
    logits_BCF = logits_BE.data.reshape(-1, experts.count // experts.family, experts.family)
    families_BK = np.sort(np.argsort(-logits_BCF.max(axis=2), kind="stable")[:, : experts.chosen])
    chosen_BK = experts.family * families_BK + np.take_along_axis(logits_BCF.argmax(axis=2), families_BK, 1)
    # The choice itself has no gradient. The router learns through the gates of those that it chose.
    gates_BK = softmax(logits_BE[np.arange(len(chosen_BK))[:, None], chosen_BK]) * experts.chosen
    return Route(blocks, logits_BE, chosen_BK, gates_BK)


def imbalance(route: Route) -> Tensor:
    """1 where the experts are used evenly, and up to E / K where a few take every block.

    It is E times the sum, over experts, of the share of choices times the mean probability (Fedus and
    others, "Switch Transformers", 2021). First blocks cannot differ, so they are left out.
    """
    later_R, E = np.flatnonzero(route.blocks.number_B), route.logits_BE.shape[1]
    choices_E = np.bincount(route.chosen_BK[later_R].ravel(), minlength=E)
    share_E = (choices_E / max(choices_E.sum(), 1)).astype(route.logits_BE.data.dtype)
    return (softmax(route.logits_BE[later_R]).mean(0) * share_E).sum() * E


def balanced(loss: Tensor, routes: Sequence[Route], strength: float = BALANCE) -> Tensor:
    """Add the load-balancing loss. Without it, an expert that is ahead is trained more, and stays ahead."""
    for route in routes:
        loss = loss + imbalance(route) * (strength / len(routes))
    return loss
