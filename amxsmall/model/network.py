"""The network: a pre-norm transformer, bidirectional for tasks and causal for generation.

A layer has sliding-window or linear attention, and a ReGLU MLP or experts. Training and inference run the
same code; only the weights' form differs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from amxsmall.autograd import Tensor
from amxsmall.autograd.attention import decay_attention, window_attention
from amxsmall.autograd.experts import expert_mlp
from amxsmall.autograd.layers import dropout, embed, mix_neighbours, reglu, rms_norm
from amxsmall.autograd.tensor import matmul
from amxsmall.errors import UsageError
from amxsmall.kernels import backend
from amxsmall.kernels.backend import PackedMatrix
from amxsmall.kernels.gemm_int8 import PanelInt8Matrix
from amxsmall.model.config import Config, Experts
from amxsmall.model.int8_table import Int8Table
from amxsmall.model.packed_experts import PackedExperts
from amxsmall.model.routing import Blocks, Route, choose, summaries
from amxsmall.model.weights import LAYER_MATRICES, LINE_BREAK, Arrays
from amxsmall.text.tokens import Tokenizer

# The vector starts at zero, and steps of the usual size would leave it small beside an embedding.
LINE_BREAK_GAIN = 8


@dataclass
class Batch:
    """Packed sequences: documents end to end, with no padding. Document i is bounds[i]:bounds[i + 1]."""

    ids_T: np.ndarray
    features_T: np.ndarray
    bounds: np.ndarray
    hints_TH: np.ndarray | None = None  # What a task knows about each token. It adds the weights for them.
    after_break_T: np.ndarray | None = None  # Which tokens follow a line break.

    @classmethod
    def from_texts(cls, texts: Sequence[str], tokenizer: Tokenizer) -> Self:
        """Each text is one document, whole, behind a start marker."""
        if isinstance(texts, str):
            raise UsageError("texts must be a list of strings, not one string. Write [text].")
        tokens = tokenizer.encode(texts)
        first_N = tokens.bounds[:-1]
        ids_T = np.insert(tokens.ids.astype(np.int64), first_N, tokenizer.start_id)
        features_T = np.insert(tokens.features.astype(np.int64), first_N, 0)
        bounds = tokens.bounds + np.arange(len(tokens.bounds))
        return cls(ids_T, features_T, bounds, after_break_T=np.insert(tokens.after_break, first_N, False))

    @classmethod
    def from_ids(cls, documents: Sequence[np.ndarray]) -> Self:
        """Each array is one document's tokens, with its start marker and no features."""
        ids_T = np.concatenate(documents).astype(np.int64)
        return cls(ids_T, np.zeros_like(ids_T), np.cumsum([0, *map(len, documents)]))

    @cached_property
    def position_T(self) -> np.ndarray:
        """Each token's place in its document, from 0."""
        return np.arange(len(self.ids_T)) - np.repeat(self.bounds[:-1], np.diff(self.bounds))


@dataclass(frozen=True)
class Dropout:
    """Training's noise, on the embeddings and on each branch's output."""

    share: float
    rng: np.random.Generator


@dataclass(frozen=True)
class Network:
    """To change what a layer does, subclass this and override `add_attention` or `add_mlp`."""

    config: Config
    weights: Mapping[str, Any]  # Tensors, or for inference, packed matrices in the place of some.
    precision: str | None = None  # Of training's products. None is the backend's choice.

    @classmethod
    def for_training(cls, config: Config, arrays: Arrays, precision: str | None = None) -> Self:
        """Training changes `arrays` in place. An int8 table among them is replaced by its floats."""
        arrays.update({name: np.asarray(x) for name, x in arrays.items() if isinstance(x, Int8Table)})
        return cls(
            config, {name: Tensor(array, requires_grad=True) for name, array in arrays.items()}, precision
        )

    @classmethod
    def for_inference(cls, config: Config, arrays: Arrays, precision: str) -> Self:
        """Pack each matrix once. Heads and routers are small and make decisions, so they stay in fp32."""
        weights: dict[str, Any] = {
            name: array if isinstance(array, Int8Table) else Tensor(array) for name, array in arrays.items()
        }
        for name, array in arrays.items():
            if name.endswith(LAYER_MATRICES):
                weights[name] = backend.current().pack(array, precision)
            elif name.endswith((".matrix", ".router")):
                weights[name] = backend.current().pack(array, "fp32")
            elif name.endswith(".experts"):
                weights[name] = PackedExperts(array, precision)
        return cls(config, weights)

    def states(self, batch: Batch, noise: Dropout | None = None, routes: list[Route] | None = None) -> Tensor:
        """What the body makes of each token, (T, D). Each expert layer appends its choice to `routes`."""
        table = self.weights["embedding"]
        x_TD = Tensor(table[batch.ids_T]) if isinstance(table, Int8Table) else embed(table, batch.ids_T)
        if self.config.token_features:
            x_TD = x_TD + embed(self.weights["features"], batch.features_T)
        if LINE_BREAK in self.weights and batch.after_break_T is not None and batch.after_break_T.any():
            x_TD = x_TD + self.weights[LINE_BREAK] * (
                np.float32(LINE_BREAK_GAIN) * batch.after_break_T[:, None]
            )
        if batch.hints_TH is not None:
            x_TD = self.linear(Tensor(batch.hints_TH), "hints.matrix", onto=x_TD)
        x_TD = _noisy(x_TD, noise)
        for layer in self.config.layer_kinds:
            if self.config.neighbour_mixing:
                x_TD = self.mix(x_TD, layer, batch)
            x_TD = self.add_attention(x_TD, layer, batch, noise)
            if layer in self.config.expert_layers:
                x_TD = self.add_experts(x_TD, layer, batch, noise, [] if routes is None else routes)
            else:
                x_TD = self.add_mlp(x_TD, layer, batch, noise)
        return self._norm(x_TD, "final_norm")

    # The three branches. Each returns the residual stream with its own output added.

    def add_attention(self, x_TD: Tensor, layer: str, batch: Batch, noise: Dropout | None) -> Tensor:
        projected_TC = self.linear(x_TD, f"{layer}.attention_in", norm=f"{layer}.attention_norm")
        attended_TC = self.attend(projected_TC, layer, batch)
        if self.config.layer_kinds[layer] == "lin":  # With no softmax, nothing else bounds a head's sum.
            heads = attended_TC.reshape(-1, self.config.head_width)
            attended_TC = self._norm(heads, f"{layer}.head_norm").reshape(attended_TC.shape)
        return self._joined(x_TD, attended_TC, f"{layer}.attention_out", noise)

    def add_mlp(self, x_TD: Tensor, layer: str, batch: Batch, noise: Dropout | None) -> Tensor:
        first, second = self.weights[f"{layer}.mlp_in"], self.weights[f"{layer}.mlp_out"]
        is_int8 = isinstance(first, PanelInt8Matrix) and isinstance(second, PanelInt8Matrix)
        if is_int8 and not (noise or x_TD.requires_grad):  # The steps below in one pass, to the same bits.
            return Tensor(first.add_mlp(x_TD.data, self.weights[f"{layer}.mlp_norm"].data, second))
        hidden_TF = self.linear(x_TD, f"{layer}.mlp_in", norm=f"{layer}.mlp_norm", gated=True)
        return self._joined(x_TD, hidden_TF, f"{layer}.mlp_out", noise)

    def add_experts(
        self, x_TD: Tensor, layer: str, batch: Batch, noise: Dropout | None, routes: list[Route]
    ) -> Tensor:
        normed_TD, bank = self._norm(x_TD, f"{layer}.mlp_norm"), self.weights[f"{layer}.experts"]
        route = self.route(normed_TD, layer, batch)
        routes.append(route)
        chosen_BK, gates_BK = route.with_shared(self.experts.shared)
        block_T = route.blocks.block_T
        if isinstance(bank, PackedExperts):
            y_TD = Tensor(bank.apply(normed_TD.data, gates_BK.data[block_T], chosen_BK[block_T], self.linear))
        else:
            y_TD = expert_mlp(normed_TD, bank, gates_BK, chosen_BK, block_T, precision=self.precision)
        return x_TD + _noisy(y_TD, noise)

    def route(self, normed_TD: Tensor, layer: str, batch: Batch) -> Route:
        summaries_BD, blocks = self.summarise(normed_TD, layer, batch)
        return choose(self.linear(summaries_BD, f"{layer}.router"), blocks, self.experts)

    @property
    def experts(self) -> Experts:
        assert self.config.experts
        return self.config.experts

    def head(self, x_ND: Tensor, name: str) -> Tensor:
        return self.linear(x_ND, f"{name}.matrix") + self.weights[f"{name}.bias"]

    def linear(
        self,
        x_TK: Tensor,
        weight: str | PackedMatrix,
        *,
        norm: str | None = None,
        gated: bool = False,
        onto: Tensor | None = None,
    ) -> Tensor:
        """onto + reglu(norm(x) @ matrix), with the steps that are not asked for left out."""
        matrix = self.weights[weight] if isinstance(weight, str) else weight
        if x_TK.requires_grad and not isinstance(matrix, Tensor):
            raise UsageError(
                "no gradient passes through a network packed by for_inference. Run it under no_grad(), "
                "or to train beside frozen weights, give them as Tensors that do not require a gradient."
            )
        if isinstance(matrix, PanelInt8Matrix):  # It does them all in one pass, to the same bits.
            gain_K = self.weights[norm].data if norm else None
            return Tensor(matrix.multiply(x_TK.data, gain_K, gated, None if onto is None else onto.data))
        x_TK = self._norm(x_TK, norm) if norm else x_TK
        if isinstance(matrix, Tensor):
            # As in inference, heads and routers never take int8.
            spared = self.precision == "int8" and not str(weight).endswith(LAYER_MATRICES)
            y_TN = matmul(x_TK, matrix, precision=None if spared else self.precision)
        else:
            y_TN = Tensor(matrix.multiply(x_TK.data))
        y_TN = reglu(y_TN) if gated else y_TN
        return y_TN if onto is None else onto + y_TN

    # Only these three look at other tokens, so they are all that decoding has to replace.

    def mix(self, x_TD: Tensor, layer: str, batch: Batch) -> Tensor:
        before_D = self.weights[f"{layer}.before"]
        after_D = np.zeros_like(before_D.data) if self.config.causal else self.weights[f"{layer}.after"]
        return mix_neighbours(x_TD, before_D, after_D, batch.bounds)

    def attend(self, projected_TC: Tensor, layer: str, batch: Batch) -> Tensor:
        config = self.config
        if config.layer_kinds[layer] == "lin":
            return decay_attention(
                projected_TC, batch.bounds, heads=config.heads, bidirectional=not config.causal
            )
        # Between int8 products, float32 would be wasted.
        int16 = isinstance(self.weights.get(f"{layer}.attention_in"), PanelInt8Matrix)
        return window_attention(
            projected_TC,
            batch.bounds,
            heads=config.heads,
            head_width=config.head_width,
            window=config.reach,
            int16=int16,
        )

    def summarise(self, normed_TD: Tensor, layer: str, batch: Batch) -> tuple[Tensor, Blocks]:
        blocks = Blocks.cut(batch.position_T, self.experts.block)
        return summaries(normed_TD, self.weights[f"{layer}.first_block"], blocks, self.experts), blocks

    def _joined(self, x_TD: Tensor, branch_TK: Tensor, name: str, noise: Dropout | None) -> Tensor:
        if noise:
            return x_TD + _noisy(self.linear(branch_TK, name), noise)
        return self.linear(branch_TK, name, onto=x_TD)

    def _norm(self, x_TD: Tensor, name: str) -> Tensor:
        return rms_norm(x_TD, self.weights[name])


def _noisy(x_TD: Tensor, noise: Dropout | None) -> Tensor:
    return dropout(x_TD, noise.share, noise.rng) if noise else x_TD
