"""The two kernels of question answering, each against a plain statement of what it does."""

from itertools import pairwise

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from amxsmall.tasks.answering import hints as H
from amxsmall.tasks.answering.chunks import LONGEST_ANSWER
from amxsmall.tasks.answering.pointing import LENGTH_COST, best_spans
from tests.tiny import seeds


def hints_reference(table_VD, ids_Q, ids_P, is_stop_P):
    P, Q = len(ids_P), len(ids_Q)
    hints_TH = np.zeros((1 + Q + P, H.HINTS))
    asked_QH, passage_PH = hints_TH[1 : 1 + Q], hints_TH[1 + Q :]
    asked_QH[:, H.IS_QUESTION] = 1
    if not (P and Q):
        return hints_TH
    unit_VD = table_VD / np.linalg.norm(table_VD, axis=1, keepdims=True)
    cosine_PQ, same_PQ = unit_VD[ids_P] @ unit_VD[ids_Q].T, ids_P[:, None] == ids_Q
    match_PQ = np.clip((cosine_PQ - H.UNRELATED) / (1 - H.UNRELATED), 0, None)
    rarity_Q = np.log2(1 + 1 / match_PQ.sum(axis=0).clip(1))
    share_Q, pair_PQ = rarity_Q / rarity_Q.sum(), same_PQ[1:, 1:] & same_PQ[:-1, :-1]
    for mine, theirs, values_PQ in (
        (H.SAME, H.ASKED_SAME, same_PQ),
        (H.PAIR_BEFORE, H.ASKED_PAIR_BEFORE, np.pad(pair_PQ, (1, 0))),
        (H.PAIR_AFTER, H.ASKED_PAIR_AFTER, np.pad(pair_PQ, (0, 1))),
        (H.MATCH, H.ASKED_MATCH, match_PQ),
    ):
        passage_PH[:, mine], asked_QH[:, theirs] = values_PQ.max(axis=1), values_PQ.max(axis=0)
    passage_PH[:, H.RARE_MATCH], asked_QH[:, H.ASKED_RARITY] = (match_PQ * rarity_Q).max(axis=1), rarity_Q
    gap_PP = np.arange(P)[:, None] - np.arange(P)
    for column, (fading, side) in enumerate(((f, s) for f in H.FADING for s in (1, -1)), H.NEARBY):
        left_PP = (side * gap_PP > 0) * fading ** (np.abs(gap_PP) - 1.0)
        passage_PH[:, column] = (left_PP[:, :, None] * match_PQ).max(axis=1) @ share_Q
    sentence_P = np.cumsum(is_stop_P) - is_stop_P
    found_PQ = np.array([match_PQ[sentence_P == sentence].max(axis=0) for sentence in sentence_P])
    covers_P = found_PQ @ share_Q
    passage_PH[:, H.SENTENCE_COVERS] = covers_P
    passage_PH[:, H.SENTENCE_RANK] = (covers_P / max(covers_P.max(), 1e-6)) ** 2
    best_BQ = found_PQ[covers_P > covers_P.max() - 1e-5]  # Rounding chooses among sentences that tie.
    asked_QH[:, H.ASKED_IN_BEST] = np.where(np.ptp(best_BQ, axis=0) < 1e-5, best_BQ[0], np.nan)
    hints_TH[:, H.BEST_COVERS], hints_TH[:, H.PASSAGE_COVERS] = covers_P.max(), match_PQ.max(axis=0) @ share_Q
    passage_PH[:, H.KEY_WORD :] = cosine_PQ[:, np.array(H.KEY_PLACES) % Q]
    return hints_TH


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 40)), min_size=1, max_size=3), seeds)
@example([(2, 16)], 0)
def test_hints_match_their_reference(lengths, seed):
    rng = np.random.default_rng(seed)
    table_VD = rng.standard_normal((12, 5), np.float32)
    bounds = np.cumsum([0, *(1 + Q + P for Q, P in lengths)])
    ids_T, is_stop_T = rng.integers(0, 12, bounds[-1]), rng.random(bounds[-1]) < 0.2
    asked_K = np.array([Q for Q, _ in lengths])
    expected = [
        hints_reference(table_VD, ids_T[a + 1 : a + 1 + Q], ids_T[a + 1 + Q : z], is_stop_T[a + 1 + Q : z])
        for (a, z), Q in zip(pairwise(bounds), asked_K, strict=True)
    ]
    found_TH, expected_TH = H.find_hints(table_VD, ids_T, is_stop_T, bounds, asked_K), np.vstack(expected)
    assert_allclose(found_TH, np.where(np.isnan(expected_TH), found_TH.clip(0, 1), expected_TH), atol=1e-4)


@given(st.integers(1, 2 * LONGEST_ANSWER), seeds)
def test_the_best_span_is_the_best_of_all_that_are_allowed(P, seed):
    logits_T2 = 20 * np.random.default_rng(seed).standard_normal((3 + P, 2), np.float32)
    token_K2, evidence_K2 = best_spans(logits_T2, np.r_[-1, -1, -1, 7 : 7 + P], np.array([0, 3 + P]))
    start_P, end_P = logits_T2[3:].T
    spans = [(a, z) for a in range(P) for z in range(a, P) if z - a < LONGEST_ANSWER]
    a, z = max(spans, key=lambda s: start_P[s[0]] + end_P[s[1]] - LENGTH_COST * (s[1] - s[0]))
    total = logsumexp(start_P) + logsumexp(end_P)
    assert token_K2.tolist() == [[7 + a, 7 + z]]
    assert_allclose(
        evidence_K2[0], [start_P[a] + end_P[z] - total, (total - logits_T2[0].sum()) / 2], atol=1e-3
    )
