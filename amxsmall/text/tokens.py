"""The Tokenizer base class, and what it gives: ids, character offsets, and features of case and digits."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from amxsmall.kernels.jit import kernel
from amxsmall.text.characters import KIND, SYMBOL_COUNT, CharacterTable, code_points, is_blank

# What the original text of a token shows, which folding case or dropping blanks would hide.
STARTS_WITH_CAPITAL = 1
ALL_CAPITALS = 2  # Two or more capitals and no small letter.
HAS_DIGIT = 4
AFTER_BLANK = 8  # Or at the start of its text.
FEATURE_COUNT = 16
LINE_BREAKS = "\n\v\f\r\x85\u2028\u2029"


@dataclass(frozen=True)
class Tokens:
    """The T tokens of a batch of texts. Text i owns tokens bounds[i]:bounds[i + 1]."""

    ids: np.ndarray  # int32 (T,)
    features: np.ndarray  # uint8 (T,)
    starts: np.ndarray  # int64 (T,), character offsets into the token's own text
    ends: np.ndarray  # int64 (T,)
    bounds: np.ndarray  # int64 (texts + 1,)
    after_break: np.ndarray  # bool (T,): a line break lies between the token before and this one


class Tokenizer(ABC):
    vocabulary_size: int
    start_id: int  # The model puts it in front of each document.
    unknown_id: int  # Token dropout replaces tokens by it.

    def encode(self, texts: Sequence[str]) -> Tokens:
        """Adds no special token, and reads the name of one in a text as plain text."""
        codes, edges = code_points(texts)
        ids, starts, ends, bounds = self._cut(codes, edges)
        for column in (ids, starts, ends):
            column.resize(bounds[-1], refcheck=False)
        features = token_features(codes, edges, _SHAPES.covering(codes), starts, ends, bounds)
        return Tokens(ids, features, starts, ends, bounds, _after_break(codes, edges, starts, ends, bounds))

    def spelt_out_share(self, tokens: Tokens) -> float:
        """The share of the tokens' characters that are unknown, or foreign letters taken one by one."""
        characters_V = np.bincount(tokens.ids, tokens.ends - tokens.starts)
        used = np.flatnonzero(characters_V).tolist()
        spelt_out = [token for token in used if token == self.unknown_id or self._is_foreign_letter(token)]
        return float(characters_V[spelt_out].sum() / max(characters_V.sum(), 1))

    def _is_foreign_letter(self, token: int) -> bool:
        return False

    @abstractmethod
    def _cut(self, codes: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, ...]:
        """The `token_columns`, filled in."""

    @abstractmethod
    def decode(self, ids: Iterable[int]) -> str:
        """The text of these tokens, with special ones given by name."""

    @abstractmethod
    def to_json(self) -> str:
        """The text of a tokenizer.json in Hugging Face's format."""


def token_columns(room: int, edges: np.ndarray) -> tuple[np.ndarray, ...]:
    """Empty ids, starts, ends and bounds. Pages that are never written take no memory."""
    return np.empty(room, np.int32), np.empty(room, np.int64), np.empty(room, np.int64), np.zeros_like(edges)


def special_token_entry(name: str, token_id: int) -> dict[str, object]:
    """An item of `added_tokens` in tokenizer.json."""
    switched_off = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": token_id, "content": name, **switched_off, "special": True}


_CAPITAL, _SMALL, _DIGIT, _BLANK, _OTHER = 1, 2, 4, 8, 16


def _shape(character: str) -> tuple[int, Sequence[int]]:
    tests = {_CAPITAL: str.isupper, _SMALL: str.islower, _DIGIT: str.isdigit, _BLANK: is_blank}
    return next((shape for shape, test in tests.items() if test(character)), _OTHER), ()


_SHAPES = CharacterTable(_shape)


def token_features_reference(text: str, start: int, end: int) -> int:
    """The features of the token at text[start:end]."""
    token = text[start:end]
    return (
        STARTS_WITH_CAPITAL * token[0].isupper()
        | ALL_CAPITALS * (sum(map(str.isupper, token)) >= 2 and not any(map(str.islower, token)))
        | HAS_DIGIT * any(map(str.isdigit, token))
        | AFTER_BLANK * (start == 0 or is_blank(text[start - 1]))
    )


@kernel
def token_features(
    codes: np.ndarray,
    edges: np.ndarray,
    shapes: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    bounds: np.ndarray,
) -> np.ndarray:
    """`token_features_reference` for every token of a batch."""
    features = np.empty(len(starts), np.uint8)
    for text in range(len(edges) - 1):
        for token in range(bounds[text], bounds[text + 1]):
            start = edges[text] + starts[token]
            seen = seen_twice = 0
            for position in range(np.uint64(start), np.uint64(edges[text] + ends[token])):
                shape = shapes[codes[position], KIND]
                seen_twice |= seen & shape
                seen |= shape
            features[token] = (
                STARTS_WITH_CAPITAL * (shapes[codes[start], KIND] == _CAPITAL)
                | ALL_CAPITALS * ((seen_twice & _CAPITAL) | (seen & _SMALL) == _CAPITAL)
                | HAS_DIGIT * (seen & _DIGIT != 0)
                | AFTER_BLANK * ((starts[token] == 0) | (shapes[codes[max(start - 1, 0)], KIND] == _BLANK))
            )
    return features


_BREAK_CODES = tuple(map(ord, LINE_BREAKS))


@kernel
def _after_break(
    codes: np.ndarray, edges: np.ndarray, starts: np.ndarray, ends: np.ndarray, bounds: np.ndarray
) -> np.ndarray:
    after_break = np.zeros(len(starts), np.bool_)
    for text in range(len(edges) - 1):
        for token in range(bounds[text] + 1, bounds[text + 1]):
            for position in range(edges[text] + ends[token - 1], edges[text] + starts[token]):
                after_break[token] |= codes[position] != ord(" ") and codes[position] in _BREAK_CODES
    return after_break


@kernel
def count_symbols(codes: np.ndarray, characters: np.ndarray) -> int:
    """The most tokens that there can be, since each has a symbol."""
    count = 0
    for position in range(len(codes)):
        count += characters[codes[position], SYMBOL_COUNT]
    return count
