"""Sublinear TF-IDF vectors over the hashed n-grams that training has seen."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from amxsmall.kernels.jit import kernel
from amxsmall.text.characters import code_points
from amxsmall.text.ngrams import (
    CHARACTERS,
    MOST_PER_CHARACTER,
    WINDOW,
    hash_window,
    hash_window_reference,
)

# Texts become vectors this many at a time, so that no working array grows with their number.
BLOCK_ROWS = 512
# 1 + log(count) for the usual counts, since a logarithm costs more than all else done for an n-gram.
_DAMPED = (1 + np.log(np.arange(256).clip(1))).astype(np.float32)


class SparseRows(NamedTuple):
    """Row i has values[bounds[i]:bounds[i + 1]], in the matching columns."""

    columns: np.ndarray
    values: np.ndarray
    bounds: np.ndarray


class Tfidf:
    """Column f stands for the n-grams that hash to hashes_F[f]. Other n-grams are ignored."""

    def __init__(self, hashes_F: np.ndarray, idf_F: np.ndarray) -> None:
        self.hashes_F = hashes_F
        self.idf_F = idf_F
        self._table = hash_table(hashes_F, 4 << len(hashes_F).bit_length())

    def vector_reference(self, text: str) -> np.ndarray:
        """One row of `vectors`, dense."""
        windows = (text[start : start + WINDOW] for start in range(0, len(text), WINDOW))
        counts = Counter(hashed for window in windows for hashed in hash_window_reference(window))
        counts_F = np.array([counts[hashed] for hashed in self.hashes_F])
        vector_F = np.where(counts_F > 0, 1 + np.log(counts_F.clip(1)), 0) * self.idf_F
        family_F = self.hashes_F & 1
        return vector_F / np.sqrt(np.bincount(family_F, vector_F**2)).clip(1)[family_F]

    def vectors(self, texts: Sequence[str]) -> Iterator[SparseRows]:
        """Blocks of BLOCK_ROWS rows. In each row, each family of n-grams has length 1, or is absent."""
        counts_F = np.zeros(len(self.hashes_F) + 1, np.int32)
        for _, codes, edges in _blocks(texts):
            room = 1 + np.minimum(MOST_PER_CHARACTER * np.diff(edges), len(counts_F)).sum()
            rows = SparseRows(np.empty(room, np.uint32), np.empty(room, np.float32), np.zeros_like(edges))
            _write_vectors(
                codes,
                edges,
                CHARACTERS.covering(codes),
                self._table,
                self.hashes_F,
                self.idf_F,
                counts_F,
                *rows,
            )
            for array in (rows.columns, rows.values):
                array.resize(rows.bounds[-1], refcheck=False)
            yield rows


def _blocks(texts: Sequence[str]) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    for start in range(0, len(texts), BLOCK_ROWS):
        yield start, *code_points(texts[start : start + BLOCK_ROWS])


@kernel
def hash_table(hashes_F: np.ndarray, size: int) -> np.ndarray:
    """Open addressing. A slot holds a hash and its column, and an empty one has the column F."""
    table = np.full((size, 2), len(hashes_F), np.uint32)
    for column in range(len(hashes_F)):
        slot = hashes_F[column] & (size - 1)
        while table[slot, 1] != len(hashes_F):
            slot = (slot + 1) & (size - 1)
        table[slot, 0], table[slot, 1] = hashes_F[column], column
    return table


@kernel
def _write_vectors(
    codes: np.ndarray,
    edges: np.ndarray,
    characters: np.ndarray,
    table: np.ndarray,
    hashes_F: np.ndarray,
    idf_F: np.ndarray,
    counts_F: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    bounds: np.ndarray,
) -> None:
    """`counts_F` is scratch space, zero before and after."""
    hashes = np.empty(MOST_PER_CHARACTER * (WINDOW + 1), np.uint32)
    found = np.empty_like(hashes)
    unseen, mask = len(hashes_F), np.uint64(len(table) - 1)
    end = 0
    for text in range(len(edges) - 1):
        for start in range(edges[text], edges[text + 1], WINDOW):
            window = codes[start : min(start + WINDOW, edges[text + 1])]
            hash_count = hash_window(window, characters, hashes)
            # A loop with no branch lets the processor wait for many of these cache misses at once.
            for n in range(hash_count):
                found[n] = table[hashes[n] & mask, 1]
            for n in range(hash_count):
                slot, column = hashes[n] & mask, found[n]
                while (column != unseen) & (table[slot, 0] != hashes[n]):
                    slot = (slot + np.uint64(1)) & mask
                    column = table[slot, 1]
                # Always write, and keep the entry only if it is new: a branch here is hard to predict.
                columns[end] = column
                end += (counts_F[column] == 0) & (column != unseen)
                counts_F[column] += 1

        word_squares = character_squares = np.float32(0)
        for entry in range(bounds[text], end):
            column = columns[entry]
            count, counts_F[column] = counts_F[column], 0
            value = idf_F[column] * (
                _DAMPED[count] if count < len(_DAMPED) else np.float32(1 + np.log(count))
            )
            values[entry] = value
            family = np.float32(hashes_F[column] & 1)
            character_squares += value * value * family
            word_squares += value * value * (np.float32(1) - family)
        word_scale, character_scale = (
            np.float32(1) / np.sqrt(word_squares),
            np.float32(1) / np.sqrt(character_squares),
        )
        for entry in range(bounds[text], end):
            values[entry] *= character_scale if hashes_F[columns[entry]] & 1 else word_scale
        bounds[text + 1] = end
