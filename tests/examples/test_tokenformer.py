import ast
import math
import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from amxsmall.autograd import Tensor, gradcheck, gradients, no_grad
from amxsmall.model import Network, load
from examples import tokenformer
from examples.tokenformer import FIRST_TOKENS, Adapted, assemble, grown, new_adapter, new_head, pattention
from tests.tiny import seeds

CHAPTER = Path(__file__).parents[2] / "docs/guide/9-extending.md"
ROWS, MORE = np.arange(16), 8


@pytest.fixture(scope="module")
def task():
    return tokenformer.tickets()


@pytest.fixture(scope="module")
def trained(task):
    """A head and an adapter."""
    rng, config = np.random.default_rng(0), task.base.config
    head, adapter = new_head(config, task.label_N.max() + 1), new_adapter(config, rng)
    task.learn(assemble(Adapted, task.base, head | adapter), ROWS, 8, rng)
    return head, adapter


@pytest.fixture
def larger(task, trained):
    head, adapter = trained
    return {"head": head["head"].copy()} | grown(adapter, task.base.config, MORE, np.random.default_rng(1))


def logits(task, learnt, kind=Adapted):
    with no_grad():
        return task.logits(assemble(kind, task.base, learnt), ROWS).data


def new_gradients(task, learnt, part):
    """The largest gradient of each new key, or of each new value, in every layer."""
    network = assemble(Adapted, task.base, learnt)
    found = gradients((task.logits(network, ROWS) ** 2).mean())
    weights = [network.weights[f"{layer}.{part}"] for layer in task.base.config.layer_kinds]
    return np.array([np.abs(found[weight][FIRST_TOKENS:]).max(axis=1) for weight in weights])


@given(st.integers(1, 6), st.integers(1, 9), st.integers(0, 3), seeds)
def test_pattention_has_the_right_gradient_at_zero_keys_too(T, P, zeros, seed):
    x_TD, keys_PD, values_PD = map(
        np.random.default_rng(seed).standard_normal, [(T, 5), *[(P + 1 + zeros, 5)] * 2]
    )
    keys_PD[:zeros] = 0
    gradcheck(pattention, x_TD, keys_PD, values_PD)


def test_the_weights_of_attention_are_the_gelu_of_scores_brought_to_one_length():
    z = tokenformer.SCALE * np.array([0.6, -0.8, 0])
    expected = [x * (1 + math.erf(x / math.sqrt(2))) / 2 for x in z]
    found = tokenformer.normalised_gelu(Tensor([[30, -40, 0], [0, 0, 0]])).data
    assert_allclose(found, [expected, [0, 0, 0]], atol=1e-6)


def test_a_new_adapter_changes_nothing_and_a_trained_one_does(task, trained):
    (head, adapter), new = trained, new_adapter(task.base.config, np.random.default_rng(0))
    alone = logits(task, head, Network)
    assert_array_equal(logits(task, head | new), alone)
    assert np.abs(logits(task, head | adapter) - alone).max() > 0.01


def test_training_leaves_base_untouched(task, trained):
    for name, array in load("base").weights.items():
        assert_array_equal(task.base.weights[name], array)


@pytest.mark.parametrize("more", [1, 16, 50])
def test_growth_leaves_the_output_unchanged(task, trained, more):
    head, adapter = trained
    larger = grown(adapter, task.base.config, more, np.random.default_rng(1))
    assert {len(array) for array in larger.values()} == {FIRST_TOKENS + more}
    assert_allclose(logits(task, head | larger), logits(task, head | adapter), atol=1e-5)


def test_a_scale_that_followed_the_count_would_change_the_output(task, larger, monkeypatch):
    before = logits(task, larger)
    monkeypatch.setattr(tokenformer, "SCALE", math.sqrt(FIRST_TOKENS + MORE))
    assert np.abs(logits(task, larger) - before).max() > 0.01


def test_new_keys_learn_at_once_and_then_new_values_do(task, larger):
    assert new_gradients(task, larger, "keys").all()
    assert not new_gradients(task, larger, "values").any()
    task.learn(assemble(Adapted, task.base, larger), ROWS, 3, np.random.default_rng(0))
    assert new_gradients(task, larger, "values").all()
    without = {name: array if name == "head" else array[:FIRST_TOKENS] for name, array in larger.items()}
    assert np.abs(logits(task, larger) - logits(task, without)).max() > 1e-3


def test_new_tokens_whose_values_were_zero_too_would_never_learn(task, larger):
    for layer in task.base.config.layer_kinds:
        larger[f"{layer}.values"][FIRST_TOKENS:] = 0
    assert not new_gradients(task, larger, "keys").any()
    assert not new_gradients(task, larger, "values").any()


def test_the_adapter_runs_beside_a_base_packed_in_int8(task, trained):
    head, adapter = trained
    packed = Adapted.for_inference(task.base.config, task.base.weights | head | adapter, "int8")
    exact = logits(task, head | adapter)
    effect = np.abs(exact - logits(task, head, Network)).mean()
    assert np.abs(task.logits(packed, ROWS).data - exact).mean() < 0.2 * effect


def test_the_script_prints_every_stage(monkeypatch, capsys):
    monkeypatch.setattr(tokenformer, "STEPS", 3)
    tokenformer.main()
    scores = [line.split()[-5:] for line in capsys.readouterr().out.splitlines()[1:-1]]
    head, adapted, larger, last = scores
    assert head != adapted == larger != last


def test_the_script_imports_only_public_names():
    nodes = list(ast.walk(ast.parse(Path(tokenformer.__file__).read_text(encoding="utf-8"))))
    ours = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("amxsmall")]
    assert {node.module for node in ours} == {"amxsmall.autograd", "amxsmall.model", "amxsmall.training"}
    for node in ours:
        assert {alias.name for alias in node.names} <= set(import_module(node.module).__all__)


@pytest.mark.parametrize("package", ["amxsmall.autograd", "amxsmall.model", "amxsmall.training"])
def test_the_chapter_lists_the_public_names(package):
    table = CHAPTER.read_text(encoding="utf-8").split(f"| `{package}` |")[1].split("\n\n")[0]
    listed = re.findall(r"^\| \[`(\w+)", table, re.M)
    assert sorted(listed) == sorted(import_module(package).__all__)
    assert all(callable(getattr(import_module(package), name)) for name in listed)
