import datetime
import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amxsmall import Pipeline
from amxsmall.errors import UsageError
from amxsmall.stages.conditions import parse_clauses
from tests.stages.toys import Finder, Length, toy
from tests.tiny import FIXTURES

ROW = {
    "text": "to Ann",
    "cell": "10",
    "nine": "9",
    "blank": "",
    "unset": None,
    "flag": "FALSE",
    "tags": ["x", "y"],
    "word-count": 2,
    "post": {"año": 2020},
    "time": datetime.datetime(2024, 5, 1, 10),
    "day": datetime.date(2024, 5, 1),
}


def applied(where, row=ROW):
    return Pipeline({"size": toy(Length()), "names": toy(Finder())}, where=where).apply([row])


@pytest.mark.parametrize(
    "where",
    [
        "cell > 9 and cell == 10.0 and cell > nine and cell == '10'",
        "blank == null and unset is None and cell is not null and not unset > 0 and not unset <= 0",
        "flag == false and not flag and cell",
        "'x' in tags and 'z' not in tags and tags in ('y', 'z') and 'Ann' in text",
        "'NAME' in names and names and names != []",
        "`word-count` = 2 AND Post.año >= 2e3",
        "day >= '2024-01-01' and day < '2025' and cell > '9'",
        "'2024-05-01 09:00' < time < '2024-05-01 11:00'",
        "5 < size < 7 and -1 < size",
        "size == 6 or size == 1 and size == 2",
    ],
)
def test_these_hold(where):
    assert applied(where).rows
    assert applied(f"not ({where})") == ([], [], [])


CONDITIONS = st.recursive(
    st.builds(
        "{} {}".format,
        st.sampled_from(["a", "b", "size"]),
        st.sampled_from(["< 1", "<= a", "== 2", "!= b", "> 0.5", ">= 2", "in [0, 2]", "not in (1, 3)"]),
    ),
    lambda parts: st.one_of(
        *(st.builds(form.format, parts, parts) for form in ("{} and {}", "{} or {}", "not {}", "({})"))
    ),
)


@given(where=CONDITIONS, a=st.integers(0, 3), b=st.integers(0, 3), size=st.integers(0, 3))
def test_numbers_compare_as_in_python(where, a, b, size):
    kept = applied(where, {"text": "x" * size, "a": a, "b": str(b)}).rows
    assert bool(kept) == eval(where, {"a": a, "b": b, "size": size})
    clauses = parse_clauses(where)
    assert [parse_clauses(str(clause))[0] for clause in clauses] == clauses


@given(st.text("ab1.e-\"'`\\u =<!()[],notin", max_size=20))
def test_any_text_is_parsed_or_refused(source):
    with suppress(UsageError):
        assert parse_clauses(source)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("lang == 'en'", "no field 'lang'.*This run adds 'size', 'names'"),
        ("text == en", "Text needs quotes"),
        ("len(text) > 3", "found '\\(' at character 4"),
        ("size > 1 && size < 3", "found '&'"),
        ("size >", "found the end"),
        ("", "found the end"),
        ("'size' > 1", "names no field"),
        ("size == 'high'", "size is a number"),
        ("names == 'NAME'", "names is a list"),
        ("(" * 500 + "size", "nests more than"),
    ],
)
def test_a_mistake_is_refused(where, message):
    with pytest.raises(UsageError, match=message):
        applied(where)


def test_a_cell_that_is_no_number_is_rejected_and_not_dropped():
    (reject,) = applied("cell > 1", ROW | {"cell": "1,5"}).rejects
    assert "not a plain number" in reject.reason


@given(
    cells=st.lists(st.sampled_from([0, 1.5, 2, float("nan"), True, None, "", "2", "x"]), max_size=4),
    where=st.sampled_from(["a > 1", "1 >= a", "a != 2", "a == 'true'", "not a", "a < 'y'", "a <= null"]),
)
def test_a_rows_verdict_does_not_depend_on_its_batch(cells, where):
    rows = [{"text": str(n), "a": cell, "b": 0} for n, cell in enumerate(cells)]
    together = Pipeline(toy(Length()), where=where).apply(rows).rows
    # A clause with two fields is always worked out row by row.
    alone = [Pipeline(toy(Length()), where=f"{where} or b").apply([row]).rows for row in rows]
    assert [row["text"] for row in together] == [found[0]["text"] for found in alone if found]


@pytest.mark.parametrize("day", ["01/05/2024", "2024-5-1", "1 May 2024"])
def test_so_is_a_date_that_is_written_another_way(day):
    (reject,) = applied("day > '2024-01-01'", ROW | {"day": day}).rejects
    assert "also written as 2024-05-31" in reject.reason


@pytest.mark.parametrize(
    ("model", "options", "where", "message"),
    [
        ("language", {}, 'x == "english"', 'no label "english". The nearest are "en", '),
        ("language", {}, 'size > 1 or x not in ["de", "FR"]', 'no label "FR". The nearest are "fr", '),
        ("language", {}, '"english" in x', 'no label "english"'),
        ("language", {"labels": ["en", "de"]}, '"fr" != x', 'no label "fr". It gives "de", "en", "und".'),
        ("classifier", {}, "x == 3", "no label 3."),
        ("classifier", {"top_k": 2}, '"bill" in x_top_labels', 'The nearest are "billing", '),
        ("multi-label", {}, '"biling" in x', 'no label "biling"'),
        ("extractor", {}, '["date", "dates"] in x', 'no label "dates"'),
        ("encoder", {"labels": ["a", "b"]}, 'x == "c"', 'It gives "a", "b".'),
        ("language", {}, 'x in ["en", "und", null] or x != "" or x < "f" or x == text', None),
        ("classifier", {}, '"bill" in x or x in "billing, or else"', None),
        ("extractor", {"patterns": {"ID": "[0-9]+"}}, '"ID" not in x', None),
        ("encoder", {"labels": ["1", "true"]}, "x == 1.0 or x == true", None),
    ],
)
def test_only_a_label_that_the_model_never_gives_is_refused(model, options, where, message):
    models = {"x": model if model == "language" else FIXTURES / "format-2" / model, "size": toy(Length())}
    pipeline = Pipeline(models, where=where, prediction=options, keep_dropped=True)
    if message:
        with pytest.raises(UsageError, match=re.escape(message)):
            pipeline.apply([ROW])
    else:
        kept, dropped, _ = pipeline.apply([ROW])
        assert len(kept + dropped) == 1
