import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import amxsmall
from amxsmall import Extractor
from amxsmall.errors import DataError
from amxsmall.model.chunks import OWNED
from amxsmall.tasks.extraction.extractor import SpanObjective, unseen_word_rate
from amxsmall.tasks.extraction.mentions import MentionReplacement
from amxsmall.tasks.extraction.span_finder import SpanFinder, TagScores
from amxsmall.tasks.extraction.tagging import Tagging
from amxsmall.tasks.shared.annotation import PredictionOptions
from amxsmall.tasks.shared.estimator import predictor_of
from tests import tiny
from tests.tiny import SPANS, TEXTS

TOKENIZER = tiny.encoder().tokenizer
texts = st.lists(st.sampled_from([*TEXTS, "", "\n".join(TEXTS)]) | st.text(), max_size=6)


def marked(text, *pairs):
    return [(text.index(words), text.index(words) + len(words), label) for words, label in pairs]


def test_it_learns_its_rows(extractor):
    assert extractor.score(TEXTS, SPANS) > 0.6
    assert extractor.classes_.tolist() == ["amount", "date", "product"]


@given(texts)
def test_spans_slice_their_text_whatever_its_batch_mates(extractor, texts):
    for text, spans in zip(texts, extractor.predict(texts), strict=True):
        assert extractor.predict([text]) == [spans]
        for span in spans:
            assert text[span["start"] : span["end"]] == span["text"] == span["text"].strip() != ""
            assert 0 <= span["confidence"] <= 1


def test_a_long_text_is_learnt_and_read_whole_across_its_chunks(tiny_start):
    def row(before, after):
        text = "the " * before + "my card" + " the" * after
        return text, marked(text, ("my card", "thing"))

    rng = np.random.default_rng(0)
    rows = [row(4000 + n, 5) for n in range(2)] + [row(*rng.integers(0, 9, 2)) for _ in range(60)]
    model = Extractor(start=tiny_start, epochs=12, learning_rate=0.01).fit(*zip(*rows, strict=True))
    assert model.training_.tokens > 12 * 4000
    edges = [row(before, 600) for before in [*range(OWNED - 3, OWNED + 2), 20_000]]
    assert model.score(*zip(*edges, strict=True)) == 1


def test_labels_that_overlap_are_both_learnt(tiny_start):
    rows = [f"{a} card {b}" for a in ("my", "the", "a", "this") for b in ("is", "on", "it", "was", "can")]
    spans = [[*marked(text, ("card", "noun")), (0, text.index("card") + 4, "phrase")] for text in rows]
    assert Extractor(start=tiny_start, epochs=40, learning_rate=0.01).fit(rows, spans).score(rows, spans) == 1


def test_every_span_that_cannot_be_learnt_exactly_is_counted(tiny_start, caplog):
    text = "my card is on the parcel"
    odd = [(2, 8, "date"), (3, 10, "product"), (10, 11, "date"), (18, 21, "date")]
    Extractor(start=tiny_start, epochs=1).fit([*TEXTS, text], [*SPANS, odd])
    for report in (
        "are trimmed: 1",
        "only blanks, which are left out: 1",
        "longer one, which are left out: 1",
        "widened: 1",
    ):
        assert report in caplog.text


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([(0, 9, "x")], r"spans\[1\]: the span \[0, 9\) is not within the text's 5"),
        ([(3, 1, "x")], "not within"),
        ([(0.5, 2, "x")], "whole start"),
        ([{"start": 0, "end": 2}], "a label"),
        ([{"start": 0, "end": 2, "label": "x", "text": "hel"}], "the text there is 'he'"),
        (None, "a list of spans"),
        ([], "No row has a span"),
    ],
)
def test_bad_spans_are_named(spans, message):
    with pytest.raises(DataError, match=message):
        Extractor().fit(["a", "hello"], [[], spans])


def test_saving_and_pickling_change_nothing(extractor, tmp_path):
    extractor.save(tmp_path / "m")
    for other in amxsmall.load(tmp_path / "m"), pickle.loads(pickle.dumps(extractor)):
        assert other.predict(TEXTS) == extractor.predict(TEXTS)


def test_min_confidence_drops_only_the_unsure(extractor):
    everything = extractor.predict(TEXTS)
    floor = np.median([span["confidence"] for spans in everything for span in spans])
    kept = predictor_of(extractor).annotate(TEXTS, PredictionOptions(min_confidence=floor))
    sure = [[span for span in spans if span["confidence"] >= floor] for spans in everything]
    assert kept.columns["predicted_spans"] == sure != everything


def test_certainty_is_lower_on_strange_text(extractor):
    known, strange, empty = extractor.certainty([TEXTS[0], "qz 7 Xv £ jj 0 kw €€ 9 Zq", ""])
    assert 0 < strange < known <= empty == 1


def test_tags_give_back_the_spans_that_they_were_made_from():
    rows = [frozenset((s["start"], s["end"], s["label"]) for s in spans) for spans in SPANS]
    tagging, tokens = Tagging.of(TEXTS, rows), TOKENIZER.encode(TEXTS)
    logits = 9 * np.eye(7, dtype=np.float32)[tagging.tags(TEXTS, tokens, rows)[0]]
    assert [
        frozenset(spans) for spans in SpanFinder().find(TagScores(tagging, TEXTS, tokens, logits))
    ] == rows


def test_rows_with_spans_are_drawn_more_often_on_top_of_the_users_weights():
    objective = SpanObjective(["Ann", "Bo", "no"], [[(0, 3, "x")], [(0, 2, "x")], []])
    objective.weigh(np.array([1.0, 2.0, 1.0]))
    assert objective.drawing_weights().tolist() == [3, 6, 1]


@pytest.mark.parametrize(("blank", "is_replaced"), [(" ", True), ("", False)])
def test_training_replaces_mentions_only_where_they_are_whole_words(
    tiny_start, monkeypatch, blank, is_replaced
):
    calls = []
    monkeypatch.setattr(MentionReplacement, "__call__", lambda _, batch, rng: calls.append(batch) or batch)
    texts = [f"{name}{blank}left" for name in ("Ann", "Eve")]
    Extractor(start=tiny_start, epochs=1).fit(texts, [[(0, 3, "x")]] * 2)
    assert bool(calls) == is_replaced


def test_the_unseen_word_rate_is_the_share_of_words_seen_once():
    assert (
        unseen_word_rate(["Ann Lee", "ann Bo"], [frozenset([(0, 7, "x")]), frozenset([(0, 6, "x")])]) == 0.5
    )


@pytest.mark.parametrize(("apart", "layers"), [(10, [["a"], ["b"]]), (200, [["a", "b"]])])
def test_labels_keep_competing_unless_they_often_overlap(apart, layers):
    rows = [frozenset([(0, 1, "a"), (0, 3, "b")])] * 6 + [frozenset([(0, 1, "a"), (2, 3, "b")])] * apart
    assert Tagging.of(["x y"] * len(rows), rows).layers == layers


def test_span_labels_are_scored_in_another_spelling(extractor):
    shouted = [[span | {"label": f" {span['label'].upper()}"} for span in row] for row in SPANS]
    assert extractor.evaluate(TEXTS, shouted) == extractor.evaluate(TEXTS, SPANS)


def test_span_labels_may_be_numpy_numbers_and_lose_their_blanks(tiny_start):
    spans = [[(0, 1, np.int64(7))], [(0, 1, " 7 ")]]
    model = Extractor(start=tiny_start, epochs=1)
    assert model.fit(["a b", "c d"], spans).classes_.tolist() == ["7"]
    with pytest.raises(DataError, match="No validation row has a span"):
        model.fit(["a b", "c d"], spans, validation=(["e"], [[]]))
