"""Int8 tables, line breaks, models without a network and shared weights."""

import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from amxsmall.errors import ModelError, TrainingError, UsageError
from amxsmall.model import folder
from amxsmall.model.int8_table import Int8Table
from amxsmall.model.network import Batch, Network
from amxsmall.model.weights import LINE_BREAK
from tests import tiny


def version(path):
    return json.loads((path / folder.CONFIG).read_bytes())["amxsmall_format"]


def names(path):
    return sorted(file.name for file in path.iterdir())


def with_weights(stored, **weights):
    return replace(stored, weights=stored.weights | weights)


def states(stored, text):
    network = Network.for_inference(stored.config, stored.weights, "fp32")
    return network.states(Batch.from_texts([text], stored.tokenizer)).data


@given(seed=tiny.seeds, rows=st.integers(1, 9), width=st.integers(1, 40))
def test_a_table_is_within_half_a_step_and_rounds_again_to_itself(seed, rows, width):
    rng = np.random.default_rng(seed)
    table_VD = (rng.standard_normal((rows, width)) * rng.choice([0, 1e-6, 1, 300], (rows, 1))).astype("f4")
    table = Int8Table.of(table_VD)
    assert (np.abs(table[:] - table_VD) <= np.abs(table_VD).max(axis=1, keepdims=True) / 253).all()
    assert_array_equal(Int8Table.of(np.asarray(table))[:], table[:], strict=True)


def test_a_long_table_is_stored_and_run_in_int8(tmp_path, monkeypatch):
    stored = tiny.encoder()
    folder.save(stored, tmp_path / "short")
    monkeypatch.setattr(folder, "MOST_FLOAT_ROWS", stored.config.vocabulary_size - 1)
    folder.save(stored, tmp_path / "long")
    assert (version(tmp_path / "short"), version(tmp_path / "long")) == (1, 2)
    loaded = pickle.loads(pickle.dumps(folder.load(tmp_path / "long")))
    table = Network.for_inference(loaded.config, loaded.weights, "int8").weights["embedding"]
    assert table.codes_VD.dtype == np.int8
    assert_array_equal(table[:], folder.as_stored(stored.weights, stored.config)["embedding"][:])
    widened = with_weights(loaded, embedding=np.asarray(table))
    assert_array_equal(states(loaded, tiny.TEXTS[0]), states(widened, tiny.TEXTS[0]))

    # A long table that came in fp16 must go on giving the same predictions.
    folder.save(folder.load(tmp_path / "short"), tmp_path / "again")
    assert folder.fingerprint(tmp_path / "again") == folder.fingerprint(tmp_path / "short")


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e6])
def test_a_table_that_ran_away_is_not_saved(tmp_path, value):
    stored = tiny.multilingual_encoder()
    table = stored.weights["embedding"].with_rows(np.array([5]), np.full((1, stored.config.width), value))
    with pytest.raises(TrainingError, match="NaN or infinite"):
        folder.save(with_weights(stored, embedding=table), tmp_path / "model")


def test_a_line_break_changes_nothing_until_it_is_learnt():
    stored = tiny.multilingual_encoder()
    on_one_line = states(stored, "the order")
    for weights in {}, {LINE_BREAK: np.zeros(stored.config.width, np.float32)}:
        assert_array_equal(states(with_weights(stored, **weights), "the\norder"), on_one_line)
    learnt = with_weights(stored, **{LINE_BREAK: np.full(stored.config.width, 0.1, np.float32)})
    assert_array_equal(states(learnt, "the order\n"), on_one_line)
    assert not np.allclose(states(learnt, "the\norder"), on_one_line)


def test_a_model_is_written_in_the_oldest_format_that_holds_it(tmp_path):
    old = folder.load(tiny.FIXTURES / "format-1/classifier")
    D, settings = old.config.width, old.details["settings"]
    for expected, stored in (
        (1, old),
        (1, with_weights(old, **{LINE_BREAK: np.zeros(D, np.float32)})),
        (2, with_weights(old, **{LINE_BREAK: np.ones(D, np.float32)})),
        (2, replace(old, task="scoring")),
        (2, replace(old, details=old.details | {"settings": settings | {"novel": 1}})),
        (2, replace(old, details=old.details | {"text_field": ["title", "body"]})),
        (2, replace(old, extras=old.extras | {"novel": np.zeros(1)})),
        (2, with_weights(encoder := tiny.multilingual_encoder(), embedding=encoder.weights["embedding"][:])),
    ):
        folder.save(stored, tmp_path / "model")
        assert version(tmp_path / "model") == expected


def test_a_model_may_have_no_network(tmp_path):
    folder.save(tiny.encoder(), tmp_path / "model")
    counts = np.arange(5, dtype=np.uint16)
    folder.save(folder.Stored.without_network("counting", {"counts": counts}, {"n": 5}), tmp_path / "model")
    assert names(tmp_path / "model") == [folder.CONFIG, folder.TENSORS] and version(tmp_path / "model") == 2
    loaded = folder.load(tmp_path / "model")
    assert not loaded.has_network and loaded.details == {"n": 5}
    assert_array_equal(loaded.extras["counts"], counts, strict=True)
    for reader in folder.load_network, folder.load_tokenizer:
        with pytest.raises(UsageError, match="has no network"):
            reader(tmp_path / "model")


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "SHIPPED", tmp_path / "shipped")
    folder.save(tiny.encoder(), folder.SHIPPED / "owner")
    sharer = replace(folder.load("owner"), details={"purpose": "another"})
    folder.save_sharing(sharer, folder.SHIPPED / "sharer", "owner")
    return folder.SHIPPED


def test_a_shipped_model_may_use_the_weights_of_another(shipped):
    assert names(shipped / "sharer") == [folder.CONFIG]
    assert folder.load("sharer").details == {"purpose": "another"}
    assert_array_equal(states(folder.load("sharer"), "the order"), states(folder.load("owner"), "the order"))
    assert folder.fingerprint("sharer") != folder.fingerprint("owner")


def test_a_saved_copy_outlives_the_weights_that_it_shared(shipped, tmp_path):
    before = states(folder.load("sharer"), "the order")
    folder.save(folder.load("sharer"), tmp_path / "saved")
    shutil.copytree(shipped / "sharer", tmp_path / "copied")
    folder.save(tiny.multilingual_encoder(), shipped / "owner")
    assert_array_equal(states(folder.load(tmp_path / "saved"), "the order"), before)
    with pytest.raises(ModelError, match="uses the weights of the shipped `owner`"):
        folder.load(tmp_path / "copied")


def test_only_the_same_weights_can_be_shared(shipped):
    with pytest.raises(UsageError, match="not those of `owner`"):
        folder.save_sharing(tiny.multilingual_encoder(), shipped / "other", "owner")
