"""Tiny random models in each family's own files, and the textbook forward pass to check ours against."""

import json

import numpy as np
import pytest
from scipy.special import erf, softmax

from amxsmall.model.tensor_file import write_tensors
from tests.tiny import TEXTS

WIDTH, HEADS, DEPTH, POSITIONS = 24, 2, 2, 40  # A head of 12 channels must be padded for our kernel.
FAMILIES = ["bert", "distilbert", "roberta", "xlm-roberta"]
_BERT_PARTS = "attention.self.query attention.self.key attention.self.value attention.output.dense \
    attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm"
_DISTILBERT_PARTS = "attention.q_lin attention.k_lin attention.v_lin attention.out_lin sa_layer_norm \
    ffn.lin1 ffn.lin2 output_layer_norm"
_DENSE_AND_OUT = {"bert": ("bert.pooler.dense", "classifier"), "distilbert": ("pre_classifier", "classifier")}


def _tokenizer(family):
    library = pytest.importorskip("tokenizers")
    words = sorted({word for text in TEXTS for word in text.lower().split() if word.isalpha()})[:60]
    letters = sorted(set("".join(TEXTS).lower() + "".join(TEXTS)) - set(" \n\t"))
    if family.endswith("bert"):
        pieces = [
            "[PAD]",
            "[UNK]",
            "[CLS]",
            "[SEP]",
            "[MASK]",
            *letters,
            *(f"##{x}" for x in letters),
            *words,
        ]
        return library.BertWordPieceTokenizer({piece: n for n, piece in enumerate(dict.fromkeys(pieces))})
    specials = ["<s>", "<pad>", "</s>", "<unk>"]
    if family == "roberta":
        built = library.ByteLevelBPETokenizer()
        built.train_from_iterator(TEXTS, 330, special_tokens=specials, show_progress=False)
    else:
        pieces = [*specials, "▁", *letters, *(f"▁{word}" for word in words)]
        built = library.Tokenizer(
            library.models.Unigram([(x, -5 - n / 100) for n, x in enumerate(pieces)], 3)
        )
        built.pre_tokenizer = library.pre_tokenizers.Metaspace()
        built.add_special_tokens(specials)
    built.post_processor = library.processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    return built


class HubModel:
    def __init__(self, folder, family="bert", head="Model", labels=(), positions=POSITIONS, **settings):
        self.folder, self.family, self.tokenizer = folder, family, _tokenizer(family)
        self.weights, self._rng = {}, np.random.default_rng(0)
        self.root = f"{family.removeprefix('xlm-')}." if labels else ""
        for name, rows in [
            ("word", self.tokenizer.get_vocab_size()),
            ("position", positions),
            ("token_type", 2),
        ]:
            if (name, family) != ("token_type", "distilbert"):
                self.weights[f"{self.root}embeddings.{name}_embeddings.weight"] = self._random(rows, WIDTH)
        self._add(f"{self.root}embeddings.LayerNorm", WIDTH)
        shapes = [*[(WIDTH, WIDTH)] * 4, (WIDTH,), (2 * WIDTH, WIDTH), (WIDTH, 2 * WIDTH), (WIDTH,)]
        for layer in range(DEPTH):
            for name, shape in zip(self._parts(layer), shapes, strict=True):
                self._add(name, *shape)
        self.dense, self.out = _DENSE_AND_OUT.get(family, ("classifier.dense", "classifier.out_proj"))
        if head == "ForSequenceClassification":
            self._add(self.dense, WIDTH, WIDTH)
            self._add(self.out, len(labels), WIDTH)
        elif labels:
            self._add("classifier", len(labels), WIDTH)
        sizes = {"num_hidden_layers": DEPTH, "num_attention_heads": HEADS}
        sizes = {"n_layers": DEPTH, "n_heads": HEADS} if family == "distilbert" else sizes
        config = {"model_type": family, "architectures": [f"Tiny{head}"], "id2label": dict(enumerate(labels))}
        folder.mkdir()
        self.write("config.json", config | sizes | settings)
        self.tokenizer.save(str(folder / "tokenizer.json"))
        write_tensors(folder / "model.safetensors", self.weights)

    def balance(self, texts):
        """Random weights give every text one label, until each logit's mean is taken off."""
        self.weights[f"{self.out}.bias"] -= np.mean(
            [self.logits(self.tokenizer.encode(x).ids) for x in texts], axis=0
        )
        write_tensors(self.folder / "model.safetensors", self.weights)

    def write(self, name, content):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(json.dumps(content))

    def states(self, ids, depth=DEPTH):
        tables = (
            f"{self.root}embeddings.{name}_embeddings.weight" for name in ("word", "position", "token_type")
        )
        words, positions, segments = (self.weights.get(name, [0]) for name in tables)
        x = words[ids] + positions[np.arange(len(ids)) + 2 * ("roberta" in self.family)] + segments[0]
        x = self._norm(x, f"{self.root}embeddings.LayerNorm")
        for layer in range(depth):
            *qkv, out, first_norm, up, down, last_norm = self._parts(layer)
            q, k, v = (self.linear(x, name).reshape(len(x), HEADS, -1) for name in qkv)
            shares = softmax(np.einsum("the,she->hts", q, k) / np.sqrt(q.shape[2]), axis=2)
            x = self._norm(
                x + self.linear(np.einsum("hts,she->the", shares, v).reshape(x.shape), out), first_norm
            )
            hidden = self.linear(x, up)
            x = self._norm(x + self.linear(hidden * (1 + erf(hidden / np.sqrt(2))) / 2, down), last_norm)
        return x

    def logits(self, ids):
        hidden = self.linear(self.states(ids)[0], self.dense)
        return self.linear(
            np.maximum(hidden, 0) if self.family == "distilbert" else np.tanh(hidden), self.out
        )

    def linear(self, x, name):
        return x @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]

    def _norm(self, x, name):
        unit = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
        return unit * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def _parts(self, layer):
        stack, parts = (
            ("transformer", _DISTILBERT_PARTS) if self.family == "distilbert" else ("encoder", _BERT_PARTS)
        )
        return [f"{self.root}{stack}.layer.{layer}.{part}" for part in parts.split()]

    def _add(self, name, *shape):
        spread = self._random(*shape) / np.float32(shape[-1] ** 0.5)
        self.weights |= {
            f"{name}.weight": spread + (len(shape) == 1),
            f"{name}.bias": self._random(shape[0]) / 10,
        }

    def _random(self, *shape):
        return self._rng.standard_normal(shape, np.float32)
