"""Texts as bags of numbered words. Whatever a word means can then be worked out once, when it is new."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from amxsmall.kernels.jit import inlined, kernel
from amxsmall.kernels.memory import aligned_empty
from amxsmall.kernels.simd import Pointer, ahead, pointer_to, prefetch, primitive
from amxsmall.text.tfidf import SparseRows
from amxsmall.text.words import (
    MOST_FEATURES,
    WORD_BYTES,
    encoded,
    pair_hash,
    split,
    split_reference,
    starts_character,
    write_features,
)

# A longer text is cut into equal windows, each a bag of its own, so that the work has a fixed size.
WINDOW_BYTES = 1 << 14
MOST_WORDS = WINDOW_BYTES // 2 + WORD_BYTES  # In a window.
# A window's first words hold its title or its lead, and are all there is of a short text. They alone give
# pairs. The very first counts as 1 + `lead` words, and the emphasis fades over the opening.
OPENING = 32
GROUP_CHARACTERS = 1 << 19  # So much text is encoded at once.
_MOST_ENTRIES, _MOST_BAGS = 1 << 15, 2048  # In one Bags, which then stays in the processor's cache.
_LIMBS = WORD_BYTES // 8
# Row n keeps the first n bytes of a word.
_MASKS = (255 * np.tri(WORD_BYTES + 1, WORD_BYTES, -1, np.uint8)).view("<u8")
_MIXERS = tuple(
    map(np.uint64, [0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0xD6E8FEB86659FD93, 0xFF51AFD7ED558CCD])
)
_FREE = -1
# Counts are in units that make the emphasis whole, so that one table holds the usual logarithms.
_UNIT = 8
_DAMPED = (1 + np.log(np.arange(1024).clip(1) / _UNIT)).astype(np.float32)


class Bags(NamedTuple):
    """Some windows of text. The columns of `pairs` and `new_words` are hashes."""

    text_B: np.ndarray  # Which text each window is from.
    share_B: np.ndarray  # How much of that text it is.
    words: SparseRows  # Each window's different words by number, valued 1 + log count.
    pairs: SparseRows
    first_new: int  # Row i of `new_words` has the features of the word that is now number first_new + i.
    new_words: SparseRows


class _WordTable(NamedTuple):
    slots: np.ndarray  # Open addressing: a word's number, or _FREE.
    keys: np.ndarray  # Each word's very bytes, so two words are never taken for one.
    counts: np.ndarray  # Scratch space, zero between windows.


class Vocabulary:
    """Numbers words as they come. When it is full it forgets them all, and starts again from 0."""

    def __init__(self, capacity: int) -> None:
        assert capacity >= MOST_WORDS
        slots = np.full(2 << (capacity - 1).bit_length(), _FREE, np.int32)
        self._table = _WordTable(
            slots, aligned_empty((capacity, _LIMBS), np.uint64), np.zeros(capacity, np.int32)
        )
        self._stems = np.empty(capacity, np.uint64)
        self.size = 0

    def forget(self) -> None:
        self._table.slots.fill(_FREE)
        self.size = 0

    def read(self, texts: Sequence[str], lead: int, most_bags: int = _MOST_BAGS) -> Iterator[Bags]:
        """A text's bags are the same, but for the numbers, whatever was read before it."""
        groups = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts))) // GROUP_CHARACTERS
        cuts = [0, *(np.flatnonzero(np.diff(groups)) + 1).tolist(), len(texts)]
        for first, end in pairwise(cuts):
            utf8, edges, characters = encoded(texts[first:end])
            count_N = np.maximum(-(-np.diff(edges) // WINDOW_BYTES), 1)
            text_B = np.repeat(np.arange(first, end), count_N)
            share_B = np.repeat(np.float32(1) / count_N.astype(np.float32), count_N)
            edges, done = _window_edges(utf8, edges, count_N), 0
            while done < len(text_B):
                found = self._read_some(
                    utf8, edges[done : done + min(most_bags, _MOST_BAGS) + 1], characters, lead
                )
                windows = slice(done, done + len(found[0].bounds) - 1)
                yield Bags(text_B[windows], share_B[windows], *found)
                done = windows.stop

    def _read_some(
        self, utf8: np.ndarray, edges: np.ndarray, characters: np.ndarray, lead: int
    ) -> tuple[SparseRows, SparseRows, int, SparseRows]:
        if self.size + MOST_WORDS > len(self._stems):
            self.forget()
        first_new, words = self.size, _empty(_MOST_ENTRIES + MOST_WORDS, len(edges) - 1)
        pairs, openings = (
            _empty(OPENING * len(edges), len(edges) - 1),
            np.empty((len(edges), OPENING + 1), np.int32),
        )
        count, self.size = _count_words(
            utf8, edges, characters, lead, self._table, self.size, words, openings
        )
        new = slice(first_new, self.size)
        features = _empty(MOST_FEATURES * (new.stop - new.start), new.stop - new.start)
        write_features(self._table.keys[new].view(np.uint8), characters, *features, self._stems[new])
        _write_pairs(openings[:count], self._stems, pairs)
        return _first(words, count), _first(pairs, count), first_new, _first(features, new.stop - new.start)


def bag_reference(window: str, lead: int) -> tuple[dict[str, float], list[str]]:
    """A window's words with their values, and those of its opening."""
    words = []
    for start, end in split_reference(window):
        words.append("")
        for character in window[start:end]:
            if len((words[-1] + character).encode("utf-8", "surrogatepass")) > WORD_BYTES:
                words.append("")
            words[-1] += character
    counts: Counter[str] = Counter()
    for place, word in enumerate(words):
        counts[word] += _UNIT + _UNIT * lead * max(OPENING - place, 0) // OPENING
    return {word: 1 + np.log(count / _UNIT) for word, count in counts.items()}, words[:OPENING]


def _empty(entries: int, rows: int) -> SparseRows:
    """Pages that are never written take no memory."""
    return SparseRows(
        np.empty(entries, np.uint32), np.empty(entries, np.float32), np.zeros(rows + 1, np.int64)
    )


def _first(rows: SparseRows, count: int) -> SparseRows:
    end = rows.bounds[count]
    return SparseRows(rows.columns[:end], rows.values[:end], rows.bounds[: count + 1])


@kernel
def _window_edges(utf8: np.ndarray, edges: np.ndarray, count_N: np.ndarray) -> np.ndarray:
    """A cut moves on to a blank if one is near, or else to the start of a character."""
    cuts, count = np.zeros(count_N.sum() + 1, np.int64), 0
    for text in range(len(count_N)):
        for window in range(1, count_N[text] + 1):
            cut = even = edges[text] + (edges[text + 1] - edges[text]) * window // count_N[text]
            while window < count_N[text] and utf8[cut] > ord(" "):
                if cut - even >= WORD_BYTES and starts_character(utf8[cut]):
                    break
                cut += 1
            count += 1
            cuts[count] = cut
    return cuts


@primitive
def _eight_bytes(typing: Any, pointer: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(builder.gep(values[0], [values[1]]), ir.IntType(64).as_pointer())
        return builder.load(address, align=1)

    return types.uint64(pointer, types.intp), emit


@inlined
def _key(text: Pointer, start: int, masks: Pointer, length: int) -> tuple[Any, ...]:
    kept = ahead(masks, _LIMBS * length)
    return (
        _eight_bytes(text, start) & kept[0],
        _eight_bytes(text, start + 8) & kept[1],
        _eight_bytes(text, start + 16) & kept[2],
        _eight_bytes(text, start + 24) & kept[3],
    )


@inlined
def _hash(key: Any) -> np.uint64:
    mixed = key[0] * _MIXERS[0] + key[1] * _MIXERS[1] + key[2] * _MIXERS[2] + key[3] * _MIXERS[3]
    return (mixed ^ mixed >> np.uint64(32)) * _MIXERS[0] >> np.uint64(32)


@inlined
def _differs(known: Pointer, key: Any) -> bool:
    """It takes a pointer, since Numba would count each reference to an array."""
    return (known[0] ^ key[0]) | (known[1] ^ key[1]) | (known[2] ^ key[2]) | (known[3] ^ key[3]) != 0


@kernel
def _count_words(
    utf8: np.ndarray,
    edges: np.ndarray,
    characters: np.ndarray,
    lead: int,
    table: _WordTable,
    size: int,
    bags: SparseRows,
    openings: np.ndarray,
) -> tuple[int, int]:
    """Read windows while there is room. Returns their number, and the vocabulary's new size.

    A row of `openings` gets the numbers of a window's first words, and then _FREE.
    """
    slots, keys, counts = table
    numbers, values, bounds = bags
    marks, text, mask = np.empty(2 * MOST_WORDS + 2, np.int64), pointer_to(utf8), np.uint64(len(slots) - 1)
    window, entries, masks = 0, np.uint64(0), pointer_to(_MASKS)
    while window < len(edges) - 1 and size + MOST_WORDS <= len(keys) and entries <= _MOST_ENTRIES:
        place, words = 0, split(utf8, edges[window], edges[window + 1], characters, marks) // 2
        # A loop with no branch lets the processor wait for many cache misses at once.
        for word in range(words):
            start, end = marks[np.uint64(2 * word)], marks[np.uint64(2 * word + 1)]
            number = slots[_hash(_key(text, start, masks, min(end - start, WORD_BYTES))) & mask]
            prefetch(pointer_to(keys), _LIMBS * number)
            prefetch(pointer_to(counts), number)
        for word in range(words):
            start, end = marks[np.uint64(2 * word)], marks[np.uint64(2 * word + 1)]
            while start < end:
                length = min(end - start, WORD_BYTES)
                while length > WORD_BYTES - 4 and not starts_character(utf8[start + length]):
                    length -= 1
                key = _key(text, start, masks, length)
                slot = _hash(key) & mask
                number = slots[slot]
                while number != _FREE and _differs(ahead(pointer_to(keys), _LIMBS * number), key):
                    slot = (slot + np.uint64(1)) & mask
                    number = slots[slot]
                if number == _FREE:
                    number = slots[slot] = size
                    keys[size, 0], keys[size, 1], keys[size, 2], keys[size, 3] = key
                    size += 1
                # Always write, and keep the entry only if it is new: a branch here is hard to predict.
                numbers[entries] = at = np.uint64(number)
                entries += np.uint64(counts[at] == 0)
                counts[at] += _UNIT
                if place < OPENING:
                    counts[at] += _UNIT * lead * (OPENING - place) // OPENING
                    openings[window, place] = number
                    place += 1
                start += length
        openings[window, place] = _FREE
        for entry in range(np.uint64(bounds[window]), entries):
            count, counts[numbers[entry]] = np.uint64(counts[numbers[entry]]), 0
            values[entry] = _DAMPED[min(count, np.uint64(len(_DAMPED) - 1))]
            if count >= len(_DAMPED):
                values[entry] = 1 + np.log(count / _UNIT)
        window += 1
        bounds[window] = entries
    return window, size


@kernel
def _write_pairs(openings: np.ndarray, stems: np.ndarray, pairs: SparseRows) -> None:
    hashes, values, bounds = pairs
    count = 0
    for window in range(len(openings)):
        place = 0
        while openings[window, place] != _FREE and openings[window, place + 1] != _FREE:
            hashes[count] = pair_hash(stems[openings[window, place]], stems[openings[window, place + 1]])
            values[count] = 1
            place, count = place + 1, count + 1
        bounds[window + 1] = count
