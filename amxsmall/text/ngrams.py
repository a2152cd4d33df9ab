"""Hashed n-grams of a text: words and pairs of words, and runs of 2 to 5 characters between blanks.

Classifiers in format 1 hold these hashes, so nothing here may change. Newer ones use words.py.
"""

import unicodedata
from collections.abc import Sequence
from functools import reduce
from itertools import groupby, pairwise

import numpy as np

from amxsmall.kernels.jit import inlined, kernel
from amxsmall.text.characters import KIND, MOST_SYMBOLS, SYMBOL_COUNT, SYMBOLS, CharacterTable, is_blank

# A hash's lowest bit is its family.
WORD_FAMILY, CHARACTER_FAMILY = 0, 1
HASH_BITS = 24
# A long text is hashed a window at a time, so that the buffer of hashes has a fixed size.
WINDOW = 8192
# A character gives at most two word n-grams, and four n-grams for each symbol and the blank after.
MOST_PER_CHARACTER = 2 + 4 * (MOST_SYMBOLS + 1)

_SEED = np.uint64(0x243F6A8885A308D3)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_IN_WORD, _ALONE, _SIGN, _BLANK = range(1, 5)
_SPACE = ord(" ")


def _describe(character: str) -> tuple[int, Sequence[int]]:
    """A character's kind, and its code points with case and the variants of its form folded away."""
    if is_blank(character):
        return _BLANK, ()
    symbols = [ord(c) for c in unicodedata.normalize("NFKD", character).casefold()[:MOST_SYMBOLS]]
    # Ideographs and emoji come with no blanks between them, so each counts as a word.
    if unicodedata.east_asian_width(character) == "W" and len(symbols) == 1:
        return _ALONE, symbols
    return _IN_WORD if unicodedata.category(character)[0] in "LMN" else _SIGN, symbols


CHARACTERS = CharacterTable(_describe)


def hash_window_reference(text: str) -> list[int]:
    """The hashes of a window's n-grams, in no fixed order."""

    def extend(state: int, symbol: int) -> int:
        state = (state ^ symbol) * int(_MULTIPLIER) % 2**64
        return state ^ (state >> 32)

    def hashed(symbols: list[int], family: int) -> int:
        return reduce(extend, symbols, int(_SEED)) >> (64 - HASH_BITS) & ~1 | family

    described = [_describe(character) for character in text]
    words: list[list[int]] = []
    for kind, group in groupby(described, lambda pair: pair[0]):
        if kind == _IN_WORD:
            words.append([symbol for _, symbols in group for symbol in symbols])
        elif kind == _ALONE:
            words += [list(symbols) for _, symbols in group]
    pairs = [[*first, _SPACE, *second] for first, second in pairwise(words)]
    hashes = [hashed(ngram, WORD_FAMILY) for ngram in words + pairs]
    for blank, group in groupby(described, lambda pair: pair[0] == _BLANK):
        if not blank:
            run = [_SPACE, *(symbol for _, symbols in group for symbol in symbols), _SPACE]
            ngrams = [run[start : start + n] for n in range(2, 6) for start in range(len(run) - n + 1)]
            hashes += [hashed(ngram, CHARACTER_FAMILY) for ngram in ngrams]
    return hashes


@inlined
def _extend(state: np.uint64, symbol: int) -> np.uint64:
    state = (state ^ np.uint64(symbol)) * _MULTIPLIER
    return state ^ (state >> np.uint64(32))


@inlined
def _finish(state: np.uint64, family: int) -> int:
    return int(np.int64(state >> np.uint64(64 - HASH_BITS))) & ~1 | family


@kernel
def hash_window(codes: np.ndarray, characters: np.ndarray, hashes: np.ndarray) -> int:
    """`hash_window_reference`, written to `hashes`. Returns their number.

    Both loops run one step past the end, where they see a blank. They write hashes that may not
    be due yet and count only those that are, which is faster than branching.
    """
    count = 0
    word = pair = _SEED  # The states of the word so far, and of it with the word before.
    in_word = has_previous = False
    for position in range(len(codes) + 1):
        code = codes[position] if position < len(codes) else _SPACE
        kind = characters[code, KIND] if position < len(codes) else _BLANK
        if in_word and (kind != _IN_WORD or characters[codes[position - 1], KIND] == _ALONE):
            hashes[count] = _finish(word, WORD_FAMILY)
            hashes[count + 1] = _finish(pair, WORD_FAMILY)
            count += 1 + has_previous
            word, pair = _SEED, _extend(word, _SPACE)
            in_word, has_previous = False, True
        if kind <= _ALONE:
            in_word = True
            for column in range(SYMBOLS, SYMBOLS + characters[code, SYMBOL_COUNT]):
                word, pair = _extend(word, characters[code, column]), _extend(pair, characters[code, column])

    # last_n is the state of the last n symbols. A space stands before and after each run of them.
    last_1 = last_2 = last_3 = last_4 = _extend(_SEED, _SPACE)
    run = 0
    for position in range(len(codes) + 1):
        code = codes[position] if position < len(codes) else _SPACE
        is_end = position == len(codes) or characters[code, KIND] == _BLANK
        for column in range(SYMBOLS, SYMBOLS + (min(run, 1) if is_end else characters[code, SYMBOL_COUNT])):
            symbol = _SPACE if is_end else characters[code, column]
            last_5, last_4 = _extend(last_4, symbol), _extend(last_3, symbol)
            last_3, last_2 = _extend(last_2, symbol), _extend(last_1, symbol)
            last_1 = _extend(_SEED, symbol)
            hashes[count] = _finish(last_2, CHARACTER_FAMILY)
            hashes[count + 1] = _finish(last_3, CHARACTER_FAMILY)
            hashes[count + 2] = _finish(last_4, CHARACTER_FAMILY)
            hashes[count + 3] = _finish(last_5, CHARACTER_FAMILY)
            run += 1
            count += min(run, 4)
        if is_end:
            run = 0
    return count
