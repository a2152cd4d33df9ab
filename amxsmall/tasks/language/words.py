"""The words of a text, and the keys of their n-grams. Fitting and scoring both read text through this.

Only letters count. Punctuation, digits and case say more about where a text came from than about its
language. Stored keys depend on every rule here, so a change to one needs the shipped model made again.
"""

import html
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from amxsmall.kernels.jit import inlined, kernel
from amxsmall.kernels.simd import Pointer, pointer_to
from amxsmall.text.characters import KIND, MOST_SYMBOLS, SYMBOL_COUNT, SYMBOLS, CharacterTable

ORDER = 5  # Of the longest n-gram, in symbols.
LONGEST_WORD = 24  # Symbols. A longer run of letters, such as a Thai phrase, is read as several words.
EDGE = ord(" ")  # The symbol before and after each word.

# Kinds of character. Those from SMALL on are letters.
BLANK, OTHER, IGNORED, MARK, SMALL, CAPITAL, UNSPACED = range(1, 8)
IDEOGRAPH_WIDTH = 3  # One says about as much as three letters of an alphabet.

# Stored keys depend on this list, so it cannot be shared with the one in rows/tags.py.
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")
# Writers use or leave out these freely: Hebrew and Arabic vowel points, the Arabic stretch, emoji selectors.
_OPTIONAL = re.compile("[\u0591-\u05bd\u05bf\u05c1\u05c2\u0640\u064b-\u0652\ufe00-\ufe0f]")
# Keyboards differ on these: the Romanian comma below, and the Persian yeh and kaf.
_SAME = str.maketrans("\u0326\u06cc\u06a9", "\u0327\u064a\u0643")
_APOSTROPHES = "'’‘`´ʻʼ"
_MARKUP = re.compile(
    r"<(?:(script|style)\b[^<>]*+>.*?(?:</\1\s*+>|\Z)|!--.*?(?:-->|\Z)|[a-z/!?][^<>]*+>)", re.I | re.S
)
_ENTITY = re.compile(r"&#?\w{2,8};")
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_WORD_SEED = np.uint64(0xD6E8FEB86659FD93)


def _describe(character: str) -> tuple[int, Sequence[int]]:
    category = unicodedata.category(character)
    if character.isspace():
        return BLANK, ()
    if category == "Cf" or character in _APOSTROPHES or _OPTIONAL.match(character):
        return IGNORED, ()
    if category[0] != "L" and category not in ("Mn", "Mc"):
        return OTHER, ()
    # Taken apart, an accented letter is the same however it was encoded.
    plain = unicodedata.normalize("NFKD", "i" if character == "İ" else character).casefold()
    symbols = [ord(symbol) for symbol in plain.translate(_SAME)[:MOST_SYMBOLS] if symbol != " "]
    if category[0] == "M":
        return MARK, symbols
    if unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS):
        return UNSPACED, symbols
    return CAPITAL if character.isupper() else SMALL, symbols


CHARACTERS = CharacterTable(_describe)


def without_markup(text: str) -> str:
    """Without HTML's tags, comments, scripts and styles, and with its entities spelt out."""
    if "<" in text:
        text = _MARKUP.sub(" ", text)
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text) if "&" in text else text


class Words(NamedTuple):
    """Word w is symbols[bounds[w]:bounds[w + 1]], with an EDGE at each end."""

    symbols: np.ndarray
    bounds: np.ndarray
    widths: np.ndarray  # In letters of an alphabet.
    capitalised: np.ndarray

    @classmethod
    def room_for(cls, characters: int) -> Self:
        return cls(
            np.empty((MOST_SYMBOLS + 2) * (characters + 1), np.int32),
            np.zeros(characters + 2, np.int64),
            np.empty(characters + 1, np.int32),
            np.empty(characters + 1, np.bool_),
        )


@kernel
def split_words(codes: np.ndarray, start: int, stop: int, rows: np.ndarray, words: Words) -> int:
    """Fill `words` from a passage of one text, and return their number.

    Both ends move on to the next blank, or letter of a script that has no blanks. So passages that meet
    share no word and cut none.
    """
    symbols, bounds, widths, capitalised = words
    at, count, length, unspaced, checked = start, 0, 0, False, 0
    while 0 < at < stop and not _is_break(rows[codes[at], KIND]):
        at += 1
    if at >= stop:
        return 0
    while True:
        ended = at == len(codes) or (at >= stop and _is_break(rows[codes[at], KIND]))
        code = EDGE if ended else np.int64(codes[at])
        if at >= checked and EDGE < code < 127:
            checked, is_code = _ascii_run(pointer_to(codes), at, len(codes))
            if is_code:
                at, code = checked - 1, EDGE
        kind, letters = rows[code, KIND], length - bounds[count] - 1
        if letters >= 0 and (
            kind <= OTHER or letters >= LONGEST_WORD or (kind >= SMALL and unspaced != (kind == UNSPACED))
        ):
            symbols[length] = EDGE
            length, count, letters = length + 1, count + 1, -1
            bounds[count] = length
        if ended:
            return count
        if kind >= SMALL and letters < 0:
            symbols[length], widths[count], capitalised[count] = EDGE, 0, kind == CAPITAL
            length, letters, unspaced = length + 1, 0, kind == UNSPACED
        if kind >= MARK and letters >= 0:
            for step in range(MOST_SYMBOLS):
                symbols[length + step] = rows[code, SYMBOLS + step]
            length += rows[code, SYMBOL_COUNT]
            widths[count] += IDEOGRAPH_WIDTH if 0x3000 <= code < 0xD800 else 1
        at += 1


@inlined
def _is_break(kind: int) -> bool:
    return kind in (BLANK, UNSPACED)


@inlined
def _ascii_run(codes: Pointer, start: int, length: int) -> tuple[int, bool]:
    """Where a run of visible ASCII ends, and whether it is a URL, an address, a path or an identifier."""
    end, is_code = start, False
    while end < length and EDGE < codes[end] < 127:
        code = codes[end]
        if code < ord("a"):
            is_code |= code == ord("@") or code == ord("=") or code == ord("\\")
            if start < end < length - 2:
                before, after = codes[end - 1], codes[end + 1]
                is_code |= code == ord("/") and (before == ord(":") or before == ord("/"))
                joins = code == ord(".") or code == ord("_") or ord("0") <= code <= ord("9")
                is_code |= joins and _is_small(before | 32) and _is_small(after) and _is_small(codes[end + 2])
        end += 1
    return end, is_code


@inlined
def _is_small(code: int) -> bool:
    return ord("a") <= code <= ord("z")


@inlined
def word_key(symbols: Pointer, length: int) -> np.int32:
    state = _WORD_SEED
    for t in range(length):
        state = _mixed(state, symbols[t])
    return _key(state)


@inlined
def ngram_keys(symbols: Pointer, t: int, keys: Pointer) -> int:
    """Write the keys of the n-grams that end at a word's symbol t, shortest first. Returns their number."""
    state = np.uint64(0)
    for back in range(ORDER):  # Always all of them, which spares the processor a guess.
        state = _mixed(state, symbols[max(t - back, 0)])
        keys[back] = _key(state)
    return min(t + 1, ORDER)


@inlined
def _mixed(state: np.uint64, symbol: int) -> np.uint64:
    return (state + np.uint64(symbol)) * _MULTIPLIER


@inlined
def _key(state: np.uint64) -> np.int32:
    return np.int32(state >> np.uint64(32))
