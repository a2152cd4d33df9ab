"""Reading a TOML recipe into dataclasses, so that a slip is refused by name before any work starts."""

import math
import tomllib
from dataclasses import MISSING, field, fields, is_dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

from amxsmall.errors import DataError

Table = TypeVar("Table")
_KIND_NAMES = {int: "a whole number", float: "a number", str: "text in quotes"}


def zero_or_more(default: float) -> Any:
    """Any other number in a recipe must be above zero."""
    return field(default=default, metadata={"may_be_zero": True})


def read_recipe(path: Path, kind: type[Table]) -> Table:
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
            values[name] = _value(found[name], entry.type, prefix + name, "may_be_zero" in entry.metadata)
        elif entry.default is MISSING:
            raise ValueError(f"{prefix}{name} is missing")
    return kind(**values)


def _value(found: Any, kind: Any, name: str, may_be_zero: bool) -> Any:
    if is_dataclass(kind):
        return _table(found, kind, f"{name}.")
    if get_origin(kind) is tuple:
        if not isinstance(found, list) or not found:
            raise ValueError(f"{name} must be one or more [[{name}]] tables")
        return tuple(_table(item, get_args(kind)[0], f"{name}[{n}].") for n, item in enumerate(found, 1))
    if get_origin(kind) is Literal:
        if found not in get_args(kind):
            raise ValueError(f"{name} must be one of {', '.join(get_args(kind))}, not {found!r}")
        return found
    if type(found) is not kind and (type(found), kind) != (int, float):
        raise ValueError(f"{name} must be {_KIND_NAMES[kind]}, not {found!r}")
    if kind is not str and not (0 < found < math.inf or (found == 0 and may_be_zero)):
        raise ValueError(f"{name} must be {'zero or more' if may_be_zero else 'above zero'}, not {found}")
    return kind(found)
