"""Every kernel in the table, other than the products, against its NumPy reference."""

from dataclasses import fields

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from amxsmall.errors import UsageError
from amxsmall.kernels import backend
from amxsmall.kernels.adamw import AdamStep
from amxsmall.kernels.attention_int16 import WIDEST_WINDOW
from amxsmall.kernels.drawing import Filters
from amxsmall.kernels.rotary import rope_table
from amxsmall.kernels.scan import LONGEST_CHUNK
from amxsmall.kernels.tile import BLOCK


def arguments_by_kernel(rng, lengths, D, E, G, H, window):
    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    bounds = np.cumsum([0, *lengths])
    T, flag = bounds[-1], bool(rng.integers(2))
    table = rope_table(max(lengths, default=0), E, np.dtype(np.float32))
    attention = (normal(T, (H + 2 * G) * E), table, bounds, H, window)
    scan = (normal(T, 3 * H * E + H) / 4, -np.exp(2 * normal(T, H) - 2), bounds, flag)
    rows = rng.permutation(T + 2)[:T]
    step = AdamStep(0.1, 0.9, 0.95, 0.5, int(rng.integers(1, 9)))
    W, slot_T = window[0] + 1, rng.integers(0, 3, T)
    cached = (normal(3, G, 2, W, E), attention[0], rope_table(2 * W, E, table.dtype), slot_T, rows)
    filters = Filters(rng.choice([0.3, 2]), rng.choice([1, 9, 999]), rng.choice([0.7, 1]), 0.05 * flag)
    return {
        "rms_norm": (normal(T, D), normal(D)),
        "rms_norm_backward": (normal(T, D), normal(T, D), normal(D), rng.random(T, np.float32)),
        "reglu": (normal(T, 2 * D),),
        "reglu_backward": (normal(T, D), normal(T, 2 * D)),
        "softmax": (30 * normal(T, D) - 100,),
        "attend": attention,
        "attend_int16": attention,
        "attend_backward": (normal(T, H * E), *attention),
        "scan": scan,
        "scan_backward": (normal(T, H * E), *scan),
        "fill_cache": cached,
        "attend_cached": cached,
        "advance_state": (normal(3, H, E, E), *scan[:2], slot_T),
        "draw": (normal(T, 9 * D).round(1), -normal(9 * D).round(), rng.random(T), filters),
        "multiply_transposed": (normal(2 * T, 4 * D - 3), normal(2 * T, window[0])),
        "multiply_int8": (normal(T, D), normal(D, window[0])),
        "sum_of_squares": (normal(T, D),),
        "dropout": (normal(T), rng.integers(0, 256, T, np.uint8), 3 * D),
        "cosines": (normal(T, D), normal(T, D)),
        "cosines_backward": (0.3, 9 + normal(T, D), normal(T, D)),
        "sum_by_slot": (normal(T, D), rng.integers(0, 5, T), 5),
        "mix_neighbours": (normal(T, D), normal(D), normal(D), bounds),
        "lagged_products": (normal(T, D), normal(T, D), bounds),
        "adamw": (
            normal(T + 2, D),
            normal(T + 2, D),
            normal(T + 2, D) ** 2,
            rows,
            normal(T, D),
            rng.random(T),
            step,
        ),
    }


def results_and_arguments(kernel, arguments):
    """The arguments too, to see what a kernel changed in place."""
    copies = [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
    results = kernel(*copies)
    results = np.array(results) if isinstance(results, float) else results
    results = results if isinstance(results, tuple) else (results,)
    return [x for x in (*results, *copies) if isinstance(x, np.ndarray)]


@pytest.mark.parametrize("name", [field.name for field in fields(backend.Backend) if callable(field.default)])
@given(
    seed=st.integers(0, 2**32 - 1),
    lengths=st.lists(st.integers(0, LONGEST_CHUNK + BLOCK + 2), max_size=4),
    D=st.integers(1, 70),
    E=st.sampled_from([BLOCK, 2 * BLOCK, 3 * BLOCK]),
    heads=st.sampled_from([(1, 1), (1, 2), (2, 2), (2, 4)]),
    window=st.tuples(st.integers(0, 40), st.integers(0, 20)),
)
def test_kernel_matches_its_reference(name, seed, lengths, D, E, heads, window):
    arguments = arguments_by_kernel(np.random.default_rng(seed), lengths, D, E, *heads, window)[name]
    fast, reference = getattr(backend.NUMBA, name), getattr(backend.NUMPY, name)
    assert fast is not reference
    found, expected = results_and_arguments(fast, arguments), results_and_arguments(reference, arguments)
    tolerance = 2e-3 if name == "attend_int16" else 2e-5
    for one, other in zip(found, expected, strict=True):
        assert_allclose(
            one, other, rtol=1e-4, atol=tolerance * max(1, np.abs(other).max(initial=0)), strict=True
        )


def attention_arguments(qkv, window, heads=2):
    return (
        qkv,
        rope_table(len(qkv), qkv.shape[1] // 3 // heads, qkv.dtype),
        np.array([0, len(qkv)]),
        heads,
        window,
    )


@pytest.mark.parametrize("reach", [0, 64, WIDEST_WINDOW // 2 - 1, WIDEST_WINDOW])
@pytest.mark.parametrize(("query", "value"), [(0, 1), (0, -1e9), (0, 0), (1, 1e-9), (-1e4, 1)])
def test_int16_attention_does_not_overflow_when_every_number_is_at_its_peak(reach, query, value):
    qkv = np.tile(np.repeat(np.float32([query, 1, value]), 64), (2 * WIDEST_WINDOW, 1))
    found = backend.NUMBA.attend_int16(*attention_arguments(qkv, (reach, reach)))
    assert_allclose(found, value, rtol=5e-3)


@given(seed=st.integers(0, 2**32 - 1), window=st.tuples(st.integers(0, 20), st.integers(0, 20)))
def test_int16_attention_is_unmoved_by_a_token_that_it_cannot_see(seed, window):
    rng, (behind, beyond) = np.random.default_rng(seed), window
    qkv, loud = rng.standard_normal((70, 192), np.float32), rng.integers(70)
    before = backend.NUMBA.attend_int16(*attention_arguments(qkv, window))
    qkv[loud] *= 1e6
    after = backend.NUMBA.attend_int16(*attention_arguments(qkv, window))
    blind = (np.arange(70) < loud - beyond) | (np.arange(70) > loud + behind)
    assert_array_equal(after[blind], before[blind])
    assert not np.array_equal(after[loud], before[loud])


def test_the_exponential_is_accurate_and_passes_nan_on():
    x = np.linspace(-49, 0, 4001, dtype=np.float32)
    p = backend.NUMBA.softmax(x[None])[0][0]
    assert_allclose(p / p[-1], np.exp(x.astype(np.float64)), rtol=6e-7)
    assert np.isnan(backend.NUMBA.softmax(np.array([[0, np.nan, 1]], np.float32))[1]).all()


def test_a_backend_can_be_forced_and_is_restored():
    before = backend.current()
    with backend.using("numpy"):
        assert backend.current() is backend.NUMPY
    assert backend.current() is before
    with pytest.raises(UsageError, match="'cuda' cannot run here"), backend.using("cuda"):
        pass
