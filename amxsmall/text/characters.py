"""Text as kernels read it: an array of code points, and a table that says what each one is."""

import sys
from collections.abc import Callable, Sequence

import numpy as np

from amxsmall.kernels.jit import inlined, kernel

# The table's columns: a character's kind, then the symbols that a reader sees in its place.
# No character decomposes, folds or encodes to more than four.
KIND, SYMBOL_COUNT, SYMBOLS = range(3)
MOST_SYMBOLS = 4
UNDESCRIBED = 0


def code_points(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Join texts. Returns (codes, edges), where text i is codes[edges[i]:edges[i + 1]]."""
    if isinstance(texts, str):
        raise TypeError("Expected a list of texts and got one string. Put it in a list.")
    codes = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
    edges = np.zeros(len(texts) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)), out=edges[1:])
    return codes, edges


def is_blank(character: str) -> bool:
    """Unicode's White_Space, to which `str.isspace` adds four control characters."""
    return character.isspace() and not "\x1c" <= character <= "\x1f"


class CharacterTable:
    """A row for every code point, filled in when a text first holds it.

    Describing all of Unicode would take seconds at each start, and a corpus uses little of it.
    `describe` gives a character's kind, which is not zero, and its symbols.
    """

    def __init__(self, describe: Callable[[str], tuple[int, Sequence[int]]]) -> None:
        self._describe = describe
        self._rows = np.zeros((sys.maxunicode + 1, SYMBOLS + MOST_SYMBOLS), np.int32)

    def covering(self, codes: np.ndarray) -> np.ndarray:
        """The table, with a filled row for each of `codes`."""
        position = 0
        while (position := _next_undescribed(codes, position, self._rows)) < len(codes):
            row = self._rows[codes[position]]
            kind, symbols = self._describe(chr(codes[position]))
            row[SYMBOLS : SYMBOLS + len(symbols)] = list(symbols)
            row[SYMBOL_COUNT] = len(symbols)
            # Last, so that another thread never takes half a row for a whole one.
            row[KIND] = kind
        return self._rows


@inlined
def append_symbols(
    rows: np.ndarray, code: int, offset: int, symbols: np.ndarray, offsets: np.ndarray, length: int
) -> int:
    """Add a character's symbols, each with its offset, to the first `length`. Returns the new length."""
    # Copying all four, used or not, is faster than a loop whose length the processor must guess.
    for step in range(MOST_SYMBOLS):
        place = np.uint64(length + step)
        symbols[place], offsets[place] = rows[code, SYMBOLS + step], offset
    return length + rows[code, SYMBOL_COUNT]


@kernel
def _next_undescribed(codes: np.ndarray, position: int, rows: np.ndarray) -> int:
    while position < len(codes) and rows[codes[position], KIND] != UNDESCRIBED:
        position += 1
    return position
