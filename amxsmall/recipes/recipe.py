"""Reading a TOML recipe into dataclasses, so that a slip is refused by name before any work starts."""

import re
import tomllib
from dataclasses import MISSING, field, fields, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from amxsmall.checks import (
    BOOLEAN,
    COUNT,
    NON_NEGATIVE,
    POSITIVE,
    WHOLE,
    check,
    instance_of,
    not_bool,
    one_of,
)
from amxsmall.errors import DataError

Recipe = TypeVar("Recipe")
_QUOTED = instance_of(str, "text in quotes")


def zero_or_more(default: float | None) -> Any:
    """Any other number in a recipe must be above zero, unless its default is zero."""
    return field(default=default, metadata={"may_be_zero": True})


def read_recipe(path: Path, kind: type[Recipe]) -> Recipe:
    try:
        return _table(tomllib.loads(path.read_text(encoding="utf-8-sig")), kind, "")
    except UnicodeDecodeError:
        raise DataError(f"{path}: not UTF-8, as TOML must be. Save it as UTF-8.") from None
    except ValueError as error:
        raise DataError(f"{path}: {error}") from None


def _table(found: Any, kind: Any, prefix: str) -> Any:
    if not isinstance(found, dict):
        raise ValueError(f"{prefix[:-1]} must be a table")
    known = {entry.name: entry for entry in fields(kind)}
    if unknown := [name for name in found if name not in known]:
        raise ValueError(f"unknown key {prefix}{unknown[0]}; the keys there are {', '.join(known)}")
    values = {}
    for name, entry in known.items():
        if name in found:
            may_be_zero = "may_be_zero" in entry.metadata or entry.default == 0
            values[name] = _value(found[name], entry.type, prefix + name, may_be_zero)
        elif entry.default is MISSING:
            raise ValueError(f"{prefix}{name} is missing")
    try:
        return kind(**values)
    except ValueError as error:
        raise ValueError(f"{prefix[:-1]}: {error}" if prefix else str(error)) from None


def _value(found: Any, kind: Any, name: str, may_be_zero: bool) -> Any:
    if get_origin(kind) in (Union, UnionType):  # With None, which TOML spells by leaving the key out.
        kind = get_args(kind)[0]
    if is_dataclass(kind):
        return _table(found, kind, f"{name}.")
    if get_origin(kind) is tuple:
        inner = get_args(kind)[0]
        if not isinstance(found, list) or not found:
            header = re.sub(r"\[\d+\]", "", name)
            wanted = (
                f"one or more [[{header}]] tables" if is_dataclass(inner) else "a list in square brackets"
            )
            raise ValueError(f"{name} must be {wanted}")
        return tuple(_value(item, inner, f"{name}[{n}]", False) for n, item in enumerate(found, 1))
    if get_origin(kind) is Literal:
        return check(name, found, one_of(*get_args(kind)))
    if kind is int and isinstance(found, float) and found.is_integer():  # Such as 2e9.
        found = int(found)
    whole, real = (WHOLE, NON_NEGATIVE) if may_be_zero else (COUNT, POSITIVE)
    rules = {int: not_bool(whole), float: not_bool(real), str: _QUOTED, bool: BOOLEAN}
    return kind(check(name, found, rules[kind]))
