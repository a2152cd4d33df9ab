"""The tape and the backward pass, and the checks that stand between ops and kernels."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from amxsmall.autograd import RowGradient, Tensor, gradcheck, gradients, no_grad, op
from amxsmall.autograd.attention import decay_attention, window_attention
from amxsmall.autograd.experts import expert_mlp
from amxsmall.autograd.layers import dropout, embed, mix_neighbours, pool, reglu, rms_norm
from amxsmall.autograd.losses import binary_cross_entropy, cosine_distance, cross_entropy
from amxsmall.autograd.ops import exp
from amxsmall.autograd.sampled_softmax import sampled_softmax


def weight(*values):
    return Tensor(values, requires_grad=True)


def ones(*shape):
    return Tensor(np.ones(shape, np.float32), requires_grad=True)


@pytest.fixture
def no_collector():
    """Reference counts alone must free the graph."""
    gc.disable()
    yield
    gc.enable()


def test_a_graph_may_be_deeper_than_the_recursion_limit():
    x = y = weight(1)
    for _ in range(20_000):
        y = y + x
    assert gradients(y)[x] == 20_001


def test_a_shared_result_is_passed_on_once_and_whole():
    x = y = weight(1)
    for _ in range(60):  # Following each path would take 2**60 steps.
        y = y + y
    assert gradients(y)[x] == 2.0**60


def test_backward_adds_to_grad_and_weights_do_not_share_it():
    a, b = weight(1, 2), weight(3, 4)
    (a + b).sum().backward()
    a.grad *= 10
    (a * b).sum().backward()
    assert_array_equal([a.grad, b.grad], [[13, 14], [2, 3]])


def test_broadcasting_is_undone():
    row, column, scalar = ones(3), ones(2, 1), ones()
    found = gradients((row * column + scalar + np.zeros((4, 1, 1))).sum())
    for tensor, uses in (row, 8), (column, 12), (scalar, 24):
        assert_array_equal(found[tensor], np.full(tensor.shape, uses, np.float32), strict=True)


def test_arrays_and_numbers_work_on_the_left():
    x = weight(2, 4)
    y = np.ones((1, 1), np.float32) @ (1 - 8 / x + np.float32([3, 3]) * x).reshape(1, 2)
    assert_array_equal(y.data, [[3, 11]])
    assert_array_equal(gradients(y.sum())[x], [5, 3.5])


def test_a_strided_constant_reaches_a_kernel_as_its_values():
    view = np.arange(24, dtype=np.float32).reshape(4, 6)[::-1, ::2]
    assert_array_equal(rms_norm(view, ones(3)).data, rms_norm(view.copy(), ones(3)).data)


def test_only_float64_stays_wide():
    found = [
        Tensor(x).data.dtype for x in (1, 1.5, [1], np.arange(2), np.float16(1), np.ones(1), np.float64(1))
    ]
    assert found == [np.float32] * 5 + [np.float64] * 2


def test_backward_frees_the_activations_while_the_loss_lives(no_collector):
    hidden = exp(weight(1, 2))
    array, loss = weakref.ref(hidden.data), (hidden * hidden).sum()
    del hidden
    assert array() is not None
    loss.backward()
    assert array() is None
    with pytest.raises(RuntimeError, match="already run"):
        loss.backward()


def test_dropping_a_loss_frees_its_graph(no_collector):
    hidden = exp(weight(1, 2))
    array, loss = weakref.ref(hidden.data), hidden.sum()
    del hidden, loss
    assert array() is None


def test_no_grad_keeps_nothing(no_collector):
    with no_grad():
        hidden = exp(weight(1))
        array, loss = weakref.ref(hidden.data), hidden * 2
    del hidden
    assert array() is None
    with pytest.raises(ValueError, match="no_grad"):
        loss.backward()


def test_no_grad_is_for_one_thread_and_ends_with_its_block():
    x = weight(1)
    with pytest.raises(KeyError), no_grad(), ThreadPoolExecutor(1) as threads:
        assert threads.submit(exp, x).result().requires_grad
        with no_grad():
            pass
        assert not exp(x).requires_grad
        raise KeyError
    assert exp(x).requires_grad


def test_backward_needs_one_number():
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        weight(1, 2).backward()


def test_an_op_that_forgets_a_gradient_is_named():
    @op
    def forgetful(a, b):
        return a + b, lambda dy: (dy,)

    with pytest.raises(TypeError, match=r"forgetful.* argument 1"):
        forgetful(weight(1), weight(2)).backward()


@pytest.mark.parametrize("wrong", [lambda dx: 1.01 * dx, lambda dx: dx.T, lambda dx: dx * np.nan, np.tril])
def test_gradcheck_catches_a_wrong_gradient(wrong):
    @op
    def product(a, b):
        return a * b, lambda dy: (dy * b, wrong(dy * a))

    with pytest.raises(AssertionError, match="input 1"):
        gradcheck(product, *np.random.default_rng(0).standard_normal((2, 4, 4)))


def test_a_tables_gradient_names_only_the_rows_that_were_read():
    table = ones(1000, 2)
    found = gradients(embed(table, np.array([7, 3, 7])).sum() + embed(table, np.array([9, 3])).sum())[table]
    assert isinstance(found, RowGradient)
    assert_array_equal(found.rows_R, [3, 7, 9])
    assert_array_equal(found.values_RD[:, 0], [2, 2, 1])


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_table_may_be_both_looked_up_and_used_whole_in_any_order(order):
    table = ones(3, 1)
    uses = [embed(table, np.array([0, 2])), 10 * embed(table, np.array([2])), 100 * table]
    loss = sum(uses[use].sum() for use in order)
    assert_array_equal(gradients(loss)[table], [[101], [100], [111]])


FIRST, LAST = np.array([0]), np.array([-1])


@pytest.mark.parametrize(
    "read",
    [
        lambda: embed(ones(3, 2), LAST),
        lambda: sampled_softmax(ones(1, 2), ones(3, 2), LAST, np.ones(1), FIRST, np.zeros(1)),
        lambda: expert_mlp(ones(1, 2), ones(3, 3, 1, 2), ones(1, 1), LAST[None], FIRST),
    ],
)
def test_a_row_counted_from_the_end_never_reaches_the_optimiser(read):
    with pytest.raises(ValueError, match="rows 0 to 2, but a gradient names rows -1"):
        gradients(read().sum())


def test_dropout_drops_its_share_and_keeps_the_mean():
    y = dropout(ones(999, 101), 0.25, np.random.default_rng(0)).data
    assert_allclose([(y == 0).mean(), y.mean()], [0.25, 1], atol=0.01)


@pytest.mark.parametrize(
    "loss",
    [
        lambda x: cross_entropy(x, np.zeros(0, int)),
        lambda x: binary_cross_entropy(x, x.data),
        lambda x: cosine_distance(x, x.data),
        lambda x: (x @ ones(3, 2)).mean(),
    ],
)
def test_an_empty_batch_has_no_loss_and_no_gradient(loss):
    matrix = ones(4, 3)
    value = loss(np.ones((0, 4), np.float32) @ matrix)
    assert value.data == 0
    assert_array_equal(gradients(value)[matrix], np.zeros((4, 3)))


WHOLE = np.array([0, 4])


@pytest.mark.parametrize("bounds", [[], [0], [1, 4], [0, 5], [0, 3], [0, 3, 2, 4], [0, -1, 4]])
def test_bounds_that_would_lead_a_kernel_astray_are_refused(bounds):
    for call in (
        lambda edges: mix_neighbours(ones(4, 2), ones(2), ones(2), edges),
        lambda edges: window_attention(ones(4, 48), edges, heads=1, head_width=16, window=(1, 1)),
        lambda edges: decay_attention(ones(4, 49), edges, heads=1, bidirectional=True),
    ):
        with pytest.raises(ValueError, match="bounds"):
            call(np.array(bounds, np.int64))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ones(3) @ ones(3, 2), "matrices"),
        (lambda: ones(2, 4) @ ones(3, 2), "cannot multiply"),
        (lambda: pool(ones(2, 3), np.array([0, 2]), 2), "slot"),
        (lambda: pool(ones(2, 3), np.array([0, -1]), 2), "slot"),
        (lambda: expert_mlp(ones(1, 2), ones(3, 3, 1, 2), ones(1, 1), FIRST[None], LAST), "slot"),
        (lambda: RowGradient(np.array([3]), np.ones((1, 2)), (3, 2)), "rows 0 to 2"),
        (lambda: rms_norm(ones(2, 3), ones(4)), "gain"),
        (lambda: reglu(ones(2, 3)), "even"),
        (lambda: mix_neighbours(ones(4, 2), ones(2), ones(3), WHOLE), "shares"),
        (lambda: dropout(ones(2), 1.0, np.random.default_rng(0)), "share"),
        (lambda: cosine_distance(ones(2, 3), np.ones((1, 3))), "targets"),
        (lambda: window_attention(ones(4, 50), WHOLE, heads=1, head_width=16, window=(1, 1)), "columns"),
        (lambda: window_attention(ones(4, 24), WHOLE, heads=1, head_width=8, window=(1, 1)), "multiple"),
        (lambda: window_attention(ones(4, 48), WHOLE, heads=1, head_width=16, window=(-1, 1)), "window"),
        (lambda: decay_attention(ones(4, 48), WHOLE, heads=1, bidirectional=True), "columns"),
    ],
)
def test_shapes_that_would_lead_a_kernel_astray_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
