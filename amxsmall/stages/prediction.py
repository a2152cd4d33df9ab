"""The stage that adds one model's fields."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from amxsmall.errors import UsageError
from amxsmall.rows.fields import field_value, whole_characters
from amxsmall.rows.options import MAX_ROW_CHARACTERS
from amxsmall.rows.row import Row
from amxsmall.stages.histogram import Histogram
from amxsmall.stages.models import Model
from amxsmall.stages.stage import RowBatch, Stage, Tally, by_count
from amxsmall.tasks.shared.annotation import (
    OPTION_FLAGS,
    Annotations,
    FieldKind,
    PredictionOptions,
    options_for,
    overriding,
)
from amxsmall.tasks.shared.inputs import InputFields

PREVIEW_ROWS = 1000


@dataclass
class Prediction(Stage):
    model: Model
    name: str | None  # Of the field for its answer.
    inputs: InputFields
    given: Mapping[str, Any]  # The options that the user set.
    prefix: str = ""
    cutoffs: Sequence[float] = ()  # What later stages compare its score with.
    reads_dropped: bool = False  # Dropped rows that are written must be redacted too.

    def __post_init__(self) -> None:
        self.title = next(iter(self.added))

    @cached_property
    def options(self) -> PredictionOptions:
        cutoffs = {"cutoffs": [*self.given.get("cutoffs", ()), *self.cutoffs]} if self.cutoffs else {}
        return options_for(self.model.annotator, {**self.given, **cutoffs})

    @property
    def added(self) -> dict[str, FieldKind]:
        return dict(self._fields.values())

    @property
    def labels(self) -> dict[str, Collection[str]]:
        """What each of its fields of labels or spans can hold, if the model can say."""
        possible = getattr(self.model.annotator, "possible_labels", lambda _: None)(self.options)
        kinds = ("label", "labels", "ranking", "spans")
        return {name: possible for name, kind in self.added.items() if possible and kind in kinds}

    @property
    def reads(self) -> tuple[str, ...]:
        return self.inputs.names

    @property
    def required(self) -> list[tuple[str, str]]:
        """The fields that no row can do without, each after its flag. Of joined texts, any one will do."""
        text, question = self.inputs.text, self.inputs.question_field
        return ([("--text", text[0])] if len(text) == 1 else []) + (
            [("--question-field", question)] if question else []
        )

    @property
    def identity(self) -> dict[str, Any]:
        options = replace(self.model.annotator.defaults, **overriding(self.given)).changed()
        text = self.inputs.text
        identity = {
            "model": self.model.fingerprint,
            "--text": text[0] if len(text) == 1 else text,
            "--question": self.inputs.question,
            "--question-field": self.inputs.question_field,
            **{OPTION_FLAGS.get(name, name): value for name, value in options.items()},
        }
        return {f"{key} for {self.name}" if self.name else key: value for key, value in identity.items()}

    def preview(self, sample: Sequence[Row]) -> None:
        """Let the model warn of these rows once, before each worker has a copy of it."""
        if preview := getattr(self.model.annotator, "preview", None):
            batch = RowBatch(sample[:PREVIEW_ROWS])
            preview(
                self._read(batch, batch.kept)[1], f"the model {self.name!r}" if self.name else "the model"
            )

    def apply(self, batch: RowBatch, tally: Tally) -> RowBatch:
        positions = batch.kept
        if self.reads_dropped:
            positions = sorted(positions + [at for at in batch.dropped if self._has_text(batch, at)])
        positions, inputs = self._read(batch, positions)
        found = self.model.annotator.annotate(inputs, self.options) if inputs else Annotations({}, 0)
        for own_name, (name, kind) in self._fields.items():
            values = found.columns[own_name] if inputs else []
            batch.add(name, positions, values)
            if kind == "score":
                tally.histograms[name] = Histogram.of(values)
        tally.rows_read, tally.tokens = len(inputs), found.tokens
        tally.skipped_network, tally.label_counts = found.skipped_network, found.label_counts
        return batch

    def summary(self, tally: Tally) -> dict[str, Any]:
        return super().summary(tally) | {
            "precision": self.options.precision,
            "tokens": tally.tokens,
            "skipped_network": tally.skipped_network / max(tally.rows_read, 1),
            "label_counts": by_count(tally.label_counts),
            "scores": {name: found.figures() for name, found in tally.histograms.items() if found.counts},
        }

    @cached_property
    def _fields(self) -> dict[str, tuple[str, FieldKind]]:
        """The written name and the kind of each of the model's fields."""
        try:
            kinds = self.model.annotator.output_fields(self.options)
        except UsageError as error:
            raise UsageError(f"{self.name}: {error}" if self.name else str(error)) from None
        answer, *others = kinds
        names = [self.name, *(f"{self.name}_{name}" for name in others)] if self.name else [answer, *others]
        return {own: (self.prefix + name, kinds[own]) for own, name in zip(kinds, names, strict=True)}

    def _read(self, batch: RowBatch, positions: list[int]) -> tuple[list[int], list[Any]]:
        """The positions that have an input, and their inputs. The others are rejected."""
        rows = batch.rows
        if len(self.reads) == 1 and not self.inputs.question:
            # Usually every row has plain text under the very name, and that can be checked all at once.
            name = self.reads[0]
            texts: list[Any] = [rows[at].fields.get(name) for at in positions]
            if set(map(type, texts)) == {str} and max(map(len, texts)) <= MAX_ROW_CHARACTERS:
                is_ascii = all(map(str.isascii, texts))
                return positions, texts if is_ascii else list(map(whole_characters, texts))
        inputs = batch.each(positions, lambda at: self.inputs.read(rows[at].fields))
        return list(inputs), list(inputs.values())

    def _has_text(self, batch: RowBatch, at: int) -> bool:
        return any(field_value(batch.rows[at].fields, name) is not None for name in self.inputs.text)
