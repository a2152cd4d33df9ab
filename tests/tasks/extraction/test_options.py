"""Choosing labels, adding patterns, keeping compounds whole, and texts too long to read at once."""

import json
import re
from copy import copy
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import amxsmall
from amxsmall import Extractor, Pipeline
from amxsmall.cli.main import main
from amxsmall.errors import UsageError
from amxsmall.tasks.extraction import predictor, sections
from amxsmall.tasks.extraction.span_finder import SpanFinder, TagScores
from amxsmall.tasks.extraction.tagging import Tagging
from tests import tiny
from tests.tiny import SPANS, TEXTS

ORDER = {"order": r"ORD-[0-9]+"}
TOKENIZER = tiny.encoder().tokenizer


def words(spans, label):
    return [span["text"] for span in spans if span["label"] == label]


def test_labels_keep_just_their_spans(extractor):
    model = copy(extractor).set_params(labels=["Date"])
    dates = [[span for span in row if span["label"] == "date"] for row in extractor.predict(TEXTS)]
    assert any(dates) and model.predict(TEXTS) == dates
    assert [row["label"] for row in model.evaluate(TEXTS, SPANS)["labels"]] == ["date"]


def test_a_pattern_adds_spans_and_is_saved(extractor, tmp_path):
    copy(extractor).set_params(patterns=ORDER | {"nothing": "z*"}).save(tmp_path / "model")
    model = amxsmall.load(tmp_path / "model")
    assert model.classes_.tolist() == ["amount", "date", "nothing", "order", "product"]
    (spans,) = model.predict(["ORD-12 and ORD-345"])
    assert words(spans, "order") == ["ORD-12", "ORD-345"] and not words(spans, "nothing")
    options = {"patterns": {"code": "X[0-9]"}, "labels": ["code"]}
    (row,) = (
        Pipeline(tmp_path / "model", prediction=options, redact=True).apply([{"text": "ORD-12, X7"}]).rows
    )
    assert row["text"].lower() == "[order], [code]"


def test_run_takes_patterns_and_labels(extractor, tmp_path):
    extractor.save(tmp_path / "model")
    (tmp_path / "in.txt").write_text("ORD-12 has key=5, for $30 on Monday\n")
    command = [
        "run",
        *(str(tmp_path / name) for name in ("model", "in.txt")),
        "-o",
        str(tmp_path / "out.jsonl"),
    ]
    flags = [
        "--pattern",
        "id=ORD-[0-9]{1,6}",
        "--pattern",
        "id=key=[0-9]",
        "--labels",
        "id",
        "--workers",
        "1",
    ]
    assert main([*command, *flags]) == 0
    spans = json.loads((tmp_path / "out.jsonl").read_text())["predicted_spans"]
    assert [span["text"] for span in spans] == ["ORD-12", "key=5"]


def test_a_model_without_them_is_saved_as_the_first_release_can_read_it(extractor, tmp_path):
    extractor.save(tmp_path / "model")
    assert (
        not {"labels", "patterns"}
        & json.loads((tmp_path / "model/config.json").read_text())["settings"].keys()
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"labels": ["date", "prize"]}, "no label 'prize'. Choose from amount, date, product"),
        ({"labels": "date"}, "must be a list"),
        ({"patterns": {"order": "ORD-("}}, "'order' is not a regular expression"),
        ({"patterns": "order=ORD"}, "must be a dict"),
        ({"patterns": {"order": 7}}, "a label and a regular expression"),
    ],
)
def test_a_slip_is_named_before_any_work(extractor, tmp_path, monkeypatch, settings, message):
    monkeypatch.delattr("amxsmall.tasks.extraction.extractor.choose_start")
    extractor.save(tmp_path / "model")
    with pytest.raises(UsageError, match=message):
        Pipeline(tmp_path / "model", prediction=settings)
    with pytest.raises(UsageError, match=message):
        Extractor(**settings).fit(TEXTS, SPANS)


def test_only_an_extractor_takes_a_pattern(tiny_start):
    with pytest.raises(UsageError, match="--pattern adds to an extractor's spans"):
        Pipeline(tiny_start, prediction={"patterns": ORDER})


def test_a_gain_makes_just_its_own_label_more_eager():
    tokens = TOKENIZER.encode(["my", "my"])
    logits_TC = np.array([[0, -2, -9, -9, -9], [0, -9, -9, -2, -9]], np.float32)
    scores = TagScores(Tagging([["person", "place"]], True), ["my", "my"], tokens, logits_TC)
    assert SpanFinder().find(scores) == [{}, {}]
    assert list(map(list, SpanFinder(label_gains={"place": 3}).find(scores))) == [[], [(0, 2, "place")]]


def tagging_of(marked, rest):
    return Tagging.of([marked + rest] * 9, [frozenset([(0, len(marked), "x")])] * 9)


def test_joiners_are_those_that_spans_hold_and_do_not_stop_at():
    assert tagging_of("ann.lee@example.com", ". Thanks").joiners == ".@"
    assert tagging_of("ann.lee", "@example.com").joiners == "."
    assert tagging_of("example.co", ".uk").joiners == ""
    assert tagging_of("7:30", "pm").joiners == ""


@given(tiny.seeds)
def test_a_compound_is_found_whole_or_not_at_all(seed):
    tagging, address = Tagging([["email", "place"]], True, ".@"), "billing2@example.co.uk"
    texts = [f"to {address}. Or", address]
    tokens = TOKENIZER.encode(texts)
    logits_TC = 3 * np.random.default_rng(seed).standard_normal((len(tokens.ids), 5), np.float32)
    for text, spans in zip(
        texts, SpanFinder().find(TagScores(tagging, texts, tokens, logits_TC)), strict=True
    ):
        inside = range(text.index(address) + 1, text.index(address) + len(address))
        assert not [edge for span in spans for edge in span[:2] if edge in inside]


@given(st.lists(st.text("ab  ", max_size=60), max_size=4))
def test_sections_give_back_the_spans_of_the_whole(texts):
    def spans_of(text):
        return {(*match.span(), "x"): 0.5 for match in re.finditer("a+", text)}

    with patch.multiple(sections, SECTION=8, CONTEXT=3):
        cut = sections.Sections(texts)
        assert cut.joined(list(map(spans_of, cut.texts(slice(None))))) == list(map(spans_of, texts))


def test_a_long_text_is_never_tokenized_at_once(extractor):
    text = " ".join(TEXTS)
    (whole,) = extractor.predict([text])
    with (
        patch.multiple(sections, SECTION=2000),
        patch("amxsmall.tasks.shared.predictor.BLOCK_CHARACTERS", 2000),
        patch.object(predictor, "tag_scores", wraps=predictor.tag_scores) as reading,
    ):
        _, parts, _ = extractor.predict(["", text, TEXTS[0]])
        assert extractor.certainty(["", text])[0] == 1
    assert max(sum(map(len, call.args[3])) for call in reading.call_args_list) <= 2000 + 2 * sections.CONTEXT
    edges = [{(span["start"], span["end"]) for span in spans} for spans in (whole, parts)]
    assert len(edges[0] & edges[1]) > 0.8 * len(edges[0] | edges[1])
