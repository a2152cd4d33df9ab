"""The settings that choose each next token. It imports no kernel, so the command line can show them."""

from dataclasses import dataclass, fields
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Self

from amxsmall.errors import UsageError

_LEAST_WHOLE = {"max_tokens": 1, "top_k": 1, "no_repeat": 1, "min_token_count": 0, "seed": 0}
_MOST_REAL = {"temperature": 100, "top_p": 1, "min_p": 1}


@dataclass(frozen=True)
class Sampling:
    max_tokens: int = 128  # The end token is one of them.
    temperature: float | None = None  # 0 is greedy. None is too, unless a filter is set: then it is 1.
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    no_repeat: int | None = None  # No run of so many tokens occurs twice in an answer.
    min_token_count: int | None = None  # None is the model's own.
    seed: int = 0

    def __post_init__(self) -> None:
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            if value is None and field.default is None:
                continue
            if name in _LEAST_WHOLE:
                if not (isinstance(value, Integral) and int(value) >= _LEAST_WHOLE[name]):
                    raise UsageError(
                        f"{name} must be a whole number from {_LEAST_WHOLE[name]} up, not {value!r}"
                    )
            elif not (isinstance(value, Real) and 0 <= float(value) <= _MOST_REAL[name]):
                raise UsageError(f"{name} must be a number from 0 to {_MOST_REAL[name]}, not {value!r}")

    @classmethod
    def named(cls, settings: dict[str, Any]) -> Self:
        known = [field.name for field in fields(cls)]
        if unknown := settings.keys() - known:
            raise UsageError(f"unknown setting {min(unknown)!r}; choose from {', '.join(known)}")
        return cls(**settings)

    @cached_property
    def heat(self) -> float:
        """The temperature in force. A filter would do nothing to a greedy choice, so it implies sampling."""
        if self.temperature is None:
            return float((self.top_k, self.top_p, self.min_p) != (None, None, None))
        return float(self.temperature)
