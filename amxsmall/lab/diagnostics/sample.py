"""The text that a model is examined on: the start of a file, and of each of its documents."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

import numpy as np

from amxsmall.errors import DataError
from amxsmall.model.chunks import OWNED, batch_by_size
from amxsmall.model.folder import Stored
from amxsmall.model.language import TASK
from amxsmall.model.network import Batch
from amxsmall.model.scoring import BATCH_TOKENS
from amxsmall.rows.fields import PASSAGE_FIELDS, TEXT_FIELDS, choose_field, text_of, tried_first
from amxsmall.rows.options import ReadOptions
from amxsmall.rows.reader import Reject, Row, read_rows

log = logging.getLogger(__name__)

PROSE = Path(__file__).parents[2] / "samples" / "prose.jsonl"
_FIELDS = (*TEXT_FIELDS, "instruction", "prompt", *PASSAGE_FIELDS)
_FIRST_ROWS = 100  # They settle the field.
_REJECTS_NAMED = 5


@dataclass
class Sample:
    model: Stored
    documents: list[np.ndarray] = field(default_factory=list)  # Token ids, behind a start marker.
    features: list[np.ndarray] = field(default_factory=list)
    tokens: int = 0  # Without the markers.
    cut: int = 0  # Documents that were longer than `longest_document`.
    rejects: list[Reject] = field(default_factory=list)
    whole_file: bool = True

    def add(self, text: str) -> None:
        tokens, longest = self.model.tokenizer.encode([text]), longest_document(self.model)
        if text.strip() and len(tokens.ids):
            self.documents.append(np.append(self.model.tokenizer.start_id, tokens.ids[:longest]))
            self.features.append(np.append(0, tokens.features[:longest]))
            self.tokens += min(len(tokens.ids), longest)
            self.cut += len(tokens.ids) > longest

    def batches(self) -> Iterator[Batch]:
        for run in batch_by_size(np.array([len(document) for document in self.documents]), BATCH_TOKENS):
            batch = Batch.from_ids([self.documents[number] for number in run])
            if self.model.task != TASK:  # Language models are trained without them.
                batch.features_T = np.concatenate([self.features[number] for number in run])
            yield batch


def longest_document(model: Stored) -> int:
    """A task model never reads more than a chunk. Otherwise, short enough for a sample to hold many."""
    if model.task != TASK:
        return OWNED
    return max(512, 4 * model.config.experts.block if model.config.experts else 0) - 1


def read_sample(model: Stored, file: str, options: ReadOptions, text: str | None, tokens: int) -> Sample:
    """Rows from the top, until they hold `tokens`. `text` names their field."""
    sample, rows = Sample(model), read_rows([file], options)
    first = list(islice(rows, _FIRST_ROWS))
    if not (sound := [row for row in first if isinstance(row, Row)]):
        bad = next((row for row in first if isinstance(row, Reject)), Reject(file, "no rows."))
        raise DataError(f"{bad.place}: {bad.reason}")
    name = choose_field(sound, text, tried_first(model.details.get("text_field"), _FIELDS), "--text")
    for number, row in enumerate(chain(first, rows)):
        # The second bound ends the reading of a huge file of useless rows.
        if sample.tokens >= tokens or number >= tokens + _FIRST_ROWS:
            sample.whole_file = False
            break
        if isinstance(row, Reject):
            sample.rejects.append(row)
            continue
        try:
            sample.add(text_of(row.fields, name))
        except DataError as error:
            sample.rejects.append(Reject(row.place, str(error)))
    for reject in sample.rejects[:_REJECTS_NAMED]:
        log.warning("Left out %s: %s", reject.place, reject.reason)
    if not sample.documents:
        raise DataError(f"{file}: no row that was read has text in {name!r}. Name another field with --text.")
    return sample
