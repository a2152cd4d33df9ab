"""BERT's WordPiece tokenizer, which lets a model start from the embeddings of a BERT-style teacher."""

import json
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from amxsmall.errors import UsageError
from amxsmall.kernels.jit import kernel
from amxsmall.text.characters import KIND, MOST_SYMBOLS, CharacterTable, append_symbols, code_points, is_blank
from amxsmall.text.lookup import MISSING, Lookup, build_lookup, find
from amxsmall.text.tokens import Tokenizer, count_symbols, token_columns

START = "[CLS]"
_TEXTS_AT_ONCE = 4096
_PRE_TOKENIZER = {"type": "BertPreTokenizer"}
# A blank ends a word. Punctuation and Chinese characters are words by themselves.
_IN_WORD, _BLANK, _ALONE = range(1, 4)
# The blocks of ideographs as Hugging Face's BertNormalizer has them.
_CHINESE = (
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2B81F),
    (0x2B920, 0x2CEAF),
    (0x2F800, 0x2FA1F),
)


class Normalizer(NamedTuple):
    """The options of a BertNormalizer."""

    clean_text: bool
    handle_chinese_chars: bool
    strip_accents: bool
    lowercase: bool


def _describe(normalizer: Normalizer, character: str) -> tuple[int, Sequence[int]]:
    """A character's kind, and the code points that the normalizer leaves of it."""
    is_control = unicodedata.category(character) in ("Cc", "Cf", "Co", "Cs") and character not in "\t\n\r"
    if normalizer.clean_text and (is_control or character == "\N{REPLACEMENT CHARACTER}"):
        return _IN_WORD, ()
    if is_blank(character):
        return _BLANK, ()
    normal = character
    if normalizer.strip_accents:
        normal = "".join(c for c in unicodedata.normalize("NFD", normal) if unicodedata.category(c) != "Mn")
    if normalizer.lowercase:
        normal = normal.lower()
    is_chinese = normalizer.handle_chinese_chars and _is_chinese(character)
    is_punctuation = any(c in string.punctuation or unicodedata.category(c)[0] == "P" for c in normal)
    return _ALONE if is_chinese or is_punctuation else _IN_WORD, [ord(c) for c in normal]


def _is_chinese(character: str) -> bool:
    return any(first <= ord(character) <= last for first, last in _CHINESE)


@cache
def _character_table(normalizer: Normalizer) -> CharacterTable:
    return CharacterTable(partial(_describe, normalizer))


class WordPieceTokenizer(Tokenizer):
    """Built from a parsed tokenizer.json; `tokenizer_from_json` is the way to read one."""

    def __init__(self, document: dict[str, Any]) -> None:
        # Texts are read whole and packed, so the teacher's limits on length do not apply.
        self._document: dict[str, Any] = {**document, "truncation": None, "padding": None}
        model, options = document["model"], document["normalizer"] or {}
        if options.get("type") != "BertNormalizer" or document["pre_tokenizer"] != _PRE_TOKENIZER:
            raise ValueError("word pieces need a BertNormalizer and a BertPreTokenizer")
        if options.get("strip_accents") is None:
            options = {**options, "strip_accents": options["lowercase"]}
        self._characters = _character_table(Normalizer(*(bool(options[name]) for name in Normalizer._fields)))

        ids = model["vocab"]
        self._pieces = sorted(ids, key=ids.__getitem__)
        if [ids[piece] for piece in self._pieces] != list(range(len(ids))):
            raise ValueError("its ids have gaps or repeats")
        for added in document.get("added_tokens", ()):
            if not added["special"] or ids.get(added["content"]) != added["id"]:
                raise ValueError(
                    f"the added token {added['content']!r} is not a special one of the vocabulary"
                )
        self.vocabulary_size = len(ids)
        self.start_id = int(ids[START])
        self.unknown_id = int(ids[model["unk_token"]])
        self._lookup = build_lookup(*code_points(self._pieces))
        self._prefix = model["continuing_subword_prefix"]
        self._prefix_codes = code_points([self._prefix])[0]
        self._longest_piece = max(map(len, self._pieces))
        self._longest_word = int(model["max_input_chars_per_word"])
        if not 0 < self._longest_word <= 10_000:
            raise ValueError(f"max_input_chars_per_word is {self._longest_word}, outside 1 to 10,000")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._document,)

    def pieces(self) -> list[str]:
        return list(self._pieces)

    def extended(self, texts: Sequence[str], size: int) -> tuple[Self, list[np.ndarray]]:
        """A tokenizer of up to `size` pieces, and the ids that spell each of them in this one.

        The new pieces are the commonest words of `texts` that this one cuts up, other than numbers.
        """
        if size < self.vocabulary_size:
            raise UsageError(
                f"The vocabulary size is {size}; there are {self.vocabulary_size} pieces already."
            )
        continues_V = np.array([piece.startswith(self._prefix) for piece in self._pieces])
        counts: Counter[tuple[int, ...]] = Counter()
        for first in range(0, len(texts), _TEXTS_AT_ONCE):
            ids_T = self.encode(texts[first : first + _TEXTS_AT_ONCE]).ids
            bounds = np.append(np.flatnonzero(~continues_V[ids_T]), len(ids_T))
            cut_up = np.flatnonzero(np.diff(bounds) > 1)
            counts.update(tuple(ids_T[bounds[word] : bounds[word + 1]].tolist()) for word in cut_up)
        words = ((self.decode(ids), ids) for ids, _ in counts.most_common())
        added = dict(
            islice(((word, ids) for word, ids in words if word.isalpha()), size - self.vocabulary_size)
        )
        vocabulary = {piece: token for token, piece in enumerate([*self._pieces, *added])}
        document = self._document | {"model": self._document["model"] | {"vocab": vocabulary}}
        return type(self)(document), [
            *np.arange(self.vocabulary_size)[:, None],
            *map(np.array, added.values()),
        ]

    def _cut(self, codes: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, ...]:
        characters = self._characters.covering(codes)
        columns = token_columns(count_symbols(codes, characters), edges)
        settings = self._prefix_codes, self._longest_piece, self._longest_word, self.unknown_id
        _write_word_pieces(codes, edges, characters, *columns, self._lookup, *settings)
        return columns

    def _is_foreign_letter(self, token: int) -> bool:
        """An ideograph is a piece by itself in every vocabulary of this kind."""
        piece = self._pieces[token].removeprefix(self._prefix)
        return len(piece) == 1 and piece.isalpha() and not piece.isascii() and not _is_chinese(piece)

    def decode(self, ids: Iterable[int]) -> str:
        """Words with one blank between them: the original blanks are lost, and often case and accents."""
        return " ".join(self._pieces[token] for token in ids).replace(" " + self._prefix, "")

    def to_json(self) -> str:
        return json.dumps(self._document, separators=(",", ":"))


@kernel
def _write_word_pieces(
    codes: np.ndarray,
    edges: np.ndarray,
    characters: np.ndarray,
    ids: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    bounds: np.ndarray,
    pieces: Lookup,
    prefix: np.ndarray,
    longest_piece: int,
    longest_word: int,
    unknown_id: int,
) -> None:
    """Cut each word into the longest known pieces, from the left. If that fails, the word is unknown."""
    # The word starts at `first`, so that there is room to write the prefix before any piece of it.
    first = len(prefix)
    too_long = first + longest_word + 1
    word = np.empty(too_long + MOST_SYMBOLS, np.int32)
    offsets = np.empty(too_long + MOST_SYMBOLS, np.int64)
    count = 0
    for text in range(len(edges) - 1):
        origin, text_end = edges[text], edges[text + 1]
        position = origin
        while position < text_end:
            end = first
            while position < text_end:
                code = codes[position]
                kind = characters[code, KIND]
                if kind == _ALONE and end > first:
                    break
                end = append_symbols(characters, code, position - origin, word, offsets, end)
                if end > too_long:
                    # Of an overlong word, only where it starts and ends matters.
                    end, offsets[too_long - 1] = too_long, position - origin
                position += 1
                if kind != _IN_WORD:
                    break

            count_before = count
            start = key_start = first
            while start < end:
                stop, piece = min(end, start + longest_piece), MISSING
                while end < too_long and stop > start:
                    piece = find(pieces, word, key_start, stop)
                    if piece != MISSING:
                        break
                    stop -= 1
                if piece == MISSING:
                    count, piece, start, stop = count_before, unknown_id, first, end
                ids[count], starts[count], ends[count] = piece, offsets[start], offsets[stop - 1] + 1
                count += 1
                start, key_start = stop, stop - len(prefix)
                for symbol in range(len(prefix)):
                    word[key_start + symbol] = prefix[symbol]
        bounds[text + 1] = count
