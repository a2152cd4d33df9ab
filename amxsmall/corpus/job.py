"""What a worker does with some blocks: parse them, apply the stages, and encode the rows again."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate, chain, pairwise
from typing import Any, Self

from amxsmall.corpus.inputs import Piece
from amxsmall.corpus.outputs import Target
from amxsmall.corpus.partitions import folder_for, folder_frame
from amxsmall.errors import DataError
from amxsmall.rows.row import Reject, Row
from amxsmall.rows.writer import as_text
from amxsmall.stages.chain import Chain
from amxsmall.stages.stage import RowBatch, Tally

SAMPLE_ROWS = 3
SAMPLE_CHARACTERS = 80


@dataclass
class Totals:
    rows: int = 0  # Those that were kept.
    rejected: int = 0
    dropped: int = 0
    tallies: list[Tally] = field(default_factory=list)  # One for each stage.
    samples: list[dict[str, Any]] = field(default_factory=list)  # The first rows kept, shortened.

    @property
    def tokens(self) -> int:
        return sum(tally.tokens for tally in self.tallies)

    @property
    def skipped_network(self) -> int:
        return sum(tally.skipped_network for tally in self.tallies)

    @property
    def label_counts(self) -> Counter[str]:
        """Of all the models together."""
        return sum((tally.label_counts for tally in self.tallies if tally.rows_read), Counter())

    def add(self, other: "Totals") -> None:
        self.rows += other.rows
        self.rejected += other.rejected
        self.dropped += other.dropped
        self.tallies += [Tally() for _ in other.tallies[len(self.tallies) :]]
        for ours, theirs in zip(self.tallies, other.tallies, strict=False):
            ours.add(theirs)
        self.samples = (self.samples + other.samples)[:SAMPLE_ROWS]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return replace(cls(**stored), tallies=list(map(Tally.from_json, stored["tallies"])))


@dataclass
class Step:
    """A piece of input, and how it is to be written."""

    piece: Piece
    kept: Target
    dropped: Target | None
    unit: int
    output: int  # Within the unit, as are the next two.
    position: tuple[int, int]  # Of the step after this one: an input, and how many of its pieces are done.
    bytes_read: int


@dataclass
class Result:
    encoded: list[tuple[int, bytes, bytes]]  # For each step: its output, its kept and its dropped rows.
    rejects: list[Reject]
    totals: Totals
    backend: str
    unit: int
    position: tuple[int, int]
    bytes_read: int


@dataclass(frozen=True)
class Job:
    """All that the tasks of a run have in common. Each worker receives it once."""

    chain: Chain
    split_by: str | None = None
    strict: bool = False

    @cached_property
    def named_fields(self) -> list[str] | None:
        """The input's fields that a stage or a flag asks for. None is all of them."""
        if self.chain.reads is None:
            return None
        return [*self.chain.reads, *(self.chain.keep or ()), *filter(None, [self.split_by])]

    def run(self, steps: Sequence[Step]) -> Result:
        rows_of_steps = [step.piece.rows(self._fields_to_parse(step)) for step in steps]
        spans = list(pairwise(accumulate(map(len, rows_of_steps), initial=0)))
        batch = RowBatch(list(chain.from_iterable(rows_of_steps)))
        batch, tallies = self.chain.apply(batch)

        encoded = []
        for step, span in zip(steps, spans, strict=True):
            kept = self._encode(step, step.kept, batch, _within(batch.kept, *span), span)
            dropped = step.dropped and self._encode(
                step, step.dropped, batch, _within(batch.dropped, *span), span
            )
            encoded.append((step.output, kept, dropped or b""))
        rejects = [batch.rejects[at] for at in sorted(batch.rejects)]
        if rejects and self.strict:
            raise DataError(f"{rejects[0].place}: {rejects[0].reason}.")
        samples = [self._sample(batch, at) for at in batch.kept[:SAMPLE_ROWS]]
        totals = Totals(len(batch.kept), len(rejects), len(batch.dropped), tallies, samples)
        backend, last = self.chain.predictions[0].model.backend(), steps[-1]
        return Result(encoded, rejects, totals, backend, last.unit, last.position, last.bytes_read)

    def survey(self, pieces: Sequence[Piece]) -> list[str]:
        """The names of the fields in these pieces, in order of appearance."""
        rows = (row for piece in pieces for row in piece.rows() if isinstance(row, Row))
        return list(dict.fromkeys(name for row in rows for name in row.fields))

    def _fields_to_parse(self, step: Step) -> list[str] | None:
        """From Parquet to Parquet, the other columns never become Python's values."""
        are_copied = all(target.format.name == "parquet" for target in (step.kept, step.dropped) if target)
        return self.named_fields if are_copied or self.chain.keep is not None else None

    def _encode(
        self, step: Step, target: Target, batch: RowBatch, positions: list[int], span: tuple[int, int]
    ) -> bytes:
        """The rows at `positions`, but for any that the target cannot hold, which are rejected."""
        is_parquet = target.format.name == "parquet"
        if target.format.is_table and self.chain.keep is None and step.piece.block.layout.columns is None:
            header = frozenset(target.columns or ())
            positions = list(batch.each(positions, lambda at: _check_header(batch.rows[at].fields, header)))
        folders = None
        if name := target.split_by:
            # Parquet has the value only in the folder's name.
            folders = batch.each(
                positions, lambda at: folder_for(name, batch.value(at, name), must_be_whole=is_parquet)
            )
            positions = list(folders)
        if is_parquet:
            return self._spool(step, target, batch, positions, span, folders)
        encode = partial(self._lines, target, batch)
        if folders is None:
            return encode(positions) if positions else b""
        groups = defaultdict(list)
        for at, folder in folders.items():
            groups[folder].append(at)
        return b"".join(folder_frame(folder, encode(group)) for folder, group in groups.items())

    def _lines(self, target: Target, batch: RowBatch, positions: list[int]) -> bytes:
        rows, added = self._selected(batch, positions)
        return target.format.encode(rows, target.columns or (), added)

    def _spool(
        self,
        step: Step,
        target: Target,
        batch: RowBatch,
        positions: list[int],
        span: tuple[int, int],
        folders: Mapping[int, str] | None,
    ) -> bytes:
        from amxsmall.rows.parquet_writer import FOLDER_COLUMN, block_table, spooled

        block = step.piece.block
        # With no row to write, the others still tell the columns, so that an empty file has them too.
        rows, added = self._selected(
            batch, positions or [at for at in range(*span) if at not in batch.rejects]
        )
        table = block_table(block, rows, target.columns, added, self.chain.added, is_edited=self.chain.edits)
        if not positions:
            table = table.schema.empty_table()
        elif folders is not None:
            table = table.append_column(FOLDER_COLUMN, [list(folders.values())])
        # Arrow refuses a file that has a column which its folders give as well.
        in_path = getattr(block.layout, "partitions", {}).keys() & target.partition_columns
        return spooled(table.drop_columns(list(in_path.intersection(table.column_names))))

    def _selected(self, batch: RowBatch, positions: list[int]) -> tuple[list[Row], dict[str, list[Any]]]:
        rows, added = batch.rows, batch.added
        if len(positions) < len(rows):
            rows = [rows[at] for at in positions]
            added = {name: [values[at] for at in positions] for name, values in added.items()}
        return rows if self.chain.keep is None else list(map(self.chain.narrowed, rows)), added

    def _sample(self, batch: RowBatch, at: int) -> dict[str, Any]:
        """A row for the summary. It must show nothing that --keep or --redact took from the output."""
        theirs = self.chain.predictions[0].inputs.text if self.chain.keep is None else self.chain.keep
        values = {name: batch.value(at, name) for name in (*theirs, *self.chain.added)}
        for name, kind in self.chain.added.items():
            if kind in ("spans", "words", "ranking") and values[name]:
                values[name] = "; ".join(map(_in_brief, values[name]))
        return {name: _shortened(value) for name, value in values.items()}


def _within(positions: list[int], start: int, stop: int) -> list[int]:
    return positions[bisect_left(positions, start) : bisect_left(positions, stop)]


def _check_header(fields: Mapping[str, Any], header: frozenset[str]) -> None:
    """Fields that nobody has seen yet can turn up in JSON, and must not vanish."""
    if not header.issuperset(fields):
        late = min(fields.keys() - header)
        raise DataError(f"the field {late!r} is not in the header; list the columns with --keep")


def _in_brief(item: Mapping[str, Any]) -> str:
    """A span, a word or a ranked label, without its numbers."""
    return ": ".join(item[key] for key in ("label", "text") if item.get(key))


def _shortened(value: Any) -> Any:
    if value is None or (isinstance(value, int | float) and abs(value) < math.inf):
        return value
    text = as_text(value)
    return text if len(text) <= SAMPLE_CHARACTERS else text[: SAMPLE_CHARACTERS - 3] + "..."
