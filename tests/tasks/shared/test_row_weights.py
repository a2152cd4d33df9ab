import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import amxsmall
from amxsmall.cli.main import main
from amxsmall.errors import DataError
from amxsmall.tasks.shared.row_weights import drawn_by_weight
from tests import facts, tiny

ROWS = {
    "Classifier": (tiny.TEXTS[:40], tiny.LABELS[:40]),
    "Scorer": (tiny.TEXTS[:40], list(map(len, tiny.TEXTS[:40]))),
    "Extractor": (tiny.TEXTS[:40], tiny.SPANS[:40]),
    "Answerer": facts.questions(40, 1),
    "LanguageIdentifier": (tiny.TEXTS[:40], tiny.LABELS[:40]),
}


def estimator(name, start, epochs=1):
    settings = {} if name == "LanguageIdentifier" else {"start": start, "epochs": epochs}
    return getattr(amxsmall, name)(**settings)


def where(rows, numbers):
    return [[column[row] for row in numbers] for column in rows]


@given(st.lists(st.floats(1e-3, 1e3), min_size=1, max_size=30), tiny.seeds)
def test_a_row_is_drawn_as_often_as_its_weight_says(weights, seed):
    weight_N = np.array(weights)
    counts_N = np.bincount(drawn_by_weight(weight_N, np.random.default_rng(seed)), minlength=len(weights))
    assert np.abs(counts_N - weight_N / weight_N.mean()).max() < 1 + 1e-9


@pytest.mark.parametrize("name", ROWS)
def test_a_weight_of_zero_is_no_row_and_a_whole_weight_is_as_many_rows(name, tiny_start, tmp_path):
    rows, weight_N = ROWS[name], np.arange(40) % 3
    kept = np.flatnonzero(weight_N)
    model = estimator(name, tiny_start).fit(*rows, sample_weight=weight_N)
    model.save(tmp_path / "all")
    estimator(name, tiny_start).fit(*where(rows, kept), sample_weight=weight_N[kept]).save(tmp_path / "kept")
    estimator(name, tiny_start).fit(*where(rows, kept)).save(tmp_path / "plain")
    saved = [(tmp_path / x / "model.safetensors").read_bytes() for x in ("all", "kept", "plain")]
    assert saved[0] == saved[1] != saved[2]

    repeated = model.evaluate(*where(rows, np.repeat(np.arange(40), weight_N)))
    weighted = model.evaluate(*rows, sample_weight=weight_N)
    numbers = [key for key, x in repeated.items() if isinstance(x, float) and key != "skipped_network"]
    assert [weighted[key] for key in numbers] == pytest.approx([repeated[key] for key in numbers], abs=1e-6)
    assert model.score(*rows, weight_N) in weighted.values()


@pytest.mark.parametrize("effort", ["low", "high"])
def test_the_heavier_of_two_answers_wins(effort, tiny_start):
    texts, first_N = tiny.TEXTS[:30] * 2, np.arange(60) < 30
    for weight, winner in (9, 1), (1 / 9, 0):
        for model in estimator("Classifier", tiny_start, 8), estimator("Scorer", tiny_start, 8):
            model.set_params(effort=effort, learning_rate=0.01)
            model.fit(texts, first_N.astype(int), sample_weight=np.where(first_N, weight, 1))
            assert np.abs(model.predict(texts) - winner).max() < 0.3


def test_a_matrix_of_labels_and_a_teachers_probabilities_lose_the_same_rows(tiny_start):
    texts, matrix = tiny.TEXTS[:4], np.array([[0, 1], [1, 1], [0, 1], [1, 0]])
    model = estimator("Classifier", tiny_start)
    assert model.fit(texts, matrix, sample_weight=[1, 0, 2, 1]).predict(texts).shape == (4, 2)
    model.fit(
        texts, list("abca"), probabilities=[None, "unreadable", {"c": 1}, None], sample_weight=[1, 0, 2, 1]
    )
    assert model.classes_.tolist() == ["a", "c"]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1], r"sample_weight\[1\] is -1"),
        ([np.nan, 1], r"sample_weight\[0\] is nan"),
        ([1, np.inf], "inf"),
        (["1", 2], "'1'"),
        ([1, None], "None"),
        ([1, 10**400], r"sample_weight\[1\]"),
        (np.ones((2, 2)), r"sample_weight\[0\]"),
        ([1], "2 texts but 1 rows of sample_weight"),
        ([0, 0], "weight of zero"),
    ],
)
def test_bad_weights_are_named(classifier, weights, message):
    for call in amxsmall.Classifier().fit, classifier.score:
        with pytest.raises(DataError, match=message):
            call(["a", "b"], tiny.LABELS[:2], sample_weight=weights)


def test_scikit_learn_routes_weights_that_are_asked_for(tiny_start):
    sklearn, selection = pytest.importorskip("sklearn"), pytest.importorskip("sklearn.model_selection")
    rows, weight_N = ROWS["Classifier"], np.arange(40) % 3
    learnt, scored = np.arange(25), np.arange(25, 40)
    model = estimator("Classifier", tiny_start).fit(*where(rows, learnt), sample_weight=weight_N[learnt])
    expected = model.score(*where(rows, scored), weight_N[scored])
    assert expected != model.score(*where(rows, scored))
    with sklearn.config_context(enable_metadata_routing=True):
        with pytest.raises(sklearn.exceptions.UnsetMetadataPassedError):
            selection.cross_val_score(model, *rows, cv=[(learnt, scored)], params={"sample_weight": weight_N})
        model.set_fit_request(sample_weight="w").set_score_request(sample_weight="w")
        assert (
            selection.cross_val_score(model, *rows, cv=[(learnt, scored)], params={"w": weight_N}) == expected
        )


def test_files_have_weights_only_where_a_flag_names_them(
    classifier, tiny_start, tmp_path, monkeypatch, capsys
):
    def call(command, status=0):
        assert main([*command.split(), "--json"]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out)

    monkeypatch.chdir(tmp_path)
    classifier.save("m")
    right, text = classifier.predict(["my card"])[0], "text;label;weight\nmy card;{};1,5\nmy card;other;{}\n"
    (tmp_path / "a.csv").write_text(text.format(right, "0,5"))
    assert call("eval m a.csv")["accuracy"] == 0.5
    assert call("eval m a.csv --weight weight")["accuracy"] == 0.75
    for cell, message in ("-1", "a.csv:3: a weight must be"), ("", "a.csv:3: 'weight' is empty"):
        (tmp_path / "a.csv").write_text(text.format(right, cell))
        assert message in call("eval m a.csv --weight weight", 1)
    assert "no field 'mass'" in call("eval m a.csv --weight mass", 1)

    (tmp_path / "b.csv").write_text("text,x,y,w\nred,1,0,1\nblue,0,1,1\ngreen,1,1,0\n")
    (tmp_path / "c.csv").write_text("text,x,y\npink,1,0\n")
    figures = call(f"train b.csv -o n --from {tiny_start} --epochs 1 --weight w --validation c.csv")
    assert (figures["rows"], amxsmall.load("n").classes_.tolist()) == (2, ["x", "y"])
