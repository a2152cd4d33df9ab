"""Passages in chunks, each read behind its question."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from amxsmall.model.chunks import ChunkBatch, Chunks, positions_within
from amxsmall.model.int8_table import row_directions
from amxsmall.model.network import Batch
from amxsmall.tasks.answering.hints import find_hints
from amxsmall.tasks.shared.inputs import Pair
from amxsmall.text.token_store import stored_tokens
from amxsmall.text.tokens import AFTER_BLANK, STARTS_WITH_CAPITAL, Tokenizer

LONGEST_ANSWER = 64  # In tokens. Neighbouring chunks share as many, so every answer is whole in one.
WINDOW = 1024  # Wide enough for the far end of a chunk to see the question.
_OPENS_SENTENCE = AFTER_BLANK | STARTS_WITH_CAPITAL


class QuestionChunks(Chunks):
    """A row of a ChunkBatch that is not the passage's has -1 in `token_T`."""

    owned, margin = 320, LONGEST_ANSWER // 2

    def __init__(
        self, pairs: Sequence[Pair], tokenizer: Tokenizer, table: Any, *, stored: bool = False
    ) -> None:
        """`table` is the network's embedding, which tells how alike two words are.

        `stored` is for a training set, whose passages' tokens may need the disk.
        """
        encode = partial(stored_tokens, tokenizer) if stored else tokenizer.encode
        super().__init__(encode([passage for passage, _ in pairs]), tokenizer.start_id)
        self._questions = tokenizer.encode([question for _, question in pairs])
        self._table_VD = row_directions(table)
        self._stops = tokenizer.encode([".", "?", "!"]).ids
        self._asked = np.diff(self._questions.bounds)[self.text]
        self.rows = self.rows + self._asked
        self.counted = self.counted + self._asked * (self.number == 0)

    def used_ids(self) -> np.ndarray:
        return np.union1d(super().used_ids(), self._questions.ids)

    def read(self, chosen: np.ndarray) -> ChunkBatch:
        rows, asked_K = self.rows[chosen], self._asked[chosen]
        chunk_T, position_T = np.repeat(np.arange(len(chosen)), rows), positions_within(rows)
        into_passage_T = position_T - 1 - asked_K[chunk_T]
        is_passage_T, is_question_T = into_passage_T >= 0, (position_T > 0) & (into_passage_T < 0)
        token_T = np.where(is_passage_T, self._first_read[chosen][chunk_T] + into_passage_T, -1)
        asked_T = self._questions.bounds[self.text[chosen]][chunk_T] + position_T - 1

        ids_T, features_T = np.full(len(token_T), self._start_id), np.zeros(len(token_T), np.int64)
        for tokens, index_T, is_its_T in (
            (self._questions, asked_T, is_question_T),
            (self.tokens, token_T, is_passage_T),
        ):
            ids_T[is_its_T] = tokens.ids[index_T[is_its_T]]
            features_T[is_its_T] = tokens.features[index_T[is_its_T]]
        is_stop_T = np.isin(ids_T, self._stops)
        is_stop_T[:-1] &= features_T[1:] & _OPENS_SENTENCE == _OPENS_SENTENCE
        bounds = np.append(0, np.cumsum(rows))
        hints_TH = find_hints(self._table_VD, ids_T, is_stop_T, bounds, asked_K)
        owned_T = (token_T >= self.first[chosen][chunk_T]) & (token_T < self.end[chosen][chunk_T])
        batch = Batch(ids_T, features_T, bounds, hints_TH, self.after_break(token_T, is_passage_T))
        return ChunkBatch(batch, chunk_T, token_T, owned_T)
