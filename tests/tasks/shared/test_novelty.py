import copy
import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import amxsmall
from amxsmall.cli.main import main
from amxsmall.errors import ModelError, UsageError
from amxsmall.model import folder
from amxsmall.tasks.shared import novelty
from amxsmall.tasks.shared.annotation import EFFORTS, PredictionOptions
from amxsmall.tasks.shared.estimator import predictor_of
from tests import tiny

# Two subjects with no word in common, of which the models learn the first.
WORDS = sorted({word for text in tiny.TEXTS for word in text.lower().split() if word.isalpha()})
FAMILIAR, FOREIGN = WORDS[::20], WORDS[10::20]


def texts_of(words, count, seed):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(words, 12)) for _ in range(count)]


@pytest.fixture(scope="module", params=["classifier", "scorer"])
def model(request, tiny_start):
    texts = texts_of(FAMILIAR, 2000, 0)
    counts = [text.split().count(FAMILIAR[0]) for text in texts]
    if request.param == "scorer":
        return amxsmall.Scorer(start=tiny_start, epochs=1).fit(texts, counts)
    return amxsmall.Classifier(start=tiny_start, epochs=1).fit(texts, [count > 0 for count in counts])


@pytest.mark.parametrize("effort", EFFORTS)
def test_a_twentieth_of_familiar_texts_are_flagged_and_nearly_all_others(model, effort):
    model = copy.copy(model).set_params(effort=effort)
    familiar_N = model.novelty(texts_of(FAMILIAR, 1000, 1))
    assert 0.01 < np.mean(familiar_N > 0.95) < 0.1
    assert 0.35 < np.mean(familiar_N > 0.5) < 0.65
    assert np.mean(model.novelty(texts_of(FOREIGN, 100, 2)) > 0.95) > 0.95


@pytest.mark.parametrize("effort", EFFORTS)
def test_a_texts_novelty_does_not_depend_on_the_others(model, effort, monkeypatch):
    model = copy.copy(model).set_params(effort=effort)
    texts = ["", " ", "猫", " ".join(texts_of(FAMILIAR, 99, 3)), *texts_of(FAMILIAR + FOREIGN[:2], 20, 4)]
    alone_N = np.concatenate([model.novelty([text]) for text in texts])
    assert ((alone_N >= 0) & (alone_N <= 1)).all()
    assert_array_equal(model.novelty(texts), alone_N)
    monkeypatch.setattr(novelty, "BLOCK_ROWS", 5)
    monkeypatch.setattr("amxsmall.tasks.shared.predictor.BLOCK_CHARACTERS", 700)
    assert_array_equal(pickle.loads(pickle.dumps(model)).novelty(texts), alone_N)
    assert model.novelty([]).shape == (0,)


def test_the_effort_decides_which_texts_the_network_reads(model):
    texts = texts_of(FAMILIAR, 20, 5) + texts_of(FOREIGN, 20, 6)
    low, usual, high = (
        predictor_of(model).novelties(texts, PredictionOptions(effort=effort))[1] > 0 for effort in EFFORTS
    )
    assert (low.sum(), high.sum()) == (0, 40)
    assert usual[20:].sum() < 5 < 15 < usual[:20].sum()


@pytest.mark.parametrize("rows", [5, 25, 300])
def test_the_calibration_holds_on_average_with_any_number_of_validation_rows(rows):
    rng = np.random.default_rng(0)
    ranks = [novelty.ranks(rng.gamma(4, size=200), np.sort(rng.gamma(4, size=rows))) for _ in range(300)]
    assert np.mean(np.array(ranks) > 0.95) == pytest.approx(0.05, abs=0.015)


@given(st.lists(st.integers(0, 9), min_size=5, max_size=30))
def test_novelty_rises_with_the_distance_from_0_to_1(known):
    rank_N = novelty.ranks(np.arange(-0.25, 400, 0.25).clip(0), np.sort(np.array(known, np.float32)))
    assert (np.diff(rank_N, prepend=0, append=1) >= -1e-12).all()
    assert rank_N[-1] > 0.9999


@given(st.integers(3, 60), tiny.seeds)
def test_distances_are_mahalanobis_to_centroids_of_several_rows(rows, seed):
    rng = np.random.default_rng(seed)
    vectors_ND, new_MD = rng.standard_normal((rows, 5), np.float32), rng.standard_normal((7, 5), np.float32)
    centroids_KD, cluster_N = novelty.k_means(vectors_ND)
    assert np.bincount(cluster_N).min() >= 3
    covariance_DD = np.cov(vectors_ND - centroids_KD[cluster_N], rowvar=False, ddof=0)
    added = max(novelty.SHRINKAGE * np.trace(covariance_DD) / 5, novelty.LEAST_VARIANCE)
    offsets_MKD = new_MD[:, None] - centroids_KD
    expected_MK = (offsets_MKD @ np.linalg.inv(covariance_DD + added * np.eye(5)) * offsets_MKD).sum(axis=2)
    clusters = novelty.Clusters.fit(novelty.TextVectors(vectors_ND, np.ones(rows)))
    found_M = clusters.distances(novelty.TextVectors(new_MD, np.arange(7)))
    assert_allclose(found_M, expected_MK.min(axis=1), rtol=0.01)


def test_short_texts_raise_no_more_alarms_than_long_ones():
    rng = np.random.default_rng(0)
    tokens_N = rng.choice([10, 40], 3000)
    rows = novelty.TextVectors(
        (rng.standard_normal((3000, 30)) / np.sqrt(tokens_N)[:, None]).astype("f"), tokens_N
    )
    distance_N = novelty.Clusters.fit(rows.at(slice(2000))).distances(rows.at(slice(2000, None)))
    short, long = (distance_N[tokens_N[2000:] == tokens].mean() for tokens in (10, 40))
    assert short == pytest.approx(long, rel=0.25)


def test_an_update_makes_its_rows_familiar_and_no_others_novel(model):
    before, texts = predictor_of(model), texts_of(FAMILIAR, 50, 7) + texts_of(FOREIGN, 50, 8)
    after = type(before)(novelty.with_familiar(before.stored, texts_of(FOREIGN, 40, 9)))
    old_N, new_N = (one.novelties(texts, PredictionOptions(effort="high"))[0] for one in (before, after))
    assert (new_N <= old_N).all()
    assert novelty.with_familiar(before.stored, texts[:50]) is before.stored
    assert np.mean(new_N[50:] > 0.95) < 0.3 < 0.95 < np.mean(old_N[50:] > 0.95)


def test_a_run_adds_it_under_the_models_name_and_filters_by_it(model, tmp_path, capsys):
    texts = texts_of(FAMILIAR, 20, 10) + texts_of(FOREIGN, 20, 11)
    (tmp_path / "in.txt").write_text("\n".join(texts))
    model.save(tmp_path / "m")
    words = ["run", f"x={tmp_path / 'm'}", str(tmp_path / "in.txt"), "-o", str(tmp_path / "out.jsonl")]
    words += ["--workers", "1", "--where", "x_novelty <= 0.95"]
    assert main(words) == 2
    assert "--novelty adds it" in capsys.readouterr().err
    assert main([*words, "--novelty"]) == 0
    rows = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    expected = [(text, x) for text, x in zip(texts, model.novelty(texts), strict=True) if x <= 0.95]
    assert [(row["text"], row["x_novelty"]) for row in rows] == expected != []


def test_a_model_that_cannot_give_it_says_why(tiny_start):
    with pytest.raises(UsageError, match=r"old: --novelty needs .* Train it again"):
        amxsmall.Pipeline(
            {"old": tiny.FIXTURES / "format-1" / "classifier"}, prediction={"novelty": True}
        ).apply([{"text": "a"}])
    with pytest.raises(UsageError, match="does not apply to this model"):
        amxsmall.Pipeline("language", prediction={"novelty": True})
    with pytest.raises(UsageError, match="under 5 validation rows"):
        amxsmall.Classifier(start=tiny_start, epochs=1).fit(tiny.TEXTS[:12], ["a", "b"] * 6).novelty(["a"])


@pytest.mark.parametrize("part", ["centroids", "whitening", "lengths", "distances"])
def test_arrays_that_do_not_fit_are_damage(classifier, part, tmp_path):
    classifier.save(tmp_path / "m")
    stored, name = folder.load(tmp_path / "m"), f"novelty.0.network.{part}"
    folder.save(replace(stored, extras=stored.extras | {name: stored.extras[name][..., :2]}), tmp_path / "m")
    with pytest.raises(ModelError, match="arrays for novelty"):
        amxsmall.load(tmp_path / "m")
