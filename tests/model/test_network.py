from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from amxsmall.autograd import Tensor, gradcheck, no_grad
from amxsmall.errors import UsageError
from amxsmall.kernels import backend
from amxsmall.model.chunks import OWNED, Chunks
from amxsmall.model.config import PRESETS
from amxsmall.model.network import Batch, Network
from amxsmall.model.weights import body_parameters
from tests.tiny import CONFIG, TEXTS, configs, encoder, lively_weights, random_batch, seeds, usual_examples

lengths = st.lists(st.integers(0, 70), min_size=1, max_size=5)
precisions = st.sampled_from(["fp32", "bf16", "int8"])


def states(network, batch):
    with no_grad():
        return network.states(batch).data


@given(configs, lengths, precisions, seeds)
def test_a_document_is_read_the_same_whatever_its_batch_mates(config, lengths, precision, seed):
    rng = np.random.default_rng(seed)
    network = Network.for_inference(config, lively_weights(config, rng), precision)
    batch = random_batch(lengths, rng)
    together = states(network, batch)
    for first, end in pairwise(batch.bounds):
        alone = Batch(batch.ids_T[first:end], batch.features_T[first:end], np.array([0, end - first]))
        assert_array_equal(states(network, alone), together[first:end])


@given(configs, st.integers(2, 90), precisions, seeds)
def test_a_causal_model_does_not_see_later_tokens(config, length, precision, seed):
    config, rng = replace(config, causal=True), np.random.default_rng(seed)
    network = Network.for_inference(config, lively_weights(config, rng), precision)
    batch, cut = random_batch([length], rng), rng.integers(1, length)
    before = states(network, batch)
    batch.ids_T[cut:] = (batch.ids_T[cut:] + 1) % config.vocabulary_size
    after = states(network, batch)
    assert_array_equal(after[:cut], before[:cut])
    assert not np.array_equal(after[cut], before[cut])


@pytest.mark.parametrize("kind", ["swa", "lin"])
def test_a_task_model_looks_both_ways(kind):
    config, rng = replace(CONFIG, layers=[kind], neighbour_mixing=False), np.random.default_rng(0)
    network, batch = (
        Network.for_inference(config, lively_weights(config, rng), "fp32"),
        random_batch([5], rng),
    )
    before = states(network, batch)
    batch.ids_T[2] = (batch.ids_T[2] + 1) % config.vocabulary_size
    assert (np.abs(states(network, batch) - before).max(axis=1) > 1e-4).all()


@usual_examples(8)
@given(configs, seeds)
def test_the_whole_network_has_the_right_gradient(config, seed):
    rng = np.random.default_rng(seed)
    weights, batch = lively_weights(config, rng), random_batch([4, 0, 7], rng)

    def run(*tensors):
        return Network(config, dict(zip(weights, tensors, strict=True))).states(batch)

    gradcheck(run, *weights.values(), tolerance=1e-3)


@given(configs, lengths, seeds)
def test_training_inference_and_the_references_agree(config, lengths, seed):
    rng = np.random.default_rng(seed)
    weights, batch = lively_weights(config, rng), random_batch(lengths, rng)
    with backend.using("numpy"):
        expected = Network.for_training(config, weights).states(batch).data
    assert_allclose(Network.for_training(config, weights, "fp32").states(batch).data, expected, atol=5e-3)
    assert_allclose(states(Network.for_inference(config, weights, "fp32"), batch), expected, atol=5e-3)


def test_a_batch_of_texts_is_what_the_tasks_read_and_cuts_nothing():
    tokenizer, texts = encoder().tokenizer, ["", *TEXTS[:5], "", ""]
    chunks = Chunks(tokenizer.encode(texts), tokenizer.start_id)
    batch, expected = Batch.from_texts(texts, tokenizer), chunks.read(np.arange(len(texts))).batch
    for name in "ids_T", "features_T", "bounds":
        assert_array_equal(getattr(batch, name), getattr(expected, name), strict=True)
    long = ["a " * 3 * OWNED]
    assert_array_equal(Batch.from_texts(long, tokenizer).ids_T[1:], tokenizer.encode(long).ids)
    with pytest.raises(UsageError, match="not one string"):
        Batch.from_texts("text", tokenizer)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_packed_network_refuses_a_gradient_instead_of_losing_it(precision):
    rng = np.random.default_rng(0)
    weights, batch = lively_weights(CONFIG, rng), random_batch([5], rng)
    packed = Network.for_inference(CONFIG, weights, precision)
    mixed = Network(CONFIG, {**packed.weights, "embedding": Tensor(weights["embedding"], requires_grad=True)})
    with pytest.raises(UsageError, match="no gradient passes"):
        mixed.states(batch)
    assert_array_equal(states(mixed, batch), states(packed, batch))


def test_the_presets_have_their_stated_sizes():
    assert round(body_parameters(PRESETS["small"]) / 1e6, 1) == 0.5
    assert round(body_parameters(PRESETS["paper"]) / 1e6, 1) == 3.3


@pytest.mark.parametrize("change", [{"width": 0}, {"layers": ["rnn"]}, {"key_value_heads": 3}, {"causal": 1}])
def test_an_impossible_shape_is_refused_by_name(change):
    with pytest.raises(UsageError, match=next(iter(change))):
        replace(CONFIG, **change)
