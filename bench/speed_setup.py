"""What the speed benchmarks share: the flags, the rows and the models."""

import argparse
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from sets import Split, pick, read_split

from amxsmall.autograd import Tensor
from amxsmall.autograd.layers import pool
from amxsmall.autograd.losses import cross_entropy
from amxsmall.model import folder
from amxsmall.model.chunks import Chunks
from amxsmall.model.config import DENSE_PRESETS, PRESETS, Config
from amxsmall.model.network import Dropout, Network
from amxsmall.model.weights import Arrays, body_parameters, initial_weights, new_head
from amxsmall.tasks.shared.predictor import HEAD
from amxsmall.text.tokens import Tokenizer
from amxsmall.training.loop import train
from amxsmall.training.optimiser import AdamW, Schedule

SETS = {"short": "banking77", "long": "newsgroups20"}
CLASSES = 20


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    made.add_argument("data", type=Path, help="holds classify/banking77 and classify/newsgroups20")
    made.add_argument("--presets", nargs="+", choices=PRESETS, default=list(DENSE_PRESETS))
    made.add_argument("--rows", nargs="+", choices=SETS, default=list(SETS))
    made.add_argument("--rounds", type=int, default=5)
    return made


@cache
def tokenizer() -> Tokenizer:
    return folder.load("base").tokenizer


@cache
def shuffled(data: Path, kind: str, split: str) -> Split:
    rows = read_split(data, SETS[kind], split)
    return pick(rows, np.random.default_rng(0).permutation(len(rows[0])))


def sample(data: Path, kind: str, tokens: int) -> list[str]:
    """Test texts, repeated if need be, that hold about so many tokens. None is over a quarter of them."""
    chosen, left, texts = list[str](), tokens, shuffled(data, kind, "test")[0]
    lengths = np.diff(tokenizer().encode(texts).bounds)
    while True:
        for text, length in zip(texts, lengths, strict=True):
            if left <= 0:
                return chosen
            if length <= tokens // 4:
                chosen.append(text)
                left -= length


def chunked(texts: list[str]) -> Chunks:
    return Chunks(tokenizer().encode(texts), tokenizer().start_id)


@dataclass(frozen=True)
class Model:
    config: Config
    weights: Arrays

    @classmethod
    def untrained(cls, preset: str, classes: int = CLASSES) -> "Model":
        """With the shipped vocabulary. Speed does not depend on the weights' values.

        Every weight is large enough to matter, so that a peer that leaves out a step fails its check.
        """
        config = replace(PRESETS[preset], vocabulary_size=tokenizer().vocabulary_size)
        rng = np.random.default_rng(0)
        weights = initial_weights(config, rng) | new_head(HEAD, config.width, classes, rng)
        for name, array in weights.items():
            if array.ndim == 1:
                array += 0.2 * rng.standard_normal(array.shape, np.float32)
            elif name.endswith("_out"):
                array *= 3
        return cls(config, weights)

    @property
    def operations(self) -> int:
        """2P: the useful operations of one token's inference."""
        return 2 * body_parameters(self.config)


class Trainer:
    """Steps of a classifier's training on a copy of the model. A chunk's class is made up from its number."""

    def __init__(
        self, model: Model, chunks: Chunks, dropout: float = 0.0, precision: str | None = None
    ) -> None:
        copies = {name: array.copy() for name, array in model.weights.items()}
        self.network = Network.for_training(model.config, copies, precision)
        self._optimiser = AdamW(self.network.weights, Schedule(10**6, 1e-4, warm_up=0))
        self._chunks, self._dropout = chunks, dropout

    def loss(self, chosen: np.ndarray, rng: np.random.Generator) -> Tensor:
        read = self._chunks.read(chosen)
        states_TD = self.network.states(read.batch, Dropout(self._dropout, rng) if self._dropout else None)
        tokens_N1 = self._chunks.rows[chosen, None].astype(np.float32)
        means_ND = pool(states_TD, read.chunk_T, len(chosen)) / tokens_N1
        return cross_entropy(self.network.head(means_ND, HEAD), chosen % CLASSES)

    def steps(self, batches: list[np.ndarray], threads: int = 1) -> list[float]:
        return list(train(self._optimiser, self.loss, batches, seed=0, threads=threads))
