"""Every op's backward against finite differences, and its float32 kernels against its float64 references."""

import inspect
from importlib import import_module
from pkgutil import iter_modules

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from numpy.testing import assert_allclose
from scipy.special import softmax

from amxsmall import autograd
from amxsmall.autograd import Tensor, attention, gradcheck, gradients, layers, losses, ops, tensor
from amxsmall.autograd.experts import expert_mlp
from amxsmall.autograd.sampled_softmax import sampled_softmax
from amxsmall.kernels import backend

seeds = st.integers(0, 2**32 - 1)


def cases(rng, lengths, D, shapes):
    """For each op: a function of Tensors, then its inputs."""

    def normal(*shape):
        return rng.standard_normal(shape)

    def nonzero(*shape):
        """Away from the kinks and poles at zero, where a difference measures nothing."""
        return rng.uniform(0.5, 2, shape) * rng.choice([-1, 1], shape)

    bounds = np.cumsum([0, *lengths])
    T, (one, other), flag, seed = bounds[-1], shapes, bool(rng.integers(2)), rng.integers(99)
    H, G = [(1, 1), (2, 1), (2, 2)][rng.integers(3)]
    slot_T, class_T, weight_T = rng.integers(0, 4, T), rng.integers(0, D, T), rng.random(T)
    target_TD, window = rng.random((T, D)), tuple(rng.integers(0, 20, 2).tolist())
    axis, order = [None, 0, -1, (0, 2)][rng.integers(4)], rng.permutation(3) - 3 * flag
    key = [slot_T, np.s_[1:, ::2], (slot_T, class_T), np.arange(4) > 1, np.s_[..., None, 0]][rng.integers(5)]
    left, right = [((T,), ()), ((*one, T), other)][flag]
    chosen_BK, negatives = np.array([[0, 1], [0, 2], [1, 2], [0, 1]]), (np.array([0, 2, 4]), normal(3))
    return {
        "add": (tensor.add, normal(*one), normal(*other)),
        "subtract": (tensor.subtract, normal(*one), normal(*other)),
        "multiply": (tensor.multiply, normal(*one), normal(*other)),
        "divide": (tensor.divide, normal(*one), nonzero(*other)),
        "negative": (tensor.negative, normal(*one)),
        "power": (lambda x: x ** (D % 5 - 1), nonzero(*one)),
        "exp": (ops.exp, normal(*one)),
        "log": (ops.log, abs(nonzero(*one))),
        "tanh": (ops.tanh, normal(*one)),
        "sigmoid": (ops.sigmoid, normal(*one)),
        "relu": (ops.relu, nonzero(*one)),
        "softmax": (ops.softmax, normal(*one, D)),
        "matmul": (tensor.matmul, normal(*left, D), normal(*right, D, 3)),
        "total": (lambda x: x.sum(axis, flag) + x.mean(axis, flag), normal(2, T, D)),
        "reshape": (lambda x: x.reshape(D, T), normal(T, D)),
        "transpose": (lambda x: x.transpose(*order).transpose(), normal(2, T, D)),
        "index": (lambda x: x[key], normal(4, D)),
        "concatenate": (lambda a, b: ops.concatenate(a, b, a, axis=-1), normal(T, D), normal(T, 2)),
        "embed": (lambda x: layers.embed(x, slot_T) * layers.embed(x, 3 - slot_T) + x[0], normal(6, D)),
        "pool": (lambda x: layers.pool(x, slot_T, 5), normal(T, D)),
        "rms_norm": (layers.rms_norm, nonzero(T, D), normal(D)),
        "reglu": (layers.reglu, nonzero(T, 2 * D)),
        "mix_neighbours": (lambda *x: layers.mix_neighbours(*x, bounds), normal(T, D), normal(D), normal(D)),
        "dropout": (lambda x: layers.dropout(x, 0.3, np.random.default_rng(seed)), normal(T, D)),
        "cross_entropy": (
            lambda x: losses.cross_entropy(x, class_T, weight_T if flag else None, smoothing=D % 3 / 10),
            normal(T, D),
        ),
        "soft_cross_entropy": (
            lambda x: losses.soft_cross_entropy(x, softmax(target_TD, axis=1), weight_T),
            normal(T, D),
        ),
        "binary_cross_entropy": (lambda x: losses.binary_cross_entropy(x, target_TD), normal(T, D)),
        "cosine_distance": (lambda x: losses.cosine_distance(x, target_TD), nonzero(T, D)),
        "sampled_softmax": (
            lambda *x: sampled_softmax(*x, slot_T, weight_T, *negatives, avoid_N=weight_T < 0.3),
            normal(T, D),
            normal(6, D),
        ),
        "expert_mlp": (
            lambda *x: expert_mlp(*x, chosen_BK, slot_T),
            normal(T, D),
            normal(4, 3, 2, D),
            normal(4, 2),
        ),
        "window_attention": (
            lambda x: attention.window_attention(x, bounds, heads=H, head_width=16, window=window),
            normal(T, (H + 2 * G) * 16),
        ),
        "decay_attention": (
            lambda x: attention.decay_attention(x, bounds, heads=H, bidirectional=flag),
            normal(T, 3 * H * 16 + H),
        ),
    }


OPS = sorted(
    {
        name
        for module in iter_modules(autograd.__path__, "amxsmall.autograd.")
        for name, value in vars(import_module(module.name)).items()
        if inspect.isfunction(value) and value.__code__.co_qualname == "op.<locals>.apply"
    }
)
drawn_cases = st.builds(
    cases,
    seeds.map(np.random.default_rng),
    st.lists(st.integers(0, 20) | st.just(70), max_size=3),
    st.integers(1, 35),
    mutually_broadcastable_shapes(num_shapes=2, max_dims=2, max_side=3).map(lambda drawn: drawn.input_shapes),
)


def test_every_op_has_a_case():
    assert sorted(cases(np.random.default_rng(0), [1], 1, ((), ()))) == OPS


@pytest.mark.parametrize("name", OPS)
@given(drawn=drawn_cases, seed=seeds)
def test_backward_agrees_with_finite_differences(name, drawn, seed):
    gradcheck(*drawn[name], seed=seed)


def output_and_gradients(function, inputs, dtype):
    tensors = [Tensor(np.array(x, dtype), requires_grad=True) for x in inputs]
    output = function(*tensors)
    mixture = np.random.default_rng(0).standard_normal(output.shape).astype(dtype)
    found = gradients((output * mixture).sum())
    for given_tensor, x in zip(tensors, inputs, strict=True):
        assert np.array_equal(given_tensor.data, np.array(x, dtype)), "an input was changed"
    return [output.data, *(np.asarray(found[x]) for x in tensors)]


@pytest.mark.parametrize("name", OPS)
@given(drawn=drawn_cases)
def test_float32_stays_float32_and_agrees_with_float64(name, drawn):
    function, *inputs = drawn[name]
    with backend.using("numba"):
        singles, doubles = (output_and_gradients(function, inputs, x) for x in (np.float32, np.float64))
    for single, double in zip(singles, doubles, strict=True):
        assert (single.dtype, single.shape) == (np.float32, double.shape)
        assert_allclose(single, double, atol=1e-4 * max(1, np.abs(double).max(initial=0)))
