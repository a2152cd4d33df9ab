from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import amxsmall
from amxsmall.autograd import Tensor, gradcheck, gradients
from amxsmall.autograd.experts import expert_mlp
from amxsmall.errors import UsageError
from amxsmall.model import folder
from amxsmall.model.config import PRESETS, Experts
from amxsmall.model.network import Network
from amxsmall.model.routing import Blocks, balanced, choose, imbalance, summaries
from amxsmall.model.weights import body_parameters, initial_weights, shapes
from amxsmall.training.optimiser import AdamW, Schedule
from tests import facts, tiny
from tests.tiny import expert_configs, expert_settings, lively_weights, random_batch, seeds, usual_examples

lengths = st.lists(st.integers(0, 40), min_size=1, max_size=4)


def expert_case(rng, dtype):
    T, D, E, F, B, K = 19, 5, 6, 3, 4, 2
    x, bank, gates = (rng.standard_normal(shape).astype(dtype) for shape in [(T, D), (E, 3, F, D), (B, K)])
    chosen = np.sort([rng.permutation(3 + block)[:K] for block in range(B)])
    return x, bank, gates, chosen, np.sort(rng.integers(0, B, T))


@given(seeds)
def test_joined_experts_are_the_gated_sum_of_separate_ones(seed):
    x, bank, gates, chosen, block = expert_case(np.random.default_rng(seed), np.float32)
    expected = np.zeros_like(x)
    for t, k in np.ndindex(len(x), chosen.shape[1]):
        gate, value, out = bank[chosen[block[t], k]]
        expected[t] += gates[block[t], k] * (np.maximum(gate @ x[t], 0) * (value @ x[t])) @ out
    assert_allclose(expert_mlp(x, bank, gates, chosen, block, precision="fp32").data, expected, atol=1e-3)


@usual_examples(10)
@given(seeds)
def test_their_gradient_is_right_and_names_only_the_chosen(seed):
    x, bank, gates, chosen, block = expert_case(np.random.default_rng(seed), np.float64)
    gradcheck(lambda *tensors: expert_mlp(*tensors, chosen, block), x, bank, gates)
    bank = Tensor(bank, requires_grad=True)
    found = gradients(expert_mlp(x, bank, gates, chosen, block).sum())
    assert found[bank].rows_R.tolist() == sorted(set(chosen[block].ravel()))


@given(expert_settings, lengths, seeds)
def test_the_router_reads_the_mean_of_what_came_before_in_the_document(experts, lengths, seed):
    rng = np.random.default_rng(seed)
    batch, first = random_batch(lengths, rng), rng.standard_normal(3)
    x, expected = rng.standard_normal((sum(lengths), 3)), []
    for start, end in pairwise(batch.bounds):
        for opening in range(start, end, experts.block):
            since = start if experts.routing == "prefix" else opening - experts.block
            expected.append(x[since:opening].mean(axis=0) if opening > start else first)
    found = summaries(Tensor(x), Tensor(first), Blocks.cut(batch.position_T, experts.block), experts)
    assert_allclose(found.data, np.reshape(expected, (-1, 3)), atol=1e-12)


def routed(logits, experts):
    return choose(Tensor(logits, True), Blocks.cut(np.arange(len(logits)), 1), experts)


def test_the_top_experts_are_chosen_and_their_gates_average_one():
    logits = np.log([[1.0, 6, 2, 3]])
    route = routed(logits, Experts(4, 2))
    assert route.chosen_BK.tolist() == [[1, 3]]
    assert_allclose(route.gates_BK.data, [[4 / 3, 2 / 3]])
    chosen, gates = route.with_shared(2)
    assert chosen.tolist() == [[0, 1, 3, 5]]
    assert_allclose(gates.data, [[1, 1, 4 / 3, 2 / 3]])


def test_a_family_gives_only_its_best():
    assert routed(np.array([[8.0, 9, 2, 1, 0, 0]]), Experts(6, 2, family=2)).chosen_BK.tolist() == [[1, 2]]


def test_imbalance_runs_from_one_to_the_ratio_of_experts_and_ignores_first_blocks():
    first = [[50.0, 50, 0, 0]]
    even, hoarded = np.array([*first, [9, 9, 0, 0], [0, 0, 9, 9]]), np.array(first * 3)
    assert imbalance(routed(even, Experts(4, 2))).data == pytest.approx(1)
    assert imbalance(routed(hoarded, Experts(4, 2))).data == pytest.approx(2)
    assert imbalance(routed(np.array(first), Experts(4, 2))).data == 0


def test_the_balance_loss_pushes_busy_experts_down_and_idle_ones_up():
    route = routed(np.array([[1.0, 1, 0, 0]] * 3), Experts(4, 2))
    gradient = gradients(balanced(Tensor(0.0), [route]))[route.logits_BE]
    assert np.sign(gradient).tolist() == [[0, 0, 0, 0], [1, 1, -1, -1], [1, 1, -1, -1]]


@given(expert_configs, seeds)
def test_int8_experts_stay_close_to_fp32(config, seed):
    # With one block to a document, rounding cannot tip a choice.
    config, rng = replace(config, experts=replace(config.experts, block=64)), np.random.default_rng(seed)
    weights, batch = lively_weights(config, rng), random_batch([30, 9], rng)
    exact, rounded = (Network.for_inference(config, weights, p).states(batch).data for p in ("fp32", "int8"))
    assert np.linalg.norm(rounded - exact) < 0.25 * np.linalg.norm(exact)


def test_expert_presets_are_as_active_as_dense_ones_but_for_the_router():
    for name in ("small", "paper"):
        dense, sparse = PRESETS[name], PRESETS[f"{name}-moe"]
        routers = len(sparse.expert_layers) * (sparse.experts.count + 1) * sparse.width
        assert body_parameters(sparse) == body_parameters(dense) + routers
    assert shapes(PRESETS["paper-moe"])["layers.0.experts"] == (128, 3, 160, 256)


def test_a_step_of_paper_moe_moves_only_the_experts_that_it_used():
    config, rng = replace(PRESETS["paper-moe"], vocabulary_size=50, layers=["lin"]), np.random.default_rng(0)
    network, routes = Network.for_training(config, initial_weights(config, rng)), []
    before = network.weights["layers.0.experts"].data[:, :, 0].copy()
    loss = (network.states(random_batch([600], rng), routes=routes)[:, 0] ** 2).mean()
    AdamW(network.weights, Schedule(1, 0.01)).step(gradients(loss))
    moved = (network.weights["layers.0.experts"].data[:, :, 0] != before).any(axis=(1, 2))
    assert len(routes[0].chosen_BK) == 3
    assert_array_equal(np.flatnonzero(moved), np.unique(routes[0].chosen_BK))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"experts": {"count": 2, "chosen": 3}}, "chosen"),
        ({"experts": {"count": 8, "chosen": 5}}, "mlp_width"),
        ({"experts": {"count": 8, "chosen": 2, "block": 0}}, "block"),
        ({"experts": {"count": 8, "chosen": 2, "routing": "token"}}, "routing"),
        ({"experts": {"count": 8, "chosen": 2}, "layers": ["swa"]}, "lin"),
    ],
)
def test_impossible_experts_are_refused_by_name(change, named):
    with pytest.raises(UsageError, match=named):
        replace(tiny.CONFIG, **change)


@pytest.mark.parametrize(
    ("kind", "rows", "epochs", "score"),
    [
        (amxsmall.Classifier, (tiny.TEXTS, tiny.LABELS), 10, "accuracy"),
        (amxsmall.Extractor, (tiny.TEXTS, tiny.SPANS), 40, "f1"),
        (amxsmall.Answerer, facts.questions(300, 0), 8, "f1"),
    ],
)
def test_every_task_trains_on_experts_and_runs_in_int8(tmp_path, kind, rows, epochs, score):
    start = tiny.encoder()
    start.config = replace(start.config, experts=Experts(6, 2, shared=1, block=4))
    start.weights = initial_weights(start.config, np.random.default_rng(0))
    folder.save(start, tmp_path / "start")
    kind(start=tmp_path / "start", epochs=epochs, learning_rate=0.01).fit(*rows).save(tmp_path / "model")
    trained = folder.load(tmp_path / "model")
    for name in ("layers.1.experts", "layers.1.router"):
        assert np.abs(trained.weights[name] - start.weights[name]).max() > 0.01
    model = amxsmall.load(tmp_path / "model")
    assert model.precision == "int8"
    assert model.evaluate(*rows)[score] > 0.6
