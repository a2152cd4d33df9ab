"""Byte-level BPE: any text has an encoding, and without case folding it decodes to the very string."""

import json
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import Any, Self

import numpy as np

from amxsmall.kernels.jit import inlined, kernel
from amxsmall.text.characters import KIND, MOST_SYMBOLS, CharacterTable, append_symbols, is_blank
from amxsmall.text.lookup import MISSING, Lookup, build_lookup, find
from amxsmall.text.tokens import Tokenizer, count_symbols, special_token_entry, token_columns

# Ids 0 to 255 are the bytes. The special tokens follow, and then one token for each merge.
SPECIAL_TOKENS = ("<|start|>", "<|unknown|>", "<|end|>")
FIRST_MERGED_ID = 256 + len(SPECIAL_TOKENS)

# Merges stay inside a piece. Merging one costs the square of its length, so the bound on that
# length is what keeps encoding linear. `piece_end` follows this pattern.
LONGEST_RUN = 32
PIECE_PATTERN = "|".join(
    (
        rf" ?[\p{{L}}\p{{M}}]{{1,{LONGEST_RUN}}}",
        r"\p{N}",
        rf" ?[^\s\p{{L}}\p{{M}}\p{{N}}]{{1,{LONGEST_RUN}}}",
        rf"\s{{1,{LONGEST_RUN}}}(?!\S)",
        r"\s",
    )
)
_LETTER, _DIGIT, _BLANK, _SIGN = range(1, 5)
_SPACE = ord(" ")

# tokenizer.json spells a printable byte as its Latin-1 character, and the others as U+0100 onward.
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_BYTE_NAMES = [chr(256 + _UNPRINTABLE.index(byte) if byte in _UNPRINTABLE else byte) for byte in range(256)]


def lowercased(text: str) -> str:
    """`str.lower`, made to keep the offsets and ignore context: it doubles İ, and has two forms for Σ."""
    return text.replace("İ", "i").replace("Σ", "σ").lower()


def _describe(fold_case: bool, character: str) -> tuple[int, Sequence[int]]:
    """A character's kind and its bytes."""
    if fold_case:
        character = lowercased(character)
    kind = {"L": _LETTER, "M": _LETTER, "N": _DIGIT}.get(unicodedata.category(character)[0], _SIGN)
    return _BLANK if is_blank(character) else kind, character.encode("utf-8", "surrogatepass")


@cache
def character_table(fold_case: bool) -> CharacterTable:
    return CharacterTable(partial(_describe, fold_case))


class BytePairTokenizer(Tokenizer):
    """`merges` are pairs of ids, in the order in which they apply."""

    start_id, unknown_id, end_id = range(256, FIRST_MERGED_ID)

    def __init__(self, merges: Sequence[tuple[int, int]], fold_case: bool = False) -> None:
        self.merges = list(merges)
        self.fold_case = fold_case
        self._characters = character_table(fold_case)
        self._bytes = [bytes([byte]) for byte in range(256)] + [name.encode() for name in SPECIAL_TOKENS]
        for left, right in merges:
            self._bytes.append(self._bytes[left] + self._bytes[right])
        self.vocabulary_size = len(self._bytes)
        self._ids = build_lookup(
            np.frombuffer(b"".join(self._bytes), np.uint8), np.cumsum([0, *map(len, self._bytes)])
        )
        self._ranks = build_lookup(np.array(merges).ravel(), 2 * np.arange(len(merges) + 1))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.merges, self.fold_case)

    def _cut(self, codes: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, ...]:
        characters = self._characters.covering(codes)
        columns = token_columns(count_symbols(codes, characters), edges)
        _write_merged_bytes(codes, edges, characters, *columns, self._ids, self._ranks)
        return columns

    def spelling(self, ids: Iterable[int]) -> bytes:
        return b"".join(self._bytes[token] for token in ids)

    def decode(self, ids: Iterable[int]) -> str:
        # A model may stop, or go wrong, in the middle of a character.
        return self.spelling(ids).decode("utf-8", "replace")

    def to_json(self) -> str:
        return json.dumps(self._document(), separators=(",", ":"))

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        """Read a parsed tokenizer.json, refusing one that would encode otherwise than we do."""
        if document["pre_tokenizer"] != _PRE_TOKENIZER or document["normalizer"] not in (None, _FOLDING):
            raise ValueError("its BPE splits or normalizes text otherwise than ours")
        ids = document["model"]["vocab"]
        merges = [(ids[left], ids[right]) for left, right in document["model"]["merges"]]
        names = [*_BYTE_NAMES, *SPECIAL_TOKENS, *map("".join, document["model"]["merges"])]
        if list(map(ids.get, names)) != list(range(len(ids))):
            raise ValueError("its vocabulary does not match its merges")
        return cls(merges, fold_case=document["normalizer"] is not None)

    def _document(self) -> dict[str, Any]:
        names = [*_BYTE_NAMES, *SPECIAL_TOKENS]
        for left, right in self.merges:
            names.append(names[left] + names[right])
        return {
            "version": "1.0",
            "added_tokens": [special_token_entry(name, 256 + n) for n, name in enumerate(SPECIAL_TOKENS)],
            "normalizer": _FOLDING if self.fold_case else None,
            "pre_tokenizer": _PRE_TOKENIZER,
            "decoder": _BYTE_LEVEL,
            "model": {
                "type": "BPE",
                "ignore_merges": True,  # A piece that is in the vocabulary is taken whole.
                "vocab": {name: token for token, name in enumerate(names)},
                "merges": [(names[left], names[right]) for left, right in self.merges],
            },
        }


_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
_SPLIT = {"type": "Split", "pattern": {"Regex": PIECE_PATTERN}, "behavior": "Isolated", "invert": False}
_PRE_TOKENIZER = {"type": "Sequence", "pretokenizers": [_SPLIT, _BYTE_LEVEL]}
_FOLDING = {
    "type": "Sequence",
    "normalizers": [{"type": "Replace", "pattern": {"String": "İ"}, "content": "i"}, {"type": "Lowercase"}],
}


@inlined
def piece_end(codes: np.ndarray, characters: np.ndarray, start: int, text_end: int) -> int:
    """Where the match of PIECE_PATTERN at `start` ends."""
    if codes[start] == _SPACE and start + 1 < text_end:
        following = characters[codes[start + 1], KIND]
        start += (following == _LETTER) | (following == _SIGN)
    kind = characters[codes[start], KIND]
    limit = min(text_end, start + (1 if kind == _DIGIT else LONGEST_RUN))
    end = start + 1
    while end < limit and characters[codes[end], KIND] == kind:
        end += 1
    # The last of several blanks is left for the word after them.
    if kind == _BLANK and start + 1 < end < text_end:
        end -= characters[codes[end], KIND] != _BLANK
    return end


@kernel
def _write_merged_bytes(
    codes: np.ndarray,
    edges: np.ndarray,
    characters: np.ndarray,
    ids: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    bounds: np.ndarray,
    vocabulary: Lookup,
    ranks: Lookup,
) -> None:
    room = 1 + MOST_SYMBOLS * LONGEST_RUN
    piece, pair_ranks, offsets = np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room, np.int64)
    count = 0
    for text in range(len(edges) - 1):
        origin, text_end = edges[text], edges[text + 1]
        start = origin
        while start < text_end:
            end = piece_end(codes, characters, start, text_end)
            length = 0
            for position in range(start, end):
                length = append_symbols(
                    characters, codes[position], position - origin, piece, offsets, length
                )

            whole = find(vocabulary, piece, 0, length)
            if whole == MISSING:
                length = _merge(piece, length, ranks, pair_ranks)
            else:
                piece[0], length = whole, 1

            # A token's offsets leave out a leading space, which only a piece's first byte can be.
            has_lead = (codes[start] == _SPACE) & (characters[codes[end - 1], KIND] != _BLANK)
            first = 0
            for token in range(length):
                last = first + vocabulary.edges[piece[token] + 1] - vocabulary.edges[piece[token]] - 1
                if has_lead and first == 0 and last > 0:
                    first = 1
                ids[count], starts[count], ends[count] = piece[token], offsets[first], offsets[last] + 1
                count += 1
                first = last + 1
            start = end
        bounds[text + 1] = count


@inlined
def _merge(piece: np.ndarray, length: int, ranks: Lookup, pair_ranks: np.ndarray) -> int:
    """Apply the earliest merge, leftmost first, until none applies. Returns the new length."""
    stale_start, stale_end = 0, length
    while True:
        for left in range(max(stale_start, 0), min(stale_end, length - 1)):
            pair_ranks[left] = find(ranks, piece, left, left + 2)
        best, best_rank = -1, len(ranks.edges)
        for left in range(length - 1):
            if MISSING < pair_ranks[left] < best_rank:
                best, best_rank = left, pair_ranks[left]
        if best < 0:
            return length
        piece[best] = FIRST_MERGED_ID + best_rank
        length -= 1
        for later in range(best + 1, length):
            piece[later], pair_ranks[later] = piece[later + 1], pair_ranks[later + 1]
        stale_start, stale_end = best - 1, best + 1
