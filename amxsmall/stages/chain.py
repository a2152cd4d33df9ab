"""The stages of one run, in order, once the fields that they read and write are settled."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import Any

from amxsmall.errors import DataError, UsageError
from amxsmall.rows.fields import field_value
from amxsmall.rows.row import Row
from amxsmall.stages.filtering import Filter
from amxsmall.stages.prediction import Prediction
from amxsmall.stages.stage import RowBatch, Stage, Tally
from amxsmall.tasks.shared.annotation import FieldKind

CLASH_ADVICE = "rename the added fields with --prefix, or leave it out with --keep"


@dataclass
class Chain:
    stages: list[Stage]
    keep: tuple[str, ...] | None  # The input's fields to write. None is all of them.

    @cached_property
    def added(self) -> dict[str, FieldKind]:
        return {name: kind for stage in self.stages for name, kind in stage.added.items()}

    @property
    def predictions(self) -> list[Prediction]:
        return [stage for stage in self.stages if isinstance(stage, Prediction)]

    @property
    def filtered_on(self) -> list[str]:
        """The input's fields that `--where` names."""
        return [name for stage in self.stages if isinstance(stage, Filter) for name in stage.reads]

    @property
    def edits(self) -> bool:
        return any(stage.edits for stage in self.stages)

    @cached_property
    def reads(self) -> tuple[str, ...] | None:
        """The input's fields that the stages look at. None is all of them."""
        if any(stage.reads is None for stage in self.stages):
            return None
        return tuple(dict.fromkeys(name for stage in self.stages for name in stage.reads or ()))

    @property
    def identity(self) -> dict[str, Any]:
        """As JSON gives it back. Where stages share a key, it holds the value of each."""
        values: dict[str, list[Any]] = {}
        for stage in self.stages:
            for key, value in stage.identity.items():
                if value is not None:
                    values.setdefault(key, []).append(value)
        identity = {key: found[0] if len(found) == 1 else found for key, found in values.items()}
        if len(self.predictions) > 1:
            identity["list of models"] = [stage.title for stage in self.predictions]
        return json.loads(json.dumps(identity | {"--keep": self.keep}))

    def apply(self, batch: RowBatch) -> tuple[RowBatch, list[Tally]]:
        rows, ours = batch.rows, set(self.added)
        if self.keep is None and not ours.isdisjoint(chain.from_iterable(map(attrgetter("fields"), rows))):
            clashing = [at for at in batch.kept if not ours.isdisjoint(rows[at].fields)]
            batch.each(clashing, lambda at: self._reject_clash(rows[at].fields))
        tallies = []
        for stage in self.stages:
            tallies.append(tally := Tally(rows_in=len(batch.kept)))
            batch = stage.apply(batch, tally)
            tally.rows_out = len(batch.kept)
        return batch, tallies

    def narrowed(self, row: Row) -> Row:
        """With only the input's fields that are to be written."""
        if self.keep is None:
            return row
        return Row({name: field_value(row.fields, name) for name in self.keep}, row.place)

    def written(self, batch: RowBatch, at: int) -> dict[str, Any]:
        return self.narrowed(batch.rows[at]).fields | {name: batch.added[name][at] for name in self.added}

    def summary(self, tallies: Sequence[Tally]) -> list[dict[str, Any]]:
        tallies = tallies or [Tally() for _ in self.stages]
        return [stage.summary(tally) for stage, tally in zip(self.stages, tallies, strict=True)]

    def refuse_clash(self, place: str, theirs: Iterable[str]) -> None:
        if clashes := self.added.keys() & theirs:
            raise UsageError(f"{place}: the input already has a field {min(clashes)!r}; {CLASH_ADVICE}.")

    def _reject_clash(self, theirs: Collection[str]) -> None:
        raise DataError(f"the row already has a field {min(self.added.keys() & theirs)!r}; {CLASH_ADVICE}")
