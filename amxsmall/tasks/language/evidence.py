"""Summing each language's log-likelihood over a text's words, with an early exit once one leads clearly.

A text is read in short passages from all over it, so that a header or a menu counts only for its share.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from amxsmall.kernels.jit import inlined, kernel
from amxsmall.kernels.simd import Pointer, ahead, pointer_to
from amxsmall.tasks.language.table import (
    LANES,
    NAT,
    ProfilePointers,
    ProfileTable,
    add_weights,
    lookup_of,
    prefetch_keys,
)
from amxsmall.tasks.language.words import (
    CHARACTERS,
    LONGEST_WORD,
    ORDER,
    Words,
    ngram_keys,
    split_words,
    without_markup,
    word_key,
)
from amxsmall.text.characters import MOST_SYMBOLS, code_points

PASSAGE = 40  # Characters.
LEAST_WIDTH, MOST_WIDTH = 120, 1200  # The letters to read of a text that has so many.
# A long text may be mixed, so at least one letter in LEAST_SHARE is read, up to LEAST_OF_LONG.
LEAST_SHARE, LEAST_OF_LONG = 12, 400
DECISIVE = 50 * NAT  # The lead at which reading stops.
DISSENT = 3  # The lead must also be so many times what the leader lost in passages that others won.
EXCERPTS, EXCERPT = 32, 256  # Of a longer text, only so many pieces of so many characters are encoded.
MOST_ENCODED = EXCERPTS * EXCERPT
# The most that a word can cost a language, and more for each of its letters.
WORD_CAP, LETTER_CAP = 5 * NAT, 5 * NAT // 4
_GOLDEN = (math.sqrt(5) - 1) / 2
_WORD_KEYS = (LONGEST_WORD + MOST_SYMBOLS + 2) * ORDER


class Evidence(NamedTuple):
    nats_NC: np.ndarray  # Each profile's log-likelihood, less that of the best.
    width_N: np.ndarray  # The letters read. With none, there is no evidence.


def gather_evidence(table: ProfileTable, profiles: int, texts: Sequence[str]) -> Evidence:
    """What the texts say for each of the table's profiles."""
    texts = [without_markup(text) for text in texts]
    excerpts = [text if len(text) <= MOST_ENCODED else _excerpts(text) for text in texts]
    evidence = _gather(table, profiles, excerpts)
    for row in np.flatnonzero(evidence.width_N < LEAST_WIDTH).tolist():
        if len(texts[row]) > MOST_ENCODED:  # Such as a table of numbers, whose few words were missed.
            evidence.nats_NC[row], evidence.width_N[row] = _read_through(table, profiles, texts[row])
    return evidence


def _read_through(table: ProfileTable, profiles: int, text: str) -> tuple[np.ndarray, int]:
    nats_C, width = np.zeros(profiles, np.float32), 0
    for at in range(0, len(text), MOST_ENCODED):
        more = _gather(table, profiles, [text[at : at + MOST_ENCODED]])
        nats_C, width = nats_C + more.nats_NC[0], width + int(more.width_N[0])
        if width >= MOST_WIDTH:
            break
    return nats_C - nats_C.max(), width


def _excerpts(text: str) -> str:
    step = len(text) // EXCERPTS
    return " ".join([text[at : at + EXCERPT] for at in range(0, EXCERPTS * step, step)])


def _gather(table: ProfileTable, profiles: int, texts: Sequence[str]) -> Evidence:
    codes, edges = code_points(texts)
    evidence = Evidence(np.empty((len(texts), profiles), np.float32), np.zeros(len(texts), np.int64))
    words = Words.room_for(int(np.diff(edges).max(initial=0)))
    scratch = np.empty((2, _WORD_KEYS), np.int32), np.empty(LANES, np.int16), np.empty((2, LANES), np.int32)
    _read_texts(table, codes, edges, CHARACTERS.covering(codes), words, *scratch, evidence)
    return evidence


@kernel
def _read_texts(
    table: ProfileTable,
    codes: np.ndarray,
    edges: np.ndarray,
    rows: np.ndarray,
    words: Words,
    keys_2K: np.ndarray,
    sums_C: np.ndarray,
    totals_2C: np.ndarray,
    evidence: Evidence,
) -> None:
    lookup, symbols, keys = lookup_of(table), pointer_to(words.symbols), pointer_to(keys_2K)
    word_C, passage_C, total_C = pointer_to(sums_C), pointer_to(totals_2C[0]), pointer_to(totals_2C[1])
    for n in range(len(edges) - 1):
        text = codes[edges[n] : edges[n + 1]]
        passages = (len(text) + PASSAGE - 1) // PASSAGE
        # Steps of the golden ratio spread any number of passages evenly, and come to each once.
        step = round(passages * _GOLDEN)
        while math.gcd(step, passages) > 1:
            step += 1
        _clear(total_C)
        width, ceiling, least = 0, 0, min(max(len(text) // LEAST_SHARE, LEAST_WIDTH), LEAST_OF_LONG)
        for turn in range(passages):
            start = (passages // 2 + turn * step) % passages * PASSAGE
            _clear(passage_C)
            for w in range(split_words(text, start, min(start + PASSAGE, len(text)), rows, words)):
                first, end = words.bounds[w], words.bounds[w + 1]
                if _score_word(lookup, ahead(symbols, first), end - first, keys, word_C):
                    is_name = words.capitalised[w] and start + w > 0
                    _add_capped(word_C, _cap(words.widths[w], symbols[first + 1], is_name), passage_C)
                    width += words.widths[w]
            ceiling += _highest(passage_C)
            for c in range(LANES):
                total_C[c] += passage_C[c]
            if width >= MOST_WIDTH or (width >= least and _is_decided(total_C, ceiling)):
                break
        best, nats_C = _highest(total_C), evidence.nats_NC[n]
        for c in range(len(nats_C)):
            nats_C[c] = np.float32(np.int32(total_C[c] - best)) / np.float32(NAT)
        evidence.width_N[n] = width


@inlined
def _score_word(
    lookup: ProfilePointers, symbols: Pointer, length: int, keys: Pointer, word_C: Pointer
) -> bool:
    """Put the word's log-probabilities in word_C. False if no language has any of its letters."""
    keys[0], count = word_key(symbols, length), 1
    for t in range(1, length):
        count += ngram_keys(symbols, t, ahead(keys, count))
    prefetch_keys(lookup, keys, count)
    _clear(word_C)
    return add_weights(lookup, keys, count, ahead(keys, _WORD_KEYS), word_C) > 1  # The edge is always known.


@inlined
def _cap(width: int, first_symbol: int, is_name: bool) -> int:
    """Any word may be foreign. A name is likelier to be, and a word of a non-Latin alphabet less so."""
    cap = WORD_CAP + LETTER_CAP * width
    if ord("\N{GREEK SMALL LETTER ALPHA}") <= first_symbol < ord("\N{HANGUL CHOSEONG KIYEOK}"):
        cap *= 2
    return cap * 3 // 8 if is_name else cap


@inlined
def _add_capped(word_C: Pointer, cap: int, passage_C: Pointer) -> None:
    """A word costs a language no more than `cap`, however badly it fits."""
    best, floor = _highest(word_C), np.int16(-cap)
    for c in range(LANES):
        passage_C[c] += max(np.int16(word_C[c] - best), floor)


@inlined
def _clear(scores_C: Pointer) -> None:
    for c in range(LANES):
        scores_C[c] = 0


@inlined
def _highest(scores_C: Pointer) -> int:
    best = scores_C[0]
    for c in range(LANES):
        best = max(best, scores_C[c])
    return best


@inlined
def _is_decided(total_C: Pointer, ceiling: int) -> bool:
    """`ceiling` is the total of a language that had won every passage."""
    best, rivals = _highest(total_C), 0
    near = np.int32(best - DECISIVE - DISSENT * (ceiling - best))
    for c in range(LANES):
        rivals += total_C[c] > near
    return rivals == 1
