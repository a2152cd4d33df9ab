"""An open-addressing hash table from short integer sequences to their index, for use inside kernels."""

from typing import NamedTuple

import numpy as np

from amxsmall.kernels.jit import inlined, kernel

MISSING = -1


class Lookup(NamedTuple):
    """Key k is symbols[edges[k]:edges[k + 1]]. Each slot holds a key's number or MISSING."""

    slots: np.ndarray
    symbols: np.ndarray
    edges: np.ndarray


def build_lookup(symbols: np.ndarray, edges: np.ndarray) -> Lookup:
    # At most a quarter full, so that a search for an absent key mostly ends at its first slot.
    slots = np.full(4 << len(edges).bit_length(), MISSING, np.int32)
    lookup = Lookup(slots, symbols.astype(np.int32), edges.astype(np.int32))
    _fill(lookup)
    return lookup


@inlined
def find(lookup: Lookup, symbols: np.ndarray, start: int, end: int) -> int:
    """The number of the key that equals symbols[start:end], or MISSING."""
    slots, known, edges = lookup
    slot = _hash(symbols, start, end) & (len(slots) - 1)
    # One exit and no `break`: only then does Numba drop its counting of references to the arrays.
    found = False
    key = slots[slot]
    while (key != MISSING) & (not found):
        # Unsigned, so that Numba does not test each index for counting from the end.
        mine, theirs = np.uint64(start), np.uint64(edges[key])
        found = edges[key + 1] - edges[key] == end - start
        while found & (mine < np.uint64(end)):
            found = known[theirs] == symbols[mine]
            mine, theirs = mine + np.uint64(1), theirs + np.uint64(1)
        slot = (slot + (not found)) & (len(slots) - 1)
        key = slots[slot]
    return key


@inlined
def _hash(symbols: np.ndarray, start: int, end: int) -> np.int64:
    mixed = np.uint64(1)
    for position in range(np.uint64(start), np.uint64(end)):
        mixed = (mixed + np.uint64(symbols[position])) * np.uint64(0x9E3779B97F4A7C15)
    return np.int64(mixed >> np.uint64(36))


@kernel
def _fill(lookup: Lookup) -> None:
    slots, symbols, edges = lookup
    for key in range(len(edges) - 1):
        slot = _hash(symbols, edges[key], edges[key + 1]) & (len(slots) - 1)
        while slots[slot] != MISSING:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = key
