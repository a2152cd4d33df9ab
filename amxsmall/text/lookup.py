"""A hash table from short runs of integers to their place in a list, for use inside kernels."""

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
    return lookup.slots[_slot_for(lookup, symbols, start, end)]


@inlined
def _slot_for(lookup: Lookup, symbols: np.ndarray, start: int, end: int) -> int:
    """The slot that holds this key, or else the empty one where it belongs."""
    mixed = np.uint64(1)
    for position in range(start, end):
        mixed = (mixed + np.uint64(symbols[position])) * np.uint64(0x9E3779B97F4A7C15)
    mask = len(lookup.slots) - 1
    slot = int(np.int64(mixed >> np.uint64(36))) & mask
    while lookup.slots[slot] != MISSING:
        key = lookup.slots[slot]
        if lookup.edges[key + 1] - lookup.edges[key] == end - start:
            shift = lookup.edges[key] - start
            position = start
            while position < end and lookup.symbols[position + shift] == symbols[position]:
                position += 1
            if position == end:
                break
        slot = (slot + 1) & mask
    return slot


@kernel
def _fill(lookup: Lookup) -> None:
    for key in range(len(lookup.edges) - 1):
        lookup.slots[_slot_for(lookup, lookup.symbols, lookup.edges[key], lookup.edges[key + 1])] = key
