"""From what a file holds in its label field to labels, with a word about what looks like a slip."""

import json
import logging
import re
from collections import Counter
from collections.abc import Sequence
from numbers import Number
from typing import Any

from amxsmall.errors import DataError
from amxsmall.rows.cells import unguarded
from amxsmall.rows.fields import whole_characters
from amxsmall.tasks.classification.labels import are_flags
from amxsmall.tasks.shared.spellings import warn_of_twins

log = logging.getLogger(__name__)

LIST_ADVICE = 'Write several labels as ["a", "b"].'
MANY_LONE_LABELS = 50


def read_labels(values: Sequence[Any], places: Sequence[str], field: str) -> list[str | list[str]]:
    """From unpacked values. Always text, so that 1 in a JSON file and 1 in a CSV file are one label."""
    if are_flags(values):
        raise DataError(f"{places[0]}: {field!r} holds a 0 or 1 for every label. {LIST_ADVICE}")
    has_lists = any(isinstance(value, list) for value in values)
    labels: list[str | list[str]] = []
    for value, place in zip(values, places, strict=True):
        if isinstance(value, list):
            labels.append([_name(item, place) for item in value])
            continue
        name = _name(value, place)
        if has_lists and name.startswith("["):
            raise DataError(f"{place}: other rows hold lists, but {name!r:.40} is not one. {LIST_ADVICE}")
        labels.append(unguarded(name) if field.endswith("predicted_label") else name)

    counts = Counter(name for row in labels for name in ([row] if isinstance(row, str) else row))
    warn_of_twins(counts)
    _warn_of_joined(counts)
    lone = sum(count == 1 for count in counts.values())
    if lone > max(MANY_LONE_LABELS, len(labels) / 2):
        log.warning("%d labels occur only once. Check that %r is the label field.", lone, field)
    return labels


def _name(value: Any, place: str) -> str:
    if isinstance(value, str) and value.strip():
        return whole_characters(value.strip())
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, Number) and value == value:
        return str(value).removesuffix(".0")
    raise DataError(f"{place}: a label must be text or a number, not {value!r:.40}.")


def _warn_of_joined(counts: Counter[str]) -> None:
    """`a, b` may be one label's name, so it is never split. It is suspect if `a` and `b` are labels too."""
    parts_of = {name: set(re.split(r"[,;|]", name)) for name in counts}
    parts_of = {name: {part.strip(" '\"[](){}") for part in parts} - {""} for name, parts in parts_of.items()}
    alone = {part for parts in parts_of.values() if len(parts) == 1 for part in parts}
    if joined := [name for name, parts in parts_of.items() if len(parts) > 1 and parts <= alone]:
        log.warning("%r counts as one label (%d like this). %s", joined[0], len(joined), LIST_ADVICE)
