"""Word-match features between a question and its passage, which the network reads beside each token.

A tiny network would spend most of its training on learning to match words. With the matching done for it,
it has only to learn what a match means.
"""

import numpy as np

from amxsmall.kernels.jit import inlined, kernel

# The columns. Those of the question are zero in the passage's rows, and the reverse.
(
    PASSAGE_COVERS,  # In every row: the share of the question that the passage matches,
    BEST_COVERS,  # and that its best sentence does.
    IS_QUESTION,
    ASKED_SAME,  # The passage has this very token,
    ASKED_PAIR_BEFORE,  # also behind the same neighbour,
    ASKED_PAIR_AFTER,  # or before the same one.
    ASKED_MATCH,
    ASKED_RARITY,
    ASKED_IN_BEST,  # Its match in the best sentence.
    SAME,  # The question has this very token, and so on.
    PAIR_BEFORE,
    PAIR_AFTER,
    MATCH,
    RARE_MATCH,
    SENTENCE_COVERS,
    SENTENCE_RANK,  # The same, as a share of the best sentence's.
    NEARBY,  # The first of four: the share of the question matched before and after, at each FADING.
) = range(17)
FADING = (0.7, 0.93)  # What is left of a match, one token further on.
KEY_WORD = NEARBY + 2 * len(FADING)  # The first of the cosines with the question's tokens at KEY_PLACES,
KEY_PLACES = (0, 1, 2, -3, -2)  # where it most often says what kind of thing it asks for.
HINTS = KEY_WORD + len(KEY_PLACES)
HINTS_MATRIX = "hints.matrix"  # The weights that add them to the embeddings.
UNRELATED = 0.4  # A cosine up to this is no match at all.


@kernel
def find_hints(
    table_VD: np.ndarray, ids_T: np.ndarray, is_stop_T: np.ndarray, bounds: np.ndarray, asked_K: np.ndarray
) -> np.ndarray:
    """(T, HINTS). Each document is a start marker, asked_K tokens of a question, and then its passage."""
    hints_TH = np.zeros((len(ids_T), HINTS), np.float32)
    for k in range(len(asked_K)):
        first, middle, end = bounds[k] + 1, bounds[k] + 1 + asked_K[k], bounds[k + 1]
        asked_QH, passage_PH = hints_TH[first:middle], hints_TH[middle:end]
        _fill(asked_QH, IS_QUESTION, 1.0)
        if first == middle or middle == end:
            continue
        cosine_PQ = _cosines(table_VD, ids_T[middle:end], ids_T[first:middle])
        match_PQ, share_Q, covered = _note_matches(cosine_PQ, passage_PH, asked_QH)
        _note_repeats(ids_T[middle:end], ids_T[first:middle], passage_PH, asked_QH)
        _note_nearby(match_PQ, share_Q, passage_PH)
        best = _note_sentences(match_PQ, share_Q, is_stop_T[middle:end], passage_PH, asked_QH)
        _fill(hints_TH[first - 1 : end], BEST_COVERS, best)
        _fill(hints_TH[first - 1 : end], PASSAGE_COVERS, covered)
        for number, place in enumerate(KEY_PLACES):
            for p in range(end - middle):
                passage_PH[p, KEY_WORD + number] = cosine_PQ[p, place % asked_K[k]]
    return hints_TH


@inlined
def _fill(hints_TH: np.ndarray, column: int, value: float) -> None:
    """Here as below, a loop stands for an expression on arrays, which Numba is far slower to compile."""
    for t in range(len(hints_TH)):
        hints_TH[t, column] = value


@inlined
def _cosines(table_VD: np.ndarray, ids_P: np.ndarray, ids_Q: np.ndarray) -> np.ndarray:
    """The sums run along the passage, where they are independent and so take vector instructions."""
    D, P = table_VD.shape[1], len(ids_P)
    passage_DP, square_P = np.empty((D, P), np.float32), np.full(P, 1e-12, np.float32)
    for p in range(P):
        for d in range(D):
            passage_DP[d, p] = table_VD[ids_P[p], d]
    for d in range(D):
        for p in range(P):
            square_P[p] += passage_DP[d, p] * passage_DP[d, p]
    cosine_PQ, dot_P = np.empty((P, len(ids_Q)), np.float32), np.empty(P, np.float32)
    for q in range(len(ids_Q)):
        dot_P[:], square = 0, np.float32(1e-12)
        for d in range(D):
            value = np.float32(table_VD[ids_Q[q], d])
            square += value * value
            for p in range(P):
                dot_P[p] += value * passage_DP[d, p]
        for p in range(P):
            cosine_PQ[p, q] = dot_P[p] / np.sqrt(square * square_P[p])
    return cosine_PQ


@inlined
def _note_repeats(ids_P: np.ndarray, ids_Q: np.ndarray, passage_PH: np.ndarray, asked_QH: np.ndarray) -> None:
    for p in range(len(ids_P)):
        for q in range(len(ids_Q)):
            if ids_P[p] == ids_Q[q]:
                passage_PH[p, SAME] = asked_QH[q, ASKED_SAME] = 1
                if p and q and ids_P[p - 1] == ids_Q[q - 1]:
                    passage_PH[p, PAIR_BEFORE] = asked_QH[q, ASKED_PAIR_BEFORE] = 1
                    passage_PH[p - 1, PAIR_AFTER] = asked_QH[q - 1, ASKED_PAIR_AFTER] = 1


@inlined
def _note_matches(
    cosine_PQ: np.ndarray, passage_PH: np.ndarray, asked_QH: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Returns the matches, each token's share of the question, and the share that the passage matches."""
    P, Q = cosine_PQ.shape
    match_PQ, share_Q, total, covered = np.empty((P, Q), np.float32), np.zeros(Q), 0.0, 0.0
    for q in range(Q):
        matches = 0.0
        for p in range(P):
            match_PQ[p, q] = max(cosine_PQ[p, q] - UNRELATED, 0.0) / (1 - UNRELATED)
            matches += match_PQ[p, q]
        # A token that matches all over the passage, such as "the", says nothing of where to look.
        rarity = asked_QH[q, ASKED_RARITY] = np.log2(1 + 1 / max(matches, 1.0))
        total += rarity
        for p in range(P):
            match = match_PQ[p, q]
            asked_QH[q, ASKED_MATCH] = max(asked_QH[q, ASKED_MATCH], match)
            passage_PH[p, MATCH] = max(passage_PH[p, MATCH], match)
            passage_PH[p, RARE_MATCH] = max(passage_PH[p, RARE_MATCH], match * rarity)
    for q in range(Q):
        share_Q[q] = asked_QH[q, ASKED_RARITY] / total
        covered += share_Q[q] * asked_QH[q, ASKED_MATCH]
    return match_PQ, share_Q, covered


@inlined
def _note_nearby(match_PQ: np.ndarray, share_Q: np.ndarray, passage_PH: np.ndarray) -> None:
    P, Q = match_PQ.shape
    for number, fading in enumerate(FADING):
        for backwards in range(2):
            left_Q = np.zeros(Q)
            for step in range(P):
                p, covered = P - 1 - step if backwards else step, 0.0
                for q in range(Q):
                    covered += share_Q[q] * left_Q[q]
                    left_Q[q] = max(left_Q[q] * fading, match_PQ[p, q])
                passage_PH[p, NEARBY + 2 * number + backwards] = covered


@inlined
def _note_sentences(
    match_PQ: np.ndarray,
    share_Q: np.ndarray,
    is_stop_P: np.ndarray,
    passage_PH: np.ndarray,
    asked_QH: np.ndarray,
) -> float:
    """Returns the share of the question that the best sentence matches."""
    P, Q = match_PQ.shape
    found_Q, first, best = np.zeros(Q), 0, 1e-6
    for p in range(P):
        for q in range(Q):
            found_Q[q] = max(found_Q[q], match_PQ[p, q])
        if is_stop_P[p] or p == P - 1:
            covered = 0.0
            for q in range(Q):
                covered += share_Q[q] * found_Q[q]
            _fill(passage_PH[first : p + 1], SENTENCE_COVERS, covered)
            for q in range(Q):
                if covered > best:
                    asked_QH[q, ASKED_IN_BEST] = found_Q[q]
                found_Q[q] = 0
            first, best = p + 1, max(best, covered)
    for p in range(P):
        passage_PH[p, SENTENCE_RANK] = (passage_PH[p, SENTENCE_COVERS] / best) ** 2
    return best
