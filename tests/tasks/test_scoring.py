"""Metrics, calibration, the cascade's threshold and the validation split."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.special import expit, softmax

from amxsmall.tasks.calibration import fit_weights
from amxsmall.tasks.holding_out import MOST_TEXTS, hold_out
from amxsmall.tasks.joining import MOST_COST, cascade_threshold
from amxsmall.tasks.metrics import calibration_error, coverage_table, label_scores, span_scores
from tests.tiny import seeds


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("bcd")), min_size=1))
def test_label_scores_agree_with_scikit_learn(pairs):
    metrics = pytest.importorskip("sklearn.metrics")
    true, predicted = zip(*pairs, strict=True)
    sets = ([frozenset(x) for x in column] for column in (true, predicted))
    scores = label_scores(true, *sets, np.ones(len(pairs)))
    assert scores["accuracy"] == approx(metrics.accuracy_score(true, predicted))
    assert scores["macro_f1"] == approx(metrics.f1_score(true, predicted, average="macro"))
    assert sum(row["count"] for row in scores["confusions"]) == sum(a != b for a, b in pairs)


def test_a_span_needs_both_edges_and_its_label():
    true = [frozenset([(0, 2, "a"), (3, 5, "a"), (6, 8, "b"), (9, 11, "b")])]
    scores = span_scores(["aa bb cc dd ee"], true, [{(0, 2, "a"): 1, (3, 4, "a"): 1, (6, 8, "a"): 1}])
    assert (scores["precision"], scores["recall"], scores["f1"]) == approx((1 / 3, 1 / 4, 2 / 7))
    assert {(row["true"], row["predicted"]) for row in scores["confusions"]} == {
        ("a", "a"),
        ("b", "a"),
        ("b", None),
    }


def test_calibration_error_and_coverage():
    confidence, right = np.array([0.9, 0.9, 0.5, 0.5]), np.array([True, True, False, False])
    assert calibration_error(confidence, right) == approx(0.3)
    assert [tuple(row.values()) for row in coverage_table(confidence, right)] == [
        (0.5, 1, 0.5),
        (0.9, 0.5, 1),
    ]


def test_calibration_recovers_the_weights_that_made_the_answers():
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 8000, 4))
    drawn = (rng.random((8000, 1)) > softmax(2 * a + 0.5 * b, axis=1).cumsum(axis=1)).sum(axis=1)
    assert fit_weights([a, b], np.eye(4, dtype=bool)[drawn], [1, 1], independent=False) == approx(
        [2, 0.5, 0], abs=0.1
    )
    targets = rng.random(a.shape) < expit(3 * a - 1)
    assert fit_weights([a], targets, [1], independent=True) == approx([3, -1], abs=0.1)


@given(st.integers(1, 3000), st.floats(0, 0.2), seeds)
def test_the_cascade_costs_no_more_than_it_may(rows, trouble, seed):
    rng = np.random.default_rng(seed)
    margins = rng.random(rows).round(2)  # With ties.
    lost = (rng.random(rows) < trouble * (1 - margins)) * rng.choice([1, 1, 1, -1], rows)
    threshold = cascade_threshold(margins, lost)
    assert threshold is None or lost[margins > threshold].sum() <= MOST_COST * rows


def test_the_cascade_skips_nearly_all_where_the_network_adds_nothing():
    margins = np.linspace(0, 1, 1000)
    assert cascade_threshold(margins, np.zeros(1000)) < 0.06


@given(st.lists(st.integers(1, 60), min_size=1, max_size=6), seeds)
def test_holding_out_takes_a_tenth_of_each_label_and_keeps_repeats_together(counts, seed):
    labels = np.repeat(np.arange(len(counts)), counts).tolist()
    texts = [str(row) for row in range(len(labels))]
    first, second = hold_out(texts * 2, labels * 2, seed).reshape(2, -1)
    assert first.tolist() == second.tolist()
    assert np.bincount(labels, first).tolist() == [(count + 5) // 10 for count in counts]


def test_a_missed_span_is_confused_with_what_overlaps_it():
    true = frozenset({(2, 4, "a"), (30, 32, "a"), (40, 42, "a")})
    predicted = dict.fromkeys([(0, 35, "long"), (3, 5, "b"), (38, 40, "c"), (42, 44, "c")], 0.5)
    found = span_scores(["x" * 50], [true], [predicted])["confusions"]
    assert {(row["true"], row["predicted"]): row["count"] for row in found} == {
        ("a", "b"): 1, ("a", "long"): 1, ("a", None): 1, (None, "c"): 2,
    }  # fmt: skip


def test_a_large_set_of_small_labels_still_gives_validation_rows():
    rows = np.arange(100_000)
    assert hold_out(rows.astype(str).tolist(), (rows // 10).tolist(), 0).sum() == MOST_TEXTS
