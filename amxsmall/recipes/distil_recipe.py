"""The keys of a distillation recipe."""

import re
from dataclasses import dataclass
from typing import Literal

from amxsmall.recipes.recipe import zero_or_more
from amxsmall.recipes.sources import Source
from amxsmall.training.optimiser import Schedule

EMBEDDING_MAP = "embedding_map"  # The weight that factorised embeddings share.


@dataclass(frozen=True, kw_only=True)
class PassageSource(Source):
    passages: int  # The most to draw from it.
    strip: str = ""  # A regular expression to delete from each line.

    def __post_init__(self) -> None:
        try:
            re.compile(self.strip)
        except re.error as error:
            raise ValueError(f"strip = {self.strip!r} is not a regular expression: {error}") from None


@dataclass(frozen=True)
class DistilTeacher:
    model: str
    file: str = ""  # An ONNX graph to run, in the place of the safetensors.
    prefix: str = ""  # For a teacher that needs one and does not say so in its files, as E5 needs "query: ".


@dataclass(frozen=True)
class DistilStudent:
    preset: str = "small"
    vocabulary: Literal["teacher", "extended", "pruned", "bpe", "cased-bpe"] = "teacher"
    vocabulary_size: int = 32768  # Of a BPE, or of the teacher's vocabulary once extended or pruned.


@dataclass(frozen=True)
class Method:
    middle_layer: int = zero_or_more(0)  # A second target for each token. 0 is none.
    masked_share: float = zero_or_more(0.0)
    sentence_weight: float = 1.0
    factorised_embeddings: bool = False
    keep_projection: bool = False
    sif_share: float = zero_or_more(0.0)
    centre_targets: bool = False

    def __post_init__(self) -> None:
        if self.masked_share >= 1:
            raise ValueError(f"masked_share must be under 1, not {self.masked_share}")


@dataclass(frozen=True)
class DistilTraining:
    epochs: float = 4.0
    batch_passages: int = 192
    optimiser: Literal["muon", "adamw"] = "muon"
    learning_rate: float = 0.005
    embedding_rate: float = zero_or_more(0.006)
    weight_decay: float = zero_or_more(0.08)
    checkpoint_steps: int = 200
    int8: bool = False  # Of the products, forward and backward. The weights stay in float32.

    def schedule(self, passages: int) -> Schedule:
        return Schedule(
            steps=max(1, round(self.epochs * passages / self.batch_passages)),
            rate=self.learning_rate,
            rates={"embedding": self.embedding_rate, EMBEDDING_MAP: self.embedding_rate / 3},
            warm_up=0.02,
            cool_down=0.7,
            weight_decay=self.weight_decay,
            muon=self.optimiser == "muon",
        )


@dataclass(frozen=True)
class DistilRecipe:
    teacher: DistilTeacher
    source: tuple[PassageSource, ...]
    student: DistilStudent = DistilStudent()
    training: DistilTraining = DistilTraining()
    seed: int = 0
    method: Method = Method()
