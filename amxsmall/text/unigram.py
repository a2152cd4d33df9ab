"""SentencePiece's Unigram tokenizer, which lets a model start from the embeddings of an XLM-R teacher.

Each piece has a score, the logarithm of its probability. Viterbi finds the cut of the highest sum.
"""

import json
from collections.abc import Collection, Iterable, Sequence
from itertools import islice, pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from amxsmall.errors import UsageError
from amxsmall.kernels.jit import inlined, kernel
from amxsmall.text.characters import code_points, is_blank
from amxsmall.text.charsmap import NO_RULE, Charsmap, longest_rule, read_charsmap
from amxsmall.text.lookup import MISSING
from amxsmall.text.tokens import Tokenizer, special_token_entry, token_columns

START = "<s>"
MARKER = "\N{LOWER ONE EIGHTH BLOCK}"  # It stands before each word, in the place of the blank.
LONGEST_PIECE = 64  # It bounds the work for each character.
LONGEST_WORD = 4096  # A longer run without blanks is cut in parts, which bounds the memory.
SCORE_DECIMALS = 3
RETIRED = -10_000.0  # With this score a piece loses to any other spelling.
MOST_CROSSING = 0.1  # Of a piece's uses. One careless span should not retire a common word.
_UNKNOWN_PENALTY = 10  # Below the rarest piece, as in SentencePiece.
_MARKER_CODE = ord(MARKER)
# No blank lies beyond the ideographic space.
_IS_BLANK = np.array([is_blank(chr(code)) or code == _MARKER_CODE for code in range(0x3002)])


class UnigramTokenizer(Tokenizer):
    """`settings` is a parsed tokenizer.json without its pieces; `tokenizer_from_json` is the way to read one.

    A marker that is a token by itself covers no character, so it is left out.
    """

    def __init__(self, settings: dict[str, Any], pieces: Sequence[str], scores: np.ndarray) -> None:
        self._settings, self._scores = settings, scores
        self._charsmap = read_charsmap(_precompiled_rules(settings))
        # One string takes a tenth of the memory of a list of them.
        self._spelling = "".join(pieces)
        symbols, self._edges = code_points(pieces)
        self.vocabulary_size = len(pieces)
        self.start_id, self.unknown_id = pieces.index(START), range(len(pieces))[settings["model"]["unk_id"]]
        self._special = {self.start_id, self.unknown_id}
        for added in settings["added_tokens"]:
            if not added["special"] or added["id"] < 0 or pieces[added["id"]] != added["content"]:
                raise ValueError(
                    f"the added token {added['content']!r} is not a special one of the vocabulary"
                )
            self._special.add(added["id"])
        if MARKER not in pieces or not np.isfinite(scores).all():
            raise ValueError(f"it needs the piece {MARKER}, and a finite score for each piece")
        if np.diff(self._edges).max() > LONGEST_PIECE:
            raise ValueError(f"a piece has more than {LONGEST_PIECE} characters")
        nodes = np.full((2 << (len(symbols) * 2 // 3).bit_length(), 3), MISSING, np.int32)
        _build_trie(nodes, symbols, self._edges, np.delete(np.arange(len(pieces)), list(self._special)))
        unknown_score = float(scores.min()) - _UNKNOWN_PENALTY
        self._vocabulary = _PieceTrie(
            nodes, scores, np.zeros(len(pieces), bool), self.unknown_id, unknown_score
        )

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        model = document["model"]
        if model.get("byte_fallback"):
            raise ValueError("its Unigram model falls back on bytes")
        # Texts are read whole and packed, so the teacher's limits on length and its markers do not apply.
        settings = document | dict.fromkeys(("truncation", "padding", "post_processor"))
        settings["model"] = {"type": "Unigram", "unk_id": model["unk_id"]}
        scores = np.array([score for _, score in model["vocab"]], np.float64)
        return cls(settings, [piece for piece, _ in model["vocab"]], scores)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._settings, self.pieces(), self._scores)

    def pieces(self) -> list[str]:
        """By id."""
        return [self._spelling[start:end] for start, end in pairwise(self._edges.tolist())]

    def decode(self, ids: Iterable[int]) -> str:
        """The normalised text, less each blank whose marker was a token by itself."""
        spelt = "".join(self._spelling[self._edges[token] : self._edges[token + 1]] for token in ids)
        return spelt.replace(MARKER, " ").removeprefix(" ")

    def to_json(self) -> str:
        vocabulary = list(zip(self.pieces(), self._scores.tolist(), strict=True))
        document = self._settings | {"model": self._settings["model"] | {"vocab": vocabulary}}
        return json.dumps(document, separators=(",", ":"), ensure_ascii=False)

    def pruned(self, texts: Iterable[str], size: int) -> tuple[Self, np.ndarray]:
        """A tokenizer of `size` pieces, and the id that each of them has in this one.

        It keeps the special tokens, every single character, and the pieces that `texts` use most. Among
        pieces that are used as often, it keeps the likelier.
        """
        needed_V = np.diff(self._edges) == 1
        needed_V[list(self._special)] = True
        if size < needed_V.sum():
            raise UsageError(
                f"The vocabulary size is {size}; single characters and special tokens need {needed_V.sum()}."
            )
        uses_V, remaining = np.zeros(self.vocabulary_size, np.int64), iter(texts)
        while batch := list(islice(remaining, 4096)):
            uses_V += np.bincount(self.encode(batch).ids, minlength=self.vocabulary_size)
        old_ids = np.sort(np.lexsort((-self._scores, -uses_V, ~needed_V))[:size])
        every_piece = self.pieces()
        pieces = [every_piece[token] for token in old_ids]
        new_ids = {token: int(old_ids.searchsorted(token)) for token in sorted(self._special)}
        settings = self._settings | {
            "added_tokens": [special_token_entry(pieces[token], token) for token in new_ids.values()],
            "model": {"type": "Unigram", "unk_id": new_ids[self.unknown_id]},
        }
        return type(self)(settings, pieces, self._scores[old_ids].round(SCORE_DECIMALS)), old_ids

    def between(self, texts: Sequence[str], boundaries: Sequence[Collection[int]]) -> Self:
        """Without the pieces that often lie across one of a text's `boundaries`, which are offsets."""
        tokens, crossings_V = self.encode(texts), np.zeros(self.vocabulary_size)
        for offsets, (first, end) in zip(boundaries, pairwise(tokens.bounds.tolist()), strict=True):
            for offset in offsets:
                token = first + tokens.ends[first:end].searchsorted(offset, "right")
                if token < end and tokens.starts[token] < offset:
                    crossings_V[tokens.ids[token]] += 1
        uses_V = np.bincount(tokens.ids, minlength=self.vocabulary_size)
        retired = np.flatnonzero(crossings_V > MOST_CROSSING * uses_V)
        return self.without(retired) if len(retired) else self

    def without(self, ids: np.ndarray) -> Self:
        """A tokenizer with the same ids, which spells these pieces with shorter ones."""
        scores = self._scores.copy()
        scores[ids] = RETIRED
        return type(self)(self._settings, self.pieces(), scores)

    def _cut(self, codes: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, ...]:
        # A text has more tokens than characters only if the normaliser lengthens much of it.
        room = len(codes)
        while True:
            ids, starts, ends, bounds = columns = token_columns(room, edges)
            if _write_pieces(codes, edges, self._charsmap, self._vocabulary, ids, starts, ends, bounds):
                return columns
            room *= 2


def _precompiled_rules(settings: dict[str, Any]) -> str | None:
    """Refuses steps that would give other pieces than ours. Those that only tidy blanks change nothing."""
    rules = None
    for step in _steps(settings["normalizer"], "normalizers"):
        joins_blanks = step.get("pattern") == {"Regex": " {2,}"} and step["content"] in (" ", MARKER)
        if step["type"] == "Precompiled" and rules is None:
            rules = step["precompiled_charsmap"]
        elif step["type"] != "Strip" and not joins_blanks:
            raise ValueError(f"its normalizer has a {step['type']} step")
    splits = _steps(settings["pre_tokenizer"], "pretokenizers")
    if [step["type"] for step in splits] not in (["Metaspace"], ["WhitespaceSplit", "Metaspace"]):
        raise ValueError("Unigram pieces need a Metaspace pre-tokenizer")
    usual = {"replacement": MARKER, "add_prefix_space": True, "prepend_scheme": "always", "split": True}
    if any(splits[-1].get(name, value) != value for name, value in usual.items()):
        raise ValueError(f"its Metaspace does not put {MARKER} before every word")
    return rules


def _steps(stage: dict[str, Any] | None, plural: str) -> list[dict[str, Any]]:
    return stage.get(plural, [stage]) if stage else []


class _PieceTrie(NamedTuple):
    # A trie in a hash table. A prefix's slot comes from its characters alone, so that the processor can
    # fetch the next node before it has this one.
    nodes: np.ndarray
    scores: np.ndarray
    stays_whole: np.ndarray  # Set once a piece has proved to be the best spelling of itself.
    unknown_id: int
    unknown_score: float


_PARENT, _CODE, _PIECE = range(3)  # The columns of a node.
_ROOT = -2


@inlined
def _child(nodes: np.ndarray, parent: int, mixed: np.uint64, code: Any) -> tuple[Any, np.uint64]:
    """The slot of a prefix with one more character, which is empty if no piece begins so, and its hash."""
    mixed = (mixed + np.uint64(code)) * np.uint64(0x9E3779B97F4A7C15)
    mask = np.uint64(len(nodes) - 1)
    slot = (mixed >> np.uint64(36)) & mask
    while (nodes[slot, _CODE] != MISSING) & ((nodes[slot, _CODE] != code) | (nodes[slot, _PARENT] != parent)):
        slot = (slot + np.uint64(1)) & mask
    return np.int64(slot), mixed


@kernel
def _build_trie(nodes: np.ndarray, symbols: np.ndarray, edges: np.ndarray, pieces: np.ndarray) -> None:
    for piece in pieces:
        node, mixed = _ROOT, np.uint64(1)
        for position in range(edges[piece], edges[piece + 1]):
            parent, code = node, np.int64(symbols[position])
            node, mixed = _child(nodes, parent, mixed, code)
            nodes[node, _PARENT], nodes[node, _CODE] = parent, code
        if node != _ROOT:
            nodes[node, _PIECE] = piece


@kernel
def _write_pieces(
    codes: np.ndarray,
    edges: np.ndarray,
    charsmap: Charsmap,
    vocabulary: _PieceTrie,
    ids: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    bounds: np.ndarray,
) -> bool:
    """Normalise a word at a time, and cut it. Returns False if the tokens do not fit."""
    room = LONGEST_WORD + 2
    word, word_starts, word_ends = (
        np.empty(room, np.int64),
        np.empty(room, np.int64),
        np.empty(room, np.int64),
    )
    totals, last_pieces, last_starts = np.empty(room), np.empty(room, np.int64), np.empty(room, np.int64)
    replacements, count = charsmap.replacements, 0
    for text in range(len(edges) - 1):
        origin, text_end = edges[text], edges[text + 1]
        # A rule has read codes[start:end], and what is left of its replacement begins at `pending`.
        start, end, pending, is_marked = origin, origin, NO_RULE, True
        while end < text_end or pending != NO_RULE:
            word[0], first = _MARKER_CODE, np.int64(is_marked)
            length, is_marked = first, False
            while (end < text_end or pending != NO_RULE) and length < first + LONGEST_WORD and not is_marked:
                if pending == NO_RULE:
                    start = end
                    end, pending = longest_rule(charsmap, codes, start, text_end)
                symbol: Any = np.int64(codes[start])
                if pending != NO_RULE:
                    symbol = np.int64(replacements[pending])
                    pending = pending + 1 if symbol and replacements[pending + 1] else NO_RULE
                    if not symbol:
                        continue
                is_marked = _IS_BLANK[min(symbol, len(_IS_BLANK) - 1)]
                word[length], word_starts[length], word_ends[length] = symbol, start - origin, end - origin
                length += not is_marked
            if length == first:
                continue

            _viterbi(vocabulary, word, length, totals, last_pieces, last_starts)
            # The search gives the pieces from the last to the first.
            found, stop = 0, length
            while stop > first:
                found, stop = found + 1, last_starts[stop]
            count += found
            if count > len(ids):
                return False
            token, stop = count, length
            while stop > first:
                token -= 1
                ids[token], ends[token] = last_pieces[stop], word_ends[stop - 1]
                stop = last_starts[stop]
                starts[token] = word_starts[max(stop, first)]
        bounds[text + 1] = count
    return True


@inlined
def _viterbi(
    vocabulary: _PieceTrie,
    word: np.ndarray,
    length: int,
    totals: np.ndarray,
    last_pieces: np.ndarray,
    last_starts: np.ndarray,
) -> None:
    """Viterbi's search. For the best spelling of each word[:stop], note its score and its last piece."""
    nodes, scores, stays_whole, unknown_id, unknown_score = vocabulary
    for stop in range(length + 1):
        totals[stop] = -np.inf if stop else 0.0
    start, settled = 0, False
    while (start < length) & (not settled):
        node, mixed, stop, is_known, going = _ROOT, np.uint64(1), start, False, True
        while going:
            node, mixed = _child(nodes, node, mixed, word[np.uint64(stop)])
            stop += 1
            piece, at = nodes[np.uint64(node), _PIECE], np.uint64(stop)
            going = (nodes[np.uint64(node), _CODE] != MISSING) & (stop < length)
            if piece != MISSING:
                is_known |= stop == start + 1
                total = totals[np.uint64(start)] + scores[np.uint64(piece)]
                if total > totals[at]:
                    totals[at], last_pieces[at], last_starts[at] = total, piece, start
                if stop - start == length:
                    settled = stays_whole[piece]
        if not is_known and totals[start] + unknown_score > totals[start + 1]:
            totals[start + 1], last_pieces[start + 1] = totals[start] + unknown_score, unknown_id
            # A run of unknown characters is one token.
            joins = start > 0 and last_pieces[start] == unknown_id
            last_starts[start + 1] = last_starts[start] if joins else start
        start += 1
    if last_starts[length] == 0 and not settled:
        stays_whole[last_pieces[length]] = True
