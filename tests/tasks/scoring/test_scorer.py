import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import amxsmall
from amxsmall import PredictionOptions, Scorer
from amxsmall.cli.main import main
from amxsmall.errors import DataError
from amxsmall.rows.options import ReadOptions
from amxsmall.tasks.examples import Fields, read_examples
from amxsmall.tasks.scoring.scores import regression_scores
from amxsmall.tasks.scoring.stacking import CUTOFF_QUANTILES, MOST_FLIPPED, ScoreStacking, cascade_margin
from amxsmall.tasks.shared.estimator import predictor_of

WORTH = {"card": 1.0, "parcel": -1.0, "refund": 0.5, "password": -0.25, "my": 0, "the": 0, "is": 0}


def rated(count, seed):
    """A score is 3, plus the worth of each word, plus a little if the first word is `card`."""
    words = np.random.default_rng(seed).choice(list(WORTH), (count, 6)).tolist()
    return [" ".join(row) for row in words], [
        3 + sum(map(WORTH.get, row)) + (row[0] == "card") for row in words
    ]


TRAIN, TEST = rated(600, 0), rated(300, 1)


@pytest.fixture(scope="module")
def scorer(tiny_start):
    return Scorer(start=tiny_start, epochs=8, learning_rate=0.01).fit(*TRAIN)


def test_it_learns_scores_on_their_own_scale(scorer):
    scores = scorer.evaluate(*TEST)
    assert scores["pearson"] > 0.97
    assert scores["mae"] < 0.3
    assert scorer.score(*TEST) == scores["r2"] > 0.94


@pytest.mark.parametrize("factor", [2**-30, 2**40])
def test_the_unit_of_the_scores_does_not_matter(tiny_start, tmp_path, factor):
    texts, scores = rated(100, 0)
    model = Scorer(start=tiny_start, epochs=2)
    expected = model.fit(texts, scores).predict(texts)
    model.fit(texts, factor * np.array(scores)).save(tmp_path / "m")
    assert_allclose(amxsmall.load(tmp_path / "m").predict(texts) / factor, expected, atol=0.002)


@given(
    st.lists(st.sampled_from([*TEST[0][:20], "", " ".join(TEST[0])]) | st.text(), max_size=8),
    st.lists(st.floats(0, 6), max_size=2),
)
def test_a_row_does_not_depend_on_its_batch_mates(scorer, texts, cutoffs):
    predictor, options = predictor_of(scorer), PredictionOptions(cutoffs=cutoffs)
    alone = [predictor.annotate([text], options).columns["predicted_score"][0] for text in texts]
    assert predictor.annotate(texts, options).columns == {"predicted_score": alone}


def test_the_network_reads_only_the_rows_near_a_cutoff(scorer):
    predictor, exact_N = predictor_of(scorer), scorer.predict(TEST[0])
    quick = predictor.predictions(TEST[0], PredictionOptions(cutoffs=[5]))
    assert quick.amount_read.skipped_network > 150
    assert np.mean((quick.score_N >= 5) == (exact_N >= 5)) >= 0.99
    assert_array_equal(quick.score_N[np.abs(exact_N - 5) < 0.05], exact_N[np.abs(exact_N - 5) < 0.05])
    for options in PredictionOptions(), PredictionOptions(cascade=False, cutoffs=[5]):
        whole = predictor.predictions(TEST[0], options)
        assert whole.amount_read.skipped_network == 0
        assert whole.amount_read.tokens > 2 * quick.amount_read.tokens


def test_the_network_reads_the_rows_near_any_of_several_cutoffs(scorer):
    low_N, high_N, both_N = (
        predictor_of(scorer).predictions(TEST[0], PredictionOptions(cutoffs=cutoffs)).amount_read.tokens_N > 0
        for cutoffs in ([2], [5], [2, 5])
    )
    assert (low_N & ~high_N).any() and (high_N & ~low_N).any()
    assert_array_equal(both_N, low_N | high_N)


@pytest.mark.parametrize("noise", [0.1, 0.5, 2])
def test_the_margin_keeps_its_promise_on_new_rows(noise):
    rng = np.random.default_rng(0)
    alone_N = rng.standard_normal(40_000)
    together_N = alone_N + noise * rng.standard_normal(len(alone_N))
    stacking = ScoreStacking(margin=cascade_margin(alone_N[:3000], together_N[:3000]))
    shares = [
        np.mean(stacking.skips(alone_N, np.array([cutoff])) & ((alone_N >= cutoff) != (together_N >= cutoff)))
        / min(quantile, 1 - quantile)
        for quantile, cutoff in zip(CUTOFF_QUANTILES, np.quantile(together_N, CUTOFF_QUANTILES), strict=True)
    ]
    assert MOST_FLIPPED / 2 < np.mean(shares) < 1.5 * MOST_FLIPPED


def test_saving_and_pickling_change_nothing(scorer, tmp_path):
    scorer.save(tmp_path / "m")
    for other in amxsmall.load(tmp_path / "m"), pickle.loads(pickle.dumps(scorer)):
        assert_array_equal(other.predict(TEST[0]), scorer.predict(TEST[0]))


def test_two_rows_are_enough(tiny_start):
    model = Scorer(start=tiny_start, epochs=20).fit(["good card", "bad parcel"], [5, 1])
    assert model.predict(["good card"])[0] > 3 > model.predict(["bad parcel"])[0]
    assert model.predict([]).shape == (0,)


def test_the_scores_are_those_of_scipy():
    true_N, predicted_N = np.random.default_rng(0).integers(0, 5, (2, 50)).astype(float)
    scores = regression_scores(["a"] * 50, true_N, predicted_N)
    assert scores["pearson"] == pytest.approx(stats.pearsonr(true_N, predicted_N)[0])
    assert scores["spearman"] == pytest.approx(stats.spearmanr(true_N, predicted_N)[0])
    one = regression_scores(["a"], np.array([2.0]), np.array([0.5]))
    assert (one["pearson"], one["spearman"], one["r2"], one["mae"]) == (None, None, None, 1.5)


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ([1, 1], "Every row has the score 1"),
        *(([1, x], r"scores\[1\]") for x in (np.nan, np.inf, "2", None, [1])),
    ],
)
def test_bad_scores_are_named(tiny_start, scores, message):
    with pytest.raises(DataError, match=message):
        Scorer(start=tiny_start).fit(["a", "b"], scores)


def test_scikit_learn_can_drive_it(tiny_start):
    selection, base = pytest.importorskip("sklearn.model_selection"), pytest.importorskip("sklearn.base")
    model = Scorer(start=tiny_start, epochs=1)
    assert base.is_regressor(model)
    assert selection.cross_val_score(model, *TEST, cv=2).min() > 0.5


def read(tmp_path, field, cells, named=None, task=None):
    (tmp_path / "a.csv").write_text(
        "".join([f"text;{field}\n", *(f"row {n};{x}\n" for n, x in enumerate(cells))])
    )
    return read_examples([str(tmp_path / "a.csv")], ReadOptions(), Fields(label=named), Fields(), task)


@pytest.mark.parametrize(
    ("field", "cells", "named", "task"),
    [
        ("score", [1, 2, 3], None, "scoring"),
        (" Score", [0, 1], None, "scoring"),
        ("score", [1, 2.5, 3], "score", "scoring"),
        ("stars", [1, 2.5, 3] * 9, "stars", "scoring"),
        ("label", [n / 7 for n in range(30)] * 3, None, "scoring"),
        ("score", [1, 2, 3], "score", "classification"),
        ("label", [1.0, 2.0, 3.0], None, "classification"),
        ("label", [1.1, 1.2, 2.1] * 9, None, "classification"),
    ],
)
def test_which_numbers_are_scores(tmp_path, caplog, field, cells, named, task):
    caplog.set_level("INFO", "amxsmall")
    assert read(tmp_path, field, cells, named).task == task
    assert ("--task score" in caplog.text) == (task == "classification")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([" 1.5", "-2", "1e-3", ".5"], [1.5, -2, 0.001, 0.5]),
        (["\u22121.5", "\uff12\uff0e\uff15"], [-1.5, 2.5]),
        (["1,5", "2", "3,125"], [1.5, 2, 3.125]),
        (["7", "1,250"], r"a\.csv:3: .*thousands or decimals"),
        (["1.5", "1,5"], r"a\.csv:3: .*thousands or decimals"),
        (["1", "NaN"], r"a\.csv:3: a score must be a number"),
        (["1", "1e999"], r"a\.csv:3: a score must be a number"),
        (["bad", "good"], r"a\.csv:2: .*--task labels"),
        (["1", ""], r"a\.csv:3: 'score' is empty"),
    ],
)
def test_scores_as_a_table_spells_them(tmp_path, cells, expected):
    if isinstance(expected, str):
        with pytest.raises(DataError, match=expected):
            read(tmp_path, "score", cells)
    else:
        assert read(tmp_path, "score", cells).answers == expected


def test_train_eval_run_and_info_agree(tiny_start, tmp_path, monkeypatch, capsys):
    def call(*arguments):
        assert main(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    true = [round(score) for score in TEST[1]]
    rows = ({"text": text, "label": score} for text, score in zip(TEST[0], true, strict=True))
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert "Pearson" in call(
        "train", "a.jsonl", "-o", "m", "--task", "score", "--from", tiny_start, "--epochs", 2
    )
    call("run", "m", "a.jsonl", "-o", "b.jsonl", "--workers", 1)
    predicted = [json.loads(x)["predicted_score"] for x in (tmp_path / "b.jsonl").read_text().splitlines()]
    scores = json.loads(call("eval", "m", "a.jsonl", "--json"))
    assert scores["mae"] == pytest.approx(np.abs(np.subtract(predicted, true)).mean())
    assert scores["spearman"] > 0.8
    assert "mean true score" in call("eval", "m", "a.jsonl")
    assert json.loads(call("info", "m", "--json"))["score_mean"] == pytest.approx(np.mean(true), abs=0.001)


def test_a_filtered_run_skips_the_network_unless_the_model_was_saved_not_to(scorer, tmp_path, capsys):
    def run(model):
        model.save(tmp_path / "m")
        arguments = ["run", tmp_path / "m", rows, "-o", tmp_path / "b.jsonl", "--workers", 1, "--restart"]
        assert main([*map(str, arguments), "--where", "predicted_score >= 5", "--json"]) == 0
        kept = {json.loads(line)["text"] for line in (tmp_path / "b.jsonl").read_text().splitlines()}
        return kept, json.loads(capsys.readouterr().out)

    rows = tmp_path / "a.txt"
    rows.write_text("\n".join(TEST[0]))
    exact = pickle.loads(pickle.dumps(scorer)).set_params(cascade=False, precision="fp32")
    (quick, quick_figures), (whole, whole_figures) = run(scorer), run(exact)
    assert whole == {text for text, score in zip(TEST[0], exact.predict(TEST[0]), strict=True) if score >= 5}
    assert (whole_figures["skipped_network"], whole_figures["precision"]) == (0, "fp32")
    assert quick_figures["skipped_network"] > 0.5
    assert len(quick ^ whole) <= 3 < len(whole)
