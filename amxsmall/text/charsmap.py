"""SentencePiece's normaliser: rules that rewrite text, much as NFKC does, compiled into a trie of bytes.

A charsmap holds the trie's size, the trie as a double array, and the replacements, each ended by a zero.
"""

import base64
from typing import Any, NamedTuple

import numpy as np

from amxsmall.kernels.jit import inlined
from amxsmall.text.characters import code_points

NO_RULE = -1
LONGEST_RULE = 32  # In characters, on either side. NFKC's longest replacement has 18.


class Charsmap(NamedTuple):
    units: np.ndarray  # The double array, padded to a power of two so that a mask keeps any index inside it.
    places: np.ndarray  # For each byte of the replacements, its character's index in `replacements`.
    replacements: np.ndarray  # Code points.


def read_charsmap(encoded: str | None) -> Charsmap:
    """From the base64 in a tokenizer.json. None has no rules."""
    stored = base64.b64decode(encoded) if encoded else bytes(4)
    size = int.from_bytes(stored[:4], "little")
    trie, spelt = np.frombuffer(stored, "<u4", size // 4, 4), stored[4 + size :] + b"\0"
    replacements = spelt.decode()
    if max(map(len, replacements.split("\0"))) > LONGEST_RULE:
        raise ValueError(f"its normalizer writes more than {LONGEST_RULE} characters for one")
    units = np.zeros(1 << len(trie).bit_length(), np.uint32)
    units[: len(trie)] = trie
    begins_character = np.frombuffer(spelt, np.uint8) & 0xC0 != 0x80
    return Charsmap(units, np.cumsum(begins_character, dtype=np.int32) - 1, code_points([replacements])[0])


@inlined
def longest_rule(charsmap: Charsmap, codes: np.ndarray, start: int, limit: int) -> tuple[int, int]:
    """Where the longest rule for codes[start:limit] ends, and where its replacement begins, or NO_RULE."""
    units, places = charsmap.units, charsmap.places
    unit: Any  # To Numba these are all int64, and to mypy Python's integers are not NumPy's.
    following: Any
    place: Any
    replacement: Any
    mask, limit = len(units) - 1, min(limit, start + LONGEST_RULE)
    node, position = _offset(np.int64(units[0])), start
    end, replacement, matching = start + 1, NO_RULE, True
    while matching & (position < limit):
        code = np.int64(codes[np.uint64(position)])
        position += 1
        # The character's UTF-8, a byte at a time.
        following = np.int64(code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
        byte = (0xF0E0C000 >> 8 * following) & 0xFF | code >> 6 * following
        matching, unit = code != 0, 0
        while matching & (following >= 0):
            node ^= byte
            unit = np.int64(units[np.uint64(node & mask)])
            matching = unit & 0x800000FF == byte
            node ^= _offset(unit)
            following -= 1
            byte = 0x80 | (code >> 6 * max(following, 0)) & 0x3F
        if matching & (unit & 0x100 != 0):  # A rule ends here, and the node holds its replacement's place.
            place = np.int64(units[np.uint64(node & mask)]) & 0x7FFFFFFF
            end, replacement = position, np.int64(places[min(place, len(places) - 1)])
    return end, replacement


@inlined
def _offset(unit: Any) -> int:
    """What leads from a node to its children."""
    return (unit >> 10) << ((unit & 0x200) >> 6)
