"""Stacking a classifier's two tiers, and the thresholds of its cascade and its early exit.

All of it is fitted on validation rows, which neither tier has seen.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit, logsumexp

from amxsmall.model.network import Network
from amxsmall.tasks.classification.labels import Labels
from amxsmall.tasks.lexical.early_exit import PrefixScores, never_sure, score_prefixes
from amxsmall.tasks.lexical.word_model import WordModel
from amxsmall.tasks.shared.calibration import fit_weights
from amxsmall.tasks.shared.details import check_finite
from amxsmall.text.tokens import Tokenizer

MOST_COST = 0.002  # The accuracy that may go by skipping the network, and again by stopping it early.
DOUBT_ROWS = 50  # Few validation rows earn less trust: with so many, half of what seems safe is skipped.
MOST_ROWS = 20_000  # More validation rows would change nothing.
BLOCK_SCORES = 1 << 21  # Rows times labels, at once.
# With more labels than these together, a row keeps its own and its likeliest, and an even sample of the rest.
LIKELIEST, SAMPLED = 96, 64


class ValidationScores(NamedTuple):
    """The validation rows' scores for K of the labels each."""

    network_NK: np.ndarray
    ngrams_NK: np.ndarray
    targets_NK: np.ndarray
    count_K: np.ndarray | float = 1.0  # How many labels a column stands for.
    prefixes: Sequence[PrefixScores] = ()  # Those of one row come in the order of their length.

    @classmethod
    def of(
        cls,
        labels: Labels,
        words: WordModel,
        network: Network,
        tokenizer: Tokenizer,
        texts: Sequence[str],
        true: Sequence[frozenset[Any]],
    ) -> Self:
        step, C = -(-len(texts) // MOST_ROWS), len(labels.names)
        texts, true, parts, prefixes = texts[::step], true[::step], [], []
        ranks, count_K = np.arange(C), np.ones(C)
        if C > LIKELIEST + SAMPLED:
            each = (C - LIKELIEST) / SAMPLED
            ranks = np.append(ranks[:LIKELIEST], LIKELIEST + each * (0.5 + np.arange(SAMPLED))).astype(int)
            count_K = np.repeat([1, each], [LIKELIEST, SAMPLED])
        for rows in row_blocks(len(texts), C):
            ngrams_BC, targets_BC = words.scores(texts[rows]), labels.targets(true[rows])
            network_BC, all_B = np.empty_like(ngrams_BC), np.arange(len(ngrams_BC))
            block_prefixes = list(score_prefixes(network, tokenizer, texts[rows], all_B, never_sure))
            for prefix in block_prefixes:
                network_BC[prefix.row_B] = prefix.scores_BC
            priority_BC = np.where(targets_BC, np.inf, LabelStacking().together(network_BC, ngrams_BC))
            label_BK = np.argsort(-priority_BC, axis=1)[:, ranks]
            parts.append([np.take_along_axis(x, label_BK, 1) for x in (network_BC, ngrams_BC, targets_BC)])
            for prefix in block_prefixes:
                scores_BK = np.take_along_axis(prefix.scores_BC, label_BK[prefix.row_B], 1)
                prefixes.append(prefix._replace(row_B=prefix.row_B + rows.start, scores_BC=scores_BK))
        network_NK, ngrams_NK, targets_NK = map(np.concatenate, zip(*parts, strict=True))
        return cls(network_NK, ngrams_NK, targets_NK, count_K, prefixes)


def row_blocks(rows: int, labels: int) -> list[slice]:
    step = min(BLOCK_SCORES // labels + 1, 4096)
    return [slice(first, first + step) for first in range(0, rows, step)]


@dataclass(frozen=True)
class LabelStacking:
    """The defaults serve where there are no validation rows. A bias matters only with many labels a row."""

    network_weight: float = 0.7
    ngram_weight: float = 2.5
    bias: float = 0.0
    alone_weight: float = 5.0
    alone_bias: float = 0.0
    threshold: float | None = None  # The n-grams answer alone above this margin.
    sureness: float | None = None  # The network exits early above this margin times a prefix's steadiness.

    def __post_init__(self) -> None:
        check_finite(self, "the stacking weights")

    @classmethod
    def fit(cls, labels: Labels, scores: ValidationScores) -> Self:
        network_NK, ngrams_NK, targets_NK, count_K, prefixes = scores

        def weights(scores: Sequence[np.ndarray], usual: Sequence[float]) -> list[float]:
            return fit_weights(scores, targets_NK, usual, independent=labels.multi_label, count_C=count_K)

        both = weights([network_NK, ngrams_NK], [cls.network_weight, cls.ngram_weight])
        stacking = cls(*both, *weights([ngrams_NK], [cls.alone_weight]))
        whole_NK, N = stacking.together(network_NK, ngrams_NK), len(targets_NK)
        p_NK = (
            expit(whole_NK)
            if labels.multi_label
            else np.exp(whole_NK - logsumexp(whole_NK + np.log(count_K), 1, keepdims=True))
        )

        def right(logits_BK: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
            """The chance that their answer is right, by both tiers. Counting right answers is far noisier."""
            if labels.multi_label:
                return np.where(logits_BK > 0, p_NK[rows], 1 - p_NK[rows]).prod(axis=1)
            return p_NK[rows][np.arange(len(logits_BK)), logits_BK.argmax(axis=1)]

        whole_N = right(whole_NK)
        threshold = cascade_threshold(labels.margin(ngrams_NK), whole_N - right(stacking.alone(ngrams_NK)))

        # A row can exit only at a prefix that is surer than all its earlier ones. What an exit loses is
        # measured against the row's next such prefix, or against the whole text.
        stacking = replace(stacking, threshold=threshold)
        surest_N, stops = np.where(stacking.skips(labels, ngrams_NK), np.inf, -np.inf), []
        for prefix in prefixes:
            logits_BK = stacking.together(prefix.scores_BC, ngrams_NK[prefix.row_B])
            sureness_B = labels.margin(logits_BK) * prefix.steadiness
            ends_B = ~prefix.is_whole_B & (sureness_B > surest_N[prefix.row_B])
            surest_N[prefix.row_B[ends_B]] = sureness_B[ends_B]
            stops.append((prefix.row_B[ends_B], sureness_B[ends_B], right(logits_BK, prefix.row_B)[ends_B]))
        sureness_S, lost_S, later_N = np.empty(0), np.empty(0), whole_N.copy()
        for row_B, sureness_B, right_B in reversed(stops):
            sureness_S, lost_S = (
                np.append(sureness_S, sureness_B),
                np.append(lost_S, later_N[row_B] - right_B),
            )
            later_N[row_B] = right_B
        sureness = cascade_threshold(sureness_S, lost_S, MOST_COST * N)
        return replace(stacking, sureness=sureness)

    def together(self, network_NC: np.ndarray, ngrams_NC: np.ndarray) -> np.ndarray:
        return self.network_weight * network_NC + self.ngram_weight * ngrams_NC + self.bias

    def alone(self, ngrams_NC: np.ndarray) -> np.ndarray:
        return self.alone_weight * ngrams_NC + self.alone_bias

    def skips(self, labels: Labels, ngrams_NC: np.ndarray) -> np.ndarray:
        if self.threshold is None:
            return np.zeros(len(ngrams_NC), bool)
        return labels.margin(ngrams_NC) > self.threshold


def cascade_threshold(
    margin_N: np.ndarray, lost_N: np.ndarray, allowance: float | None = None
) -> float | None:
    """Skip rows from the widest margin down, and stop before the answers lost first pass the allowance."""
    N, order = len(margin_N), np.argsort(-margin_N, kind="stable")
    too_many = np.flatnonzero(np.cumsum(lost_N[order]) > (MOST_COST * N if allowance is None else allowance))
    safe = int((too_many[0] if len(too_many) else N) * N / (N + DOUBT_ROWS))
    return float(margin_N[order[safe]]) if safe else None
