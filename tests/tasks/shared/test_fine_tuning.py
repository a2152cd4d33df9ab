"""What makes a training quick: crops of long texts, and products in int8. And its learning rates."""

from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import amxsmall
from amxsmall.autograd import cross_entropy, gradients, pool
from amxsmall.model import folder
from amxsmall.model.network import Batch, Network
from amxsmall.model.weights import LAYER_MATRICES, new_head
from amxsmall.tasks.classification.classifier import MULTILINGUAL_RATE, PRETRAINED
from amxsmall.tasks.shared import fine_tuning
from amxsmall.tasks.shared.estimator import predictor_of
from amxsmall.tasks.shared.fine_tuning import EPOCH_TOKENS, LEAST_CROP, crop_length


@given(st.lists(st.integers(1, 513), min_size=1, max_size=5), st.integers(1, 5000))
def test_the_crop_is_the_longest_that_an_epoch_has_room_for(lengths, copies):
    rows = np.repeat(lengths, copies)
    crop = crop_length(rows)
    if crop is None:
        assert rows.sum() <= EPOCH_TOKENS or rows.max() <= LEAST_CROP
    else:
        assert rows.clip(max=crop + 1).sum() > EPOCH_TOKENS
        assert crop == LEAST_CROP or rows.clip(max=crop).sum() <= EPOCH_TOKENS


@pytest.mark.parametrize(("epochs", "tokens_a_text"), [(None, 7), (1, 40)])
def test_long_texts_are_cropped_unless_the_user_gives_the_epochs(monkeypatch, epochs, tokens_a_text):
    for name, value in {"EPOCH_TOKENS": 1, "LEAST_CROP": 8, "MOST_EPOCHS": 1}.items():
        monkeypatch.setattr(fine_tuning, name, value)
    texts = [f"{word} " * 40 for word in ("cat", "dog", "car", "bus")]
    model = amxsmall.Classifier(epochs=epochs).fit(texts, [0, 0, 1, 1])
    assert model.training_.tokens == len(texts) * tokens_a_text


def test_int8_gradients_point_where_float_ones_do():
    base, rng = folder.load_network(folder.SHIPPED / "base"), np.random.default_rng(0)
    texts = [f"Order {number} has not come, and I would like my money back." for number in range(50)]
    batch, labels = Batch.from_texts(texts, base.tokenizer), np.zeros(len(texts), int)
    weights, found = base.weights | new_head("head", base.config.width, 5, rng), {}
    for precision in "fp32", "int8":
        network = Network.for_training(base.config, dict(weights), precision)
        text_T = np.repeat(np.arange(len(texts)), np.diff(batch.bounds))
        means = pool(network.states(batch), text_T, len(texts)) / 16
        by_weight = gradients(cross_entropy(network.head(means, "head"), labels))
        found[precision] = [
            by_weight[x] for name, x in network.weights.items() if name.endswith(LAYER_MATRICES)
        ]
    assert found["fp32"]
    for exact, rounded in zip(found["fp32"], found["int8"], strict=True):
        assert 0 < np.linalg.norm(rounded - exact) < 0.25 * np.linalg.norm(exact)


@pytest.mark.parametrize(("given", "body_rate"), [(None, MULTILINGUAL_RATE), (0.02, 0.02)])
def test_a_multilingual_classifier_keeps_its_table_and_holds_back_its_body(monkeypatch, given, body_rate):
    monkeypatch.setattr(fine_tuning, "FULL_RATE_EXAMPLES", 1)
    monkeypatch.setattr(fine_tuning, "AdamW", spy := Mock(wraps=fine_tuning.AdamW))
    model = amxsmall.Classifier(start="multilingual", epochs=2, learning_rate=given)
    model.fit(["Hund", "Katze", "Zug", "Auto"], [0, 0, 1, 1])
    schedule = spy.call_args.args[1]
    assert (schedule.rate, schedule.rates["head.matrix"]) == (body_rate, given or PRETRAINED.rate)
    tables = predictor_of(model).stored.weights["embedding"], folder.load("multilingual").weights["embedding"]
    assert np.array_equal(*(table.codes_VD for table in tables))
