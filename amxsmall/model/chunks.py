"""Long texts as overlapping chunks (a sliding window), and chunks as batches within a token budget."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from amxsmall.model.network import Batch
from amxsmall.text.token_store import token_blocks
from amxsmall.text.tokens import Tokens

OWNED = 480  # The tokens that one chunk answers for.
MARGIN = 16  # Those that it also reads on each side, for context.


@dataclass(frozen=True)
class ChunkBatch:
    """Some chunks as a batch, and where its rows came from."""

    batch: Batch
    chunk_T: np.ndarray  # Which of the chosen chunks the row is in.
    token_T: np.ndarray  # The row's index in Tokens. It means nothing for a start marker.
    owned_T: np.ndarray  # False for start markers and margins.

    def of_owned(self, values: np.ndarray) -> np.ndarray:
        """From a value for each token in Tokens, one for each row. It is 0 where the row is not owned."""
        values_T = np.zeros(len(self.token_T), values.dtype)
        values_T[self.owned_T] = values[self.token_T[self.owned_T]]
        return values_T


class Chunks:
    """Chunk c answers for tokens first[c]:end[c] of the text text[c]. An empty text has one empty chunk."""

    owned, margin = OWNED, MARGIN

    def __init__(self, tokens: Tokens, start_id: int) -> None:
        self.tokens, self._start_id = tokens, start_id
        counts_N = np.maximum(-(-np.diff(tokens.bounds) // self.owned), 1)
        self.text = np.repeat(np.arange(len(counts_N)), counts_N)
        self.number = positions_within(counts_N)
        text_first, text_end = tokens.bounds[self.text], tokens.bounds[self.text + 1]
        self.first = text_first + self.owned * self.number
        self.end = np.minimum(self.first + self.owned, text_end)
        self._first_read = np.maximum(self.first - self.margin, text_first)
        self.rows = 1 + np.minimum(self.end + self.margin, text_end) - self._first_read
        self.counted = self.end - self.first  # Towards the figures of speed: nothing is counted twice.

    def read(self, chosen: np.ndarray) -> ChunkBatch:
        """Each chunk is a document of its own, behind a start marker."""
        return self._read_from(chosen, self._first_read[chosen], self.rows[chosen])

    def read_cropped(self, chosen: np.ndarray, most_rows: int, rng: np.random.Generator) -> ChunkBatch:
        """A random stretch of each chunk, or half the time a text's opening, which early exit reads most."""
        rows = np.minimum(self.rows[chosen], most_rows)
        skipped = rng.integers(self.rows[chosen] - rows + 1)
        skipped[(self.number[chosen] == 0) & (rng.random(len(chosen)) < 0.5)] = 0
        return self._read_from(chosen, self._first_read[chosen] + skipped, rows)

    def _read_from(self, chosen: np.ndarray, first_read: np.ndarray, rows: np.ndarray) -> ChunkBatch:
        chunk_T, position_T = np.repeat(np.arange(len(chosen)), rows), positions_within(rows)
        token_T = first_read[chunk_T] + position_T - 1
        owned_T = (token_T >= self.first[chosen][chunk_T]) & (token_T < self.end[chosen][chunk_T])
        return ChunkBatch(self.batch_of(token_T, np.append(0, np.cumsum(rows))), chunk_T, token_T, owned_T)

    def batch_of(self, token_T: np.ndarray, bounds: np.ndarray) -> Batch:
        """These tokens as documents, whose first rows become start markers."""
        is_token_T = np.ones(len(token_T), bool)
        is_token_T[bounds[:-1]] = False
        ids_T, features_T = np.full(len(token_T), self._start_id), np.zeros(len(token_T), np.int64)
        ids_T[is_token_T] = self.tokens.ids[token_T[is_token_T]]
        features_T[is_token_T] = self.tokens.features[token_T[is_token_T]]
        return Batch(ids_T, features_T, bounds, after_break_T=self.after_break(token_T, is_token_T))

    def used_ids(self) -> np.ndarray:
        """Every id that a batch can hold, sorted."""
        return reduce(np.union1d, (x.ids for *_, x in token_blocks(self.tokens)), np.array([self._start_id]))

    def after_break(self, token_T: np.ndarray, is_token_T: np.ndarray) -> np.ndarray:
        """Which rows of a batch follow a line break."""
        after_break_T = np.zeros(len(token_T), bool)
        after_break_T[is_token_T] = self.tokens.after_break[token_T[is_token_T]]
        return after_break_T


def positions_within(lengths: np.ndarray) -> np.ndarray:
    """0, 1, 2, 0, 1 for lengths 3 and 2."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def batch_by_size(sizes: np.ndarray, most_tokens: int, most_items: int | None = None) -> Iterator[np.ndarray]:
    """The indices of `sizes`, in runs within both limits. One item may be larger than the limit."""
    ends, first = np.cumsum(sizes), 0
    while first < len(sizes):
        fitting = int(np.searchsorted(ends, ends[first] - sizes[first] + most_tokens, "right")) - first
        count = max(1, min(fitting, most_items or fitting))
        yield np.arange(first, first + count)
        first += count
