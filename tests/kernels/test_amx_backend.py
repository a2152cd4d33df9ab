"""A network trains and predicts on the amx backend, on real or emulated tiles."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from amxsmall.autograd import no_grad
from amxsmall.autograd.layers import pool
from amxsmall.autograd.losses import cross_entropy
from amxsmall.kernels import backend, race
from amxsmall.model.config import PRESETS
from amxsmall.model.network import Batch, Network
from amxsmall.model.weights import initial_weights, new_head
from amxsmall.training.loop import train
from amxsmall.training.optimiser import AdamW, Schedule
from tests.kernels.amx_tiles import working_tiles

CONFIG = replace(
    PRESETS["small"], vocabulary_size=12, width=40, heads=2, key_value_heads=1, head_width=16, mlp_width=64
)
# Six documents, each of one class, which has four tokens of its own.
CLASS_N, DOCUMENT_T = np.arange(6) % 3, np.repeat(np.arange(6), 7)
BATCH = Batch(4 * CLASS_N[DOCUMENT_T] + np.arange(42) % 4, np.zeros(42, np.int64), np.arange(0, 43, 7))


@pytest.fixture(scope="module", autouse=True)
def emulator():
    with working_tiles() as emulator:
        yield emulator


def logits(network):
    return network.head(pool(network.states(BATCH), DOCUMENT_T, 6) / 7, "head")


def trained(precision=None):
    rng = np.random.default_rng(0)
    weights = initial_weights(CONFIG, rng) | new_head("head", CONFIG.width, 3, rng)
    network = Network.for_training(CONFIG, weights, precision)
    optimiser = AdamW(network.weights, Schedule(6, 0.01))
    losses = list(train(optimiser, lambda *_: cross_entropy(logits(network), CLASS_N), [CLASS_N] * 6, seed=0))
    return weights, losses


def test_amx_is_chosen_where_it_works(monkeypatch):
    monkeypatch.delenv("AMXSMALL_BACKEND", raising=False)
    monkeypatch.setattr(backend, "_chosen", None)
    assert (backend.current().name, backend.current().training_precision) == ("amx", "bf16")


@pytest.fixture
def fresh_race(monkeypatch, tmp_path):
    backend.NUMBA.pack(np.ones((1, 1), np.float32), "int8").multiply(np.ones((1, 1)))  # From the usual cache.
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(race, "amx_rows", race.amx_rows.__wrapped__)  # Each call is like a new process.


@pytest.mark.parametrize(("slower_up_to", "fewest"), [(0, 8), (16, 32), (1000, None)])
def test_the_race_finds_where_tiles_pay_and_is_remembered(fresh_race, monkeypatch, slower_up_to, fewest):
    real_seconds = race._seconds

    def seconds(matrix, a_MK):
        real_seconds(matrix, a_MK[:1])
        return 2 if matrix._amx_rows is None else 3 if len(a_MK) <= slower_up_to else 1

    with monkeypatch.context() as patch:
        patch.setattr(race, "_seconds", seconds)
        assert backend.RACED_AMX.pack(np.ones((4, 4), np.float32), "int8")._amx_rows == fewest
    monkeypatch.setattr(race, "_seconds", None)
    assert race.amx_rows() == fewest


def test_training_uses_the_tiles_and_follows_imitated_bf16(emulator):
    before = emulator and emulator.emulated_products()
    with backend.using("amx"):
        _, losses = trained()
    assert emulator is None or emulator.emulated_products() > before
    with backend.using("numba"):
        (_, imitated), (_, exact) = trained("bf16"), trained("fp32")
    assert losses[-1] < 0.6 * losses[0]
    assert_allclose(losses, imitated, rtol=2e-3)
    assert losses != exact


def test_an_int8_prediction_has_the_bits_of_the_numba_backend(emulator):
    with backend.using("numba"):
        weights, _ = trained()
    before, found = emulator and emulator.emulated_products(), {}
    for name in "amx", "numba":
        with backend.using(name), no_grad():
            found[name] = logits(Network.for_inference(CONFIG, weights, "int8")).data
    assert emulator is None or emulator.emulated_products() > before
    assert_array_equal(found["amx"], found["numba"])
    assert_array_equal(found["amx"].argmax(axis=1), CLASS_N)


@pytest.mark.parametrize("weight", [1.0, -1.0])
def test_the_largest_codes_do_not_saturate(weight):
    a, b = np.ones((8, 4096), np.float32), np.full((4096, 2), weight, np.float32)
    assert_array_equal(backend.AMX.pack(b, "int8").multiply(a), backend.NUMPY.pack(b, "int8").multiply(a))
