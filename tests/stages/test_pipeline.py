import pytest
from hypothesis import given
from hypothesis import strategies as st

from amxsmall import Pipeline
from amxsmall.errors import UsageError
from amxsmall.stages.histogram import Histogram
from amxsmall.stages.models import Model, load_models
from tests import tiny
from tests.stages.toys import Finder, Initial, LastWords, Length, toy

ROWS = [{"text": text} for text in ("a", "abc", "bcd", "abcde")]


def test_a_name_takes_the_answer_and_leads_the_other_fields():
    models = [("first", toy(Initial())), toy(Length())]
    assert Pipeline(models, prefix="x_").apply(ROWS[:1]).rows == [
        {"text": "a", "x_first": "a", "x_first_confidence": 0.5, "x_predicted_score": 1.0}
    ]
    with pytest.raises(UsageError, match="Two models would add the field 'confidence'"):
        Pipeline([toy(Initial()), toy(Initial())]).apply(ROWS)


def test_a_clause_applies_as_soon_as_its_fields_exist():
    first, second = Initial(), Length()
    where = 'size >= 4 and first == "a" and text != "a"'
    found = Pipeline({"first": toy(first), "size": toy(second)}, where=where, keep_dropped=True).apply(ROWS)
    assert (first.seen, second.seen) == (["abc", "bcd", "abcde"], ["abc", "abcde"])
    assert [row["text"] for row in found.rows] == ["abcde"]
    assert [(row["first"], row["size"]) for row in found.dropped] == [(None, None), ("a", 3), ("b", None)]


@pytest.mark.parametrize(
    ("where", "cutoffs"),
    [
        ("1 < size <= 3 or 7 < size", (1, 3, 7)),
        ("size > 1 or size == 0", ()),
        ("size > 2 and size > other", ()),
        ("other > 1", ()),
    ],
)
def test_a_scorer_is_told_the_numbers_that_its_score_meets(where, cutoffs):
    Pipeline({"size": toy(scorer := Length())}, where=where).apply([{"text": "a", "other": 2}])
    assert scorer.options.cutoffs == cutoffs


def test_several_texts_are_joined_and_a_row_with_none_is_rejected():
    rows = [{"title": "a", "body": "b"}, {"body": "c"}, {"id": 1}]
    found = Pipeline(toy(model := Initial()), text=["title", "body"]).apply(rows)
    assert model.seen == ["a\n\nb", "c"]
    assert [reject.place for reject in found.rejects] == ["row:3"]


def test_a_real_model_gives_what_its_estimator_does(classifier, tmp_path):
    classifier.save(tmp_path / "a=b,c")
    rows = Pipeline(f"topic={tmp_path}/a=b,c").apply({"text": text} for text in tiny.TEXTS).rows
    assert [row["topic"] for row in rows] == list(classifier.predict(tiny.TEXTS))


def test_an_existing_folder_is_always_one_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Model, "load", str)
    (tmp_path / "lr=1,n=2").mkdir()
    (tmp_path / "lr=1,n=2/config.json").touch()
    assert load_models("lr=1,n=2") == [(None, "lr=1,n=2")]
    assert load_models("a=base, lr=1,n=2,qa") == [("a", "base"), (None, "lr=1,n=2"), (None, "qa")]
    with pytest.raises(UsageError, match="lacks a model"):
        load_models("a=base,b=")


def test_overlapping_spans_become_one_marker_and_still_slice_the_text():
    models = {"names": toy(Finder()), "mail": toy(Finder(r"\S+@\S+", "MAIL"))}
    (row,) = Pipeline(models, redact=True).apply([{"text": "to Ann Lee@x.org or Bo, ok"}]).rows
    assert row["text"] == "to [NAME] or [NAME], ok"
    spans = row["names"] + row["mail"]
    assert [(span["start"], span["end"]) for span in spans] == [(3, 9), (13, 19), (3, 9)]
    assert {span["text"] for span in spans} == {"[NAME]"}


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)).map(sorted), min_size=1, max_size=4))
def test_just_the_characters_in_spans_go_however_the_spans_lie(edges):
    letters = "abcdefghijkl"
    models = {f"m{n}": toy(Finder(letters[first : last + 1])) for n, (first, last) in enumerate(edges)}
    (row,) = Pipeline(models, redact=True).apply([{"text": letters}]).rows
    left = [x for n, x in enumerate(letters) if not any(first <= n <= last for first, last in edges)]
    assert list(row["text"].replace("[NAME]", "")) == left


def test_what_is_removed_goes_from_the_whole_row():
    fields = {"text": "ask Ann Lee today", "meta": {"to": ["Ann Lee", "Ann Leeds"]}, "n": 1}
    models = {"names": toy(Finder()), "said": toy(LastWords())}
    (row,) = Pipeline(models, question="Who?", redact=True).apply([fields]).rows
    assert (row["meta"], row["said"]) == ({"to": ["[NAME]", "Ann Leeds"]}, "[NAME] today")
    assert fields["meta"]["to"][0] == "Ann Lee"


def test_an_answer_is_redacted_though_its_place_overlaps_an_earlier_one():
    models = {"names": toy(Finder("Li$")), "said": toy(LastWords())}
    (row,) = Pipeline(models, question="Who?", redact=True).apply([{"text": "Li Li Li"}]).rows
    assert (row["text"], row["said"]) == ("Li Li [NAME]", "Li [NAME]")


def test_a_name_goes_in_another_case_and_in_parts():
    fields = {"text": "ask Ann Lee Today", "to": ["Ann Lee", "Mr Lee", "ANN LEE TODAY", "Leeds", "the lee"]}
    (row,) = Pipeline(toy(Finder(label="PER")), redact=True).apply([fields]).rows
    assert row["to"] == ["[PER] [PER]", "Mr [PER]", "[PER]", "Leeds", "the lee"]


def test_joined_fields_and_dropped_rows_are_redacted():
    rows = [{"title": "by Ann", "body": "for Bob Ray"}]
    settings = {"text": ["title", "body"], "where": "not title", "redact": True, "keep_dropped": True}
    (row,) = Pipeline(toy(Finder()), **settings).apply(rows).dropped
    assert (row["title"], row["body"]) == ("by [NAME]", "for [NAME]")
    with pytest.raises(UsageError, match="needs a model that finds them"):
        Pipeline(toy(Initial()), **settings).apply(rows)


@given(scores=st.lists(st.floats(-1e6, 1e6).map(lambda x: round(x, 4)), min_size=1), cut=st.integers(0, 9))
def test_a_histogram_is_the_same_however_it_was_added_up(scores, cut):
    parts = Histogram.of(scores[cut:])
    parts.add(Histogram.of(scores[:cut]))
    assert parts == Histogram.of(scores)
    figures, median = parts.figures(), sorted(scores)[(len(scores) - 1) // 2]
    assert sum(bar["rows"] for bar in figures["histogram"]) == len(scores)
    assert abs(figures["quantiles"]["0.5"] - median) <= (max(scores) - min(scores)) / 1000
