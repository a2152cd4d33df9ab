"""Each task's network learns. The rows that are scored are unseen, and no sum over words gets them right."""

import json
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import amxsmall
from amxsmall.cli.main import main
from amxsmall.model.config import PRESETS
from amxsmall.model.network import Network
from amxsmall.teacher.encoder import Encoder
from tests import facts, tiny
from tests.hub_models import HubModel

FILLERS = ["the", "my", "is", "on", "it", "to", "for"]
ALIVE, DEAD = 0.9, 0.7  # Every score below is at most 1, and chance gives 0.5 or less.


def split(rows):
    """No row is in both parts."""
    different = list(dict.fromkeys(rows))
    return different[200:], different[:200]


def phrases(*choices):
    """Each text has one word from each list of choices."""
    rng = np.random.default_rng(0)
    return split(map(" ".join, zip(*(rng.choice(words, 900) for words in choices), strict=True)))


# The two words that matter are never adjacent, so no pair of words holds both.
TRAIN, TEST = phrases(FILLERS, ["card", "parcel"], FILLERS, ["refund", "order"], FILLERS, FILLERS)


def exclusive_or(text):
    return ("card" in text) != ("refund" in text)


def trained_and_scored(kind, start, answer):
    model = kind(start=start, epochs=12, learning_rate=0.01).fit(TRAIN, list(map(answer, TRAIN)))
    return model.score(TEST, list(map(answer, TEST)))


def labels(start):
    return trained_and_scored(
        amxsmall.Classifier, start, lambda text: "odd" if exclusive_or(text) else "even"
    )


def several_labels_a_row(start):
    def answer(text):
        return ["odd"] * exclusive_or(text) + ["card"] * ("card" in text)

    return trained_and_scored(amxsmall.Classifier, start, answer)


def scores(start):
    return trained_and_scored(amxsmall.Scorer, start, lambda text: 1 + 4 * exclusive_or(text))


def spans(start):
    """A word is a span or not by the word two before it."""

    def answer(text):
        words = text.split()
        begin = len(" ".join(words[:3])) + 1
        return [(begin, begin + len(words[3]), "thing")] * (words[1] == "card")

    return trained_and_scored(amxsmall.Extractor, start, answer)


def answers(start):
    model = amxsmall.Answerer(start=start, epochs=8, learning_rate=0.01).fit(*facts.questions(500, 0))
    return model.score(*facts.questions(200, 1))


def from_recipe(command, recipe, texts):
    Path("rows.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
    Path("recipe.toml").write_text(recipe)
    assert main([command, "recipe.toml", "-o", "model"]) == 0
    return amxsmall.load("model")


DISTIL = """
teacher = { model = "hub" }
student = { vocabulary = "bpe", vocabulary_size = 300 }
method = { keep_projection = true }
training = { epochs = 8, batch_passages = 16 }
source = [{ path = "rows.jsonl", passages = 700 }]
"""


def embeddings(_):
    """The teacher points texts one of two ways. The score is the share of pairs that are as near or far."""
    pytest.importorskip("tokenizers")
    HubModel(Path("hub"), "roberta", positions=200)
    read = Encoder.read

    def read_two_ways(teacher, texts, *more):
        states = read(teacher, texts, *more)
        states.sentences_NE[:] = np.where(list(map(exclusive_or, texts)), 1, -1)[:, None]
        return states

    with patch.object(Encoder, "read", read_two_ways), patch.dict(PRESETS, small=tiny.CONFIG):
        vectors_ND = from_recipe("distil", DISTIL, TRAIN).transform(TEST)
    side_N = np.where(list(map(exclusive_or, TEST)), 1, -1)
    return np.mean(np.sign(vectors_ND @ vectors_ND.T) == np.outer(side_N, side_N))


PRETRAIN = """
budget = { tokens = 30_000 }
training = { batch_tokens = 256, negatives = 64, learning_rate = 0.02, validation_tokens = 100 }
phase = [{ name = "all", source = [{ path = "rows.jsonl" }] }]
[model]
vocabulary_size = 300
width = 32
layers = ["swa", "lin"]
heads = 2
key_value_heads = 1
head_width = 16
mlp_width = 32
"""


def generation(_):
    """The word to write is five words back, so the last word of a prompt says nothing of it."""
    model = from_recipe("pretrain", PRETRAIN, [f"{text} so {text.split()[1]}" for text in TRAIN])
    written = model.generate([f"{text} so" for text in TEST], max_tokens=8, temperature=0)
    return np.mean([new.strip() == text.split()[1] for new, text in zip(written, TEST, strict=True)])


TASKS = [labels, several_labels_a_row, scores, spans, answers, embeddings, generation]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("task", TASKS)
def test_the_network_learns(task, tiny_start):
    assert task(tiny_start) > ALIVE


@pytest.mark.parametrize("task", TASKS)
def test_a_dead_network_fails(task, tiny_start, monkeypatch):
    """Its states are constant. Heads, the first tier and calibration still learn all that they can."""
    states = Network.states
    monkeypatch.setattr(Network, "states", lambda *given, **named: 0 * states(*given, **named) + 1)
    assert task(tiny_start) < DEAD
