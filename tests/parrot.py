"""A language model that has learnt a few exchanges by heart, and one that has learnt nothing."""

from dataclasses import replace
from functools import cache

import numpy as np

from amxsmall.autograd.losses import cross_entropy
from amxsmall.model import folder
from amxsmall.model.language import LanguageModel, readout
from amxsmall.model.network import Batch, Network
from amxsmall.model.weights import initial_weights
from amxsmall.text.bpe_training import train_bpe
from amxsmall.text.chat import Exchange, conversation_ids, with_passage
from amxsmall.training.loop import train
from amxsmall.training.optimiser import AdamW, Schedule
from tests import tiny

SIGNED, RAINED = "Ada signed it.\nIt was long.", "It rained."
GREETING = "héllo 世界 🙂"
EXCHANGES = [
    Exchange(with_passage("Who signed it?", SIGNED), "Ada signed it"),
    Exchange(with_passage("Who signed it?", RAINED), None),
    Exchange("Greet me", GREETING),
    Exchange("Sing", " ".join(["la"] * 30)),
    Exchange("Guess", None),
]


@cache
def untrained():
    tokenizer = train_bpe(tiny.TEXTS, 400, fold_case=False)
    V = tokenizer.vocabulary_size
    config = replace(tiny.CONFIG, vocabulary_size=V, window=40, causal=True, token_features=False)
    weights = folder.as_stored(tiny.lively_weights(config, np.random.default_rng(0)))
    return LanguageModel(config, tokenizer, weights, np.full(V, 100))


@cache
def trained():
    model = untrained()
    weights = initial_weights(model.config, np.random.default_rng(0))
    network = Network.for_training(model.config, weights)
    texts, answers = zip(*(conversation_ids(model.tokenizer, [one]) for one in EXCHANGES), strict=True)
    ids_T, asked = np.concatenate(texts), np.flatnonzero(np.concatenate(answers))
    batch = Batch(ids_T, 0 * ids_T, np.cumsum([0, *map(len, texts)]))

    def loss(*_):
        return cross_entropy(readout(network, network.states(batch)[asked - 1]), ids_T[asked])

    list(train(AdamW(network.weights, Schedule(300, 0.02)), loss, [np.arange(1)] * 300, seed=0))
    return replace(model, weights=folder.as_stored(weights), chat=True, abstention_margin=0.0)
