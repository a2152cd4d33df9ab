"""Span prediction: start and end pointers. In a chunk with no answer, both point to its start marker."""

import unicodedata
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from amxsmall.autograd import Tensor
from amxsmall.autograd.losses import cross_entropy
from amxsmall.kernels.jit import inlined, kernel
from amxsmall.model.chunks import ChunkBatch
from amxsmall.model.network import Network
from amxsmall.tasks.answering.chunks import LONGEST_ANSWER, QuestionChunks
from amxsmall.tasks.shared.fine_tuning import TaskLoss
from amxsmall.tasks.shared.inputs import Pair
from amxsmall.tasks.shared.predictor import HEAD, blocks, read_all
from amxsmall.text.token_store import token_blocks
from amxsmall.text.tokens import Tokenizer, Tokens

POINTERS = 2
LENGTH_COST = 0.05  # For each token, or unsure pointers would join one guess's start to another's end.
_NEVER = -1e4  # Added to a logit.


class Guesses(NamedTuple):
    """The likeliest span of each passage, whether or not it is likely enough. With no tokens, it is empty."""

    spans_N2: np.ndarray  # Character offsets.
    log_share_N: np.ndarray  # The span's probability, given that its chunk holds the answer.
    log_odds_N: np.ndarray  # That the chunk does.

    def texts(self, pairs: Sequence[Pair]) -> list[str]:
        return [text[a:z] for (text, _), (a, z) in zip(pairs, self.spans_N2.tolist(), strict=True)]


def pointer_loss(tokens: Tokens, spans: Sequence[tuple[int, int] | None]) -> TaskLoss:
    target_N2 = np.full((len(spans), POINTERS), -2)  # No row of a ChunkBatch has this token.
    for rows, own, block in token_blocks(tokens):
        for row, (first, end) in enumerate(pairwise(block.bounds), rows.start):
            if span := spans[row]:
                target_N2[row, 0] = own.start + first + block.ends[first:end].searchsorted(span[0], "right")
                target_N2[row, 1] = own.start + first + block.starts[first:end].searchsorted(span[1]) - 1

    def loss(
        network: Network, states_TD: Tensor, chunked: ChunkBatch, text_B: np.ndarray, example_K: np.ndarray
    ) -> Tensor:
        # A softmax for each chunk, over its L places. Those past its end, or in its question, are masked.
        marker_K, rows_K = chunked.batch.bounds[:-1], np.diff(chunked.batch.bounds)
        place_L = np.arange(rows_K.max())
        is_row_KL = place_L < rows_K[:, None]
        row_KL = marker_K[:, None] + place_L * is_row_KL
        token_KL = chunked.token_T[row_KL]
        mask_KL = np.where((token_KL < 0) & (place_L > 0), _NEVER, 0).astype(np.float32)
        wanted_2KL = token_KL == target_N2[text_B[example_K]].T[:, :, None]
        place_2K = wanted_2KL.argmax(axis=2) * wanted_2KL.any(axis=2).all(axis=0)
        logits_2KL = network.head(states_TD, HEAD)[row_KL].transpose(2, 0, 1) + mask_KL
        return cross_entropy(logits_2KL.reshape(-1, len(place_L)), place_2K.ravel())

    return loss


def guess(network: Network, tokenizer: Tokenizer, pairs: Sequence[Pair]) -> tuple[Guesses, int]:
    """Also returns the number of tokens read."""
    N, tokens = len(pairs), 0
    spans_N2, evidence_N2 = np.empty((N, 2), np.int64), np.empty((N, 2))
    for block in blocks(len(passage) + len(question) for passage, question in pairs):
        chunks = QuestionChunks(pairs[block], tokenizer, network.weights["embedding"])
        spans_N2[block], evidence_N2[block] = _best_of_chunks(network, chunks, pairs[block])
        tokens += int(chunks.counted.sum())
    return Guesses(spans_N2, *evidence_N2.T), tokens


def _best_of_chunks(
    network: Network, chunks: QuestionChunks, pairs: Sequence[Pair]
) -> tuple[np.ndarray, np.ndarray]:
    """A passage's guess is that of the chunk which gives its own the highest probability."""
    K, tokens = len(chunks.text), chunks.tokens
    token_K2, evidence_K2 = np.empty((K, 2), np.int64), np.empty((K, 2))
    for chosen, chunked, states_TD in read_all(network, chunks):
        logits_T2 = network.head(states_TD, HEAD).data
        token_K2[chosen], evidence_K2[chosen] = best_spans(logits_T2, chunked.token_T, chunked.batch.bounds)
    log_chance_K = evidence_K2[:, 0] - np.logaddexp(0, -evidence_K2[:, 1])
    best_N = np.lexsort((-log_chance_K, chunks.text))[chunks.number == 0]
    token_N2, spans_N2 = token_K2[best_N], np.zeros((len(best_N), 2), np.int64)
    for row in np.flatnonzero(token_N2[:, 0] >= 0).tolist():
        first, last = token_N2[row]
        spans_N2[row] = whole_words(pairs[row][0], int(tokens.starts[first]), int(tokens.ends[last]))
    return spans_N2, evidence_K2[best_N]


def whole_words(text: str, start: int, end: int) -> tuple[int, int]:
    """Widen a span that cuts a word. Scripts without capitals are left alone, as many have no blanks."""

    def cuts(at: int) -> bool:
        if not 0 < at < len(text):
            return False
        before, after = map(unicodedata.category, text[at - 1 : at + 1])
        return after == "Mn" or (before in ("Lu", "Ll", "Mn") and after in ("Lu", "Ll"))

    while cuts(start):
        start -= 1
    while cuts(end):
        end += 1
    return start, end


@kernel
def best_spans(
    logits_T2: np.ndarray, token_T: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each chunk, the first and last token of its best span, and that span's log share and log odds."""
    K = len(bounds) - 1
    token_K2, evidence_K2 = np.full((K, 2), -1), np.full((K, 2), _NEVER)
    for k in range(K):
        marker, passage, end = bounds[k], bounds[k], bounds[k + 1]
        while passage < end and token_T[passage] < 0:
            passage += 1
        if passage == end:
            continue
        best, best_first, best_last = -np.inf, passage, passage
        for first in range(passage, end):
            for last in range(first, min(first + LONGEST_ANSWER, end)):
                score = logits_T2[first, 0] + logits_T2[last, 1] - LENGTH_COST * (last - first)
                if score > best:
                    best, best_first, best_last = score, first, last
        log_total = _log_total(logits_T2[passage:end, 0]) + _log_total(logits_T2[passage:end, 1])
        token_K2[k, 0], token_K2[k, 1] = token_T[best_first], token_T[best_last]
        evidence_K2[k, 0] = logits_T2[best_first, 0] + logits_T2[best_last, 1] - log_total
        # Each pointer gives the odds once, so their mean counts.
        evidence_K2[k, 1] = (log_total - logits_T2[marker, 0] - logits_T2[marker, 1]) / POINTERS
    return token_K2, evidence_K2


@inlined
def _log_total(logits_P: np.ndarray) -> float:
    top, total = logits_P[0], 0.0
    for logit in logits_P:
        top = max(top, logit)
    for logit in logits_P:
        total += np.exp(logit - top)
    return top + np.log(total)
