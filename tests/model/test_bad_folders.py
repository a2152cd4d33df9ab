"""A folder that was edited or damaged is refused as it opens, with the file and the cause."""

import json
import shutil
from contextlib import suppress
from functools import reduce
from operator import getitem

import numpy as np
import pytest

import amxsmall
from amxsmall.cli.main import main
from amxsmall.errors import ModelError, UsageError
from amxsmall.files import file_digest
from amxsmall.model import folder
from amxsmall.model.tensor_file import read_tensors, write_tensors
from tests import tiny
from tests.fixtures import observing

NAN = float("nan")


def copied(name, tmp_path):
    return shutil.copytree(tiny.FIXTURES / name, tmp_path / "model")


def edit(path, keys, value):
    description = json.loads((path / folder.CONFIG).read_bytes())
    reduce(getitem, keys[:-1], description)[keys[-1]] = value
    (path / folder.CONFIG).write_text(json.dumps(description))


def edit_tensors(path, change):
    """As a tool would that keeps the digest right."""
    arrays = {name: array.copy() for name, array in read_tensors(path / folder.TENSORS).items()}
    change(arrays)
    write_tensors(path / folder.TENSORS, arrays)
    edit(path, ["weights_sha256"], file_digest(path / folder.TENSORS))


def settings_in(value, keys=()):
    """The keys that lead to each table, list and value. A list's first item stands for all."""
    items = (
        value.items() if isinstance(value, dict) else enumerate(value[:1] if isinstance(value, list) else ())
    )
    for key, item in items:
        if key != "history":
            yield (*keys, key)
            yield from settings_in(item, (*keys, key))


@pytest.mark.parametrize(
    ("name", "key", "value", "cause"),
    [
        ("classifier", "network.layers", ["swa"], "has no place for the weights 'layers.1"),
        ("classifier", "network.layers", ["swa", "lin", "swa"], "calls for weights 'layers.2"),
        ("classifier", "network.token_features", False, "has no place for the weights 'features'"),
        ("classifier", "network.neighbour_mixing", False, "has no place for the weights"),
        ("classifier", "network.causal", True, "has no place for the weights 'layers.0.after'"),
        ("classifier", "network.mlp_width", 25, "calls for weights 'layers.0.mlp_in'"),
        ("classifier", "network.window", 10**30, "window must be a whole number from 1 to 2,147"),
        ("classifier", "network.window", None, "window must be a whole number"),
        ("classifier", "network", None, "network cannot be null"),
        ("classifier", "labels.names", ["a", "b", "a", "c", "d"], "the label 'a' is listed 2 times"),
        ("classifier", "labels.names", ["a", "b", None, "c", "d"], "a label cannot be None"),
        ("classifier", "labels.names", ["a", "b", 1, "c", "d"], "all strings or all numbers"),
        ("classifier", "labels.names", "abcde", "labels.names cannot be 'abcde'"),
        ("classifier", "labels.multi_label", "no", "labels.multi_label cannot be 'no'"),
        ("classifier", "joining.bias", None, "joining.bias cannot be None"),
        ("classifier", "joining.ngram_weight", 1e300, "joining.ngram_weight cannot be"),
        ("classifier", "settings.precision", None, "precision must be"),
        ("extractor", "tagging.layers", [["date", "date", "amount"]], "the label 'date' is listed 2 times"),
        ("extractor", "span_finder.eagerness", None, "span_finder.eagerness cannot be None"),
        ("answerer", "abstention.weight", NAN, "abstention.weight cannot be nan"),
        ("answerer", "settings.min_confidence", 7, "min_confidence must be"),
        ("dense", "network.window", 10**9, "window must be a whole number from 1 to 131,072"),
        ("dense", "min_token_count", None, "min_token_count cannot be None"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, name, key, value, cause):
    path = copied(f"format-1/{name}", tmp_path)
    edit(path, key.split("."), value)
    with pytest.raises(ModelError) as refusal:
        amxsmall.load(path)
    assert all(part in str(refusal.value) for part in (str(path), folder.CONFIG, cause))


@pytest.mark.parametrize(
    "name",
    [f"format-2/{name}" for name in ("classifier", "patterns", "answerer", "scorer", "language", "experts")],
)
def test_any_odd_setting_is_refused_or_harmless(tmp_path, name):
    path = copied(name, tmp_path)
    whole = (path / folder.CONFIG).read_bytes()
    models = json.loads((tiny.FIXTURES / name).with_name("expected.json").read_bytes())["models"]
    inputs = models[name.split("/")[1]]["inputs"][:1]
    for keys in settings_in(json.loads(whole)):
        for value in None, 2**31 - 1, 1e300, NAN, "x":
            (path / folder.CONFIG).write_bytes(whole)
            edit(path, keys, value)
            try:
                amxsmall.load(path)
            except ModelError as error:
                assert str(path) in str(error)
            else:
                with suppress(UsageError):  # What a user may also set after loading is checked in use.
                    assert "NaN" not in json.dumps(observing.predictions(path, inputs)), (keys, value)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda a: a["layers.0.mlp_in"].put(3, NAN), "'layers.0.mlp_in' holds NaN"),
        (lambda a: a["head.bias"].put(0, np.inf), "'head.bias' holds NaN or infinite"),
        (lambda a: a["extra.ngrams.idf"].put(0, NAN), "'extra.ngrams.idf' holds NaN"),
        (lambda a: a.pop("final_norm"), "calls for weights 'final_norm'"),
        (lambda a: a.pop("head.matrix"), "'head.matrix' is missing"),
        (lambda a: a.update(line_break=a["final_norm"][1:]), "calls for weights 'line_break'"),
        (lambda a: a.update(embedding=a["embedding"].astype(np.int8)), "holds int8, not floats"),
        (lambda a: a.update({"embedding.scales": a["final_norm"]}), "a row for each scale"),
        (lambda a: a.pop("extra.ngrams.weights"), "'weights' should hold"),
        (
            lambda a: a.update(
                {n: a[n][..., 1:].copy() for n in ("extra.ngrams.weights", "extra.ngrams.bias")}
            ),
            "do not fit",
        ),
    ],
)
def test_bad_weights_are_named(tmp_path, change, cause):
    path = copied("format-1/classifier", tmp_path)
    edit_tensors(path, change)
    with pytest.raises(ModelError) as refusal:
        amxsmall.load(path)
    assert str(path) in str(refusal.value) and cause in str(refusal.value)


def test_another_models_tokenizer_is_refused(tmp_path):
    path = copied("format-1/classifier", tmp_path)
    shutil.copy(tiny.FIXTURES / "format-1/multi-label" / folder.TOKENIZER, path)
    with pytest.raises(ModelError, match=r"tokenizer\.json.*330 tokens, not 222"):
        amxsmall.load(path)


@pytest.mark.parametrize("words", ["info {0}", "eval {0} {1} --label label", "run {0} {1} -o {0}.jsonl"])
def test_a_command_refuses_in_one_line(tmp_path, capsys, words):
    path = copied("format-1/classifier", tmp_path)
    edit(path, ["labels", "names", 0], "billing")
    assert main([word.format(path, tiny.TICKETS) for word in words.split()]) == 1
    assert "the label 'billing' is listed 2 times" in capsys.readouterr().err.splitlines()[-1]
