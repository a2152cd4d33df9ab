import tracemalloc
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from amxsmall.autograd import no_grad
from amxsmall.errors import ModelError
from amxsmall.kernels import backend
from amxsmall.model import decoding
from amxsmall.model.decoding import Decoder, PackedModel
from amxsmall.model.language import readout
from amxsmall.model.network import Batch
from tests.tiny import CONFIG, configs, lively_weights, seeds

CAUSAL = replace(CONFIG, causal=True, token_features=False)
causal_configs = configs.map(lambda config: replace(config, causal=True, token_features=False))
lengths = st.lists(st.integers(0, 70), min_size=1, max_size=4)
pieces = st.sampled_from([7, 32, 1024])
STEPS = 7


def model_and_texts(config, precision, lengths, seed):
    rng = np.random.default_rng(seed)
    model = PackedModel.pack(config, lively_weights(config, rng), precision)
    return model, [rng.integers(0, config.vocabulary_size, length + STEPS) for length in lengths]


def decoded(decoder, slots, texts):
    """The logits at each text's last STEPS tokens, (B, STEPS, V)."""
    decoder.begin(slots, [ids[:-STEPS] for ids in texts])
    return np.stack([decoder.step(slots, np.array([ids[t] for ids in texts])) for t in range(-STEPS, 0)], 1)


def full_pass(network, ids):
    with no_grad():
        return readout(network, network.states(Batch(ids, 0 * ids, np.array([0, len(ids)])))).data[-STEPS:]


@given(causal_configs, lengths, pieces, st.sampled_from(["numba", "numpy"]), seeds)
def test_decoding_gives_the_logits_of_the_full_pass(config, lengths, piece, kernels, seed):
    with backend.using(kernels), patch.object(decoding, "PREFILL_TOKENS", piece):
        model, texts = model_and_texts(config, "fp32", lengths, seed)
        found = decoded(Decoder(model, len(texts)), np.arange(len(texts)), texts)
        assert_allclose(found, [full_pass(model.network, ids) for ids in texts], atol=2e-3)


@pytest.mark.parametrize(("precision", "most"), [("bf16", 0.01), ("int8", 0.05)])
def test_lower_precisions_give_them_up_to_their_rounding(precision, most):
    model, texts = model_and_texts(CAUSAL, precision, [0, 5, 40], 0)
    expected = np.array([full_pass(model.network, ids) for ids in texts])
    error = np.linalg.norm(decoded(Decoder(model, 3), np.arange(3), texts) - expected)
    assert 0 < error < most * np.linalg.norm(expected)


@given(causal_configs, lengths, pieces, st.sampled_from(["fp32", "bf16", "int8"]), seeds)
def test_neither_batch_mates_nor_a_slots_last_text_change_a_bit(config, lengths, piece, precision, seed):
    model, texts = model_and_texts(config, precision, lengths, seed)
    with patch.object(decoding, "PREFILL_TOKENS", piece):
        together = decoded(Decoder(model, 6), np.random.default_rng(seed).permutation(6)[: len(texts)], texts)
        used = Decoder(model, 1)
        for ids, expected in zip(texts, together, strict=True):
            assert_array_equal(decoded(used, np.array([0]), [ids])[0], expected)


def test_a_longer_prompt_takes_no_more_memory():
    model, texts = model_and_texts(CAUSAL, "fp32", [3000, 3000, 60_000], 0)
    peaks = []
    for ids in texts:  # The first pays for compilation.
        tracemalloc.start()
        decoded(Decoder(model, 1), np.array([0]), [ids])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.1 * peaks[1]


@pytest.mark.parametrize("change", [{"causal": False}, {"token_features": True}])
def test_a_model_that_needs_the_finished_text_is_refused(change):
    with pytest.raises(ModelError, match=next(iter(change))):
        model_and_texts(replace(CAUSAL, **change), "fp32", [], 0)
