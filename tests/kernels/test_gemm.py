import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from amxsmall.kernels import backend, gemm_transposed
from amxsmall.kernels.gemm import BLOCK_DEPTH, BLOCK_ROWS
from amxsmall.kernels.gemm_int8_training import GRADIENT_TOKENS
from amxsmall.kernels.quantise import quantise_weights, round_to_bf16
from amxsmall.kernels.target import TILE_COLUMNS

shapes = st.tuples(
    st.integers(0, 14) | st.integers(BLOCK_ROWS - 1, BLOCK_ROWS + 8),
    st.integers(0, 70) | st.integers(BLOCK_DEPTH - 1, BLOCK_DEPTH + 9),
    st.integers(0, 2 * TILE_COLUMNS + 1),
)
seeds = st.integers(0, 2**32 - 1)
layouts = st.sampled_from(["rows", "columns", "strided"])


@pytest.fixture(params=backend.available(), scope="module")
def table(request):
    return backend.available()[request.param]


def laid_out(matrix, layout):
    if layout == "strided":
        return np.repeat(matrix, 2, axis=1)[:, ::2]
    return np.asfortranarray(matrix) if layout == "columns" else matrix


def operands(shape, seed):
    (M, K, N), rng = shape, np.random.default_rng(seed)
    return rng.standard_normal((M, K), np.float32), rng.standard_normal((K, N), np.float32)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@given(shape=shapes, seed=seeds, a_layout=layouts, b_layout=layouts)
@example(shape=(2 * BLOCK_ROWS + 1, 2 * BLOCK_DEPTH + 2, 9), seed=0, a_layout="rows", b_layout="rows")
def test_small_integers_multiply_exactly_in_every_layout(table, precision, shape, seed, a_layout, b_layout):
    a, b = (np.rint(3 * x) for x in operands(shape, seed))
    product = table.pack(laid_out(b, b_layout), precision).multiply(laid_out(a, a_layout))
    assert_array_equal(product, a @ b, strict=True)


def around_multiples_of(block):
    return st.builds(lambda blocks, more: blocks * block + more, st.integers(1, 2), st.integers(-1, 9))


@given(
    M=around_multiples_of(gemm_transposed.BLOCK_ROWS),
    T=around_multiples_of(gemm_transposed.BLOCK_TOKENS),
    N=around_multiples_of(TILE_COLUMNS),
    seed=seeds,
)
def test_a_weights_gradient_is_exact_across_its_blocks(M, T, N, seed):
    a, b = (np.rint(3 * x) for x in operands((M, T, N), seed))
    assert_array_equal(backend.NUMBA.multiply(np.asfortranarray(a), b, "fp32"), a @ b, strict=True)


@given(shape=shapes, seed=seeds)
def test_bf16_rounds_both_operands(table, shape, seed):
    a, b = operands(shape, seed)
    assert_allclose(table.pack(b, "bf16").multiply(a), round_to_bf16(a) @ round_to_bf16(b), atol=2e-4)


@given(shape=shapes, seed=seeds, layout=layouts)
def test_int8_equals_its_reference_bit_for_bit(table, shape, seed, layout):
    a, b = (laid_out(x, layout) for x in operands(shape, seed))
    assert_array_equal(
        table.pack(b, "int8").multiply(a), backend.NUMPY.pack(b, "int8").multiply(a), strict=True
    )


def test_int8_is_within_two_percent_of_float(table):
    a, b = operands((50, 256, 64), 0)
    assert np.std(table.pack(b, "int8").multiply(a) - a @ b) < 0.02 * np.std(a @ b)


@given(shape=shapes, seed=seeds, a_layout=layouts, b_layout=layouts)
@example(shape=(9, 2 * GRADIENT_TOKENS + 1, 70), seed=0, a_layout="columns", b_layout="rows")
def test_trainings_int8_equals_its_reference_and_is_close_to_float(shape, seed, a_layout, b_layout):
    a, b = map(laid_out, operands(shape, seed), (a_layout, b_layout))
    found = backend.NUMBA.multiply(a, b, "int8")
    assert_array_equal(found, backend.NUMPY.multiply(a, b, "int8"), strict=True)
    assert np.linalg.norm(found - a @ b) <= 0.03 * np.linalg.norm(np.abs(a) @ np.abs(b))


def test_a_loud_token_coarsens_only_its_own_piece_of_an_int8_gradient():
    x, dy = operands((8, 2 * GRADIENT_TOKENS, 8), 0)
    x[:, :GRADIENT_TOKENS], dy[0] = 0, 1e6
    assert np.std(backend.NUMBA.multiply(np.asfortranarray(x), dy, "int8") - x @ dy) < 0.02 * np.std(x @ dy)


def largest_partial_sum(b):
    fours = quantise_weights(b).codes_KN.astype(int).reshape(-1, 2, 2, 2, b.shape[1])
    return 255 * np.maximum([fours, -fours], 0).sum(axis=(2, 4)).max()


@given(weights=st.lists(st.sampled_from([-1.0, -0.503, 0.0, 0.251, 0.5, 1.0]), min_size=8, max_size=24))
@example(weights=[1.0] * 8)
@example(weights=[-1.0] * 8)
def test_int8_never_saturates(table, weights):
    b = np.array(weights, np.float32)[:, None]
    worst = np.vstack([np.sign(b.T), -np.sign(b.T), np.ones_like(b.T)])
    assert_array_equal(table.pack(b, "int8").multiply(worst), backend.NUMPY.pack(b, "int8").multiply(worst))
    assert largest_partial_sum(b) < 2**15


def test_four_weights_that_all_round_up_still_fit():
    rng, b = np.random.default_rng(0), np.zeros((8, 4000), np.float32)
    # Each is a half over a whole number. Scaling leaves it a hair above or below the tie.
    b[[0, 1, 4, 5]] = (rng.integers(30, 33, (4, 4000)) + 0.5) * rng.standard_normal(4000)
    assert largest_partial_sum(b) < 2**15


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
@given(shape=shapes, seed=seeds)
def test_a_row_does_not_depend_on_the_others(table, precision, shape, seed):
    a, b = operands(shape, seed)
    packed = table.pack(b, precision)
    assert_array_equal(packed.multiply(a[len(a) // 3 :]), packed.multiply(a)[len(a) // 3 :])


@given(shape=shapes, seed=seeds, size=st.sampled_from([0, 1e-38, 1, 1e30]))
def test_int8_equals_its_reference_for_activations_of_any_size(shape, seed, size):
    a, b = operands(shape, seed)
    a *= np.float32(size)
    assert_array_equal(
        backend.NUMBA.multiply(a, b, "int8"), backend.NUMPY.multiply(a, b, "int8"), strict=True
    )


def test_bf16_rounds_ties_to_even_and_keeps_special_values():
    x = np.array([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20, 1e-40, np.inf, np.nan], np.float32)
    assert_array_equal(round_to_bf16(x), [1, 1 + 2**-6, 1 + 2**-7, 0, np.inf, np.nan])


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
def test_mismatched_shapes_are_refused(table, precision):
    with pytest.raises(ValueError, match=r"shape|mismatch"):
        table.pack(np.ones((16, 4), np.float32), precision).multiply(np.ones((2, 32), np.float32))


@given(
    shape=shapes,
    seed=seeds,
    normed=st.booleans(),
    halves=st.sampled_from([0, 3, 2 * TILE_COLUMNS]),
    adds=st.booleans(),
)
def test_fused_int8_steps_give_the_bits_of_separate_ones(shape, seed, normed, halves, adds):
    kernels, (M, K, N) = backend.NUMBA, shape
    a, b = operands((M, K + 1, 2 * halves or N), seed)
    gain, onto = operands((1, K + 1, 0), seed + 1)[0][0], operands((M, halves or N, 0), seed + 2)[0]
    expected = backend.NUMPY.pack(b, "int8").multiply(kernels.rms_norm(a, gain)[0] if normed else a)
    expected = kernels.reglu(expected) if halves else expected
    found = kernels.pack(b, "int8").multiply(a, gain if normed else None, halves > 0, onto if adds else None)
    assert_array_equal(found, expected + onto if adds else expected, strict=True)


@given(shape=shapes, seed=seeds, hidden=st.sampled_from([3, 64, 192]))
def test_a_fused_int8_mlp_gives_the_bits_of_its_two_products(shape, seed, hidden):
    M, K = shape[0], shape[1] + 1
    (x, first), (gain, second) = operands((M, K, 2 * hidden), seed), operands((K, hidden, K), seed + 1)
    first, second, gain = backend.NUMBA.pack(first, "int8"), backend.NUMBA.pack(second, "int8"), gain[:, 0]
    expected = x + second.multiply(first.multiply(x, gain, gated=True))
    assert_array_equal(first.add_mlp(x, gain, second), expected, strict=True)
