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
from amxsmall.kernels.gemm_int8 import PanelInt8Matrix
from amxsmall.kernels.pack_int8 import Panels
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


@given(M=sizes, K=sizes, N=sizes, gated=st.booleans(), whole=st.booleans())
@example(M=200, K=130, N=128, gated=True, whole=True)  # Blocks of rows, the last of them short.
@example(M=3, K=0, N=3, gated=False, whole=False)
def test_int8_has_the_bits_of_the_vector_kernel(M, K, N, gated, whole):
    rng = np.random.default_rng(0)
    a_MK, b_KN = small_integers(rng, M, K), small_integers(rng, K, N * (1 + gated))
    gain_K, onto_MN = (small_integers(rng, K), small_integers(rng, M, N)) if whole and K else (None, None)
    on_tiles = PanelInt8Matrix(b_KN, amx_rows=0)
    on_tiles._panels = Panels(*map(fenced, on_tiles._panels))
    expected_MN = PanelInt8Matrix(b_KN).multiply(a_MK, gain_K, gated, onto_MN)
    assert_array_equal(on_tiles.multiply(a_MK, gain_K, gated, onto_MN), expected_MN, strict=True)


def test_int8_configures_the_tiles_once_and_leaves_few_rows_to_the_vectors(emulator):
    if emulator is None:
        pytest.skip("only the emulator counts instructions")
    matrix = pickle.loads(pickle.dumps(PanelInt8Matrix(np.ones((128, 144), np.float32), amx_rows=8)))
    for rows, configurations, products in (7, 0, 0), (8, 1, 2 * 9), (200, 1, 13 * 2 * 9):
        before = emulator.emulated_configurations(), emulator.emulated_products()
        matrix.multiply(np.ones((rows, 128), np.float32))
        after = emulator.emulated_configurations(), emulator.emulated_products()
        assert np.subtract(after, before).tolist() == [configurations, products]
        assert not emulator.tiles_are_configured()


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
    panels = amx.pack_bf16(a.T)
    for arguments in [
        (a.astype(np.float64), panels, out),
        (a[:, :8], panels, out),
        (a, panels.view(np.int8), out),
        (a, panels, out[:3]),
        (a, panels, out.T),
        (a, panels, np.empty((4, 40), np.float32)),
        (a, panels, np.frombuffer(out.tobytes(), np.float32).reshape(4, 4)),
    ]:
        with pytest.raises(ValueError, match=r"expected|read-only"):
            amx.matmul_bf16(*arguments)
