"""A network's architecture: its Config, its mixture of experts (MoE), and the presets."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from amxsmall.checks import (
    BOOLEAN,
    Rule,
    check,
    check_fields,
    check_known,
    instance_of,
    not_bool,
    one_of,
    optional,
    whole,
)
from amxsmall.errors import UsageError

LAYER_KINDS = ("swa", "lin")  # Sliding-window attention, and linear attention with decay.
LARGEST_SETTING = 2**31 - 1
LONGEST_CAUSAL_WINDOW = 1 << 17  # Decoding keeps a whole window of keys and values for each text.
_SIZE = not_bool(whole(1, LARGEST_SETTING))


def _check_sizes_and_switches(shape: Any, **own_rules: Rule) -> None:
    by_type, declared = {int: _SIZE, bool: BOOLEAN}, type(shape).__annotations__
    check_fields(
        shape, **{name: by_type[kind] for name, kind in declared.items() if kind in by_type} | own_rules
    )


@dataclass(frozen=True)
class Experts:
    """They replace the MLP of each lin layer. Those that a block uses are together as wide as that MLP."""

    count: int  # Those that the router chooses among.
    chosen: int
    shared: int = 0  # More, which every block uses.
    block: int = 256  # The tokens that share one choice.
    routing: Literal["window", "prefix"] = "window"  # The router reads the block before, or all before.
    family: int = 1  # So many neighbours have grown from one expert, and a block uses one of them at most.

    def __post_init__(self) -> None:
        _check_sizes_and_switches(
            self, shared=not_bool(whole(0, LARGEST_SETTING)), routing=one_of("window", "prefix")
        )
        if self.count % self.family:
            raise UsageError(f"family must divide the count of {self.count} experts")
        if self.chosen > self.count // self.family:
            raise UsageError(f"chosen is {self.chosen}, of only {self.count // self.family} to choose from")


@dataclass(frozen=True)
class Config:
    vocabulary_size: int
    width: int
    layers: tuple[str, ...]
    heads: int
    key_value_heads: int  # Grouped-query attention (GQA), in swa layers. A lin head has its own.
    head_width: int
    mlp_width: int
    window: int  # A causal model sees this many tokens, itself included; the others half on each side.
    causal: bool = False  # Or else bidirectional.
    token_features: bool = False  # Case, digits and leading blanks have an embedding of their own.
    neighbour_mixing: bool = False
    experts: Experts | None = None

    def __post_init__(self) -> None:
        layers = tuple(self.layers) if isinstance(self.layers, Iterable) else (self.layers,)
        object.__setattr__(self, "layers", layers)
        if isinstance(self.experts, dict):  # As it comes from JSON.
            object.__setattr__(self, "experts", Experts(**self.experts))
        _check_sizes_and_switches(self, experts=optional(instance_of(Experts, "a table of settings")))
        if self.causal:
            check("window", self.window, whole(1, LONGEST_CAUSAL_WINDOW))
        if not layers or not all(kind in LAYER_KINDS for kind in layers):
            raise UsageError(f"layers must be a list of {' and '.join(LAYER_KINDS)}, not {list(self.layers)}")
        if self.heads % self.key_value_heads or self.head_width % 16:
            raise UsageError("key_value_heads must divide heads, and head_width must be a multiple of 16")
        if self.experts and "lin" not in self.layers:
            raise UsageError("experts replace the MLP of lin layers, and layers has none")
        if self.experts and self.mlp_width % (self.experts.chosen + self.experts.shared):
            raise UsageError("the chosen and shared experts together must divide mlp_width")

    @cached_property
    def layer_kinds(self) -> dict[str, str]:
        """Each layer's kind, in order, by the name that begins the names of its weights."""
        return {f"layers.{number}": kind for number, kind in enumerate(self.layers)}

    @cached_property
    def expert_layers(self) -> tuple[str, ...]:
        return tuple(layer for layer, kind in self.layer_kinds.items() if self.experts and kind == "lin")

    @property
    def reach(self) -> tuple[int, int]:
        """How many tokens an swa layer sees behind and beyond each one."""
        return (self.window - 1, 0) if self.causal else (self.window // 2, self.window // 2)


DENSE_PRESETS = {
    "small": Config(
        vocabulary_size=8192,
        width=128,
        layers=("swa", "lin", "swa"),
        heads=4,
        key_value_heads=4,
        head_width=32,
        mlp_width=256,
        window=128,
        token_features=True,
        neighbour_mixing=True,
    ),
    "paper": Config(
        vocabulary_size=16384,
        width=256,
        layers=("lin", "swa", "swa", "lin", "swa", "lin"),
        heads=2,
        key_value_heads=1,
        head_width=32,
        mlp_width=640,
        window=256,
    ),
}
PRESETS = DENSE_PRESETS | {
    # Task rows are short, and a block must be shorter than a row to be routed at all.
    "small-moe": replace(DENSE_PRESETS["small"], experts=Experts(count=16, chosen=4, block=32)),
    "paper-moe": replace(DENSE_PRESETS["paper"], experts=Experts(count=128, chosen=4)),
}


def preset_named(name: str) -> Config:
    check_known([name], PRESETS, "preset")
    return PRESETS[name]
