from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from amxsmall.autograd import Tensor
from amxsmall.autograd.losses import cross_entropy
from amxsmall.errors import TrainingError
from amxsmall.model.network import Batch, Dropout, Network
from amxsmall.model.weights import initial_weights, new_head
from amxsmall.training import checkpoint as checkpoints
from amxsmall.training.checkpoint import Checkpoint, read_state, write_state
from amxsmall.training.loop import train
from amxsmall.training.muon import orthogonalised
from amxsmall.training.optimiser import AdamW, Schedule
from tests.tiny import CONFIG, seeds, usual_examples

STEPS = 30
IDS = np.random.default_rng(0).integers(0, 10, (64, 6))
BATCHES = list(np.random.default_rng(1).integers(0, len(IDS), (STEPS, 15)))


def copying_task(muon=False, dropout=0.1):
    """Each token must name the one before it."""
    rng = np.random.default_rng(0)
    network = Network.for_training(CONFIG, initial_weights(CONFIG, rng) | new_head("h", 32, 10, rng), "fp32")

    def loss(rows, rng):
        ids = IDS[rows].ravel()
        batch = Batch(ids, np.zeros_like(ids), np.arange(len(rows) + 1) * 6)
        logits = network.head(network.states(batch, Dropout(dropout, rng)), "h")
        return cross_entropy(logits, np.roll(IDS[rows], 1, axis=1).ravel())

    return AdamW(network.weights, Schedule(STEPS, 0.03, muon=muon)), loss


@pytest.mark.parametrize("muon", [False, True])
def test_the_loss_falls(muon):
    losses = list(train(*copying_task(muon), BATCHES, seed=0))
    assert losses[-1] < 0.6 * losses[0]


@usual_examples(8)
@given(st.integers(0, STEPS), st.booleans(), st.integers(1, 2))
def test_a_resumed_run_is_the_unbroken_one(tmp_path_factory, stop, muon, threads):
    def run(batches, before=lambda optimiser: None):
        optimiser, loss = copying_task(muon)
        before(optimiser)
        list(train(optimiser, loss, batches, seed=3, threads=threads))
        return optimiser

    checkpoint = Checkpoint(tmp_path_factory.mktemp("run") / "state", {"data": 1})
    checkpoint.save(run(BATCHES[:stop]))
    resumed, unbroken = run(BATCHES[stop:], checkpoint.restore).state(), run(BATCHES).state()
    for name, array in unbroken.items():
        assert_array_equal(resumed[name], array)


def test_a_checkpoint_of_another_run_is_refused_by_name(tmp_path):
    optimiser, _ = copying_task()
    Checkpoint(tmp_path / "state", {"data": 1, "seed": 1}).save(optimiser)
    with pytest.raises(TrainingError, match="other seed"):
        Checkpoint(tmp_path / "state", {"data": 1, "seed": 2}).restore(optimiser)


def test_a_checkpoint_of_a_newer_format_asks_for_an_upgrade(tmp_path, monkeypatch):
    (optimiser, _), checkpoint = copying_task(), Checkpoint(tmp_path / "state", {})
    with monkeypatch.context() as newer:
        newer.setattr(checkpoints, "FORMAT", checkpoints.FORMAT + 1)
        checkpoint.save(optimiser)
        write_state(tmp_path / "renamed", {"step": np.zeros(1)})
    with pytest.raises(TrainingError, match="Upgrade"):
        checkpoint.restore(optimiser)
    with pytest.raises(TrainingError, match="Upgrade"):
        read_state(tmp_path / "renamed")


@pytest.mark.parametrize("identity", [{}, {"identity": np.zeros(3, np.int8)}])
def test_a_checkpoint_that_does_not_say_what_run_it_is_from_is_refused(tmp_path, identity):
    optimiser, _ = copying_task()
    write_state(tmp_path / "state", optimiser.state() | identity)
    with pytest.raises(TrainingError, match="not a checkpoint"):
        Checkpoint(tmp_path / "state", {}).restore(optimiser)


def test_a_run_may_move_to_other_kernels_and_is_told(tmp_path, monkeypatch, caplog):
    (optimiser, _), checkpoint = copying_task(), Checkpoint(tmp_path / "state", {})
    checkpoint.save(optimiser)
    checkpoint.restore(optimiser)
    assert not caplog.text
    monkeypatch.setattr("amxsmall.kernels.backend.current", lambda: SimpleNamespace(name="others"))
    checkpoint.restore(optimiser)
    assert "kernels to others" in caplog.text


@pytest.mark.parametrize("before", [False, True])
@pytest.mark.parametrize("after", [False, True])
def test_a_matrix_inherits_moments_only_from_the_same_method(before, after):
    (parent, loss), (child, _) = copying_task(before), copying_task(after)
    list(train(parent, loss, BATCHES[:2], seed=0))
    child.inherit(parent.state())
    assert child.state()["mean.layers.0.mlp_in"].any() == (before == after)
    assert_array_equal(child.state()["mean.embedding"], parent.state()["mean.embedding"])


@pytest.mark.parametrize("threads", [2, 4, 20])
def test_threads_share_out_the_same_gradient(threads):
    one, many = (list(train(*copying_task(dropout=0), BATCHES[:4], seed=0, threads=n)) for n in (1, threads))
    assert_allclose(many, one, rtol=1e-3)


def test_rows_that_no_batch_touched_do_not_move():
    optimiser, loss = copying_task()
    table = optimiser.weights["embedding"].data
    before = table.copy()
    list(train(optimiser, loss, BATCHES[:3], seed=0))
    assert_array_equal((table != before).any(axis=1), np.arange(len(table)) < 10)


def test_a_frozen_weight_neither_learns_nor_decays():
    optimiser, loss = copying_task()
    frozen = optimiser.weights["layers.0.mlp_in"]
    frozen.requires_grad, before = False, frozen.data.copy()
    list(train(optimiser, loss, BATCHES[:3], seed=0))
    assert_array_equal(optimiser.settled()["layers.0.mlp_in"], before)


def test_a_loss_that_is_not_a_number_stops_before_it_spoils_the_weights():
    weight = Tensor([1.0, 2.0], requires_grad=True)
    optimiser = AdamW({"w": weight}, Schedule(5, 0.1))
    with pytest.raises(TrainingError, match="NaN or infinite at step 1"):
        list(train(optimiser, lambda rows, rng: (weight * np.nan).sum(), [np.arange(1)], seed=0))
    assert weight.data.tolist() == [1, 2]


@given(st.integers(2, 40), st.integers(2, 40), seeds)
def test_muon_keeps_directions_and_evens_out_their_sizes(rows, columns, seed):
    rng = np.random.default_rng(seed)
    left, _, right = np.linalg.svd(rng.standard_normal((rows, columns)), full_matrices=False)
    x = (left * rng.uniform(0.05, 1, len(right)) @ right).astype(np.float32)
    core = left.T @ orthogonalised(x) @ right.T
    assert_allclose(core, np.diag(np.diag(core)), atol=2e-3)
    assert_allclose(np.diag(core), 0.95, atol=0.3)
