"""Classification for `train` and `eval`: how files hold labels, with warnings of likely mistakes."""

import json
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from numbers import Number
from typing import Any

from amxsmall.errors import DataError
from amxsmall.rows.cells import parsed_cell, unguarded
from amxsmall.rows.fields import field_value, whole_characters
from amxsmall.rows.labelled.compact import PackedProbabilities, as_dictionary
from amxsmall.rows.labelled.labels import unjoined
from amxsmall.tasks.classification.classifier import Classifier
from amxsmall.tasks.classification.labels import are_flags
from amxsmall.tasks.classification.soft_labels import checked_probabilities
from amxsmall.tasks.shared.metrics import Scores
from amxsmall.tasks.shared.spellings import warn_of_near_duplicates
from amxsmall.tasks.shared.task import Column, ReportTable, Task, label_tables

log = logging.getLogger(__name__)

LIST_ADVICE = 'Write several labels as ["a", "b"].'
MANY_LONE_LABELS = 50


class Classification(Task):
    model = Classifier
    main_score = "accuracy"
    headline = (
        ("accuracy", "accuracy"),
        ("macro_f1", "macro F1"),
        ("calibration_error", "calibration error"),
    )

    def answers(self, column: Column, inputs: Sequence[Any]) -> list[Any]:
        if column.holds_spans():
            raise DataError(f"{column.file}: {column.field!r} holds spans, but the model is a classifier.")
        return read_labels(column.filled(), column.places, column.field, column.options.label_separator)

    def fit_arguments(self, column: Column) -> dict[str, Any]:
        """Other tools keep other things under `probabilities`, so what is not a teacher's stops nothing."""
        rows: list[Mapping[str, float] | None] = [None] * len(column.rows)
        faults = []
        for number, row in enumerate(column.rows):
            try:
                rows[number] = _probabilities(field_value(row.fields, "probabilities"), row.place)
            except DataError as error:
                faults.append(error)
        if faults:
            log.warning("%s Rows like this, whose probabilities are not used: %d.", faults[0], len(faults))
        return {"probabilities": rows} if any(rows) else {}

    def tables(self, scores: Scores) -> list[ReportTable]:
        return label_tables(scores)


def read_labels(
    values: Sequence[Any], places: Sequence[str], field: str, separator: str | None = None
) -> list[str | list[str]]:
    """From unpacked values. Always text, so that 1 in a JSON file and 1 in a CSV file are one label."""
    if are_flags(values):
        raise DataError(
            f"{places[0]}: {field!r} holds a 0 or 1 for every label. Name them with --label-names."
        )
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

    labels = labels if separator else unjoined(labels)
    counts = Counter(name for row in labels for name in ([row] if isinstance(row, str) else row))
    warn_of_near_duplicates(counts)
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


def _probabilities(value: Any, place: str) -> Mapping[str, float] | None:
    """From an object, a cell that holds one, or Parquet's struct or map."""
    if isinstance(value, PackedProbabilities):
        if _are_plain(value.names):
            return value
        value = dict(value)
    if isinstance(value, str) and isinstance(items := parsed_cell(f"[{value}]"), list) and len(items) == 1:
        value = items[0]
    if (chances := as_dictionary(value)) is not None:
        value = {_name(name, place): p for name, p in chances.items()}
    return None if value in (None, "") else PackedProbabilities.of(dict(checked_probabilities(value, place)))


@lru_cache(1024)
def _are_plain(names: tuple[Any, ...]) -> bool:
    return all(isinstance(name, str) and name and whole_characters(name.strip()) == name for name in names)
