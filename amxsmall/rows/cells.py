"""Lists and numbers in a table's cells, and the guard against CSV (formula) injection."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from amxsmall.rows.fields import fold

# What a spreadsheet would take for a formula. A plain number such as -1 is harmless.
FORMULA = re.compile(r"(?![-+][\d.]+\Z)(\s*[-+=@]|[\t\r])")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")

# NumPy prints ['a' 'b'], which Python would read as ['ab'], and its scalars as np.int64(3).
_NUMPY_STYLE = re.compile(
    r"""np\.\w+(?=\()|(?P<end>'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|[\d.\]})])"""
    r"""(?P<gap>\s+(?=['"\[{(]|-?\d))?"""
)


def parsed_cell(value: Any) -> Any:
    """A table's cell holds a list as JSON, or as pandas prints a list or an array. A blank one gives None."""
    if not isinstance(value, str):
        return value
    value = value.strip()
    if value.startswith("["):
        for parse in json.loads, _printed_list:
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(value)
    return value or None


def with_numbers(values: Sequence[Any]) -> list[Any]:
    """A column with its numerals as floats. It may have decimal commas, if they cannot mark thousands."""
    cells = [value for value in values if isinstance(value, str)]
    has_decimal_comma = not any("." in cell for cell in cells) and any(
        "," in cell and not _THOUSANDS.fullmatch(cell) for cell in cells
    )

    def number(cell: str) -> float | str:
        numeral = fold(cell).replace("\N{MINUS SIGN}", "-")
        numeral = numeral.replace(",", ".") if has_decimal_comma else numeral
        return float(numeral) if _NUMBER.fullmatch(numeral) else cell

    return [number(value) if isinstance(value, str) else value for value in values]


def guarded(values: list[Any]) -> list[Any]:
    """With a quote before each formula, so that a spreadsheet shows it and does not run it."""
    return ["'" + value if isinstance(value, str) and FORMULA.match(value) else value for value in values]


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell[1:]) else cell


def _printed_list(text: str) -> Any:
    return ast.literal_eval(_NUMPY_STYLE.sub(lambda m: (m["end"] or "") + ("," if m["gap"] else ""), text))
