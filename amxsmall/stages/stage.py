"""A stage takes a batch of rows and returns it, with fields added, rows dropped or text changed."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar, cast

from amxsmall.errors import DataError
from amxsmall.rows.fields import field_value
from amxsmall.rows.row import Reject, Row
from amxsmall.stages.histogram import Histogram
from amxsmall.tasks.shared.annotation import FieldKind

T = TypeVar("T")


class RowBatch:
    """Rows stay at their positions, and each position is in one of `kept`, `dropped` and `rejects`."""

    def __init__(self, rows: Sequence[Row | Reject]) -> None:
        self.rows = cast(list[Row], list(rows))
        self.rejects: dict[int, Reject] = {}
        self.kept = list(range(len(rows)))
        if Reject in map(type, rows):
            self.rejects = {at: row for at, row in enumerate(rows) if isinstance(row, Reject)}
            self.rows = [row if isinstance(row, Row) else Row({}, row.place) for row in rows]
            self.kept = [at for at in self.kept if at not in self.rejects]
        self.dropped: list[int] = []
        self.added: dict[str, list[Any]] = {}  # A value for each position; None where no model read the row.

    def value(self, at: int, name: str) -> Any:
        return self.added[name][at] if name in self.added else field_value(self.rows[at].fields, name)

    def values(self, positions: Iterable[int], name: str) -> list[Any]:
        if name in self.added:
            return list(map(self.added[name].__getitem__, positions))
        return [field_value(self.rows[at].fields, name) for at in positions]

    def add(self, name: str, positions: Iterable[int], values: Sequence[Any]) -> None:
        if len(values) == len(self.rows):
            self.added[name] = list(values)
            return
        column = self.added[name] = [None] * len(self.rows)
        for at, value in zip(positions, values, strict=True):
            column[at] = value

    def each(self, positions: Iterable[int], function: Callable[[int], T]) -> dict[int, T]:
        """`function` of each position. A row for which it raises DataError is rejected, and left out."""
        found, before = {}, len(self.rejects)
        for at in positions:
            try:
                found[at] = function(at)
            except DataError as error:
                self.rejects[at] = Reject(self.rows[at].place, str(error))
        if len(self.rejects) > before:
            self.kept = [at for at in self.kept if at not in self.rejects]
            self.dropped = [at for at in self.dropped if at not in self.rejects]
        return found


@dataclass
class Tally:
    """What one stage did. Tallies add up to the same however the rows were batched."""

    rows_in: int = 0
    rows_out: int = 0
    rows_read: int = 0  # By a model.
    tokens: int = 0
    skipped_network: int = 0
    label_counts: Counter[str] = field(default_factory=Counter)
    histograms: dict[str, Histogram] = field(default_factory=dict)

    def add(self, other: "Tally") -> None:
        self.rows_in += other.rows_in
        self.rows_out += other.rows_out
        self.rows_read += other.rows_read
        self.tokens += other.tokens
        self.skipped_network += other.skipped_network
        self.label_counts.update(other.label_counts)
        for name, histogram in other.histograms.items():
            self.histograms.setdefault(name, Histogram()).add(histogram)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        histograms = {name: Histogram(**parts) for name, parts in stored["histograms"].items()}
        return replace(cls(**stored), label_counts=Counter(stored["label_counts"]), histograms=histograms)


class Stage(ABC):
    title: str  # What the summary calls it.
    edits = False  # Whether it changes the input's own fields, so that no writer may copy them.

    @property
    def added(self) -> Mapping[str, FieldKind]:
        """The fields that it adds."""
        return {}

    @property
    def reads(self) -> Sequence[str] | None:
        """The input's fields that it looks at. None is all of them."""
        return ()

    @property
    @abstractmethod
    def identity(self) -> Mapping[str, Any]:
        """All that shapes its result, as JSON, under names by which a message can point to a difference."""

    @abstractmethod
    def apply(self, batch: RowBatch, tally: Tally) -> RowBatch:
        """No row's result depends on the other rows."""

    def summary(self, tally: Tally) -> dict[str, Any]:
        return {"stage": self.title, "rows_in": tally.rows_in, "rows_out": tally.rows_out}


def by_count(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))
