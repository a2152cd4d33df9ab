import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import amxsmall
from amxsmall import Embedder, PredictionOptions
from amxsmall.cli.main import main
from amxsmall.errors import DataError, UsageError
from amxsmall.model import folder
from amxsmall.tasks.loading import open_predictor
from amxsmall.tasks.shared.estimator import predictor_of
from tests import tiny

NEWS = {
    "The striker scored twice in the cup final.": "sport",
    "Parliament voted to dissolve the government.": "politics",
    "Simmer the onions in butter, then add the rice.": "cooking",
}


@pytest.fixture(scope="module")
def base():
    return amxsmall.load("base")


@pytest.fixture(scope="module")
def small(tiny_start):
    return Embedder(start=tiny_start, labels=["card", "parcel", "refund"])


@given(
    st.lists(st.sampled_from([*tiny.TEXTS[:9], "", " ".join(tiny.TEXTS)]) | st.text(), min_size=1, max_size=6)
)
def test_vectors_have_unit_length_and_ignore_their_batch_mates(small, texts):
    vectors_ND = small.transform(texts)
    assert_allclose(np.linalg.norm(vectors_ND, axis=1), 1, atol=1e-5)
    assert_array_equal(vectors_ND, np.vstack([small.transform([text]) for text in texts]), strict=True)
    assert_array_equal(small.predict_proba(texts), np.vstack([small.predict_proba([text]) for text in texts]))


def test_a_projection_is_applied_to_the_mean_state(small, tmp_path):
    stored, D = tiny.encoder(), tiny.CONFIG.width
    matrix = np.hstack([np.eye(D)[::-1], np.zeros((D, 3))]).astype(np.float32)
    head = {"projection.matrix": matrix, "projection.bias": np.zeros(D + 3, np.float32)}
    folder.save(replace(stored, weights=stored.weights | head), tmp_path / "m")
    found = Embedder(start=tmp_path / "m").transform(tiny.TEXTS[:5])
    assert_allclose(found, small.transform(tiny.TEXTS[:5]) @ matrix, atol=1e-6)


def test_base_puts_like_with_like(base):
    a, b, c = base.transform(["A man plays the guitar.", "Someone is making music.", "Taxes rose in May."])
    assert a @ b > a @ c + 0.15


def test_labels_are_chosen_by_their_names_or_descriptions(base):
    assert Embedder(labels=list(NEWS.values())).predict(list(NEWS)).tolist() == list(NEWS.values())
    described = Embedder(labels={"z": "football matches", "y": "elections and laws", "x": "recipes"})
    assert described.predict(list(NEWS)).tolist() == ["z", "y", "x"]
    assert base.score(list(NEWS), list(NEWS.values())) == 1
    with pytest.raises(DataError, match="--labels"):
        base.score(list(NEWS), [0, 1, 2])
    with pytest.raises(UsageError, match="needs labels"):
        base.predict(list(NEWS))


def test_new_descriptions_of_the_same_labels_take_effect(tiny_start):
    model = Embedder(start=tiny_start, labels={"a": "my card", "b": "the parcel"})
    assert model.predict(["my card"]).tolist() == ["a"]
    assert model.set_params(labels={"a": "the parcel", "b": "my card"}).predict(["my card"]).tolist() == ["b"]


def test_a_run_gives_what_python_gives(small):
    predictor = predictor_of(small)
    found = predictor.annotate(tiny.TEXTS, PredictionOptions()).columns
    assert_allclose(found["embedding"], small.transform(tiny.TEXTS), atol=1e-6)
    found = predictor.annotate(tiny.TEXTS, PredictionOptions(labels=small.labels)).columns
    assert found["predicted_label"] == small.predict(tiny.TEXTS).tolist()


def test_it_is_saved_with_its_labels(small, tmp_path):
    small.save(tmp_path / "m")
    for other in amxsmall.load(tmp_path / "m"), pickle.loads(pickle.dumps(small)):
        assert_array_equal(other.predict_proba(tiny.TEXTS), small.predict_proba(tiny.TEXTS))
    predictor = open_predictor(tmp_path / "m")
    assert list(predictor.output_fields(predictor.defaults)) == ["predicted_label", "confidence"]


def test_it_follows_its_start_which_may_be_a_trained_model(tiny_start, classifier, tmp_path):
    classifier.save(tmp_path / "m")
    model = Embedder(start=tiny_start)
    before = model.transform(tiny.TEXTS)
    assert not np.allclose(model.set_params(start=tmp_path / "m").transform(tiny.TEXTS), before)


def test_scikit_learn_can_drive_it(tiny_start):
    pytest.importorskip("sklearn")
    from sklearn.base import clone
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline

    loaded = amxsmall.load(tiny_start)
    assert_array_equal(clone(loaded).transform(tiny.TEXTS), loaded.transform(tiny.TEXTS))
    pipeline = clone(make_pipeline(loaded, KNeighborsClassifier(1))).fit(tiny.TEXTS, tiny.LABELS)
    assert pipeline.score(tiny.TEXTS, tiny.LABELS) == 1


def test_eval_scores_an_encoder_from_the_names_of_labels(tmp_path, capsys):
    rows = tmp_path / "a.jsonl"
    rows.write_text("\n".join(json.dumps({"text": text, "label": label}) for text, label in NEWS.items()))
    for flags, right in ([], 3), (["--labels", "sport,politics"], 2):
        assert main(["eval", "base", str(rows), "--json", *flags]) == 0
        assert json.loads(capsys.readouterr().out)["accuracy"] == right / 3
