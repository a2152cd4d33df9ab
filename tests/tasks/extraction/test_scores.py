from pytest import approx

from amxsmall.tasks.extraction.scores import removal_scores, span_scores


def test_a_span_needs_both_edges_and_its_label():
    true = [frozenset([(0, 2, "a"), (3, 5, "a"), (6, 8, "b"), (9, 11, "b")])]
    scores = span_scores(["aa bb cc dd ee"], true, [{(0, 2, "a"): 1, (3, 4, "a"): 1, (6, 8, "a"): 1}])
    assert (scores["precision"], scores["recall"], scores["f1"]) == approx((1 / 3, 1 / 4, 2 / 7))
    assert {(row["true"], row["predicted"]) for row in scores["confusions"]} == {
        ("a", "a"),
        ("b", "a"),
        ("b", None),
    }


def test_a_missed_span_is_confused_with_what_overlaps_it():
    true = frozenset({(2, 4, "a"), (30, 32, "a"), (40, 42, "a")})
    predicted = dict.fromkeys([(0, 35, "long"), (3, 5, "b"), (38, 40, "c"), (42, 44, "c")], 0.5)
    found = span_scores(["x" * 50], [true], [predicted])["confusions"]
    assert {(row["true"], row["predicted"]): row["count"] for row in found} == {
        ("a", "b"): 1, ("a", "long"): 1, ("a", None): 1, (None, "c"): 2,
    }  # fmt: skip


def test_a_span_is_removed_whole_only_if_no_character_is_left():
    true = [[(0, 7, "person"), (12, 16, "place")]]
    found = [[(0, 3, "person"), (4, 7, "person"), (10, 16, "person")]]
    assert removal_scores(["Ann Lee, in Oslo"], true, found) == ({"person": [False], "place": [True]}, 2 / 5)
