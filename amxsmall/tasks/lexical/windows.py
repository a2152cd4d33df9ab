"""The training texts as the word tier's rows: one for each window, with TF-IDF features.

They are held as `words @ spellings`: which words a window has, and which features a word has. That is a
seventh of the size of their product. A million texts have tens of millions of entries, so these are changed
in place, a block at a time. R counts windows, H the hashes that occur, and F those kept as features.
"""

import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, identity, vstack

from amxsmall.kernels.jit import kernel
from amxsmall.model.chunks import batch_by_size
from amxsmall.process import return_freed_memory
from amxsmall.tasks.lexical.word_model import IDF_POWER, Features
from amxsmall.text.bags import Vocabulary
from amxsmall.text.tfidf import SparseRows
from amxsmall.text.words import HASH_BITS

VOCABULARY = 1 << 20
ENTRIES_AT_ONCE = 1 << 20
SAMPLE_CHARACTERS = 1 << 20  # Under a deadline the texts are read in random samples of this size.


class Windows(NamedTuple):
    words: csr_array  # A pair of words is a word of its own, with one feature.
    spellings: csr_array
    text_R: np.ndarray  # Which text each window is from.
    share_R: np.ndarray  # How much of that text it is.
    features: Features


def read_windows(
    texts: Sequence[str], lead: int, most_features: int, old: Features | None, deadline: float = math.inf
) -> Windows:
    """The features are those that most windows have, behind any `old` ones. Windows have a length of 1.

    A text that has not been read by the `deadline`, from `time.perf_counter`, has no window.
    """
    words, spelt, text_R, share_R = _read(texts, lead, deadline)
    hashes_H = _number_hashes(words, spelt)
    H, W = len(hashes_H), len(spelt.bounds) - 1
    features = _chosen(hashes_H, _frequencies(words, spelt, H), len(text_R), lead, most_features, old)

    # Column F stands for all the other hashes. They count in a window's length, and are then dropped.
    F, number = len(features.hashes_F), np.empty(H + W, np.int32)
    number[:H], number[H:] = F, F + 1 + np.arange(W)
    occurs_F = np.isin(features.hashes_F, hashes_H, kind="table") if old else slice(None)
    number[hashes_H.searchsorted(features.hashes_F[occurs_F])] = np.arange(F)[occurs_F]
    for part in _parts(spelt):
        part.columns[:] = number[part.columns]
        part.values[:] *= features.idf_F[part.columns]
    squares_W = np.concatenate([features.idf_F**2, *(_row_sums(x, x.values**2) for x in _parts(spelt))])
    for part in _parts(words):
        part.columns[:] = number[part.columns]
        squares_B = _row_sums(part, part.values**2 * squares_W[part.columns])
        part.values[:] /= np.repeat(np.sqrt(np.maximum(squares_B, 1)), np.diff(part.bounds))
    windows = _without(words, F, F + 1 + W)  # First, since it frees the memory that the next step needs.
    pairs = csr_array(identity(F + 1, np.float32, "csr"))
    pairs.data[:F], pairs.data[F] = features.idf_F[:F], 0
    spellings = csr_array(vstack([pairs, _without(spelt, F, F + 1)], "csr"))
    return Windows(windows, spellings, text_R, share_R, features)


def as_matrix(rows: SparseRows, width: int) -> csr_array:
    parts = rows.values, rows.columns.view(np.int32), rows.bounds.astype(np.int32)
    return csr_array(parts, (len(rows.bounds) - 1, width))


class _GrowingRows:
    """Joining a list of blocks would need their memory twice."""

    def __init__(self) -> None:
        self._columns, self._values = np.empty(0, np.int32), np.empty(0, np.float32)
        self._lengths = [np.zeros(1, np.int64)]

    def extend(self, rows: SparseRows) -> None:
        end = len(self._columns)
        if end // ENTRIES_AT_ONCE < (end + len(rows.columns)) // ENTRIES_AT_ONCE:
            return_freed_memory()  # Growing leaves holes in the heap, which would add up.
        for array, more in (self._columns, rows.columns), (self._values, rows.values):
            array.resize(end + len(more), refcheck=False)
            array[end:] = more
        self._lengths.append(np.diff(rows.bounds))

    def whole(self) -> SparseRows:
        return SparseRows(self._columns, self._values, np.cumsum(np.concatenate(self._lengths)))


def _read(
    texts: Sequence[str], lead: int, deadline: float
) -> tuple[SparseRows, SparseRows, np.ndarray, np.ndarray]:
    """In the windows, a pair has its hash for a column, and the words come after all the hashes."""
    words, spelt, text_R, share_R, known = _GrowingRows(), _GrowingRows(), [], [], 0
    vocabulary = Vocabulary(VOCABULARY)
    for text_S, sample in _samples(texts, deadline):
        for bags in vocabulary.read(sample, lead):
            numbers = bags.words.columns + np.uint32((1 << HASH_BITS) + known - bags.first_new)
            known += len(bags.new_words.bounds) - 1
            spelt.extend(bags.new_words)
            words.extend(_side_by_side(bags.pairs, bags.words._replace(columns=numbers)))
            text_R.append(text_S[bags.text_B])
            share_R.append(bags.share_B)
    return words.whole(), spelt.whole(), np.concatenate(text_R), np.concatenate(share_R)


def _samples(texts: Sequence[str], deadline: float) -> Iterator[tuple[np.ndarray, Sequence[str]]]:
    if deadline == math.inf:
        yield np.arange(len(texts)), texts
        return
    order = np.random.default_rng(0).permutation(len(texts))
    for run in batch_by_size(np.fromiter(map(len, texts), int)[order], SAMPLE_CHARACTERS):
        text_S = np.sort(order[run])
        yield text_S, [texts[text] for text in text_S.tolist()]
        if time.perf_counter() > deadline:
            return


def _side_by_side(left: SparseRows, right: SparseRows) -> SparseRows:
    """Each row has the entries of both. Repeats of a column stay apart, as they do when a text is scored."""
    places = np.repeat(left.bounds[1:], np.diff(right.bounds))
    columns, values = (
        np.insert(left.columns, places, right.columns),
        np.insert(left.values, places, right.values),
    )
    return SparseRows(columns, values, left.bounds + right.bounds)


def _number_hashes(words: SparseRows, spelt: SparseRows) -> np.ndarray:
    """Number the hashes that occur, and then the words, in place. Returns those hashes, sorted."""
    number, parts = (
        np.zeros((1 << HASH_BITS) + len(spelt.bounds) - 1, np.int32),
        [*_parts(words), *_parts(spelt)],
    )
    for part in parts:
        number[part.columns] = 1
    hashes_H = np.flatnonzero(number[: 1 << HASH_BITS]).astype(np.int32)
    number[hashes_H] = np.arange(len(hashes_H), dtype=np.int32)
    number[1 << HASH_BITS :] = len(hashes_H) + np.arange(len(spelt.bounds) - 1)
    for part in parts:
        part.columns[:] = number[part.columns]
    return hashes_H


@kernel
def _frequencies(words: SparseRows, spelt: SparseRows, H: int) -> np.ndarray:
    """How many windows have each hash."""
    seen_H2 = np.zeros((H, 2), np.int32)  # The count, and the last window to add to it, from 1.
    for window in range(1, len(words.bounds)):
        for word in words.columns[words.bounds[window - 1] : words.bounds[window]]:
            first, end = (0, 1) if word < H else (spelt.bounds[word - H], spelt.bounds[word - H + 1])
            for entry in range(first, end):
                h = np.uint32(word if word < H else spelt.columns[entry])
                seen_H2[h, 0] += seen_H2[h, 1] != window
                seen_H2[h, 1] = window
    return seen_H2[:, 0].copy()


def _chosen(
    hashes_H: np.ndarray, frequency_H: np.ndarray, R: int, lead: int, most: int, old: Features | None
) -> Features:
    # With the commonest first, the weights that most texts need lie together in the cache.
    order = np.argsort(-frequency_H, kind="stable")
    if old:  # New features keep the IDF that they had while unknown, so that no old score moves.
        kept = order[~np.isin(hashes_H[order], old.hashes_F)][: max(most - len(old.hashes_F), most // 8)]
        hashes_F = np.append(old.hashes_F, hashes_H[kept])
        idf_F = np.append(old.idf_F, np.full(len(kept), old.idf_F[-1]))
    else:
        hashes_F = hashes_H[order[:most]]
        idf_F = (1 + np.log((1 + R) / (1 + np.append(frequency_H[order[:most]], 0)))) ** IDF_POWER
    return Features(hashes_F, idf_F.astype(np.float32), lead)


def _parts(rows: SparseRows) -> Iterator[SparseRows]:
    """Views of some rows at a time."""
    for run in batch_by_size(np.diff(rows.bounds), ENTRIES_AT_ONCE):
        bounds = rows.bounds[run[0] : run[-1] + 2]
        entries = slice(bounds[0], bounds[-1])
        yield SparseRows(rows.columns[entries], rows.values[entries], bounds - bounds[0])


def _row_sums(rows: SparseRows, values: np.ndarray) -> np.ndarray:
    B = len(rows.bounds) - 1
    return np.bincount(np.repeat(np.arange(B), np.diff(rows.bounds)), values, B).astype(np.float32)


def _without(rows: SparseRows, column: int, width: int) -> csr_array:
    """It shrinks the arrays themselves, so no view of them may be used afterwards."""
    end, bounds = 0, [np.zeros(1, np.int64)]
    for part in _parts(rows):
        kept = np.flatnonzero(part.columns != column)
        rows.columns[end : end + len(kept)] = part.columns[kept]
        rows.values[end : end + len(kept)] = part.values[kept]
        bounds.append(end + kept.searchsorted(part.bounds[1:]))
        end += len(kept)
    for array in rows.columns, rows.values:
        array.resize(end, refcheck=False)
    return as_matrix(rows._replace(bounds=np.concatenate(bounds)), width)
