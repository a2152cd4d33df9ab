"""The keys of a post-training recipe."""

from dataclasses import dataclass
from typing import Literal

from amxsmall.recipes.mix.weighted_source import WeightedSource
from amxsmall.recipes.pretrain_recipe import NextTokenTraining
from amxsmall.recipes.recipe import zero_or_more


@dataclass(frozen=True, kw_only=True)
class RoundSource(WeightedSource):
    use: Literal["text", "cloze", "chat", "loops"] = "chat"


@dataclass(frozen=True)
class RoundTraining(NextTokenTraining):
    """Gentler than pretraining: few of a step's tokens are answers, and the rows are read many times."""

    document_tokens: int = 512
    learning_rate: float = 0.002
    embedding_rate: float = zero_or_more(0.002)
    cool_down: float = zero_or_more(0.7)


@dataclass(frozen=True)
class Round:
    """What a round does not set stays as the last one left it."""

    name: str
    source: tuple[RoundSource, ...] = ()
    tokens: int | None = None
    learning_rate: float | None = None
    false_answers: float | None = None  # It learns to abstain, and answers this share of the unanswerable.
    calibration: str = ""  # The rows to set that on, in the place of those that its sources hold out.
    min_token_count: int | None = zero_or_more(None)

    def __post_init__(self) -> None:
        if bool(self.source) != bool(self.tokens):
            raise ValueError("source and tokens go together")
        if self.false_answers and (self.false_answers > 1 or not self.source):
            raise ValueError("false_answers is a share, at most 1, and needs a round that trains")
        if self.calibration and not self.false_answers:
            raise ValueError("calibration names the rows for false_answers, which is missing")
        if not self.source and self.min_token_count is None:
            raise ValueError("a round needs source or min_token_count")


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    name: str
    path: str
    max_tokens: int = 128


@dataclass(frozen=True)
class PosttrainRecipe:
    round: tuple[Round, ...]
    evaluation: tuple[Evaluation, ...] = ()
    training: RoundTraining = RoundTraining()
    seed: int = 0

    def __post_init__(self) -> None:
        names = [test.name for test in self.evaluation]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two evaluations have the name {twice[0]!r}, and each table needs its own")
