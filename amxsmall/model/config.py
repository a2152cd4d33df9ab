"""The shape of a network, and the named shapes."""

from dataclasses import dataclass

from amxsmall.errors import UsageError

LAYER_KINDS = ("swa", "lin")  # Sliding-window attention, and linear attention with decay.


@dataclass(frozen=True)
class Config:
    vocabulary_size: int
    width: int
    layers: tuple[str, ...]
    heads: int
    key_value_heads: int  # In swa layers. In lin layers every head has its own.
    head_width: int
    mlp_width: int
    window: int  # A causal model sees this many tokens, itself included; the others half on each side.
    causal: bool = False
    token_features: bool = False  # Case, digits and leading blanks have an embedding of their own.
    neighbour_mixing: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", tuple(self.layers))
        for name, kind in self.__annotations__.items():
            value = getattr(self, name)
            if kind is int and (type(value) is not int or value < 1):
                raise UsageError(f"{name} must be a whole number from 1 up, not {value!r}")
            if kind is bool and not isinstance(value, bool):
                raise UsageError(f"{name} must be true or false, not {value!r}")
        if not self.layers or not set(self.layers) <= set(LAYER_KINDS):
            raise UsageError(f"layers must be a list of {' and '.join(LAYER_KINDS)}, not {list(self.layers)}")
        if self.heads % self.key_value_heads or self.head_width % 16:
            raise UsageError("key_value_heads must divide heads, and head_width must be a multiple of 16")

    @property
    def reach(self) -> tuple[int, int]:
        """How many tokens an swa layer sees behind and beyond each one."""
        return (self.window - 1, 0) if self.causal else (self.window // 2, self.window // 2)


PRESETS = {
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


def preset_named(name: str) -> Config:
    if name not in PRESETS:
        raise UsageError(f"unknown preset {name!r}; choose from {', '.join(PRESETS)}")
    return PRESETS[name]
