"""Validating settings, with the same rules and words whether they come from Python, a flag or a file."""

import math
from collections.abc import Callable, Collection, Iterable
from numbers import Integral, Real
from typing import Any, NamedTuple

from amxsmall.errors import UsageError


class Rule(NamedTuple):
    wanted: str  # It completes "epochs must be ...".
    allows: Callable[[Any], bool]


def check(name: str, value: Any, rule: Rule) -> Any:
    """Returns the value. One of NumPy's numbers comes back as Python's, which JSON can store."""
    if not rule.allows(value):
        raise UsageError(f"{name} must be {rule.wanted}, not {value!r:.40}")
    if isinstance(value, bool) or not isinstance(value, Real):
        return value
    return int(value) if isinstance(value, Integral) else float(value)


def check_fields(settings: object, /, **rules: Rule) -> None:
    """Pass each named attribute through `check`, even in a frozen dataclass."""
    for name, rule in rules.items():
        object.__setattr__(settings, name, check(name, getattr(settings, name), rule))


def check_known(names: Iterable[str], known: Collection[str], what: str = "setting") -> None:
    for name in names:
        if name not in known:
            raise UsageError(f"unknown {what} {name!r}; choose from {', '.join(known)}")


def whole(least: int, most: float = math.inf) -> Rule:
    wanted = f"a whole number from {least:,} {'up' if most == math.inf else f'to {most:,}'}"
    return Rule(wanted, lambda value: isinstance(value, Integral) and least <= int(value) <= most)


def number(least: float, most: float) -> Rule:
    return Rule(
        f"a number from {least:,} to {most:,}", lambda value: _finite(value) and least <= value <= most
    )


def one_of(*choices: str) -> Rule:
    return Rule(f"one of {', '.join(choices)}", lambda value: isinstance(value, str) and value in choices)


def instance_of(kind: type, wanted: str = "") -> Rule:
    return Rule(wanted or f"a {kind.__name__}", lambda value: isinstance(value, kind))


def optional(rule: Rule) -> Rule:
    return Rule(rule.wanted, lambda value: value is None or rule.allows(value))


def not_bool(rule: Rule) -> Rule:
    """Python counts True as the number 1, but `width = true` in a file is a slip."""
    return Rule(rule.wanted, lambda value: not isinstance(value, bool) and rule.allows(value))


def _finite(value: Any) -> bool:
    return isinstance(value, Integral) or (isinstance(value, Real) and math.isfinite(value))


def _all_strings(value: Any) -> bool:
    is_list = isinstance(value, Collection) and not isinstance(value, str)
    return is_list and all(isinstance(item, str) for item in value)


WHOLE, COUNT = whole(0), whole(1)
FRACTION = number(0, 1)
POSITIVE = Rule("a number above 0", lambda value: _finite(value) and value > 0)
NON_NEGATIVE = Rule("a number from 0 up", lambda value: _finite(value) and value >= 0)
NUMBERS = Rule("a list of numbers", lambda value: isinstance(value, Collection) and all(map(_finite, value)))
BOOLEAN = Rule("true or false", lambda value: isinstance(value, bool))
STRING = Rule("a string", lambda value: isinstance(value, str))
STRINGS = Rule("a list of strings", _all_strings)
STRING_OR_STRINGS = Rule("a string or a list of them", lambda x: isinstance(x, str) or _all_strings(x))
