"""Reading a task's own part of config.json, which people edit. A ValueError names the key at fault."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple
from math import isfinite
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from amxsmall.model.folder import Stored

T = TypeVar("T")
LARGEST_NUMBER = 1e9  # Far above what is ever fitted, and low enough that no product overflows.


def read_detail(stored: Stored, key: str, kind: type[T]) -> T:
    """A dataclass from the table `key`, whose values must have the types that it declares."""
    table, declared = stored.details[key], get_type_hints(kind)
    if not isinstance(table, dict):
        raise ValueError(f"{key} cannot be {table!r:.40}")
    for name, value in table.items():
        if name not in declared or not _is_of(value, declared[name]):
            raise ValueError(f"{key}.{name} cannot be {value!r:.40}")
    return kind(**table)


def check_finite(numbers: Any, name: str) -> None:
    """`numbers` is a dataclass, whose fields may also be None."""
    if not all(value is None or isfinite(value) for value in astuple(numbers)):
        raise ValueError(f"{name} must be finite numbers")


def check_labels(names: Sequence[Any]) -> None:
    for name in names:
        if not (isinstance(name, str | int) or (isinstance(name, float) and isfinite(name))):
            raise ValueError(f"a label cannot be {name!r:.40}")
    if len({isinstance(name, str) for name in names}) != 1:
        raise ValueError("the labels must be all strings or all numbers")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"the label {name!r:.40} is listed {count} times")


def _is_of(value: Any, declared: Any) -> bool:
    origin, parts = get_origin(declared), get_args(declared)
    if origin is UnionType:
        return any(_is_of(value, part) for part in parts)
    if origin is list:
        return isinstance(value, list) and all(_is_of(item, parts[0]) for item in value)
    if declared in (int, float):
        return type(value) in (int, declared) and abs(value) <= LARGEST_NUMBER
    return type(value) is declared if declared in (bool, str, type(None)) else True
