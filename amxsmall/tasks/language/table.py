"""Every language's weights in one table, so that one look-up of a key scores them all.

K counts keys, E entries (a key's weight in one language) and C languages.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from amxsmall.kernels.jit import inlined, kernel
from amxsmall.kernels.simd import Pointer, ahead, pointer_to, prefetch
from amxsmall.tasks.language.fitting import Profile

NAT = 8  # Weights are whole numbers of eighths of a nat.
LANES = 256  # A language's number is one byte, and so is a key's number of languages.
DENSE = 24  # A key of so many languages gets a whole row, which is quicker to add than its entries.


class ProfileWeights(NamedTuple):
    """As stored: the keys in order, and each one's entries after those of the key before."""

    keys: np.ndarray  # (K,) int32
    counts: np.ndarray  # (K,) of entries. These and the languages are unsigned bytes, stored as int8.
    languages: np.ndarray  # (E,)
    values: np.ndarray  # (E,) int8

    @classmethod
    def of(cls, profiles: Sequence[Profile]) -> Self:
        if len(profiles) >= LANES:
            raise ValueError(f"a table holds at most {LANES - 1} languages")
        key_E, weight_E = map(np.concatenate, zip(*profiles, strict=True))
        language_E = np.repeat(np.arange(len(profiles)), [len(profile.keys) for profile in profiles])
        value_E = np.rint(weight_E * NAT).clip(-127, 127).astype(np.int8)
        # Where two keys of one language collide, the first stays.
        _, order = np.unique(key_E.astype(np.int64) * LANES + language_E, return_index=True)
        order = order[value_E[order] != 0]
        keys, counts = np.unique(key_E[order], return_counts=True)
        return cls(keys, counts.astype(np.int8), language_E[order].astype(np.int8), value_E[order])


class ProfileTable(NamedTuple):
    """As searched: an open-addressed hash table."""

    slots: np.ndarray  # (key, place * LANES + count). The place is a first entry, or a row of `dense`.
    entries: np.ndarray  # (E,) int16: value * LANES + language.
    dense: np.ndarray  # (rows, LANES) int8

    @classmethod
    def of(cls, weights: ProfileWeights) -> Self:
        counts, languages = weights.counts.view(np.uint8), weights.languages.view(np.uint8)
        sizes = {int(counts.sum()), len(languages), len(weights.values)}
        if len(counts) != len(weights.keys) or len(sizes) > 1 or len(languages) * LANES >= 2**31:
            raise ValueError("the keys do not fit the weights")
        table = cls(
            np.zeros((2 << len(counts).bit_length(), 2), np.int32),
            weights.values.astype(np.int16) * LANES + languages,
            np.zeros((np.count_nonzero(counts >= DENSE), LANES), np.int8),
        )
        _fill(table, weights.keys.astype(np.int32), counts.astype(np.int32))
        return table


class ProfilePointers(NamedTuple):
    """A ProfileTable inside a kernel. Numba's reference counting of arrays costs more than a look-up."""

    slots: Pointer
    mask: int
    entries: Pointer
    dense: Pointer


@inlined
def lookup_of(table: ProfileTable) -> ProfilePointers:
    return ProfilePointers(
        pointer_to(table.slots), table.slots.size - 2, pointer_to(table.entries), pointer_to(table.dense)
    )


@kernel
def _fill(table: ProfileTable, keys: np.ndarray, counts: np.ndarray) -> None:
    lookup, first, row = lookup_of(table), 0, 0
    for k in range(len(keys)):
        slot, place = _slot(lookup, keys[k]), first
        if counts[k] >= DENSE:
            for entry in table.entries[first : first + counts[k]]:
                table.dense[row, np.uint8(entry)] = _high(entry)
            place, row = row, row + 1
        slot[0], slot[1] = keys[k], place * LANES + counts[k]
        first += counts[k]


@inlined
def _slot(lookup: ProfilePointers, key: int) -> Pointer:
    """The slot that holds the key, or else the empty one that would."""
    at = 2 * key & lookup.mask
    while min(np.uint32(lookup.slots[at] ^ key), np.uint32(lookup.slots[at + 1])):
        at = (at + 2) & lookup.mask
    return ahead(lookup.slots, at)


@inlined
def prefetch_keys(lookup: ProfilePointers, keys: Pointer, count: int) -> None:
    """The table is larger than the cache, so it pays to ask for many slots before reading the first."""
    for k in range(count):
        prefetch(lookup.slots, 2 * keys[k] & lookup.mask)


@inlined
def add_weights(lookup: ProfilePointers, keys: Pointer, count: int, spare: Pointer, sums_C: Pointer) -> int:
    """Add the weights of `count` keys, and return how many were known. Overwrites `keys` and `spare`."""
    lists, rows = 0, 0
    for k in range(count):  # Sorted into two kinds without a branch, which no processor could predict.
        found = _slot(lookup, keys[k])[1]
        prefetch(lookup.entries, _high(found))
        keys[lists], spare[rows] = found, found
        lists += bool(np.uint8(found - 1) < DENSE - 1)
        rows += bool(np.uint8(found) >= DENSE)
    for k in range(rows):
        row_C = ahead(lookup.dense, _high(spare[k]) * LANES)
        for c in range(LANES):
            sums_C[c] += row_C[c]
    for k in range(lists):
        entries = ahead(lookup.entries, _high(keys[k]))
        for e in range(np.uint8(keys[k])):
            sums_C[np.uint8(entries[e])] += _high(entries[e])
    return lists + rows


@inlined
def _high(packed: int) -> int:
    """packed // LANES, without the branch on its sign that Numba would add."""
    return packed >> 8
