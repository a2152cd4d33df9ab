"""Data augmentation by mention replacement (Dai and Adel, 2020): a span gives way to another of its label.

The network then meets each name in many sentences, and each sentence with many names, so it cannot get by
on remembering the pairs.
"""

import numpy as np

from amxsmall.model.chunks import ChunkBatch, Chunks, positions_within
from amxsmall.text.tokens import AFTER_BLANK

SHARE = 0.5
MOST_TOKENS = 16  # A longer span is a clause, which would not fit another sentence.


class MentionReplacement:
    """Only the spans of the wanted texts stand in for others, so that held-out names stay unseen."""

    def __init__(self, chunks: Chunks, tags_T: np.ndarray, wanted_N: np.ndarray) -> None:
        self._chunks, self._tokens, self._tags_T = chunks, chunks.tokens, tags_T
        tagged_E = np.flatnonzero(tags_T)
        begins_S = np.flatnonzero(tags_T[tagged_E] % 2)
        self._first_S, self._length_S = tagged_E[begins_S], np.diff(begins_S, append=len(tagged_E))
        is_wanted_S = wanted_N[self._tokens.bounds.searchsorted(self._first_S, "right") - 1]
        usable = np.flatnonzero(is_wanted_S & (self._length_S <= MOST_TOKENS))
        # Each spelling counts once, or a few common names would take most of the draws.
        distinct = {self._spelling(span): span for span in usable.tolist()}
        spans_U = np.fromiter(distinct.values(), np.int64)
        kind_U = self._kinds(self._first_S[spans_U])
        order_U = kind_U.argsort(kind="stable")
        self._stock_U, self._kind_U = spans_U[order_U], kind_U[order_U]

    def __call__(self, chunked: ChunkBatch, rng: np.random.Generator) -> ChunkBatch:
        """A row's `token_T` says where its token now comes from, so its tag and weight follow it."""
        at_R, length_R, new_R = self._drawn(chunked, rng)
        copies_T = np.ones(len(chunked.token_T), np.int64)
        copies_T[at_R.repeat(length_R) + positions_within(length_R)] = 0
        copies_T[at_R] = self._length_S[new_R]
        first_T = chunked.token_T.copy()
        first_T[at_R] = self._first_S[new_R]

        old_T, edges = np.arange(len(copies_T)).repeat(copies_T), np.append(0, copies_T.cumsum())
        token_T = first_T[old_T] + positions_within(copies_T)
        batch = self._chunks.batch_of(token_T, edges[chunked.batch.bounds])
        assert batch.after_break_T is not None
        # A line break before a span belongs to the sentence.
        batch.after_break_T[edges[at_R]] = self._tokens.after_break[chunked.token_T[at_R]]
        return ChunkBatch(batch, chunked.chunk_T[old_T], token_T, chunked.owned_T[old_T])

    def _drawn(self, chunked: ChunkBatch, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """For each span that is to go: its first row, its length, and the span that takes its place."""
        at_R = np.flatnonzero(chunked.of_owned(self._tags_T) % 2)
        length_R = self._length_S[self._first_S.searchsorted(chunked.token_T[at_R])]
        kind_R = self._kinds(chunked.token_T[at_R])
        low_R, high_R = self._kind_U.searchsorted(kind_R), self._kind_U.searchsorted(kind_R, "right")
        unowned_O = np.append(np.flatnonzero(~chunked.owned_T), len(chunked.owned_T))
        is_whole_R = at_R + length_R <= unowned_O[unowned_O.searchsorted(at_R)]
        goes_R = is_whole_R & (length_R <= MOST_TOKENS) & (low_R < high_R) & (rng.random(len(at_R)) < SHARE)
        return at_R[goes_R], length_R[goes_R], self._stock_U[rng.integers(low_R[goes_R], high_R[goes_R])]

    def _kinds(self, first_S: np.ndarray) -> np.ndarray:
        """The label, and whether a blank comes first: most vocabularies put that in the token itself."""
        return 2 * self._tags_T[first_S].astype(np.int64) + (self._tokens.features[first_S] & AFTER_BLANK > 0)

    def _spelling(self, span: int) -> tuple[int, bytes, bytes]:
        own = slice(self._first_S[span], self._first_S[span] + self._length_S[span])
        ids, features = self._tokens.ids[own], self._tokens.features[own]
        return int(self._tags_T[own.start]), ids.tobytes(), features.tobytes()
