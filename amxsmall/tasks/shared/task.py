"""How a task describes itself to `train`, `eval` and `info`, which know none by name.

What a trained model reads from a row and adds to it is for its Predictor to say.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from amxsmall.errors import DataError
from amxsmall.model.folder import Location, Stored
from amxsmall.rows.cells import parsed_cell
from amxsmall.rows.fields import choose_field, field_value, fold, has_field
from amxsmall.rows.options import ReadOptions
from amxsmall.rows.row import Row, split_place
from amxsmall.tasks.shared.estimator import predictor_of, restored
from amxsmall.tasks.shared.inputs import TEXT, Names, Role
from amxsmall.tasks.shared.metrics import Scores

LABEL_FIELDS = ("label", "labels", "category", "intent", "class", "target", "topic", "sentiment", "tags")


@dataclass(frozen=True)
class Fields:
    """Where a row keeps its text and its answer. None is for the reader to find."""

    text: Names = None
    label: str | None = None
    question: str | None = None
    weight: str | None = None  # Rows have weights only where this names a field.


@dataclass(frozen=True)
class Column:
    """One field of some labelled rows: the one that holds their answers."""

    rows: Sequence[Row]
    field: str  # Empty if none was found.
    options: ReadOptions

    @cached_property
    def values(self) -> list[Any]:
        """With the lists in a table's cells unpacked, and None for a blank."""
        return [parsed_cell(field_value(row.fields, self.field)) for row in self.rows]

    @property
    def places(self) -> list[str]:
        return [row.place for row in self.rows]

    @property
    def file(self) -> str:
        return split_place(self.rows[0].place)[0]

    def filled(self, advice: str = "Label or remove") -> list[Any]:
        """The values, none of which may be blank."""
        if blank := [row.place for row, value in zip(self.rows, self.values, strict=True) if value is None]:
            raise DataError(f"{blank[0]}: {self.field!r} is empty. {advice} such rows ({len(blank)} in all).")
        return self.values

    def holds_spans(self) -> bool:
        lists = (value for value in self.values if isinstance(value, list))
        return any(isinstance(item, dict | list | tuple) for items in lists for item in items)

    def is_beside(self, names: Sequence[str]) -> bool:
        """Whether the first row has any of these fields."""
        return any(has_field(self.rows[0].fields, name) for name in names)


class ReportTable(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]  # A float is shown to three decimals, and None as a dash.
    after_training: bool = False  # Whether `train` prints it too, and not only `eval`.


class Task:
    """A subclass sets the attributes, and overrides what is particular to it."""

    model: type[Any]  # The public class, usually an Estimator.
    reads: tuple[Role, ...] = (TEXT,)
    answer_fields: tuple[str, ...] = LABEL_FIELDS  # The usual names, the likeliest first.
    # The scores in the first line of a report, by key and name.
    headline: tuple[tuple[str, str], ...]
    main_score: str  # The key of the one to judge a model by.

    def claims(self, column: Column, named: Fields) -> bool:
        """Whether these rows are for this task, when the user has not said."""
        return not named.label and fold(column.field) == self.answer_fields[0]

    def answer_field(
        self, rows: Sequence[Row], named: str | None, usual: Sequence[str], flag: str | None
    ) -> str:
        return choose_field(rows, named, usual, flag)

    def answers(self, column: Column, inputs: Sequence[Any]) -> list[Any]:
        """Each row's answer, as `fit` and `evaluate` take it. A DataError names the row's place."""
        return column.filled()

    def fit_arguments(self, column: Column) -> dict[str, Any]:
        """What else `fit` can learn from these rows."""
        return {}

    def tables(self, scores: Scores) -> list[ReportTable]:
        """What follows the headline."""
        return []

    def restore(self, stored: Stored, name_or_folder: Location) -> Any:
        """The model that was saved."""
        return restored(self.model, stored)

    def saved_fields(self, model: Any) -> Fields:
        return Fields(model.text_field, model.label_field, model.question_field)

    def options(self, model: Any) -> Sequence[str]:
        """The fields of PredictionOptions that are settings of the model, and so can change its scores."""
        return list(model.get_params())

    def figures(self, model: Any) -> dict[str, Any]:
        """What `info` shows."""
        fields = {f"{role.name}_field": getattr(model, f"{role.name}_field") for role in self.reads}
        return fields | predictor_of(model).figures()


def label_tables(scores: Scores) -> list[ReportTable]:
    """For the scores of labels or of spans."""

    def confusion(row: Scores) -> str:
        return " -> ".join("(none)" if row[key] is None else str(row[key]) for key in ("true", "predicted"))

    by_label = [
        [str(row["label"]), row["precision"], row["recall"], row["f1"], f"{row['support']:,}"]
        for row in scores["labels"]
    ]
    confusions = [[confusion(row), row["count"]] for row in scores["confusions"]]
    coverage = [
        [f"{row['min_confidence']:.4f}", f"{row['coverage']:.1%}", row["accuracy"]]
        for row in scores["coverage"]
    ]
    return [
        ReportTable(["label", "precision", "recall", "F1", "support"], by_label),
        ReportTable(["commonest confusions (true -> predicted)", "count"], confusions),
        ReportTable(["--min-confidence", "coverage", "accuracy"], coverage),
    ]
