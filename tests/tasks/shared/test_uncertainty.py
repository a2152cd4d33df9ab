import numpy as np
import pytest
from scipy.stats import binomtest, pearsonr, ttest_1samp

from amxsmall.tasks.answering.scores import scores_with_intervals
from amxsmall.tasks.classification.scores import label_scores
from amxsmall.tasks.extraction.scores import span_scores
from amxsmall.tasks.scoring.scores import regression_scores
from amxsmall.tasks.shared.uncertainty import clopper_pearson, standard_error


def test_equal_documents_have_the_usual_standard_error():
    costs_N = np.array([1.0, 4.0, 2.0, 9.0])
    assert standard_error(10 * costs_N, np.full(4, 10)) == pytest.approx(costs_N.std(ddof=1) / 2)
    assert standard_error(np.array([1.0, 3.0]), np.array([10, 30])) == 0
    assert standard_error(np.array([1.0, 0.0]), np.array([10, 0])) is None


@pytest.mark.parametrize("right", [0, 1, 250, 500])
def test_the_interval_is_scipys_exact_one(right):
    assert clopper_pearson(right, 500) == pytest.approx(tuple(binomtest(right, 500).proportion_ci()))


def test_a_perfect_score_on_two_rows_is_anything_but_certain():
    labels = [frozenset("a"), frozenset("b")]
    spans = [frozenset([(0, 1, "x")])] * 2
    found = [
        label_scores("ab", labels, labels, np.ones(2))["intervals"],
        span_scores("ab", spans, [dict.fromkeys(row, 1.0) for row in spans])["intervals"],
        scores_with_intervals(["x", None], [["x"], []])["intervals"],
    ]
    assert [len(intervals) for intervals in found] == [2, 3, 2]
    for ends in (ends for intervals in found for ends in intervals.values()):
        assert ends == pytest.approx([0.025**0.5, 1])
    assert regression_scores("ab", np.arange(2.0), np.arange(2.0))["intervals"]["pearson"] == [-1, 1]
    assert regression_scores("abcd", np.arange(4.0), np.arange(4.0))["intervals"]["spearman"][0] < 0


def test_a_correlation_has_scipys_interval():
    a_N, b_N = np.random.default_rng(0).standard_normal((2, 12)).cumsum(axis=0)
    ends = regression_scores([""] * 12, a_N, b_N)["intervals"]["pearson"]
    assert ends == pytest.approx(list(pearsonr(a_N, b_N).confidence_interval()), abs=1e-4)


def test_a_mean_error_has_scipys_interval():
    errors_N = np.array([2.0, 3.5, 2.5, 4.0, 3.0])
    ends = regression_scores([""] * 5, np.arange(5.0), np.arange(5.0) + errors_N)["intervals"]["mae"]
    assert ends == pytest.approx(list(ttest_1samp(errors_N, 0).confidence_interval()), abs=1e-4)


def drawn_labels(rng, N):
    true_N = rng.choice(3, N, p=[0.5, 0.3, 0.2])
    predicted_N = np.where(rng.random(N) < 0.7, true_N, rng.integers(3, size=N))
    sets = ([frozenset([label]) for label in column.tolist()] for column in (true_N, predicted_N))
    return label_scores([""] * N, *sets, np.ones(N), rng.uniform(0.1, 2, N))


def drawn_spans(rng, N):
    """A row's spans are right or wrong together, so they tell less than as many rows would."""
    true = [frozenset((at, at + 1, "x") for at in range(count)) for count in rng.integers(6, size=N).tolist()]
    predicted = [dict.fromkeys(row if rng.random() < 0.7 else [(7, 8, "x")], 1.0) for row in true]
    return span_scores(["x" * 9] * N, true, predicted)


def drawn_scores(rng, N):
    true_N = rng.standard_normal(N)
    return regression_scores([""] * N, true_N, true_N + rng.standard_normal(N))


@pytest.mark.parametrize("draw", [drawn_labels, drawn_spans, drawn_scores])
def test_intervals_cover_the_true_score_and_are_not_much_wider_than_that_needs(draw):
    rng = np.random.default_rng(0)
    truth, samples = draw(rng, 10_000), [draw(rng, 50) for _ in range(600)]
    for key in truth["intervals"]:
        low_S, high_S = np.array([sample["intervals"][key] for sample in samples]).T
        assert np.mean((low_S <= truth[key]) & (truth[key] <= high_S)) >= 0.92, key
        assert np.mean(high_S - low_S) < 5.2 * np.std([sample[key] for sample in samples]), key
