import copy
import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import amxsmall
from amxsmall.cli.main import main
from amxsmall.errors import UsageError
from amxsmall.tasks.classification import stacking
from amxsmall.tasks.lexical.early_exit import FIRST_CHARACTERS
from amxsmall.tasks.shared.annotation import EFFORTS, PredictionOptions, options_for
from amxsmall.tasks.shared.estimator import predictor_of
from tests.tiny import FIXTURES, LABELS, TEXTS, TICKETS

LONG = [" ".join(TEXTS[first : first + count]) for first, count in enumerate([1, 9, 20, 50, 100])]
SCORER = FIXTURES / "format-2" / "scorer"


def stacked(model, **changes):
    predictor = copy.copy(predictor_of(model))
    predictor._stacking = replace(predictor._stacking, **changes)
    return predictor


@pytest.mark.parametrize("name", ["format-1/classifier", "format-2/classifier", "format-2/scorer"])
def test_low_effort_has_no_network_and_high_is_no_cascade(name):
    predictor = predictor_of(amxsmall.load(FIXTURES / name))
    low, usual, high = (predictor.annotate(TEXTS, PredictionOptions(effort=effort)) for effort in EFFORTS)
    assert (low.tokens, low.skipped_network, high.skipped_network) == (0, len(TEXTS), 0)
    assert usual.tokens <= high.tokens
    assert predictor.annotate(TEXTS, PredictionOptions(cascade=False)) == high


def test_a_flag_sets_aside_the_saved_effort_or_cascade(classifier, tmp_path):
    for saved, given, effort in [
        ({"effort": "low"}, {}, "low"),
        ({"effort": "low"}, {"cascade": False}, "high"),
        ({"cascade": False}, {"effort": "default"}, "default"),
    ]:
        copy.copy(classifier).set_params(**saved).save(tmp_path / "m")
        assert options_for(predictor_of(amxsmall.load(tmp_path / "m")), given).chosen_effort == effort
    with pytest.raises(UsageError, match="one of low, default, high"):
        copy.copy(classifier).set_params(effort="most").predict(["a"])


def test_training_reports_each_effort(classifier):
    efforts = classifier.training_.efforts
    assert tuple(efforts) == EFFORTS
    assert classifier._options() == PredictionOptions()  # The method `explain` is not the option.
    assert efforts["default"]["accuracy"] == classifier.training_.validation["accuracy"]


def test_the_network_stops_when_sure_and_otherwise_gives_what_a_whole_reading_does(classifier):
    usual, whole = (
        PredictionOptions(),
        predictor_of(classifier).chances(LONG, PredictionOptions(effort="high")),
    )
    assert_array_equal(
        stacked(classifier, threshold=None, sureness=1e9).chances(LONG, usual).p_NC, whole.p_NC
    )
    read_N = stacked(classifier, threshold=None, sureness=0.0).chances(LONG, usual).amount_read.characters_N
    assert read_N[0] == len(LONG[0])
    assert (read_N[1:] <= FIRST_CHARACTERS).all()
    between = stacked(classifier, threshold=None, sureness=1.0)
    assert_array_equal(between.chances(LONG, usual).p_NC, [between.chances([x], usual).p_NC[0] for x in LONG])


def test_the_network_stops_early_in_a_text_without_blanks(classifier):
    sure = stacked(classifier, threshold=None, sureness=0.0)
    read = sure.chances([LONG[-1].replace(" ", "")], PredictionOptions()).amount_read
    assert read.characters_N.tolist() == [FIRST_CHARACTERS]


def test_a_scorer_stops_reading_only_when_far_from_a_cutoff():
    predictor = stacked(amxsmall.load(SCORER), margin=None, sureness=5.0)
    whole, near, far = (predictor.annotate(LONG, PredictionOptions(cutoffs=x)) for x in ([], [1], [1000]))
    assert far.tokens < whole.tokens / 3 < near.tokens


def test_blocks_of_rows_change_nothing(classifier, monkeypatch):
    options = PredictionOptions(top_k=2)
    expected = predictor_of(classifier).annotate(TEXTS, options), classifier.evaluate(TEXTS, LABELS)
    monkeypatch.setattr(stacking, "BLOCK_SCORES", 40)
    assert (predictor_of(classifier).annotate(TEXTS, options), classifier.evaluate(TEXTS, LABELS)) == expected
    ranked = predictor_of(classifier).annotate(TEXTS, PredictionOptions(top_k=99)).columns["top_labels"]
    assert expected[0].columns["top_labels"] == [row[:2] for row in ranked]


def test_very_many_labels_are_calibrated_on_a_shortlist_as_on_all(tiny_start, monkeypatch):
    rng = np.random.default_rng(0)
    labels = np.resize(np.arange(300), 1500)
    texts = [
        f"w{label if rng.random() < 0.7 else rng.integers(300)} {rng.choice(TEXTS)[:9]}" for label in labels
    ]
    model = amxsmall.Classifier(start=tiny_start, epochs=1)
    short_N = model.fit(texts, labels).predict_proba(texts[:200]).max(axis=1)
    assert model.training_.validation["accuracy"] > 0.5
    monkeypatch.setattr(stacking, "LIKELIEST", 300)
    assert np.abs(model.fit(texts, labels).predict_proba(texts[:200]).max(axis=1) - short_N).mean() < 0.02


@pytest.mark.parametrize("effort", ["low", "high"])
def test_the_words_of_an_explanation_matter_more_than_others(classifier, effort):
    model, rng = copy.copy(classifier).set_params(effort=effort), np.random.default_rng(0)
    named, random = [], []
    for text, words in zip(TEXTS, model.explain(TEXTS), strict=True):
        assert [text[word["start"] : word["end"]] for word in words] == [word["text"] for word in words]
        gone_T = np.isin(text.split(), [word["text"] for word in words[:3]])
        named.append(" ".join(np.array(text.split())[~gone_T]))
        random.append(" ".join(np.array(text.split())[~rng.permutation(gone_T)]))
    own = np.arange(len(TEXTS)), model.predict_proba(TEXTS).argmax(axis=1)
    whole, named, random = (model.predict_proba(rows)[own].mean() for rows in (TEXTS, named, random))
    assert whole - named > 1.5 * (whole - random) > 0
    assert model.explain(["", " "]) == [[], []]


def test_the_commands_take_the_flags(tmp_path, capsys):
    def run(*words, model=SCORER, name="out.jsonl"):
        return main(["run", str(model), str(TICKETS), "-o", str(tmp_path / name), "--workers", "1", *words])

    assert run("--effort", "low", "--explain") == 0
    row = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])
    assert (
        row["explanation"] == amxsmall.load(SCORER).set_params(effort="low").explain([row["text"]])[0] != []
    )
    assert run("--effort", "low", "--no-cascade", name="a.jsonl") == 2
    assert run("--explain", model=FIXTURES / "format-1" / "classifier", name="b.jsonl") == 2
    assert "Train it again" in capsys.readouterr().err
    assert (
        run("--explain", "--redact", model=f"a={SCORER},b={FIXTURES / 'format-2/extractor'}", name="d.jsonl")
        == 2
    )
    assert "cannot go with --redact" in capsys.readouterr().err
