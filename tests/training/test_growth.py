from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from amxsmall.autograd import gradients
from amxsmall.model.config import Experts
from amxsmall.model.network import Network
from amxsmall.training.growth import grown_config, jitter_routers, split
from amxsmall.training.optimiser import AdamW, Schedule, settled_weights
from tests.tiny import CONFIG, expert_configs, lively_weights, random_batch, seeds

SPARSE = replace(CONFIG, experts=Experts(4, 2, block=2))
ROUTER, BANK = "layers.1.router", "layers.1.experts"


def run(config, weights, batch, precision="fp32"):
    routes = []
    return Network.for_inference(config, weights, precision).states(batch, routes=routes).data, routes


def example(config=SPARSE, seed=0):
    rng = np.random.default_rng(seed)
    return lively_weights(config, rng), random_batch([150, 7], rng), rng


@given(expert_configs, st.sampled_from(["fp32", "int8"]), seeds)
def test_splitting_without_jitter_keeps_every_bit_of_the_output(config, precision, seed):
    weights, batch, _ = example(config, seed)
    before = run(config, weights, batch, precision)[0]
    for _ in range(2):
        config, weights = grown_config(config), split(weights, config)
        assert_array_equal(run(config, weights, batch, precision)[0], before)


def test_jitter_shares_out_the_blocks_and_keeps_the_parents_but_for_near_ties():
    weights, batch, rng = example()
    before, (route,) = run(SPARSE, weights, batch)
    grown = split(weights, SPARSE)
    jitter_routers(grown, 0.01, rng)
    after, (new_route,) = run(grown_config(SPARSE), grown, batch)
    same = (new_route.chosen_BK // 2 == route.chosen_BK).all(axis=1)
    assert same.mean() > 0.95
    assert 0.2 < (new_route.chosen_BK % 2).mean() < 0.8
    assert_allclose(after[same[route.blocks.block_T]], before[same[route.blocks.block_T]], atol=0.1)


def test_under_plain_top_k_twins_crowd_out_the_other_experts():
    weights, batch, _ = example()
    after, (route,) = run(replace(SPARSE, experts=Experts(8, 2, block=2)), split(weights, SPARSE), batch)
    assert_array_equal(route.chosen_BK[:, 0] // 2, route.chosen_BK[:, 1] // 2)
    assert np.abs(after - run(SPARSE, weights, batch)[0]).max() > 0.5


def test_inserting_experts_of_zeros_changes_the_output_where_they_displace_another():
    weights, batch, _ = example()
    padded = weights | {
        ROUTER: np.pad(weights[ROUTER], [(0, 0), (0, 1)]),
        BANK: np.pad(weights[BANK], [(0, 1), (0, 0), (0, 0), (0, 0)]),
    }
    after, (route,) = run(replace(SPARSE, experts=Experts(5, 2, block=2)), padded, batch)
    displaced = (route.chosen_BK == 4).any(axis=1)[route.blocks.block_T]
    change = np.abs(after - run(SPARSE, weights, batch)[0]).max(axis=1)
    assert displaced.any()
    assert_array_equal(change > 1e-3, displaced)


def test_children_inherit_the_moments_and_the_decay_clock():
    config = replace(SPARSE, experts=Experts(6, 1, shared=1, block=4))
    weights, _, rng = example(config)
    network = Network.for_training(config, weights)
    parent = AdamW(network.weights, Schedule(60, 0.05, weight_decay=2, cool_down=0))
    for _ in range(60):
        parent.step(gradients((network.states(random_batch([9], rng))[:, 0] ** 2).mean()))
    state, parents = split(parent.state(), config), [0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6]
    child = AdamW(Network.for_training(grown_config(config), split(weights, config)).weights, parent.schedule)
    child.inherit(state)
    assert child.steps_done == 0
    assert child.state()["age"] == 60
    assert_array_equal(child.settled()[BANK], parent.settled()[BANK][parents])
    for part in "mean", "square":
        assert_array_equal(child.state()[f"{part}.{BANK}"], parent.state()[f"{part}.{BANK}"][parents])

    forgetful = settled_weights(state | {f"paid.{BANK}": np.zeros(13)})
    assert np.abs(forgetful[BANK][0]).max() < 0.01 * np.abs(child.settled()[BANK][0]).max()
