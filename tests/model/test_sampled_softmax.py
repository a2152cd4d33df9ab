import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax

from amxsmall.autograd import Tensor, gradcheck, gradients
from amxsmall.autograd.losses import cross_entropy
from amxsmall.autograd.sampled_softmax import sampled_softmax
from amxsmall.model.negatives import Proposal
from amxsmall.training.optimiser import AdamW, Schedule
from tests.tiny import seeds, usual_examples

N, V, D = 9, 21, 5


def case(seed, dtype=np.float64):
    rng = np.random.default_rng(seed)
    x, table = (rng.standard_normal(shape).astype(dtype) for shape in [(N, D), (V, D)])
    return rng, x, table, rng.integers(0, V, N)


@given(seeds, st.sampled_from([np.float32, np.float64]))
def test_with_every_row_a_negative_it_is_the_full_softmax(seed, dtype):
    rng, x, table, target = case(seed, dtype)
    weight, x, table = rng.random(N), Tensor(x, True), Tensor(table, True)
    full = cross_entropy(x @ table.transpose(), target, weight)
    sampled = sampled_softmax(x, table, target, weight / N, np.arange(V), np.zeros(V), precision="fp32")
    assert_allclose(sampled.data, full.data, rtol=1e-4)
    expected, found = gradients(full), gradients(sampled)
    for tensor in x, table:
        assert_allclose(np.asarray(found[tensor]), expected[tensor], atol=1e-4)


@usual_examples(10)
@given(seeds, st.integers(1, 30))
def test_the_gradient_is_right(seed, draws):
    rng, x, table, target = case(seed)
    share, drawn = rng.random(N), Proposal(rng.integers(0, 99, V), draws, 10, 1).draw(rng)
    gradcheck(lambda x, table: sampled_softmax(x, table, target, share, *drawn), x, table)


def test_a_target_is_not_its_own_negative():
    _, x, table, _ = case(0)
    assert sampled_softmax(x, table, np.full(N, 3), np.ones(N), np.array([3]), np.zeros(1)).data == 0


def test_the_sum_under_the_softmax_is_estimated_without_bias():
    rng, x, table, target = case(1)
    proposal, one = Proposal(np.arange(V) ** 3, 6, 100, 10), (0.3 * x[:1], table, target[:1], np.ones(1))
    estimates = [np.exp(sampled_softmax(*one, *proposal.draw(rng)).data) for _ in range(3000)]
    exact = np.exp(sampled_softmax(*one, np.arange(V), np.zeros(V)).data)
    assert np.mean(estimates) == pytest.approx(exact, rel=0.03)


def test_it_learns_the_true_frequencies_and_not_their_ratio_to_the_proposal():
    rng, truth = np.random.default_rng(0), 0.6 ** np.arange(12)
    truth /= truth.sum()
    table, proposal = Tensor(np.zeros((12, 1), np.float32), True), Proposal(1e4 * truth, 8, 400, 0)
    optimiser, x = AdamW({"embedding": table}, Schedule(400, 0.1)), np.ones((512, 1), np.float32)
    for _ in range(400):
        loss = sampled_softmax(
            x, table, rng.choice(12, 512, p=truth), np.full(512, 1 / 512), *proposal.draw(rng)
        )
        optimiser.step(gradients(loss))
    learnt = np.exp(table.data[:, 0])
    assert_allclose(learnt / learnt.sum(), truth, atol=0.015)


def test_without_a_floor_rows_are_drawn_by_count_to_the_three_quarters():
    assert_allclose(Proposal(np.array([0, 1, 16, 81]), 36, 5, 0).expected_V, [0, 1, 8, 27])


@given(st.integers(1, 20), seeds)
def test_an_unseen_row_gets_the_draws_that_the_floor_states(least, seed):
    rng, counts = np.random.default_rng(seed), np.array([0, 10**6, 10**9, 5])
    proposal = Proposal(counts, 16, 100, least)
    assert proposal.least_draws == pytest.approx(least)
    assert proposal.expected_V.sum() == pytest.approx(16)
    drawn = sum(0 in proposal.draw(rng)[0] for _ in range(100))
    assert abs(drawn - least) < 4 * least**0.5 + 1


def test_a_run_too_short_for_the_floor_says_what_it_gives():
    assert Proposal(np.array([0, 100]), 4, 10, 1000).least_draws == pytest.approx(10)


@usual_examples(10)
@given(seeds)
def test_a_target_to_avoid_costs_minus_the_log_of_one_less_its_probability(seed):
    rng, x, table, target = case(seed)
    share, avoid = rng.random(N), rng.random(N) < 0.5

    def loss(x, table):
        return sampled_softmax(x, table, target, share, np.arange(V), np.zeros(V), avoid_N=avoid)

    p = softmax(x @ table.T, axis=1)[np.arange(N), target]
    assert loss(x, table).data == pytest.approx(-share @ np.log(np.where(avoid, 1 - p, p)))
    gradcheck(loss, x, table)
