"""The keys of a pretraining recipe."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from amxsmall.checks import FRACTION, check_fields, whole
from amxsmall.model.config import Config, Experts, preset_named
from amxsmall.model.routing import BALANCE
from amxsmall.recipes.mix.weighted_source import WeightedSource
from amxsmall.recipes.recipe import zero_or_more
from amxsmall.text.bpe import FIRST_MERGED_ID
from amxsmall.training.optimiser import Schedule


@dataclass(frozen=True)
class ModelShape:
    """A preset, and what differs from it."""

    preset: str = "small"
    vocabulary_size: int | None = None
    width: int | None = None
    layers: tuple[str, ...] | None = None
    heads: int | None = None
    key_value_heads: int | None = None
    head_width: int | None = None
    mlp_width: int | None = None
    window: int | None = None
    neighbour_mixing: bool | None = None
    experts: Experts | None = None

    def __post_init__(self) -> None:
        if self.config().vocabulary_size < FIRST_MERGED_ID:
            raise ValueError(f"vocabulary_size must be at least {FIRST_MERGED_ID}, for the bytes")
        if self.experts and self.experts.family != 1:
            raise ValueError("experts.family is for `amxsmall grow` to set, so leave it out")

    def config(self) -> Config:
        """A language model's vocabulary keeps case and blanks, so it needs no token features."""
        changes = {key: value for key, value in vars(self).items() if key != "preset" and value is not None}
        return replace(preset_named(self.preset), causal=True, token_features=False, **changes)


@dataclass(frozen=True)
class Budget:
    tokens: int | None = None
    minutes: float | None = None

    def __post_init__(self) -> None:
        if (self.tokens is None) == (self.minutes is None):
            raise ValueError("give either tokens or minutes")


@dataclass(frozen=True)
class NextTokenTraining:
    batch_tokens: int = 4096
    document_tokens: int = 256  # Longer texts are cut into pieces of this length.
    optimiser: Literal["muon", "adamw"] = "muon"
    learning_rate: float = 0.004
    embedding_rate: float = zero_or_more(0.02)
    weight_decay: float = zero_or_more(0.05)
    embedding_decay: float = zero_or_more(0.005)
    warm_up: float = zero_or_more(0.02)  # Shares of the steps.
    cool_down: float = zero_or_more(0.5)
    negatives: int = 1024
    least_draws: float = zero_or_more(100.0)
    balance: float = zero_or_more(BALANCE)
    validation_tokens: int = 8192  # Of each source.
    checkpoint_steps: int = 500

    def __post_init__(self) -> None:
        check_fields(self, document_tokens=whole(2, self.batch_tokens), warm_up=FRACTION, cool_down=FRACTION)

    def essentials(self) -> dict[str, Any]:
        """The settings that change what is learnt, which leaves out how often to validate and save."""
        idle = ("checkpoint_steps", "validation_tokens")
        return {key: value for key, value in vars(self).items() if key not in idle}

    def schedule(self, steps: int) -> Schedule:
        return Schedule(
            steps,
            self.learning_rate,
            {"embedding": self.embedding_rate},
            warm_up=self.warm_up,
            cool_down=self.cool_down,
            weight_decay=self.weight_decay,
            table_decay=self.embedding_decay,
            muon=self.optimiser == "muon",
        )


@dataclass(frozen=True)
class Phase:
    name: str
    source: tuple[WeightedSource, ...]
    share: float = 1.0  # Of the budget, against the shares of the other phases.


@dataclass(frozen=True)
class PretrainRecipe:
    budget: Budget
    phase: tuple[Phase, ...]
    model: ModelShape | None = None  # Left out with --from.
    training: NextTokenTraining = NextTokenTraining()
    seed: int = 0

    @property
    def sources(self) -> list[WeightedSource]:
        return [source for phase in self.phase for source in phase.source]
