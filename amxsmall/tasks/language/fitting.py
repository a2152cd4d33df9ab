"""Fitting one language's back-off n-gram model by counting, and writing it as a sum of weights.

A word's probability is its discounted share of the text, plus what is left over times the probability of
its spelling. The spelling model is a character n-gram model with absolute discounting, counted over
distinct words, since its job is the words that the list lacks. Both are pruned by what an entry adds to
the likelihood, as in Stolcke's entropy pruning.

The logarithm of a back-off model is a sum over the n-grams that it holds: each adds the log of its gain
over backing off, and the log of the back-off weight that it has as a context. So one look-up of an n-gram
serves every language. T counts symbols, W words, G n-grams and O orders.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from amxsmall.kernels.jit import kernel
from amxsmall.kernels.simd import ahead, pointer_to
from amxsmall.tasks.language.words import (
    CHARACTERS,
    ORDER,
    Words,
    ngram_keys,
    split_words,
    without_markup,
    word_key,
)
from amxsmall.text.characters import code_points

DISCOUNT = 0.85
UNSEEN = 3e-7  # The probability of a letter that a language was never seen to use.
NAME_COUNT = 0.5  # What a capitalised word counts for. Most are names, which belong to no language.
MOST_WORD_GAIN = 8  # In nats, as pruning sees it. Else a long word seen once would outrank a common one.


class Profile(NamedTuple):
    """A word's log-probability, up to a term that all languages share, is the sum of its keys' weights."""

    keys: np.ndarray
    weights: np.ndarray


def fit_profile(texts: Sequence[str], least_gain: float) -> Profile:
    """An n-gram or a word is kept if it adds `least_gain` nats a word to the likelihood."""
    codes, _ = code_points(["\n".join(map(without_markup, texts))])
    words = Words.room_for(len(codes))
    count = split_words(codes, 0, len(codes), CHARACTERS.covering(codes), words)
    starts, ends = words.bounds[:count], words.bounds[1 : count + 1]
    word_keys, first_W, word = np.unique(_word_keys(words.symbols, starts, ends), True, True)
    count_W = np.bincount(word, np.where(words.capitalised[:count], NAME_COUNT, 1))
    keys_TO, place_T = _ngram_keys(words.symbols, starts[first_W], ends[first_W])
    spelling, p_T = _fit_spelling(keys_TO, place_T, least_gain * len(word_keys))

    log_spelt_W = np.add.reduceat(np.where(place_T > 0, np.log(p_T), 0), np.flatnonzero(place_T == 0))
    share_W = np.maximum(count_W - DISCOUNT, 1e-9) / count_W.sum()
    kept_W = share_W * np.logaddexp(0, np.log(share_W) - log_spelt_W).clip(max=MOST_WORD_GAIN) > least_gain
    log_rest = np.log1p(-share_W[kept_W].sum())
    # Every word ends with one edge, so the edge's weight can carry what every word pays.
    spelling.weights[spelling.keys == keys_TO[0, 0]] += log_rest
    listed_W = np.logaddexp(0, np.log(share_W) - log_rest - log_spelt_W)
    return Profile(np.append(spelling.keys, word_keys[kept_W]), np.append(spelling.weights, listed_W[kept_W]))


def _fit_spelling(keys_TO: np.ndarray, place_T: np.ndarray, least_gain: float) -> tuple[Profile, np.ndarray]:
    """The n-grams' weights, and the probability that they give to each symbol."""
    keys_G, gram_T = np.unique(keys_TO[:, 0], return_inverse=True)
    count_G = np.bincount(gram_T, place_T > 0)
    p_G = UNSEEN + (count_G - DISCOUNT) / count_G.sum()
    kept_G = (count_G - DISCOUNT) * np.log(p_G / UNSEEN) > least_gain
    p_T, weight_G = np.where(kept_G, p_G, UNSEEN)[gram_T], np.log(p_G / UNSEEN)
    orders = []
    for o in range(1, ORDER):
        # H counts contexts, which are the n-grams of the order before.
        keys_H, kept_H, weight_H, H = keys_G, kept_G, weight_G, len(keys_G)
        at = np.flatnonzero((place_T >= o) & np.roll(kept_H[gram_T], 1))
        keys_G, first_G, gram, count_G = np.unique(keys_TO[at, o], True, True, True)
        context_G, lower_G = gram_T[at[first_G] - 1], p_T[at[first_G]]
        total_G, kinds_G = np.bincount(context_G, count_G, H)[context_G], np.bincount(context_G)[context_G]
        p_G = (count_G - DISCOUNT + DISCOUNT * kinds_G * lower_G) / total_G
        kept_G = (count_G - DISCOUNT) * np.log(p_G / lower_G) > least_gain
        left_H, lower_left_H = (1 - np.bincount(context_G, kept_G * p, H) for p in (p_G, lower_G))
        back_off_H = left_H / lower_left_H
        orders.append(Profile(keys_H[kept_H], (weight_H + np.log(back_off_H))[kept_H]))
        backed_off_G = back_off_H[context_G] * lower_G
        p_T[at], weight_G = np.where(kept_G, p_G, backed_off_G)[gram], np.log(p_G / backed_off_G)
        # One more n-gram, never kept, stands for those of the symbols that were passed over.
        keys_G, kept_G, weight_G = (np.append(x, x.dtype.type(0)) for x in (keys_G, kept_G, weight_G))
        gram_T = np.full(len(p_T), len(keys_G) - 1)
        gram_T[at] = gram
    orders.append(Profile(keys_G[kept_G], weight_G[kept_G]))
    return Profile(*map(np.concatenate, zip(*orders, strict=True))), p_T


@kernel
def _word_keys(symbols: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    keys = np.empty(len(starts), np.int32)
    for w in range(len(starts)):
        keys[w] = word_key(ahead(pointer_to(symbols), starts[w]), ends[w] - starts[w])
    return keys


@kernel
def _ngram_keys(symbols: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each symbol of the words, the keys of the n-grams that end at it, and its place in its word."""
    T, at = (ends - starts).sum(), 0
    keys_TO, place_T = np.empty((T, ORDER), np.int32), np.empty(T, np.int32)
    for w in range(len(starts)):
        for t in range(ends[w] - starts[w]):
            ngram_keys(ahead(pointer_to(symbols), starts[w]), t, ahead(pointer_to(keys_TO), at * ORDER))
            place_T[at] = t
            at += 1
    return keys_TO, place_T
