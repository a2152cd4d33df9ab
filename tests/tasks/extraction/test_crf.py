from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from amxsmall.autograd import Tensor
from amxsmall.autograd.gradcheck import gradcheck
from amxsmall.tasks.extraction.crf import crf_loss, forward_backward
from amxsmall.tasks.extraction.tagging import viterbi
from tests import tiny

TAGS = 5
ties = st.lists(st.booleans(), max_size=3).map(lambda later: np.array([False, *later]))


def legal_taggings(tied_T, first_tags):
    def may_follow(before, tag, is_tied):
        return before in (tag - 1, tag) if tag and tag % 2 == 0 else not (is_tied and (before or tag))

    every = product(first_tags, *[range(TAGS)] * (len(tied_T) - 1))
    return np.array([tags for tags in every if all(map(may_follow, tags, tags[1:], tied_T[1:]))])


@tiny.usual_examples(60)
@given(ties, tiny.seeds)
def test_viterbi_finds_the_best_of_the_legal_taggings(tied_T, seed):
    scores_TC = np.random.default_rng(seed).standard_normal((len(tied_T), TAGS), np.float32)
    legal_ST = legal_taggings(tied_T, first_tags=(0, 1, 3))
    best = legal_ST[scores_TC[range(len(tied_T)), legal_ST].sum(axis=1).argmax()]
    twice = viterbi(np.tile(scores_TC, (2, 1)), np.tile(tied_T, 2), np.array([0, 1, 1, 2]) * len(tied_T))
    assert twice.tolist() == [*best, *best]


@given(ties, st.sampled_from([1, 1000]), tiny.seeds)
def test_the_loss_and_the_marginals_are_those_of_listing_the_legal_taggings(tied_T, spread, seed):
    T, rng, legal_ST = len(tied_T), np.random.default_rng(seed), legal_taggings(tied_T, range(TAGS))
    scores_TC, right = spread * rng.standard_normal((T, TAGS)), rng.integers(len(legal_ST))
    totals_S = scores_TC[range(T), legal_ST].sum(axis=1)
    log_chance_S = totals_S - logsumexp(totals_S)
    marginals_TC = np.tensordot(np.exp(log_chance_S), np.eye(TAGS)[legal_ST], 1)

    twice_TC, chains = np.tile(scores_TC, (2, 1)), (np.tile(tied_T, 2), np.arange(2 * T) % T == 0)
    assert forward_backward(twice_TC, *chains)[0] == pytest.approx(np.tile(marginals_TC, (2, 1)), abs=1e-9)
    loss = crf_loss(Tensor(twice_TC), np.tile(legal_ST[right], 2), np.ones(2 * T), *chains)
    assert loss.data == pytest.approx(-log_chance_S[right] / T, rel=1e-5, abs=1e-6)


def test_the_gradient_leaves_out_a_sequence_with_no_weight():
    tags_T, weight_T = np.array([0, 0, 3, 4, 0, 1]), np.array([0, 0, 1, 1, 1, 1.0])
    tied_T, begins_T = np.arange(6) == 3, np.isin(np.arange(6), [0, 2])
    logits_TC = np.random.default_rng(0).standard_normal((6, TAGS))
    gradcheck(lambda x: crf_loss(x, tags_T, weight_T, tied_T, begins_T), logits_TC)
