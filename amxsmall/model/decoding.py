"""Incremental decoding: prefill, then a token at a time, from a KV cache and a recurrent state.

A window layer caches its last keys and values, and a linear-attention layer one state matrix for each head.
So the cost of a token does not grow with the text.

Shapes: S slots, each holding the past of one text; B texts in a call, and T tokens among them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from amxsmall.autograd import Tensor, no_grad
from amxsmall.autograd.attention import log_decay
from amxsmall.autograd.layers import pool
from amxsmall.errors import ModelError
from amxsmall.kernels import backend
from amxsmall.kernels.backend import PackedMatrix
from amxsmall.kernels.memory import aligned_empty
from amxsmall.kernels.rotary import rope_table
from amxsmall.model.chunks import batch_by_size, positions_within
from amxsmall.model.config import Config
from amxsmall.model.language import readout_input
from amxsmall.model.network import Batch, Dropout, Network
from amxsmall.model.routing import Blocks
from amxsmall.model.weights import Arrays
from amxsmall.pausing import pause_point

PREFILL_TOKENS = 1024  # Chunked prefill: the most that go through the network at once.


def check_decodable(config: Config) -> None:
    if not config.causal:
        raise ModelError("this model is bidirectional, and only a causal one can generate.")
    if config.token_features:
        raise ModelError(
            "this model has token_features, which describe a finished text, so it cannot generate. "
            "Pretrain with token_features = false."
        )


@dataclass(frozen=True)
class PackedModel:
    """A body and its readout, packed once for any number of decoders."""

    network: Network
    readout: PackedMatrix

    @classmethod
    def pack(cls, config: Config, weights: Arrays, precision: str) -> Self:
        check_decodable(config)
        readout = backend.current().pack(np.ascontiguousarray(weights["embedding"].T), precision)
        return cls(Network.for_inference(config, weights, precision), readout)


class Decoder:
    """Texts of any lengths that advance together. A slot whose text has ended can begin another."""

    def __init__(self, model: PackedModel, slots: int) -> None:
        self._model, self._length_S = model, np.zeros(slots, np.int64)
        self._cache = _empty_cache(model.network.config, slots)

    def begin(self, slot_B: np.ndarray, texts: Sequence[np.ndarray]) -> None:
        """Prefill: forget what these slots held, and read a prompt into each."""
        self._length_S[slot_B] = 0
        for name, array in self._cache.items():
            if not name.endswith(".kv_cache"):  # A text's length says how much of its cache is in use.
                array[slot_B] = 0
        lengths_B = np.array([min(len(ids), PREFILL_TOKENS) for ids in texts], np.int64)
        some = np.flatnonzero(lengths_B)
        for chosen in (some[run] for run in batch_by_size(lengths_B[some], PREFILL_TOKENS)):
            pause_point()
            ids_T = np.concatenate([texts[b][:PREFILL_TOKENS] for b in chosen])
            self._forward(_Prefill, slot_B[chosen], ids_T, lengths_B[chosen])
        for b, ids in enumerate(texts):
            for first in range(PREFILL_TOKENS, len(ids), PREFILL_TOKENS):
                pause_point()
                ids_T = ids[first : first + PREFILL_TOKENS]
                self._forward(_CachedNetwork, slot_B[[b]], ids_T, np.array([len(ids_T)]))

    def step(self, slot_B: np.ndarray, ids_B: np.ndarray) -> np.ndarray:
        """Take the next token of each text, and return the logits of the one after, (B, V)."""
        states_BD = self._forward(_CachedNetwork, slot_B, ids_B, np.ones(len(ids_B), np.int64))
        return self._model.readout.multiply(readout_input(states_BD).data)

    def _forward(
        self, kind: type["_CachedNetwork"], slot_B: np.ndarray, ids_T: np.ndarray, lengths_B: np.ndarray
    ) -> Tensor:
        batch = Batch(ids_T, np.zeros_like(ids_T), np.append(0, np.cumsum(lengths_B)))
        batch.position_T = np.repeat(self._length_S[slot_B], lengths_B) + positions_within(lengths_B)
        self._length_S[slot_B] += lengths_B
        network, slot_T = self._model.network, np.repeat(slot_B, lengths_B)
        with no_grad():
            return kind(network.config, network.weights, cache=self._cache, slot_T=slot_T).states(batch)


def _empty_cache(config: Config, slots: int) -> Arrays:
    D, E, shapes = config.width, config.head_width, dict[str, tuple[int, ...]]()
    for layer, kind in config.layer_kinds.items():
        if kind == "swa":
            shapes[f"{layer}.kv_cache"] = config.key_value_heads, 2, config.window, E
        else:
            shapes[f"{layer}.state"] = config.heads, E, E
        shapes[f"{layer}.last"] = (D,)
    for layer in config.expert_layers:
        shapes[f"{layer}.closed"] = shapes[f"{layer}.open"] = (D,)
    return {name: aligned_empty((slots, *shape)) for name, shape in shapes.items()}


@dataclass(frozen=True, kw_only=True)
class _CachedNetwork(Network):
    """Each document of a batch is the next piece of a text, whose earlier tokens are in `cache`."""

    cache: Arrays
    slot_T: np.ndarray

    def mix(self, x_TD: Tensor, layer: str, batch: Batch) -> Tensor:
        y_TD, last_SD = super().mix(x_TD, layer, batch), self.cache[f"{layer}.last"]
        first_B, slot_B = batch.bounds[:-1], self.slot_T[batch.bounds[:-1]]
        y_TD.data[first_B] += self.weights[f"{layer}.before"].data * last_SD[slot_B]
        last_SD[slot_B] = x_TD.data[batch.bounds[1:] - 1]
        return y_TD

    def attend(self, projected_TC: Tensor, layer: str, batch: Batch) -> Tensor:
        kernels, x_TC = backend.current(), projected_TC.data
        if self.config.layer_kinds[layer] == "swa":
            return Tensor(kernels.attend_cached(*self._cache_arguments(x_TC, layer, batch)))
        log_decay_TH = log_decay(x_TC[:, -self.config.heads :])
        return Tensor(kernels.advance_state(self.cache[f"{layer}.state"], x_TC, log_decay_TH, self.slot_T))

    def summarise(self, normed_TD: Tensor, layer: str, batch: Batch) -> tuple[Tensor, Blocks]:
        """A text keeps two sums: of the block that is open, and of the closed ones that the router reads.

        A block that a piece enters midway is routed again, from the same sum and so to the same experts.
        """
        length, is_prefix = self.experts.block, self.experts.routing == "prefix"
        closed_SD, open_SD = self.cache[f"{layer}.closed"], self.cache[f"{layer}.open"]
        opens_T = batch.position_T % length == 0
        first_N = np.union1d(np.flatnonzero(opens_T), batch.bounds[:-1])
        block_T = np.repeat(np.arange(len(first_N)), np.diff(first_N, append=len(opens_T)))
        number_N, slot_N = batch.position_T[first_N] // length, self.slot_T[first_N]
        own_ND, read_ND = pool(normed_TD, block_T, len(first_N)).data, closed_SD[slot_N]
        turn_N = positions_within(np.diff(block_T[batch.bounds[:-1]], append=len(first_N)))
        for turn in range(turn_N.max() + 1):  # The first block of every piece, then the second.
            now = np.flatnonzero(turn_N == turn)
            closing = slot_N[now[opens_T[first_N[now]]]]
            closed_SD[closing] = open_SD[closing] + is_prefix * closed_SD[closing]
            open_SD[closing] = 0
            read_ND[now] = closed_SD[slot_N[now]]
            open_SD[slot_N[now]] += own_ND[now]
        read_ND /= length * np.clip(number_N, 1, None if is_prefix else 1).astype(np.float32)[:, None]
        read_ND[number_N == 0] = self.weights[f"{layer}.first_block"].data
        return Tensor(read_ND), Blocks(block_T, number_N)

    def _cache_arguments(self, qkv_TC: np.ndarray, layer: str, batch: Batch) -> tuple[np.ndarray, ...]:
        rope_P2R = rope_table(2 * self.config.window, self.config.head_width, qkv_TC.dtype)
        return self.cache[f"{layer}.kv_cache"], qkv_TC, rope_P2R, self.slot_T, batch.position_T


class _Prefill(_CachedNetwork):
    """The first piece of each prompt, which is read only for what it leaves in the cache.

    With no past, window layers can use the blocked kernel of the ordinary forward pass. And nothing reads
    the last layer's output, so that layer stops once it has stored its part.
    """

    def attend(self, projected_TC: Tensor, layer: str, batch: Batch) -> Tensor:
        if self.config.layer_kinds[layer] == "lin":
            return super().attend(projected_TC, layer, batch)
        backend.current().fill_cache(*self._cache_arguments(projected_TC.data, layer, batch))
        return projected_TC if self._ends_at(layer) else Network.attend(self, projected_TC, layer, batch)

    def add_attention(self, x_TD: Tensor, layer: str, batch: Batch, noise: Dropout | None) -> Tensor:
        if not self._ends_at(layer):
            return super().add_attention(x_TD, layer, batch, noise)
        projected_TC = self.linear(x_TD, f"{layer}.attention_in", norm=f"{layer}.attention_norm")
        self.attend(projected_TC, layer, batch)
        return x_TD

    def add_mlp(self, x_TD: Tensor, layer: str, batch: Batch, noise: Dropout | None) -> Tensor:
        return x_TD if self._ends_at(layer) else super().add_mlp(x_TD, layer, batch, noise)

    def _ends_at(self, layer: str) -> bool:
        """A router has sums to store after the attention, so its layer runs whole."""
        return layer == f"layers.{len(self.config.layers) - 1}" and layer not in self.config.expert_layers
