"""Does every branch add something to the residual stream? The others can hide a silent one from the loss."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from amxsmall.autograd import Tensor, no_grad
from amxsmall.lab.diagnostics.finding import Finding
from amxsmall.model.network import Batch, Network

SILENT, FAINT = 1e-4, 1e-3


def branch_shares(network: Network, batches: Iterable[Batch]) -> dict[str, float]:
    """For a branch that adds y to the stream x, the mean over tokens of |y|^2 / (|x|^2 + |y|^2)."""
    recording = _Recording(network.config, network.weights)
    with no_grad():
        for batch in batches:
            recording.states(batch)
    return {name: float(np.concatenate(shares).mean()) for name, shares in recording.shares_by_branch.items()}


def check_branches(network: Network, batches: Iterable[Batch]) -> Finding:
    shares = branch_shares(network, batches)
    rows = [{"branch": name, "share": share} for name, share in shares.items()]
    worst = min(shares, key=shares.__getitem__)
    seen = f"The quietest branch, {worst}, makes {shares[worst]:.2%} of the stream."
    if shares[worst] < SILENT:
        return Finding("failed", f"{seen} It costs time and does nothing.", rows=rows)
    if shares[worst] < FAINT:
        return Finding("warning", f"{seen} See whether it fades further as training goes on.", rows=rows)
    return Finding("ok", seen, rows=rows)


@dataclass(frozen=True)
class _Recording(Network):
    shares_by_branch: dict[str, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))

    def add_attention(self, x_TD: Tensor, layer: str, *rest: Any) -> Tensor:
        return self._note(f"{layer}.attention", x_TD, super().add_attention(x_TD, layer, *rest))

    def add_mlp(self, x_TD: Tensor, layer: str, *rest: Any) -> Tensor:
        return self._note(f"{layer}.mlp", x_TD, super().add_mlp(x_TD, layer, *rest))

    def add_experts(self, x_TD: Tensor, layer: str, *rest: Any) -> Tensor:
        return self._note(f"{layer}.experts", x_TD, super().add_experts(x_TD, layer, *rest))

    def _note(self, branch: str, before_TD: Tensor, after_TD: Tensor) -> Tensor:
        stream_T, added_T = (
            np.square(x_TD, dtype=np.float64).sum(axis=1)
            for x_TD in (before_TD.data, after_TD.data - before_TD.data)
        )
        self.shares_by_branch[branch].append(added_T / np.maximum(stream_T + added_T, np.finfo(float).tiny))
        return after_TD
