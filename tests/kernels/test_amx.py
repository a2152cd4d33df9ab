"""The shipped machine code of the AMX library, on real or emulated tiles."""

import ctypes
import mmap
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from amxsmall.kernels import amx
from tests.kernels.amx_tiles import working_tiles

sizes = st.sampled_from([0, 1, 7, 15, 16, 17, 31, 32, 33, 60, 64, 65, 130])


@pytest.fixture(scope="module", autouse=True)
def emulator():
    with working_tiles() as emulator:
        yield emulator


def fenced(array):
    """A copy that ends where an unreadable page begins, so that any overrun kills the test."""
    size = array.nbytes + -array.nbytes % mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    copy = pages[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def small_integers(rng, *shape):
    """These add exactly in any order, so no tolerance can hide a lost term."""
    return fenced(rng.integers(-8, 9, shape).astype(np.float32))


def bf16_product(a_MK, b_KN):
    out_MN = np.full((len(a_MK), b_KN.shape[1]), np.nan, np.float32)
    amx.matmul_bf16(a_MK, amx.pack_bf16(b_KN), out_MN)
    return out_MN


def test_detection_passes():
    assert amx.status() == (True, "usable")


@given(M=sizes, K=sizes, N=sizes, turn_a=st.booleans(), turn_b=st.booleans())
@example(M=290, K=1060, N=40, turn_a=True, turn_b=False)  # Blocks of rows and of K.
@example(M=260, K=1030, N=33, turn_a=False, turn_b=True)
@example(M=33, K=1024, N=300, turn_a=False, turn_b=False)  # Blocks of columns.
@example(M=40, K=0, N=40, turn_a=False, turn_b=False)
def test_bf16_matches_numpy(M, K, N, turn_a, turn_b):
    rng = np.random.default_rng(0)
    a_MK = small_integers(rng, K, M).T if turn_a else small_integers(rng, M, K)
    b_KN = small_integers(rng, N, K).T if turn_b else small_integers(rng, K, N)
    out_MN = small_integers(rng, M, N)
    expected_MN = a_MK @ b_KN
    amx.matmul_bf16(a_MK, fenced(amx.pack_bf16(b_KN)), out_MN)
    assert_array_equal(out_MN, expected_MN)


@pytest.mark.parametrize("cut", [np.s_[3:40, 5:42], np.s_[::2, ::2], np.s_[::-1], np.s_[:, ::-1]])
def test_bf16_takes_any_view(cut):
    view = small_integers(np.random.default_rng(0), 50, 50)[cut]
    assert_array_equal(bf16_product(view, view.T), view @ view.T)
    assert_array_equal(bf16_product(view.T, view), view.T @ view)


@pytest.mark.parametrize(
    ("given_bits", "rounded"),
    [
        (0x3F807FFF, 1.0),
        (0x3F808000, 1.0),  # A tie goes down to even,
        (0x3F818000, 1 + 2**-6),  # or up to even.
        (0xBF808001, -1 - 2**-7),
        (0x7F7FFFFF, np.inf),
        (0xFF800000, -np.inf),
        (0x7F800001, np.nan),
        (0x7FFFFFFF, np.nan),
        (0x00400000, 0.0),  # Tiles read a denormal as zero.
    ],
)
def test_both_operands_round_to_nearest_even(given_bits, rounded):
    value, one = np.array([[given_bits]], np.uint32).view(np.float32), np.ones((1, 1), np.float32)
    assert_array_equal(bf16_product(value, one), rounded)
    assert_array_equal(bf16_product(one, value), rounded)


def test_a_row_does_not_depend_on_the_others():
    rng = np.random.default_rng(0)
    a_MK, b_KN = rng.standard_normal((70, 1050), np.float32), rng.standard_normal((1050, 40), np.float32)
    a_MK[1::2] = np.nan
    together_MN = bf16_product(a_MK, b_KN)
    assert np.isfinite(together_MN[::2]).all()
    assert_array_equal(bf16_product(np.asfortranarray(a_MK), b_KN), together_MN)
    for m in 0, 16, 68:
        assert_array_equal(bf16_product(a_MK[m : m + 1], b_KN)[0], together_MN[m])


@given(M=sizes, K=sizes, N=sizes, padding=st.integers(0, 7))
@example(M=290, K=64, N=40, padding=7)  # Blocks of rows; padding past the panels.
@example(M=3, K=2100, N=300, padding=4)  # Blocks of columns.
@example(M=3, K=0, N=3, padding=7)
def test_int8_matches_numpy(M, K, N, padding):
    rng = np.random.default_rng(0)
    codes_MK = fenced(rng.integers(0, 256, (M, K + padding), np.uint8))
    weights_KN = rng.integers(-128, 128, (K, N), np.int8)
    row_scale_M, column_scale_N = fenced(rng.random(M, np.float32)), fenced(rng.random(N, np.float32))
    offset_N = fenced(128 * weights_KN.sum(axis=0, dtype=np.int32))
    out_MN = small_integers(rng, M, N)
    sums_MN = codes_MK[:, :K].astype(np.int32) @ weights_KN - offset_N
    expected_MN = sums_MN.astype(np.float32) * row_scale_M[:, None] * column_scale_N
    panels = fenced(amx.pack_int8(weights_KN))
    amx.matmul_int8(codes_MK, row_scale_M, panels, column_scale_N, offset_N, out_MN)
    assert_array_equal(out_MN, expected_MN)


def test_int8_does_not_saturate():
    K, ones = 4096, np.ones(2, np.float32)
    panels = amx.pack_int8(np.tile(np.array([127, -128], np.int8), (K, 1)))
    out = np.empty((2, 2), np.float32)
    amx.matmul_int8(np.full((2, K), 255, np.uint8), ones, panels, ones, np.zeros(2, np.int32), out)
    assert_array_equal(out[0], [255 * 127 * K, 255 * -128 * K])


def test_threads_do_not_disturb_each_other():
    rng = np.random.default_rng(0)
    pairs = [(small_integers(rng, 70, 300), small_integers(rng, 300, 70)) for _ in range(16)]
    with ThreadPoolExecutor(4) as pool:
        for (a, b), out in zip(pairs, pool.map(lambda pair: bf16_product(*pair), pairs), strict=True):
            assert_array_equal(out, a @ b)


def test_panels_are_aligned_and_survive_pickling():
    b = small_integers(np.random.default_rng(0), 40, 40)
    panels, out = amx.pack_bf16(b), np.empty_like(b)
    assert panels.ctypes.data % 64 == 0
    amx.matmul_bf16(b, pickle.loads(pickle.dumps(panels)), out)
    assert_array_equal(out, b @ b)


def test_a_block_takes_four_products_a_step_and_releases_the_tiles(emulator):
    if emulator is None:
        pytest.skip("only the emulator counts instructions")
    panels = amx.pack_bf16(np.ones((96, 32), np.float32))
    before = emulator.emulated_products()
    amx.matmul_bf16(np.ones((32, 96), np.float32), panels, np.empty((32, 32), np.float32))
    assert emulator.emulated_products() - before == 3 * 4
    assert not emulator.tiles_are_configured()


def test_arrays_that_do_not_fit_never_reach_the_library():
    a, out = np.ones((4, 40), np.float32), np.empty((4, 4), np.float32)
    panels, int8_panels = amx.pack_bf16(a.T), amx.pack_int8(np.ones((40, 4), np.int8))
    for arguments in [
        (a.astype(np.float64), panels, out),
        (a[:, :8], panels, out),
        (a, int8_panels, out),
        (a, panels, out[:3]),
        (a, panels, out.T),
        (a, panels, np.empty((4, 40), np.float32)),
        (a, panels, np.frombuffer(out.tobytes(), np.float32).reshape(4, 4)),
    ]:
        with pytest.raises(ValueError, match=r"expected|read-only"):
            amx.matmul_bf16(*arguments)
    with pytest.raises(ValueError, match="expected"):
        amx.matmul_int8(np.ones((4, 72), np.uint8), out[0], int8_panels, out[0], np.zeros(4, np.int32), out)
