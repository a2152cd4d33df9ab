"""Labels as files hold them: names, class numbers, joined lists, and multi-hot columns."""

import logging
import shlex
from collections.abc import Sequence
from numbers import Real
from typing import Any

from amxsmall.errors import DataError
from amxsmall.rows.cells import parsed_cell
from amxsmall.rows.fields import choose_field, field_value, fold
from amxsmall.rows.options import ReadOptions
from amxsmall.rows.parquet import class_names
from amxsmall.rows.paths import FileName
from amxsmall.rows.row import Row, split_place

log = logging.getLogger(__name__)

_BITS: dict[float | str, bool] = {1: True, 0: False, "true": True, "false": False}


def one_or_list(names: Any) -> Any:
    """So that rows which each have one label train a classifier of one label."""
    return names[0] if isinstance(names, list) and len(names) == 1 else names


def as_label_names(rows: Sequence[Row], values: list[Any], field: str, options: ReadOptions) -> list[Any]:
    """A value that needs no change is handed back as it is."""
    values = _from_objects(values)
    if (mark := options.label_separator) not in (None, "none"):
        values = [value if isinstance(value, list) else _split(value, mark) for value in values]
    if not (names := options.label_names):
        if stored := stored_names(rows[0], field):
            flag = shlex.quote(",".join(stored))
            log.info("The labels are numbers. --label-names %s gives them their names.", flag)
        return values
    if all(
        isinstance(bits, list) and len(bits) == len(names) and None not in map(_bit, bits) for bits in values
    ):
        return [one_or_list([x for x, bit in zip(names, bits, strict=True) if _bit(bit)]) for bits in values]
    return [named(value, names, row.place) for row, value in zip(rows, values, strict=True)]


def unjoined(labels: list[str | list[str]]) -> list[str | list[str]]:
    """Where `a` and `b` are labels too, split `a#b`, which is how doccano writes two labels in a table.

    With any other separator, as in `a, b`, it only warns, since that may be one label's name.
    """
    names = dict.fromkeys(name for row in labels for name in ([row] if isinstance(row, str) else row))
    for mark in "#,;|/+":
        parts_of = {name: {part.strip(" '\"[](){}") for part in name.split(mark)} - {""} for name in names}
        alone = {part for parts in parts_of.values() if len(parts) == 1 for part in parts}
        if not (joined := [name for name, parts in parts_of.items() if len(parts) > 1 and parts <= alone]):
            continue
        if mark == "#":
            log.info(
                "%r and its like are several labels; --label-separator none keeps them whole.", joined[0]
            )
            return [_split(row, mark) if isinstance(row, str) else row for row in labels]
        advice = f"--label-separator {mark!r} makes several of it"
        log.warning("%r counts as one label (%d like this). %s.", joined[0], len(joined), advice)
    return labels


def named(value: Any, names: Sequence[str], place: str) -> Any:
    """A number, or a list of them, as names."""
    if isinstance(value, list):
        return [named(item, names, place) for item in value]
    if value is None:
        return None
    if not (number := str(value).removesuffix(".0")).isdecimal() or int(number) >= len(names):
        raise DataError(f"{place}: there are names for 0 to {len(names) - 1}, but none for {value!r:.40}.")
    return names[int(number)]


def stored_names(row: Row, field: str) -> list[str] | None:
    file, _ = split_place(row.place)
    return class_names(file, field) if FileName.of(file).format == "parquet" else None


def gather_columns(rows: Sequence[Row], columns: Sequence[str] | None, weight: str | None = None) -> None:
    """Give each row a `label`, from a column of 0 or 1 for each. Without `columns`, from all but `weight`."""
    if columns:
        columns = [choose_field(rows, name, (), "--label-columns") for name in columns]
    else:
        columns = [
            name for name in rows[0].fields if _are_mostly_bits([row.fields.get(name) for row in rows])
        ]
        columns = [name for name in columns if not weight or fold(name) != fold(weight)]
        if len(columns) < 2:
            return
        log.info("The labels are the columns %s; --label-columns chooses others.", ", ".join(columns))
    for row in rows:
        cells = {name: field_value(row.fields, name) for name in columns}
        # In a sheet, the cell of a label that does not apply is often left blank.
        if wrong := [name for name, cell in cells.items() if cell not in (None, "") and _bit(cell) is None]:
            found = f"{wrong[0]!r} must be 0 or 1, not {cells[wrong[0]]!r:.40}"
            raise DataError(
                f"{row.place}: {found}. If it is no label, name those that are with --label-columns."
            )
        row.fields["label"] = one_or_list([name for name, cell in cells.items() if _bit(cell)])


def _from_objects(values: list[Any]) -> list[Any]:
    """spaCy's `cats`, which has a number from 0 to 1 for each label, or Label Studio's `choices`."""
    found = [one_or_list(parsed_cell(f"[{x}]")) if isinstance(x, str) and x[0] == "{" else x for x in values]
    if all(
        isinstance(cats, dict) and all(map(_is_share, cats.values())) for cats in found if cats is not None
    ):
        return [None if cats is None else _likely(cats) for cats in found]
    return [
        one_or_list(inner["choices"]) if isinstance(inner, dict) and "choices" in inner else value
        for inner, value in zip(found, values, strict=True)
    ]


def _likely(cats: dict[str, Any]) -> Any:
    return one_or_list([name for name, share in cats.items() if (share or 0) >= 0.5])


def _is_share(value: Any) -> bool:
    """Parquet gives every row every label, with a null where it had none."""
    return value is None or (isinstance(value, Real) and 0 <= float(value) <= 1)


def _split(value: Any, mark: Any) -> list[str]:
    return [] if value is None else [name for name in map(str.strip, str(value).split(mark)) if name]


def _are_mostly_bits(column: list[Any]) -> bool:
    """A majority is enough, so that one bad cell gives an error and does not drop the whole column."""
    filled = [cell for cell in column if cell not in (None, "")]
    return 2 * sum(_bit(cell) is not None for cell in filled) > len(filled)


def _bit(value: Any) -> bool | None:
    try:
        return _BITS.get(float(value))
    except (TypeError, ValueError, OverflowError):
        return _BITS.get(str(value).strip().lower())
