"""What a worker does: parse some blocks, annotate their texts, and encode the rows again."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from amxsmall.corpus.inputs import Piece
from amxsmall.corpus.settings import Model
from amxsmall.errors import DataError
from amxsmall.rows.fields import field_value, text_of
from amxsmall.rows.row import Reject, Row
from amxsmall.rows.writer import OutputFormat
from amxsmall.tasks.answering.questions import Pair, checked_question
from amxsmall.tasks.shared.annotation import Annotations, PredictionOptions

CLASH_ADVICE = "rename the added fields with --prefix, or leave it out with --keep"


@dataclass
class Totals:
    rows: int = 0
    rejected: int = 0
    tokens: int = 0
    skipped_network: int = 0
    label_counts: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Totals") -> None:
        self.rows += other.rows
        self.rejected += other.rejected
        self.tokens += other.tokens
        self.skipped_network += other.skipped_network
        self.label_counts.update(other.label_counts)


@dataclass
class Step:
    """A piece of input, and how it is to be written."""

    piece: Piece
    format: OutputFormat
    columns: tuple[str, ...] | None
    output: int
    position: tuple[int, int]  # Of the step after this one: an input, and how many of its pieces are done.
    bytes_read: int


@dataclass
class Result:
    encoded: list[tuple[int, bytes]]  # For each step, its output and what to append to it.
    rejects: list[Reject]
    totals: Totals
    backend: str
    position: tuple[int, int]
    bytes_read: int


@dataclass(frozen=True)
class Job:
    """All that the tasks of a run have in common. Each worker receives it once."""

    model: Model
    options: PredictionOptions
    text_field: str
    prefix: str
    added: dict[str, str]  # The kind of each added field, by its name with the prefix.
    keep: tuple[str, ...] | None
    question: str | None = None  # A model that answers questions gets one of these two.
    question_field: str | None = None

    def run(self, steps: Sequence[Step]) -> Result:
        texts: list[Any] = []
        rejects: list[Reject] = []
        rows_of_steps = [self._accept(step, texts, rejects) for step in steps]
        found = self.model.annotator.annotate(texts, self.options) if texts else Annotations({}, 0)

        encoded, start = [], 0
        for step, rows in zip(steps, rows_of_steps, strict=True):
            added = {
                name: found.columns.get(name.removeprefix(self.prefix), [])[start : start + len(rows)]
                for name in self.added
            }
            encoded.append((step.output, self._encode(step, rows, added)))
            start += len(rows)
        totals = Totals(len(texts), len(rejects), found.tokens, found.skipped_network, found.label_counts)
        return Result(
            encoded, rejects, totals, self.model.backend(), steps[-1].position, steps[-1].bytes_read
        )

    def survey(self, pieces: Sequence[Piece]) -> list[str]:
        """The names of the fields in these pieces, in order of appearance."""
        rows = (row for piece in pieces for row in piece.rows() if isinstance(row, Row))
        return list(dict.fromkeys(name for row in rows for name in row.fields))

    def _accept(self, step: Step, texts: list[Any], rejects: list[Reject]) -> list[Row]:
        """The step's good rows. Their texts go to `texts`, and the other rows to `rejects`."""
        # Fields that nobody has seen yet can turn up in JSON, and must neither vanish nor hide ours.
        is_open = self.keep is None and step.piece.block.layout.columns is None
        header = None if step.columns is None else set(step.columns)
        rows = []
        for row in step.piece.rows():
            if isinstance(row, Reject):
                rejects.append(row)
                continue
            try:
                if is_open:
                    self._check_fields(row.fields, header)
                texts.append(self._input(row.fields))
                rows.append(row)
            except DataError as error:
                rejects.append(Reject(row.place, str(error)))
        return rows

    def _input(self, fields: dict[str, Any]) -> str | Pair:
        text = text_of(fields, self.text_field)
        if self.question_field:
            return text, checked_question(text_of(fields, self.question_field))
        return (text, self.question) if self.question else text

    def _check_fields(self, fields: dict[str, Any], header: set[str] | None) -> None:
        for name in self.added:
            if name in fields:
                raise DataError(f"the row already has a field {name!r}; {CLASH_ADVICE}")
        if header is not None and not header.issuperset(fields):
            late = min(fields.keys() - header)
            raise DataError(f"the field {late!r} is not in the header; list the columns with --keep")

    def _encode(self, step: Step, rows: list[Row], added: dict[str, list[Any]]) -> bytes:
        if self.keep is not None:
            rows = [
                Row({name: field_value(row.fields, name) for name in self.keep}, row.place) for row in rows
            ]
        if step.format.name != "parquet":
            return step.format.encode(rows, step.columns or (), added)
        from amxsmall.rows.parquet_writer import spool_block

        return spool_block(step.piece.block, rows, step.columns, added, self.added)
