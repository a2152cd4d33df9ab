"""Running a causal model a token at a time, at a cost for each token that does not grow with the text."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from amxsmall.autograd import Tensor, no_grad
from amxsmall.autograd.attention import log_decay
from amxsmall.errors import UsageError
from amxsmall.kernels import backend, rotary
from amxsmall.kernels.heads import join_heads, split_heads
from amxsmall.model.network import Batch, Network


def readout(network: Network, states_TD: Tensor) -> Tensor:
    """The logits of the next token, (T, V), from the embedding table that read the last."""
    return (states_TD * network.config.width**-0.5) @ network.weights["embedding"].transpose()


class Decoder:
    """B texts that advance together."""

    def __init__(self, network: Network) -> None:
        if not network.config.causal:
            raise UsageError("only a causal model can be decoded token by token")
        self._network = _Remembering(network.config, network.weights)
        self._position = 0

    def step(self, ids_B: np.ndarray, features_B: np.ndarray) -> np.ndarray:
        """Take the next token of each text, and return the logits of the one after, (B, V)."""
        batch = Batch(ids_B, features_B, np.arange(len(ids_B) + 1))
        batch.position_T = np.full(len(ids_B), self._position)
        self._position += 1
        with no_grad():
            return readout(self._network, self._network.states(batch)).data


@dataclass(frozen=True)
class _Remembering(Network):
    """Each row of a batch is one more token of its own text, and the earlier ones are in `memory`."""

    memory: dict[str, Any] = field(default_factory=dict)

    def mix(self, x_BD: Tensor, layer: str, batch: Batch) -> Tensor:
        previous_BD, self.memory[f"{layer}.before"] = self.memory.get(f"{layer}.before", 0), x_BD
        return x_BD + self.weights[f"{layer}.before"] * previous_BD

    def attend(self, projected_BC: Tensor, layer: str, kind: str, batch: Batch) -> Tensor:
        if kind == "lin":
            return Tensor(join_heads(self._from_state(projected_BC.data, layer)))
        return Tensor(join_heads(self._from_ring(projected_BC.data, layer, batch.position_T)))

    def _from_state(self, qkvg_BC: np.ndarray, layer: str) -> np.ndarray:
        """The whole past of a head is one E x E matrix."""
        H = self.config.heads
        q_BHE, k_BHE, v_BHE = split_heads(qkvg_BC, (H, H, H), self.config.head_width)
        faded_BHEE = self.memory.get(layer, 0) * np.exp(log_decay(qkvg_BC[:, -H:]))[:, :, None, None]
        self.memory[layer] = faded_BHEE + k_BHE[..., :, None] * v_BHE[..., None, :]
        return q_BHE[..., None, :] @ self.memory[layer]

    def _from_ring(self, qkv_BC: np.ndarray, layer: str, position_B: np.ndarray) -> np.ndarray:
        """A new key overwrites the one that has just left the window. Order is no matter to a softmax."""
        config, kernels, position = self.config, backend.current(), position_B[0]
        B, G, W, E = len(qkv_BC), config.key_value_heads, config.window, config.head_width
        q_BHE, k_BGE, v_BGE = split_heads(qkv_BC, (config.heads, G, G), E)
        turns_B2R = rotary.turns(position_B, E, qkv_BC.dtype)
        if layer not in self.memory:
            self.memory[layer] = np.empty((2, B, G, W, E), np.float32)
        self.memory[layer][:, :, :, position % W] = kernels.rotate(k_BGE, turns_B2R, False), v_BGE
        keys_BGWE, values_BGWE = self.memory[layer][:, :, :, : position + 1]
        scores = kernels.rotate(q_BHE, turns_B2R, False).reshape(B, G, -1, E) @ keys_BGWE.swapaxes(2, 3)
        weights = kernels.softmax(scores.reshape(B * config.heads, -1) * E**-0.5)[0]
        return weights.reshape(scores.shape) @ values_BGWE
