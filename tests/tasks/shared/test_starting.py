import logging

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import amxsmall
from amxsmall.model import folder
from amxsmall.model.weights import LINE_BREAK
from amxsmall.tasks.shared.starting import choose_start
from tests import facts, tiny

NAMES = ["anna", "ash", "hill", "reed", "stone"]
CITIES = ["北京", "西安", "成都"]
RUSSIAN = ["Где моя посылка? Она ещё не пришла.", "С моей карты дважды списали деньги."]


@pytest.fixture(scope="module")
def unigram_start(tmp_path_factory):
    path = tmp_path_factory.mktemp("unigram") / "start"
    folder.save(tiny.multilingual_encoder([*NAMES, *CITIES, "在北京", "我们", "去", "了"]), path)
    return path


@pytest.fixture(scope="module")
def word_piece_start():
    return tiny.FIXTURES / "format-1/encoder"


def marked(parts):
    """A text and its spans, from (words, label or None)."""
    ends = np.cumsum([len(words) for words, _ in parts]).tolist()
    spans = [
        {"start": end - len(words), "end": end, "label": label}
        for (words, label), end in zip(parts, ends, strict=True)
        if label
    ]
    return "".join(words for words, _ in parts), spans


def names_on_lines(count, seed):
    """Nothing but the line breaks tells where a name ends."""
    rng, rows = np.random.default_rng(seed), []
    for _ in range(count):
        names = [" ".join(rng.choice(NAMES, rng.integers(1, 4))) for _ in range(3)]
        rows.append(marked([part for name in names for part in ((name, "person"), ("\n", None))]))
    return zip(*rows, strict=True)


def cities(count, seed):
    rng = np.random.default_rng(seed)
    before, after = ["我们在", "我们去", "在"], ["了", "去了", ""]
    parts = ((before, None), (CITIES, "city"), (after, None))
    rows = [marked([(str(rng.choice(words)), label) for words, label in parts]) for _ in range(count)]
    return zip(*rows, strict=True)


@pytest.mark.parametrize("start", ["word_piece_start", "unigram_start"])
def test_an_extractor_learns_to_end_a_span_at_a_line_break(request, tmp_path, start):
    model = amxsmall.Extractor(start=request.getfixturevalue(start), epochs=25, learning_rate=0.01)
    model.fit(*names_on_lines(100, 0)).save(tmp_path / "model")
    assert amxsmall.load(tmp_path / "model").score(*names_on_lines(30, 1)) > 0.95
    learnt = folder.load(tmp_path / "model").weights[LINE_BREAK]
    assert_array_equal(choose_start(tmp_path / "model", None, ["one line"], 0).weights[LINE_BREAK], learnt)


@pytest.mark.parametrize("is_pretrained", [True, False])
def test_an_extractors_tokens_keep_within_spans_in_a_script_without_blanks(unigram_start, is_pretrained):
    model = amxsmall.Extractor(start=unigram_start if is_pretrained else "scratch", epochs=15)
    model.set_params(learning_rate=0.01 if is_pretrained else None).fit(*cities(100, 0))
    assert model.score(*cities(30, 1)) > 0.95


def test_only_the_rows_of_an_int8_table_that_occur_are_trained(unigram_start, tmp_path):
    # Held-out rows are read so seldom that a token could be replaced each time.
    rows = tiny.TEXTS, tiny.SPANS
    model = amxsmall.Extractor(start=unigram_start, epochs=12).fit(*rows, validation=rows)
    model.save(tmp_path / "model")
    before, after = folder.load(unigram_start), folder.load(tmp_path / "model")
    changed_V = (before.weights["embedding"][:] != after.weights["embedding"][:]).any(axis=1)
    tokenizer = after.tokenizer
    used = {*tokenizer.encode(tiny.TEXTS).ids.tolist(), tokenizer.start_id, tokenizer.unknown_id}
    assert set(np.flatnonzero(changed_V)) == used and len(used) < tokenizer.vocabulary_size
    assert after.weights["embedding"].codes_VD.dtype == np.int8
    loaded = amxsmall.load(tmp_path / "model")
    assert_array_equal(loaded.certainty(tiny.TEXTS), model.certainty(tiny.TEXTS))


def test_an_answerer_starts_from_an_int8_table(unigram_start):
    model = amxsmall.Answerer(start=unigram_start, epochs=4, learning_rate=0.01)
    assert model.fit(*facts.questions(300, 0)).score(*facts.questions(40, 1)) > 0.5


@pytest.mark.parametrize(("texts", "warnings"), [(RUSSIAN, 1), (["我的包裹还没有到"], 1), (tiny.TEXTS, 0)])
def test_a_start_that_spells_the_rows_out_is_warned_of(caplog, texts, warnings):
    with caplog.at_level(logging.WARNING):
        choose_start("base", None, texts, 0).chunks(texts)
    assert caplog.text.count("The shipped `multilingual`") == warnings


@pytest.mark.parametrize(("texts", "warnings"), [(RUSSIAN, 1), (["Zoë's café is naïve 🙂", *tiny.TEXTS], 0)])
def test_a_run_warns_once_of_rows_that_its_model_spells_out(caplog, texts, warnings):
    pipeline, rows = amxsmall.Pipeline("base"), [{"text": text} for text in texts[:3]]
    for _ in range(2):
        assert len(pipeline.apply(rows).rows) == len(rows)
    assert caplog.text.count("The shipped `multilingual`") == warnings
