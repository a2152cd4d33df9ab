"""The operators of `--where`. A table's cells are all text, so text is coerced to the other side's type."""

import operator
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from amxsmall.errors import DataError
from amxsmall.rows.cells import parsed_cell

_NUMBER = re.compile(r"[-+]?((?P<whole>[0-9]{1,40})|([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|nan)", re.I)
_DATE = re.compile(r"\s*\d{4}-\d\d-\d\d")
_YEAR_FIRST = re.compile(r"\d{4}(-\d\d){0,2}([ T]|$)")
_BOOLEANS = {"true": True, "false": False}


def as_number(value: Any) -> Any:
    """The number that a text spells, or else the value as it is."""
    if isinstance(value, str) and (match := _NUMBER.fullmatch(value.strip())):
        return int(value) if match["whole"] else float(value)
    return value


def is_true(value: Any) -> bool:
    value = as_number_or_bool(parsed_cell(value))
    return bool(value) and not is_null(value)


def equal(left: Any, right: Any) -> bool:
    if left is None or right is None:
        return is_null(left) and is_null(right)
    left, right = _coerced(left, right), _coerced(right, left)
    return bool(left == right)


def within(item: Any, whole: Any) -> bool:
    """An item of a list, the label of a span, a key of an object, or a part of a text."""
    if isinstance(whole, str):
        if not isinstance(listed := parsed_cell(whole), list):
            return isinstance(item, str) and item in whole
        whole = listed
    if not isinstance(whole, list | dict):
        return False
    items = listed if isinstance(listed := parsed_cell(item), list) else [item]
    return any(equal(label_of(one), label_of(member)) for one in items for member in whole)


def _ordering(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def ordered(left: Any, right: Any) -> bool:
        if is_null(left) or is_null(right):
            return False
        left, right = _coerced(left, right), _coerced(right, left)
        if isinstance(left, str) and isinstance(right, str):
            left, right = _sortable(left, right)
        try:
            return compare(left, right)
        except TypeError:
            # Dropping such rows would hide, say, a whole column of decimal commas.
            raise DataError(f"{_kind(left)} cannot be ordered against {_kind(right)}") from None

    return ordered


ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "==": equal,
    "!=": lambda left, right: not equal(left, right),
    **{sign: _ordering(compare) for sign, compare in ORDERINGS.items()},
    "in": within,
    "not in": lambda item, whole: not within(item, whole),
}


def _coerced(value: Any, other: Any) -> Any:
    if isinstance(value, str):
        if isinstance(other, bool):
            return as_number_or_bool(value)
        if isinstance(other, list):
            return parsed_cell(value)
        return as_number(value) if isinstance(other, int | float | Decimal) else value
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(other, str) and hasattr(value, "isoformat"):
        return value.isoformat()
    return value


def _sortable(left: str, right: str) -> tuple[Any, Any]:
    """Two texts, in a form whose order is that of the numbers or the dates that they spell."""
    numbers = as_number(left), as_number(right)
    if not any(isinstance(number, str) for number in numbers):
        return numbers
    if not (_DATE.match(left) or _DATE.match(right)):
        return left, right
    left, right = left.strip(), right.strip()
    if not (_YEAR_FIRST.match(left) and _YEAR_FIRST.match(right)):
        raise DataError("a date can be ordered only against one that is also written as 2024-05-31")
    return left.replace(" ", "T", 1), right.replace(" ", "T", 1)


def as_number_or_bool(value: Any) -> Any:
    return _BOOLEANS.get(value.strip().lower(), as_number(value)) if isinstance(value, str) else value


def is_null(value: Any) -> bool:
    """A table writes null as an empty cell, and pandas as NaN."""
    return value is None or value == "" or value != value


def label_of(member: Any) -> Any:
    return member.get("label") if isinstance(member, dict) else member


def _kind(value: Any) -> str:
    if isinstance(value, int | float | Decimal):
        return "a number"
    return "text that is not a plain number" if isinstance(value, str) else f"a {type(value).__name__}"
