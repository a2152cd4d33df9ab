"""The heart of the int8 product, in the best instructions that the host has. All give the same sums."""

from typing import Any

from llvmlite import ir

from amxsmall.kernels.simd import I32, call, primitive, shuffle
from amxsmall.kernels.target import INSTRUCTION_SET, REGISTER_LANES

_WORDS = ir.VectorType(I32, REGISTER_LANES)
_SHORTS = ir.VectorType(ir.IntType(16), 2 * REGISTER_LANES)
_BYTES = ir.VectorType(ir.IntType(8), 4 * REGISTER_LANES)


@primitive
def add_byte_products(typing: Any, sums: Any, a_low: Any, b_low: Any, a_high: Any, b_high: Any) -> Any:
    """Add eight products to each int32 lane: the lane's four bytes in a, unsigned, by those in b, twice."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        parts = []
        for first in range(0, sums.lanes, REGISTER_LANES):
            lanes = list(range(first, first + REGISTER_LANES))
            total, *operands = (shuffle(builder, value, value, lanes) for value in values)
            parts.append(_ONE_REGISTER(builder, total, [operands[:2], operands[2:]]))
        while len(parts) > 1:
            both = list(range(2 * parts[0].type.count))
            parts = [shuffle(builder, a, b, both) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

    return sums(sums, sums, sums, sums, sums), emit


def _with_vnni(builder: Any, total: Any, pairs: list[Any]) -> Any:
    for a, b in pairs:
        total = call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * REGISTER_LANES}", _WORDS, total, a, b)
    return total


def _with_multiply_add(builder: Any, total: Any, pairs: list[Any]) -> Any:
    """Three multiplications for eight products. `quantise_weights` keeps the 16-bit sums in range."""
    name = "llvm.x86.avx512.pmadd{}.512" if INSTRUCTION_SET == "avx512" else "llvm.x86.avx2.pmadd{}"
    narrow, widen = ("ubs.w", "w.d") if INSTRUCTION_SET == "avx512" else (".ub.sw", ".wd")
    low, high = (
        call(builder, name.format(narrow), _SHORTS, *(builder.bitcast(words, _BYTES) for words in pair))
        for pair in pairs
    )
    return builder.add(
        total, call(builder, name.format(widen), _WORDS, builder.add(low, high), _all(_SHORTS, 1))
    )


def _with_shifts(builder: Any, total: Any, pairs: list[Any]) -> Any:
    """The same 16-bit sums from plain arithmetic, which any processor has."""
    shorts = _all(_SHORTS, 0)
    for pair in pairs:
        a, b = (builder.bitcast(words, _SHORTS) for words in pair)
        a_halves = builder.and_(a, _all(_SHORTS, 0xFF)), builder.lshr(a, _all(_SHORTS, 8))
        for a_half, b_half in zip(a_halves, _signed_halves(builder, b), strict=True):
            shorts = builder.add(shorts, builder.mul(a_half, b_half))
    return builder.add(total, builder.add(*_signed_halves(builder, builder.bitcast(shorts, _WORDS))))


def _signed_halves(builder: Any, value: Any) -> tuple[Any, Any]:
    half = _all(value.type, value.type.element.width // 2)
    return builder.ashr(builder.shl(value, half), half), builder.ashr(value, half)


def _all(kind: Any, number: int) -> Any:
    return kind([number] * kind.count)


_ONE_REGISTER = {
    "avx512-vnni": _with_vnni,
    "avx2-vnni": _with_vnni,
    "avx512": _with_multiply_add,
    "avx2": _with_multiply_add,
}.get(INSTRUCTION_SET, _with_shifts)
