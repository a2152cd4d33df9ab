"""Expert collapse: does the text reach the router, and does the router spread it over the experts?

Shapes: B blocks that are not the first of their document, E routed experts, K chosen for each block.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import entr, softmax

from amxsmall.lab.diagnostics.ablations import routes_of
from amxsmall.lab.diagnostics.finding import Finding
from amxsmall.model.network import Batch, Network
from amxsmall.model.routing import Route

MOST_IN_FIRST_BLOCKS = 0.5
LEAST_BLOCKS = 16  # Fewer may all be alike by chance.
COLLAPSED, UNEVEN = 0.1, 0.25  # Of `evenness`. Low, since a sound router keeps one kind of text together.


def check_block_length(network: Network, batches: Sequence[Batch]) -> Finding:
    block = network.experts.block
    share = float(np.mean(np.concatenate([batch.position_T for batch in batches]) < block))
    figures = {"block": block, "first_block_share": share}
    seen = f"{share:.0%} of the tokens are in a first block of {block}, and those all get the same experts."
    if share > MOST_IN_FIRST_BLOCKS:
        advice = "This text does not span the block length. If yours is like it, train with a shorter block."
        return Finding("warning", f"{seen} {advice}", figures)
    return Finding("ok", seen, figures)


def check_expert_use(network: Network, batches: Sequence[Batch]) -> Finding:
    routes = [routes_of(network, batch) for batch in batches]
    layers, experts = network.config.expert_layers, network.experts
    blocks = sum(int(np.count_nonzero(by_layer[layers[0]].blocks.number_B)) for by_layer in routes)
    if experts.chosen == experts.count:
        return Finding("skipped", "Every block takes every expert.")
    if blocks < LEAST_BLOCKS:
        reason = f"The router chose for {blocks} blocks, and a verdict takes {LEAST_BLOCKS}."
        return Finding("skipped", f"{reason} Give more documents of over {experts.block} tokens.")
    rows = [_use(layer, [by_layer[layer] for by_layer in routes]) for layer in layers]
    worst, figures = min(rows, key=lambda row: row["evenness"]), {"blocks": blocks}
    seen = (
        f"The least even router, in {worst['layer']}, spreads {blocks:,} blocks over the equivalent of "
        f"{worst['effective_experts']:.1f} of {experts.count} experts, {experts.chosen} at a time."
    )
    if worst["evenness"] < COLLAPSED:
        return Finding(
            "failed",
            f"{seen} It hardly varies its choice. If that holds on varied text, the others are idle.",
            figures,
            rows,
        )
    if worst["evenness"] < UNEVEN:
        return Finding(
            "warning", f"{seen} Either a few have taken over, or the text is narrow.", figures, rows
        )
    return Finding("ok", seen, figures, rows)


def evenness(chosen_BK: np.ndarray, E: int) -> float:
    """The entropy of use, from 0 if every block takes the same experts to about 1 if they are random.

    A few blocks cannot cover many experts, so the scale is set by as many random choices, not by log E.
    """
    B, K = chosen_BK.shape
    random_BK = np.random.default_rng(0).random((B, E)).argsort(axis=1)[:, :K]
    found, at_random = (entr(_shares(choices, E)).sum() - np.log(K) for choices in (chosen_BK, random_BK))
    return max(0.0, float(found / at_random))


def _use(layer: str, routes: Sequence[Route]) -> dict[str, Any]:
    chosen_BK = np.concatenate([route.chosen_BK[route.blocks.number_B > 0] for route in routes])
    logits_BE = np.concatenate([route.logits_BE.data[route.blocks.number_B > 0] for route in routes])
    shares_E = _shares(chosen_BK, E := logits_BE.shape[1])
    return {
        "layer": layer,
        "used_experts": int(np.count_nonzero(shares_E)),
        "effective_experts": float(np.exp(entr(shares_E).sum())),
        "evenness": evenness(chosen_BK, E),
        "routing_entropy": float(entr(softmax(logits_BE, axis=1)).sum(axis=1).mean()),
        "shares": shares_E.tolist(),
    }


def _shares(chosen_BK: np.ndarray, E: int) -> np.ndarray:
    return np.bincount(chosen_BK.ravel(), minlength=E) / chosen_BK.size
