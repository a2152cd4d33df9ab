"""Run by test_targets.py, in a process whose Numba has been told to compile for another processor.

compile             prints the assembly of the micro-kernels, and runs nothing
run [COLUMNS]       checks the kernels' results, with tiles of that width if it is given
emulate CPU FOLDER  checks them on that one of qemu's ARM processors, and prints their assembly
"""

import platform
import sys

import numpy as np
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal

action, *details = sys.argv[1:]
if action == "emulate":
    platform.machine = lambda: "aarch64"

from amxsmall.kernels import integer_tile, target  # noqa: E402

if action == "run" and details:
    target.TILE_COLUMNS = integer_tile.INT8_COLUMNS = int(*details)

from amxsmall.kernels import attention, gemm, gemm_int8, pack_int8, rotary, simd, tile  # noqa: E402
from amxsmall.kernels.backend import NUMBA, NUMPY  # noqa: E402
from amxsmall.kernels.exponential import exp  # noqa: E402
from amxsmall.kernels.integer_tile import INT8_COLUMNS, INT8_ROWS, int8_tile, int16_tile  # noqa: E402
from amxsmall.kernels.target import INT8_INSTRUCTION, TILE_COLUMNS  # noqa: E402

HAS_INT16 = target.INSTRUCTION_SET.startswith("avx")


def every_primitive(a, b, depth):
    """The micro-kernels, and the other primitives that emit more than one instruction."""
    zero, words = simd.zeros(np.float32, TILE_COLUMNS), tile.Rows(b, depth)
    for row, sums in enumerate(tile.tile_sums(a, depth, 1, 6, a, depth, depth, zero)):
        simd.store(a, row * depth, exp(sums))
    for row, totals in enumerate(int8_tile(b, words, words, depth, INT8_ROWS, INT8_COLUMNS)):
        simd.store_bytes(b, row * depth, simd.to_float(totals), 0)
    simd.transpose_square(a, depth, a, depth, depth)
    simd.prefetch(a, depth)


def with_int16(a, b, depth):
    words = tile.Rows(b, depth)
    int16_tile(words, words, 1, words, depth, 16)


def assembly(function):
    compiled = njit("void(CPointer(float32), CPointer(int32), int64)", no_cpython_wrapper=True)(function)
    return compiled.inspect_asm(compiled.signatures[0])


def operands():
    rng = np.random.default_rng(0)
    for M, K, N in (1, 1, 1), (50, 77, 128), (101, 300, 135), (7, 64, 40):
        yield [np.rint(3 * rng.standard_normal(shape, np.float32)) for shape in [(M, K), (K, N)]]


def check_fp32(transposed):
    for a, b in operands():
        for left, right in [(a, b), (a, np.asfortranarray(b)), (np.asfortranarray(a), b)][
            : 1 + 2 * transposed
        ]:
            assert_array_equal(NUMBA.multiply(left, right, "fp32"), a @ b)


def check_int8():
    for a, b in operands():
        # The last two give the largest partial sums, which must not saturate.
        for x, w in (a, b), (a * 0 + 1, b * 0 + 1), (a * 0 + 1, b * 0 - 1):
            assert_array_equal(NUMBA.pack(w, "int8").multiply(x), NUMPY.multiply(x, w, "int8"))
        if b.shape[1] % 2 == 0:
            gain = b[:, 0].copy()
            gated = NUMPY.reglu(NUMPY.multiply(NUMPY.rms_norm(a, gain)[0], b, "int8"))
            assert_array_equal(NUMBA.pack(b, "int8").multiply(a, gain, True, gated), 2 * gated)


def check_mlp():
    _, (x, w), *_ = operands()
    first, second = NUMBA.pack(w, "int8"), NUMBA.pack(w[:, :64].T, "int8")
    expected = x + second.multiply(first.multiply(x, x[0], gated=True))
    assert_array_equal(first.add_mlp(x, x[0], second), expected)


def check_attention(attend, tolerance):
    qkv = np.random.default_rng(0).standard_normal((40, 128), np.float32)
    for E in 16, 32:
        arguments = qkv, rotary.rope_table(40, E, qkv.dtype), np.array([0, 3, 40]), 64 // E, (9, 5)
        assert_allclose(attend(*arguments), attention.attend_reference(*arguments), atol=tolerance)


print(NUMBA.name, INT8_INSTRUCTION)
if action == "compile":
    print(assembly(every_primitive), assembly(with_int16) if HAS_INT16 else "")
elif action == "run":
    check_int8()
    if HAS_INT16:
        check_attention(NUMBA.attend_int16, 5e-3)
    else:
        check_fp32(transposed=True)
        if not details:  # It does not depend on the tile's width.
            check_attention(NUMBA.attend, 1e-5)
else:
    from under_qemu import Emulated, disguise_intrinsics

    disguise_intrinsics()
    gemm_int8.multiply_fused = Emulated(gemm_int8.multiply_fused, *details)
    pack_int8.quantise_panels = Emulated(pack_int8.quantise_panels, *details)
    check_int8()
    if INT8_INSTRUCTION == "smmla":  # It only calls the product, so one processor will do.
        gemm_int8.mlp_fused = Emulated(gemm_int8.mlp_fused, *details)
        check_mlp()
    print(gemm_int8.multiply_fused.assembly)
    if INT8_INSTRUCTION == "mul":  # The float32 kernels are the same on every ARM processor.
        gemm._multiply, attention._attend = (
            Emulated(x, *details) for x in (gemm._multiply, attention._attend)
        )
        check_fp32(transposed=False)
        check_attention(NUMBA.attend_int16, 1e-5)  # Here it is float32.
        print(gemm._multiply.assembly)
