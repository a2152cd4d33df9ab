"""Cutting UTF-8 text into words, and a word into hashed features.

A word lies between blanks. In a script without blanks one starts at every character, so they overlap.
Saved models hold these hashes, so a change to anything here needs a new format in `WordModel`.
"""

import unicodedata
from collections.abc import Sequence
from functools import reduce
from itertools import groupby
from typing import Any

import numpy as np

from amxsmall.kernels.jit import inlined, kernel
from amxsmall.text.characters import KIND, MOST_SYMBOLS, SYMBOL_COUNT, SYMBOLS, CharacterTable, is_blank

WORD_BYTES = 32  # A longer run of characters is several words.
HASH_BITS = 24
GRAM_SIZES = (3, 4)  # More sizes of character n-gram cost time, and added no accuracy.
GRAM_WEIGHT = 1.5  # The length of all a word's n-grams together, where a run of letters has 1.
# A character of two bytes may fold to four symbols. Each starts an n-gram of each size.
MOST_FEATURES = WORD_BYTES * (2 + len(GRAM_SIZES) * MOST_SYMBOLS // 2)

# The first two kinds are written without blanks, and their value is the length of a word.
_IDEOGRAPH, _UNSPACED, _LETTER, _SIGN, _BLANK = range(2, 7)
# Stored models hash the words that this list gives, so it cannot follow the wider one in rows/tags.py.
_UNSPACED_SCRIPTS = ("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
_SEED, _GRAM_SEED = np.uint64(0x243F6A8885A308D3), np.uint64(0x13198A2E03707344)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HIGH_BITS = np.uint64(0x8080808080808080)
_SPACE = ord(" ")
_ASCII = np.arange(128, dtype=np.uint32)


def _describe(character: str) -> tuple[int, Sequence[int]]:
    """A character's kind, and its code points with case and the variants of its form folded away."""
    if character <= " " or is_blank(character):
        return _BLANK, ()
    symbols = [ord(c) for c in unicodedata.normalize("NFKD", character).casefold()[:MOST_SYMBOLS]]
    name = unicodedata.name(character, "")
    if unicodedata.east_asian_width(character) == "W" and not name.startswith("HANGUL"):
        return _IDEOGRAPH, symbols  # Or kana, or an emoji.
    if name.startswith(_UNSPACED_SCRIPTS):
        return _UNSPACED, symbols
    return _LETTER if unicodedata.category(character)[0] in "LMN" else _SIGN, symbols


_CHARACTERS = CharacterTable(_describe)


def encoded(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns (utf8, edges, characters): text i is utf8[edges[i]:edges[i + 1]], and the table covers it.

    Zeros follow the last text, so that WORD_BYTES can be read from anywhere.
    """
    parts = [text.encode("utf-8", "surrogatepass") for text in texts]
    edges = np.zeros(len(parts) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, parts), np.int64, len(parts)), out=edges[1:])
    utf8 = np.frombuffer(b"".join([*parts, bytes(WORD_BYTES)]), np.uint8)
    codes = np.empty(len(_ASCII) + len(utf8) // 2, np.uint32)
    codes[: len(_ASCII)] = _ASCII
    return utf8, edges, _CHARACTERS.covering(codes[: _append_wide_codes(utf8, codes, len(_ASCII))])


@inlined
def starts_character(byte: int) -> bool:
    return byte & 0xC0 != 0x80


@inlined
def _decode(utf8: np.ndarray, position: Any) -> tuple[Any, Any]:
    """The code point that starts there, and where the next one does."""
    code = np.int64(utf8[position])
    length = 1 + (code >= 0xC0) + (code >= 0xE0) + (code >= 0xF0)
    code &= 0xFF >> length
    for step in range(1, length):
        code = code << 6 | utf8[position + step] & 0x3F
    return code, position + length


@kernel
def _append_wide_codes(utf8: np.ndarray, codes: np.ndarray, count: int) -> int:
    """Eight bytes of ASCII are passed over at once. The bytes left over at the end are padding."""
    eights = utf8[: len(utf8) // 8 * 8].view(np.uint64)
    for number in range(len(eights)):
        if eights[number] & _HIGH_BITS:
            for position in range(8 * number, 8 * number + 8):
                if utf8[position] >= 0xC0:
                    codes[count] = _decode(utf8, position)[0]
                    count += 1
    return count


def split_reference(text: str) -> list[tuple[int, int]]:
    """Where each word starts and ends, in characters, before the long ones are cut."""
    kinds, spans = [_describe(character)[0] for character in text], []
    for kind, group in groupby(range(len(text)), lambda at: _LETTER if kinds[at] == _SIGN else kinds[at]):
        places = list(group)
        if kind == _LETTER:
            spans.append((places[0], places[-1] + 1))
        elif kind != _BLANK:
            spans += [(at, min(at + kind, places[-1] + 1)) for at in places]
    return spans


@kernel
def split(utf8: np.ndarray, start: int, end: int, characters: np.ndarray, marks: np.ndarray) -> np.int64:
    """`split_reference` in bytes. Writes each word's start and end to `marks`, and returns their number."""
    count, inside = np.uint64(0), False
    for position in range(np.uint64(start), np.uint64(end)):
        byte = utf8[position]
        # Always write, and keep the mark only at an edge: no processor can guess where a word ends.
        marks[count] = position
        if byte < 0x80:
            count += np.uint64((byte > _SPACE) != inside)
            inside = byte > _SPACE
        elif byte >= 0xC0:
            code, after = _decode(utf8, np.int64(position))
            kind = characters[code, KIND]
            count += np.uint64((_LETTER <= kind <= _SIGN) != inside)
            inside = _LETTER <= kind <= _SIGN
            if kind <= _UNSPACED:
                for _ in range(kind - 1):
                    code, further = _decode(utf8, after)
                    if after < end and characters[code, KIND] == kind:
                        after = further
                marks[count], marks[count + np.uint64(1)] = position, after
                count += np.uint64(2)
    marks[count] = end
    return np.int64(count) + inside


def word_spans(text: str) -> np.ndarray:
    """`split_reference` as an array, (words, 2)."""
    utf8, edges, characters = encoded([text])
    marks = np.empty(edges[1] + 2, np.int64)
    marks = marks[: split(utf8, 0, edges[1], characters, marks)]
    if edges[1] != len(text):
        marks = np.flatnonzero(utf8 & 0xC0 != 0x80).searchsorted(marks)
    return marks.reshape(-1, 2)


def features_reference(word: str) -> tuple[list[tuple[int, float]], int]:
    """A word's hashes with their values, and its stem, which stands for it in a pair of words."""

    def state(symbols: Sequence[int], seed: np.uint64 = _SEED) -> int:
        def extend(state: int, symbol: int) -> int:
            state = (state ^ symbol) * int(_MULTIPLIER) % 2**64
            return state ^ (state >> 32)

        return reduce(extend, symbols, int(seed))

    def spelt(characters: Sequence[str]) -> list[int]:
        return [symbol for character in characters for symbol in _describe(character)[1]]

    def is_sign(character: str) -> bool:
        return _describe(character)[0] == _SIGN

    if _describe(word[0])[0] <= _UNSPACED:
        wholes, grams = [state(spelt(word[:end])) for end in range(1, len(word) + 1)], []
    else:
        wholes = []
        for signs, group in groupby(word, is_sign):
            wholes += [state(spelt(x)) for x, _ in groupby(group)] if signs else [state(spelt(list(group)))]
        padded = [_SPACE, *spelt(word), _SPACE]
        every = (padded[at : at + n] for n in GRAM_SIZES for at in range(len(padded) - n + 1))
        grams = [state(gram, _GRAM_SEED) for gram, _ in groupby(every)]
    valued = [(x, 1.0) for x in wholes] + [(x, GRAM_WEIGHT / len(grams) ** 0.5) for x in grams]
    stem = state(spelt([character for character in word if not is_sign(character)]))
    return [(x >> (64 - HASH_BITS), value) for x, value in valued], stem


@inlined
def _extend(state: np.uint64, symbol: int) -> np.uint64:
    state = (state ^ np.uint64(symbol)) * _MULTIPLIER
    return state ^ (state >> np.uint64(32))


@inlined
def _finish(state: np.uint64) -> np.uint64:
    return state >> np.uint64(64 - HASH_BITS)


@inlined
def pair_hash(first_stem: np.uint64, second_stem: np.uint64) -> np.uint64:
    return _finish(_extend(_extend(first_stem, _SPACE), second_stem))


@kernel
def write_features(
    words: np.ndarray,
    characters: np.ndarray,
    hashes: np.ndarray,
    values: np.ndarray,
    bounds: np.ndarray,
    stems: np.ndarray,
) -> None:
    """`features_reference` for each row of `words`, which holds UTF-8 and then zeros."""
    symbols = np.full(MOST_FEATURES, _SPACE, np.int64)
    count = bounds[0] = 0
    for number in range(len(words)):
        word = words[number]
        position, length, previous = 0, 1, 0
        run = stem = _SEED
        while position < WORD_BYTES and word[position]:
            code, position = _decode(word, position)
            kind = characters[code, KIND]
            if kind == _SIGN and run != _SEED:
                hashes[count], values[count] = _finish(run), 1
                run, count = _SEED, count + 1
            for column in range(SYMBOLS, SYMBOLS + characters[code, SYMBOL_COUNT]):
                symbol = symbols[length] = characters[code, column]
                run, length = _extend(run, symbol), length + 1
                stem = stem if kind == _SIGN else _extend(stem, symbol)
            if kind != _LETTER:
                hashes[count], values[count] = _finish(run), 1
                count += kind != _SIGN or code != previous  # A rule of dashes counts as one dash.
                run = _SEED if kind == _SIGN else run
            previous = code
        if characters[previous, KIND] > _UNSPACED:
            hashes[count], values[count] = _finish(run), 1
            count += run != _SEED
            symbols[length], first_gram, before = _SPACE, count, _GRAM_SEED
            for size in GRAM_SIZES:
                for at in range(length + 2 - size):
                    gram = _GRAM_SEED
                    for step in range(size):
                        gram = _extend(gram, symbols[np.uint64(at + step)])
                    hashes[count] = _finish(gram)
                    count, before = count + (gram != before), gram
            values[first_gram:count] = GRAM_WEIGHT / np.sqrt(count - first_gram)
        bounds[number + 1], stems[number] = count, stem
