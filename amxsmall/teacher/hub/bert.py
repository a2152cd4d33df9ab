"""The forward pass of BERT, DistilBERT, RoBERTa and XLM-R, which differ in little but their weights' names.

Shapes: T tokens, D width, H heads, E channels a head, F channels of the MLP.
"""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from amxsmall.errors import ModelError
from amxsmall.kernels import backend
from amxsmall.kernels.backend import PackedMatrix
from amxsmall.kernels.bert import gelu, standardise
from amxsmall.kernels.tile import BLOCK
from amxsmall.model.chunks import batch_by_size, positions_within
from amxsmall.model.weights import Arrays
from amxsmall.teacher.hub.repository import Repository

FAMILIES = ("bert", "distilbert", "roberta", "xlm-roberta", "camembert")  # CamemBERT is a RoBERTa.
TOKENS_PER_PASS = 384  # More would push the activations out of the cache.
_ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh")  # Within 0.0005 of one another.
_AS_BERT_NAMES_THEM = {
    r"^(bert|distilbert|roberta)\.": "",
    r"\.gamma$": ".weight",
    r"\.beta$": ".bias",
    r"^transformer\.": "encoder.",
    "q_lin": "self.query",
    "k_lin": "self.key",
    "v_lin": "self.value",
    "out_lin": "output.dense",
    "sa_layer_norm": "attention.output.LayerNorm",
    "ffn.lin1": "intermediate.dense",
    "ffn.lin2": "output.dense",
    "output_layer_norm": "output.LayerNorm",
}


class Affine(NamedTuple):
    """The part of a LayerNorm that follows `standardise`."""

    gain_D: np.ndarray
    bias_D: np.ndarray


class Linear(NamedTuple):
    matrix: PackedMatrix
    bias_N: np.ndarray


class Layer(NamedTuple):
    norm: Affine  # The one before it: BERT normalises after each sum.
    qkv: Linear
    attention_out: Linear
    attention_norm: Affine
    mlp_in: Linear
    mlp_out: Linear


def unsupported(config: dict[str, Any]) -> str | None:
    """What this forward pass cannot do for a model with that config.json, if anything."""
    if (family := config.get("model_type")) not in FAMILIES:
        return f"its architecture is {family!r}, and a teacher must be a BERT, DistilBERT, RoBERTa or XLM-R"
    if "auto_map" in config:
        return "it comes with code of its own, which is never run"
    if (positions := config.get("position_embedding_type", "absolute")) != "absolute":
        return f"its positions are {positions!r}, not absolute"
    if (activation := config.get("hidden_act", config.get("activation", "gelu"))) not in _ACTIVATIONS:
        return f"its activation is {activation!r}, not GELU"
    return "it is a decoder" if config.get("is_decoder") else None


class Bert:
    def __init__(self, repository: Repository, precision: str = "int8", threads: int = 1) -> None:
        repository.require("config.json")
        self.config = config = repository.settings("config.json")
        if reason := unsupported(config):
            raise ModelError(f"{repository.name}: {reason}.")
        self._precision, self._epsilon = precision, float(config.get("layer_norm_eps", 1e-12))
        self._threads = threads
        self.files = repository.weight_files()
        weights = {_bert_name(name): array for name, array in repository.tensors().items()}
        try:
            self._build(weights)
        except (LookupError, ValueError, TypeError) as error:
            raise ModelError(
                f"{repository.name}: its weights do not fit its config.json ({error!r})."
            ) from error
        # Copies, so that the file's bytes can be freed.
        self.head_weights = {
            name: array.copy()
            for name, array in weights.items()
            if not name.startswith(("embeddings", "encoder"))
        }

    def embedding_table(self, size: int) -> np.ndarray:
        return self._table_VD[:size]

    def states(self, documents: Sequence[np.ndarray], middle_layer: int = 0) -> list[list[np.ndarray]]:
        """Each document's last states, (T, D), then those of any `middle_layer`. The ids include markers."""
        if not 0 <= middle_layer <= self.depth:
            raise ModelError(f"middle_layer is {middle_layer}, but the teacher has {self.depth} layers.")
        layers = [self.depth, middle_layer] if middle_layer else [self.depth]

        def forward(run: np.ndarray) -> list[list[np.ndarray]]:
            ids_T, found = np.concatenate([documents[number] for number in run]), {}
            for layer, (unit_TD, norm) in enumerate(self._layers_out(ids_T, lengths[run]), 1):
                if layer in layers:
                    found[layer] = np.split(unit_TD * norm.gain_D + norm.bias_D, np.cumsum(lengths[run])[:-1])
            return [found[layer] for layer in layers]

        lengths = np.array([len(ids) for ids in documents])
        with ThreadPoolExecutor(self._threads) as pool:
            parts = list(pool.map(forward, batch_by_size(lengths, TOKENS_PER_PASS)))
        return [[states_TD for part in parts for states_TD in part[place]] for place in range(len(layers))]

    def _layers_out(self, ids_T: np.ndarray, lengths: np.ndarray) -> Iterator[tuple[np.ndarray, Affine]]:
        bounds, longest = np.append(0, np.cumsum(lengths)), int(lengths.max())
        # Our attention has a window and rotary positions. These see everything, and turn nothing.
        window, still_P2R = (longest, longest), np.zeros((longest, 2, self._head_width // 2), np.float32)
        still_P2R[:, 0] = 1
        x_TD = self._table_VD[ids_T] + self._positions_PD[positions_within(lengths)]
        unit_TD = standardise(x_TD, self._segment_D, self._epsilon)
        for layer, norm in zip(self._layers, self._norms[1:], strict=True):
            qkv_TC = layer.qkv.matrix.multiply(unit_TD)
            qkv_TC += layer.qkv.bias_N
            attended_TC = backend.current().attend(qkv_TC, still_P2R, bounds, self._heads, window)
            unit_TD = self._joined(unit_TD, layer.norm, attended_TC, layer.attention_out)
            hidden_TF = gelu(layer.mlp_in.matrix.multiply(unit_TD), layer.mlp_in.bias_N)
            unit_TD = self._joined(unit_TD, layer.attention_norm, hidden_TF, layer.mlp_out)
            yield unit_TD, norm

    def _joined(self, unit_TD: np.ndarray, norm: Affine, branch_TK: np.ndarray, out: Linear) -> np.ndarray:
        sum_TD = out.matrix.multiply(branch_TK)
        sum_TD += unit_TD * norm.gain_D
        return standardise(sum_TD, out.bias_N + norm.bias_D, self._epsilon)

    def _build(self, weights: Arrays) -> None:
        config = self.config
        self.depth = int(config.get("num_hidden_layers") or config["n_layers"])
        self._heads = int(config.get("num_attention_heads") or config["n_heads"])
        self._table_VD = weights["embeddings.word_embeddings.weight"].copy()
        self.width = self._table_VD.shape[1]
        self._head_width = -(-(self.width // self._heads) // BLOCK) * BLOCK
        # RoBERTa's positions start after the id of its padding.
        first = 0 if config["model_type"] in ("bert", "distilbert") else config.get("pad_token_id", 1) + 1
        self._positions_PD = weights["embeddings.position_embeddings.weight"][first:].copy()
        self.max_tokens = len(self._positions_PD)
        segments = weights.get(
            "embeddings.token_type_embeddings.weight", np.zeros((1, self.width), np.float32)
        )
        self._segment_D = segments[0].copy()
        names = [f"encoder.layer.{number}" for number in range(self.depth)]
        self._norms = [
            _affine(weights, name) for name in ["embeddings", *(f"{name}.output" for name in names)]
        ]
        self._layers = [
            self._layer(weights, name, norm) for name, norm in zip(names, self._norms, strict=False)
        ]

    def _layer(self, weights: Arrays, name: str, norm: Affine) -> Layer:
        def linear(part: str, after: Affine | None = None) -> tuple[np.ndarray, np.ndarray]:
            matrix_KN, bias_N = weights[f"{name}.{part}.weight"].T, weights[f"{name}.{part}.bias"].copy()
            if after is None:
                return matrix_KN, bias_N
            # A few channels have huge gains and biases. Inside the matrix, they cannot swamp an int8 row.
            return after.gain_D[:, None] * matrix_KN, after.bias_D @ matrix_KN + bias_N

        def packed(matrix_KN: np.ndarray, bias_N: np.ndarray) -> Linear:
            return Linear(backend.current().pack(np.ascontiguousarray(matrix_KN), self._precision), bias_N)

        # The kernel divides scores by the root of the padded width, and the model by that of its own.
        query_gain = np.float32(np.sqrt(self._head_width * self._heads / self.width))
        parts = [np.vstack(linear(f"attention.self.{part}", norm)) for part in ("query", "key", "value")]
        qkv_KN = np.hstack([self._padded(part) for part in (query_gain * parts[0], *parts[1:])])
        out_KD, out_bias_D = linear("attention.output.dense")
        attention_norm = _affine(weights, f"{name}.attention.output")
        return Layer(
            norm,
            packed(qkv_KN[:-1], qkv_KN[-1].copy()),
            packed(self._padded(out_KD.T).T, out_bias_D),
            attention_norm,
            packed(*linear("intermediate.dense", attention_norm)),
            packed(*linear("output.dense")),
        )

    def _padded(self, matrix_KD: np.ndarray) -> np.ndarray:
        """Zeros bring each head to a width that the attention kernel takes."""
        heads_KHE = matrix_KD.reshape(len(matrix_KD), self._heads, -1)
        padding = [(0, 0), (0, 0), (0, self._head_width - heads_KHE.shape[2])]
        return np.pad(heads_KHE, padding).reshape(len(matrix_KD), -1)


def _affine(weights: Arrays, name: str) -> Affine:
    return Affine(weights[f"{name}.LayerNorm.weight"].copy(), weights[f"{name}.LayerNorm.bias"].copy())


def _bert_name(name: str) -> str:
    for theirs, berts in _AS_BERT_NAMES_THEM.items():
        name = re.sub(theirs, berts, name)
    return name
