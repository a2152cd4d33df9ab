"""What a table's cell holds besides plain text: a list, or a quote that guards a formula."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

# What a spreadsheet would take for a formula. A plain number such as -1 is harmless.
FORMULA = re.compile(r"(?![-+][\d.]+\Z)(\s*[-+=@]|[\t\r])")

# NumPy prints ['a' 'b'], which Python would read as ['ab'], and its scalars as np.int64(3).
_NUMPY_STYLE = re.compile(
    r"""np\.\w+(?=\()|(?P<end>'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|[\d.\]})])"""
    r"""(?P<gap>\s+(?=['"\[{(]|-?\d))?"""
)


def unpacked(value: Any) -> Any:
    """A table's cell holds a list as JSON, or as pandas prints a list or an array. A blank one gives None."""
    if not isinstance(value, str):
        return value
    value = value.strip()
    if value.startswith("["):
        for parse in json.loads, _printed_list:
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(value)
    return value or None


def guarded(values: list[Any]) -> list[Any]:
    """With a quote before each formula, so that a spreadsheet shows it and does not run it."""
    return ["'" + value if isinstance(value, str) and FORMULA.match(value) else value for value in values]


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell[1:]) else cell


def _printed_list(text: str) -> Any:
    return ast.literal_eval(_NUMPY_STYLE.sub(lambda m: (m["end"] or "") + ("," if m["gap"] else ""), text))
