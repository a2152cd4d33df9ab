from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from amxsmall import Embedder
from amxsmall.errors import ModelError
from amxsmall.model import folder
from amxsmall.tasks.embedding.predictor import VectorPredictor
from amxsmall.tasks.embedding.sif import SHARE, TOKEN_WEIGHTS, fit_sif, unit_rows
from amxsmall.tasks.loading import open_predictor
from tests import tiny

LABELS = ["card", "parcel", "refund"]


def fitted(stored, sources, share=0.8):
    encode, vectors_ND = stored.tokenizer.encode, VectorPredictor(stored).vectors(tiny.TEXTS, "fp32")[0]
    return fit_sif(stored.weights["embedding"], map(encode, sources), encode(tiny.TEXTS), vectors_ND, share)


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    place, stored = tmp_path_factory.mktemp("sif"), tiny.encoder()
    folder.save(stored, place / "plain")
    folder.save(replace(stored, weights=stored.weights | fitted(stored, [tiny.TEXTS])), place / "sif")
    return place


@pytest.fixture(scope="module")
def embedder(place):
    return Embedder(start=place / "sif", labels=LABELS)


def test_the_vector_is_the_networks_plus_a_share_of_the_weighted_mean(place, embedder):
    stored, texts = folder.load(place / "sif"), tiny.TEXTS[:6]
    weights, means = stored.weights, []
    for text in texts:
        ids = stored.tokenizer.encode([text]).ids
        means.append(np.average(weights["embedding"][ids], axis=0, weights=weights[TOKEN_WEIGHTS][ids]))
    sif_ND = unit_rows(np.array(means) @ weights["sif.matrix"] + weights["sif.bias"])
    plain_ND = Embedder(start=place / "plain").transform(texts)
    assert_allclose(embedder.transform(texts), unit_rows(plain_ND + weights[SHARE] * sif_ND), atol=1e-4)
    assert (sif_ND * plain_ND).sum(axis=1).mean() > 0.3  # The rotation made them agree.


@given(st.lists(st.sampled_from([*tiny.TEXTS[:9], ""]) | st.text(), min_size=1, max_size=6))
def test_vectors_have_unit_length_and_ignore_their_batch_mates(embedder, texts):
    vectors_ND = embedder.transform(texts)
    assert_allclose(np.linalg.norm(vectors_ND, axis=1), 1, atol=1e-5)
    assert_array_equal(vectors_ND, np.vstack([embedder.transform([text]) for text in texts]), strict=True)


def test_labels_are_chosen_by_the_network_alone(place, embedder):
    plain = Embedder(start=place / "plain", labels=LABELS)
    assert_array_equal(embedder.predict_proba(tiny.TEXTS), plain.predict_proba(tiny.TEXTS))


def test_a_token_that_is_common_in_any_one_source_counts_little():
    stored, large = tiny.encoder(), ["card"] * 5000
    ids = stored.tokenizer.encode(["parcel"]).ids
    alone, beside = (fitted(stored, sources)[TOKEN_WEIGHTS] for sources in ([large], [large, ["parcel"]]))
    assert (beside[ids] < 0.05 * alone[ids]).all()


def test_the_head_centres_the_embeddings(place):
    weights = folder.load(place / "sif").weights
    assert_allclose(
        (weights["embedding"] @ weights["sif.matrix"]).mean(axis=0), -weights["sif.bias"], atol=1e-4
    )
    assert np.abs(weights["sif.bias"]).max() > 0.01


def test_weights_for_another_vocabulary_are_refused(place, tmp_path):
    stored = folder.load(place / "sif")
    stored.weights[TOKEN_WEIGHTS] = stored.weights[TOKEN_WEIGHTS][:-1]
    folder.save(stored, tmp_path / "m")
    with pytest.raises(ModelError, match="does not fit the vocabulary"):
        open_predictor(tmp_path / "m")
