"""Networks and rows small enough to train in a moment."""

import json
from dataclasses import replace

import numpy as np
from hypothesis import strategies as st

from amxsmall.cli.demo import SAMPLES
from amxsmall.model import folder
from amxsmall.model.config import Config, Experts
from amxsmall.model.network import Batch
from amxsmall.model.weights import initial_weights
from amxsmall.text.bpe_training import train_bpe

TICKETS = SAMPLES / "tickets.jsonl"
ROWS = [json.loads(line) for line in TICKETS.read_text(encoding="utf-8").splitlines()]
TEXTS, LABELS, SPANS = ([row[key] for row in ROWS] for key in ("text", "label", "spans"))

CONFIG = Config(50, 32, ("swa", "lin"), 2, 1, 16, 24, 8, token_features=True, neighbour_mixing=True)

dense_configs = st.builds(
    replace,
    st.just(CONFIG),
    layers=st.lists(st.sampled_from(["swa", "lin"]), min_size=1, max_size=3),
    key_value_heads=st.sampled_from([1, 2]),
    window=st.sampled_from([1, 5, 64]),
    causal=st.booleans(),
    token_features=st.booleans(),
    neighbour_mixing=st.booleans(),
)
expert_settings = st.builds(
    Experts,
    count=st.sampled_from([4, 6]),
    chosen=st.sampled_from([1, 2]),
    shared=st.sampled_from([0, 1]),
    block=st.sampled_from([1, 3, 16]),
    routing=st.sampled_from(["window", "prefix"]),
    family=st.sampled_from([1, 2]),
)
expert_configs = st.builds(
    lambda config, experts: replace(config, layers=(*config.layers[:2], "lin")[::-1], experts=experts),
    dense_configs,
    expert_settings,
)
configs = dense_configs | expert_configs
seeds = st.integers(0, 2**32 - 1)


def lively_weights(config, rng):
    """A new network's branches are nearly silent, which would hide their faults."""
    weights = initial_weights(config, rng)
    return {name: x + 0.2 * rng.standard_normal(x.shape, np.float32) for name, x in weights.items()}


def random_batch(lengths, rng):
    T = sum(lengths)
    return Batch(rng.integers(0, 50, T), rng.integers(0, 16, T), np.cumsum([0, *lengths]))


def encoder():
    tokenizer = train_bpe(TEXTS, 600, fold_case=True)
    config = replace(CONFIG, vocabulary_size=tokenizer.vocabulary_size)
    return folder.Stored(folder.ENCODER, config, tokenizer, initial_weights(config, np.random.default_rng(0)))
