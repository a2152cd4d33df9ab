"""Sampling settings: temperature, top-k, top-p, min-p. It imports no kernel, so `--help` can show them."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

from amxsmall.checks import COUNT, FRACTION, WHOLE, check_fields, check_known, number, optional


@dataclass(frozen=True)
class Sampling:
    max_tokens: int = 128  # The end token is one of them.
    temperature: float | None = None  # 0 is greedy. None is too, unless a filter is set: then it is 1.
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    no_repeat: int | None = None  # No n-gram of this length occurs twice in an answer.
    min_token_count: int | None = None  # None is the model's own.
    seed: int = 0

    def __post_init__(self) -> None:
        check_fields(
            self,
            max_tokens=COUNT,
            temperature=optional(number(0, 100)),
            top_k=optional(COUNT),
            top_p=optional(FRACTION),
            min_p=optional(FRACTION),
            no_repeat=optional(COUNT),
            min_token_count=optional(WHOLE),
            seed=WHOLE,
        )

    @classmethod
    def named(cls, settings: dict[str, Any]) -> Self:
        check_known(settings, [field.name for field in fields(cls)])
        return cls(**settings)

    @cached_property
    def effective_temperature(self) -> float:
        """A filter would do nothing to a greedy choice, so it implies sampling."""
        if self.temperature is None:
            return float((self.top_k, self.top_p, self.min_p) != (None, None, None))
        return float(self.temperature)
