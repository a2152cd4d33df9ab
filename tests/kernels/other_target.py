"""Run by test_targets.py, in a process whose Numba has been told to compile for another processor.

`compile` prints the assembly of the products' micro-kernels and runs nothing. `run` checks the kernels'
results. The second argument is the machine that the package should believe it is on, or a tile's width.
"""

import platform
import sys

import llvmlite.binding as llvm
import numpy as np
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal

action, disguise = sys.argv[1:]
if not disguise.isdigit():
    platform.machine = lambda: disguise

from amxsmall.kernels import target  # noqa: E402

if disguise.isdigit():
    target.TILE_COLUMNS = int(disguise)

from amxsmall.kernels import attention, gemm_int8, rotary, simd, tile  # noqa: E402
from amxsmall.kernels.backend import NUMBA, NUMPY  # noqa: E402
from amxsmall.kernels.exponential import exp  # noqa: E402
from amxsmall.kernels.target import TILE_COLUMNS  # noqa: E402


def every_primitive(a, b, depth):
    """Both micro-kernels, and the other primitives that emit more than one instruction."""
    zero, start = simd.zeros(np.float32, TILE_COLUMNS), simd.zeros(np.int32, TILE_COLUMNS)
    for row, sums in enumerate(tile.tile_sums(a, depth, 1, 6, a, depth, depth, zero)):
        simd.store(a, row * depth, exp(sums))
    for row, totals in enumerate(gemm_int8._tile_sums(b, 3, b, depth, start)):
        simd.store_bytes(b, row * depth, simd.to_float(totals))
    simd.transpose_square(a, depth, a, depth, depth)
    simd.prefetch(a, depth)


def assembly():
    compiled = njit("void(CPointer(float32), CPointer(int32), int64)", no_cpython_wrapper=True)(
        every_primitive
    )
    if disguise != "aarch64":
        return compiled.inspect_asm(compiled.signatures[0])
    # Numba compiles only for the host's architecture, but the LLVM code that it makes is portable.
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    triple = "aarch64-unknown-linux-gnu"
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine(features="+neon")
    except RuntimeError:
        return "no such target"
    module = llvm.parse_assembly(compiled.inspect_llvm(compiled.signatures[0]))
    module.triple, module.data_layout = triple, str(machine.target_data)
    return machine.emit_assembly(module)


def check_products():
    rng = np.random.default_rng(0)
    for M, K, N in (1, 1, 1), (50, 77, 128), (101, 300, 135):
        a, b = (np.rint(3 * rng.standard_normal(shape, np.float32)) for shape in [(M, K), (K, N)])
        for left, right in (a, b), (a, np.asfortranarray(b)), (np.asfortranarray(a), b):
            assert_array_equal(NUMBA.multiply(left, right, "fp32"), a @ b)
        # The last two give the largest partial sums, which must not saturate.
        for x, w in (a, b), (a * 0 + 1, b * 0 + 1), (a * 0 + 1, b * 0 - 1):
            assert_array_equal(NUMBA.multiply(x, w, "int8"), NUMPY.multiply(x, w, "int8"))
        if N % 2 == 0:
            gated = NUMBA.pack(b, "int8").multiply(a, gated=True)
            assert_array_equal(gated, NUMPY.gate(NUMPY.multiply(a, b, "int8")))


def check_attention():
    qkv = np.random.default_rng(0).standard_normal((40, 64), np.float32)
    arguments = qkv, rotary.turn_table(40, 16, qkv.dtype), np.array([0, 3, 40]), 2, (9, 5)
    assert_allclose(attention.attend(*arguments), attention.attend_reference(*arguments), atol=1e-5)


print(NUMBA.name)
if action == "compile":
    print(assembly())
else:
    check_products()
    if not disguise.isdigit():  # It does not depend on the tile's width.
        check_attention()
