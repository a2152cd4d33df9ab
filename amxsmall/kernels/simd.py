"""Vectors and pointers for Numba, so that a kernel can say what stays in registers.

A Vector is an LLVM vector of any length. LLVM spreads it over as many of the host's registers as it
needs: 16 floats are one register with AVX-512, two with AVX2 and four with NEON. Each intrinsic here
returns its type and a function that emits its instructions. Nothing checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from amxsmall.kernels.memory import CACHE_LINE

# These exist only inside compiled code, where mypy cannot follow.
Pointer = Any
Lanes = Any

I32 = ir.IntType(32)
# Added to a float, this pushes the fraction out of the mantissa and leaves the integer in the low bits.
ROUNDER = 1.5 * 2**23


class Vector(types.Type):
    def __init__(self, dtype: types.Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def primitive(definition: Callable[..., Any]) -> Any:
    return intrinsic(prefer_literal=True)(definition)


def call(builder: Any, name: str, result: ir.Type, *arguments: Any) -> Any:
    """Emit a call to one of LLVM's own intrinsics."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Emit a * b + c: one instruction where the host has it, and never a library call."""
    suffix = f"v{a.type.count}f32" if isinstance(a.type, ir.VectorType) else "f32"
    return call(builder, f"llvm.fmuladd.{suffix}", a.type, a, b, c)


def shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    """Emit a vector of the chosen lanes of a and b laid end to end."""
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(lanes)), lanes))


def repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    """Emit a vector with the scalar in every lane."""
    first = builder.insert_element(ir.VectorType(scalar.type, lanes)(ir.Undefined), scalar, I32(0))
    return shuffle(builder, first, first, [0] * lanes)


@primitive
def pointer_to(typing: Any, array: Any) -> Any:
    """The array's first element. The kernel's caller must keep the array alive."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), emit


@primitive
def ahead(typing: Any, pointer: Any, elements: Any) -> Any:
    """A pointer so many elements further on."""
    return (
        pointer(pointer, types.intp),
        lambda context, builder, _, values: builder.gep(values[0], values[1:]),
    )


@primitive
def zeros(typing: Any, dtype: Any, lanes: Any) -> Any:
    """A vector of zeros. `lanes` must be a constant."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(dtype.instance_type, lanes.literal_value)
    return vector(dtype, lanes), lambda context, *_: context.get_value_type(vector)(None)


@primitive
def splat(typing: Any, scalar: Any, like: Any) -> Any:
    """The scalar in every lane of a vector of the same type as `like`."""
    return like(like.dtype, like), lambda context, builder, _, values: repeat(builder, values[0], like.lanes)


@primitive
def load(typing: Any, pointer: Any, offset: Any, like: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(builder.gep(values[0], [values[1]]), values[2].type.as_pointer())
        return builder.load(address, align=4)

    return like(pointer, types.intp, like), emit


@primitive
def store(typing: Any, pointer: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(builder.gep(values[0], [values[1]]), values[2].type.as_pointer())
        builder.store(values[2], address, align=4)

    return types.void(pointer, types.intp, vector), emit


@primitive
def as_bytes(typing: Any, pointer: Any) -> Any:
    bytes_pointer = types.CPointer(types.uint8)
    return (
        bytes_pointer(pointer),
        lambda context, builder, _, values: builder.bitcast(values[0], cgutils.voidptr_t),
    )


@primitive
def store_bytes(typing: Any, pointer: Any, offset: Any, floats: Any, flipped: Any) -> Any:
    """Store floats from 0 to 255 as bytes, without their fractions, and with the bits `flipped`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        narrow = builder.fptoui(values[2], ir.VectorType(ir.IntType(8), floats.lanes))
        address = builder.bitcast(builder.gep(values[0], [values[1]]), narrow.type.as_pointer())
        builder.store(builder.xor(narrow, repeat(builder, values[3], floats.lanes)), address, align=1)

    return types.void(pointer, types.intp, floats, types.uint8), emit


@primitive
def round_to_pairs(typing: Any, low: Any, low_gain: Any, high: Any, high_gain: Any) -> Any:
    """Words of two int16, the nearest to low * low_gain and to high * high_gain. They must be in range."""
    words = Vector(types.int32, low.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rounder, kind = values[0].type([ROUNDER] * words.lanes), context.get_value_type(words)
        low, high = (
            builder.bitcast(multiply_add(builder, x, gain, rounder), kind)
            for x, gain in (values[:2], values[2:])
        )
        low = builder.and_(low, kind([0xFFFF] * words.lanes))
        return builder.or_(low, builder.shl(high, kind([16] * words.lanes)))

    return words(low, low, low, low), emit


@primitive
def low_bytes(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Words of four bytes, the lowest of each float. Once ROUNDER is added, that is the nearest int8."""
    words = Vector(types.int32, a.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(words)
        joined = kind(None)
        for place, floats in enumerate(values):
            byte = builder.and_(builder.bitcast(floats, kind), kind([0xFF] * words.lanes))
            joined = builder.or_(joined, builder.shl(byte, kind([8 * place] * words.lanes)))
        return joined

    return words(a, a, a, a), emit


@primitive
def call_address(typing: Any, address: Any, arguments: Any) -> Any:
    """Call a C function that returns nothing, with a tuple of pointers and 64-bit integers.

    A ctypes function would put this process's address into the kernel, which could then not be cached.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        passed = cgutils.unpack_tuple(builder, values[1], len(arguments))
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in passed])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), passed)

    return types.void(types.intp, arguments), emit


@primitive
def prefetch(typing: Any, pointer: Any, offset: Any) -> Any:
    """Start fetching a cache line into L2. An address outside any array does no harm."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(builder.gep(values[0], [values[1]]), cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))

    return types.void(pointer, types.intp), emit


@primitive
def no_unrolling(typing: Any) -> Any:
    """For the body of a loop that turns only a few times, where unrolling costs more than it saves.

    It is an empty piece of assembly, and LLVM leaves alone any loop that holds one.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return types.void(), emit


@primitive
def next_line(typing: Any, pointer: Any) -> Any:
    """The first address from this one on that starts a cache line."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        gap = builder.and_(
            builder.neg(builder.ptrtoint(values[0], cgutils.intp_t)), cgutils.intp_t(CACHE_LINE - 1)
        )
        return cgutils.pointer_add(builder, values[0], gap)

    return pointer(pointer), emit


SQUARE = 8
# Each round pairs the rows that lie so far apart, and takes these lanes of the two, as AVX can in one step.
_TRANSPOSE_ROUNDS = (
    (1, [0, 8, 2, 10, 4, 12, 6, 14]),
    (2, [0, 1, 8, 9, 4, 5, 12, 13]),
    (4, [0, 1, 2, 3, 8, 9, 10, 11]),
)


@primitive
def transpose_square(typing: Any, out: Any, out_step: Any, x: Any, x_step: Any, rows: Any) -> Any:
    """out[j, i] = x[i, j] for SQUARE x SQUARE floats. Where x has fewer `rows`, the last is repeated."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        out, out_step, x, x_step, rows = values

        def vector_at(pointer: Any, row: Any, step: Any) -> Any:
            address = builder.gep(pointer, [builder.mul(row, step)])
            return builder.bitcast(address, ir.VectorType(ir.FloatType(), SQUARE).as_pointer())

        last, square = builder.sub(rows, rows.type(1)), []
        for row in map(rows.type, range(SQUARE)):
            present = builder.select(builder.icmp_signed("<", row, last), row, last)
            square.append(builder.load(vector_at(x, present, x_step), align=4))
        for apart, lanes in _TRANSPOSE_ROUNDS:
            for low in (row for row in range(SQUARE) if not row & apart):
                pair = square[low], square[low + apart]
                square[low] = shuffle(builder, *pair, lanes)
                square[low + apart] = shuffle(builder, *pair, [lane + apart for lane in lanes])
        for row, vector in enumerate(square):
            builder.store(vector, vector_at(out, rows.type(row), out_step), align=4)

    return types.void(out, types.intp, x, types.intp, types.intp), emit


@primitive
def lane(typing: Any, vector: Any, index: Any) -> Any:
    return (
        vector.dtype(vector, types.intp),
        lambda context, builder, _, values: builder.extract_element(*values),
    )


@primitive
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    return a(a, a, a), lambda context, builder, _, values: multiply_add(builder, *values)


@primitive
def maximum(typing: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values), *values)

    return a(a, a), emit


@primitive
def absolute(typing: Any, a: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return call(builder, f"llvm.fabs.v{a.lanes}f32", values[0].type, values[0])

    return a(a), emit


@primitive
def keep_lanes(typing: Any, vector: Any, first: Any, last: Any, filler: Any) -> Any:
    """The vector in lanes first to last inclusive, and the scalar `filler` in the others."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        low, high, fill = (repeat(builder, value, vector.lanes) for value in values[1:])
        index = low.type(list(range(vector.lanes)))
        inside = builder.and_(builder.icmp_signed(">=", index, low), builder.icmp_signed("<=", index, high))
        return builder.select(inside, values[0], fill)

    return vector(vector, types.int32, types.int32, vector.dtype), emit


@primitive
def keep_where_at_least(typing: Any, vector: Any, a: Any, b: Any) -> Any:
    """The vector in the lanes where a >= b, and zero in the others."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">=", *values[1:]), values[0], values[0].type(None))

    return vector(vector, vector, vector), emit


@primitive
def to_float(typing: Any, integers: Any) -> Any:
    floats = Vector(types.float32, integers.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.sitofp(values[0], context.get_value_type(floats))

    return floats(integers), emit


def _across_lanes(combine: Callable[[Any, Any, Any], Any]) -> Any:
    """Fold a vector in halves until one number is left. The order is the same on every host."""

    @primitive
    def fold(typing: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = values[0]
            while half := value.type.count // 2:
                low, high = (shuffle(builder, value, value, list(range(at, at + half))) for at in (0, half))
                value = combine(builder, low, high)
            return builder.extract_element(value, I32(0))

        return vector.dtype(vector), emit

    return fold


lane_sum = _across_lanes(lambda builder, a, b: builder.fadd(a, b))
lane_max = _across_lanes(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


def _define_arithmetic(symbol: Any, on_floats: str, on_integers: str) -> None:
    @type_callable(symbol)
    def result_type(typing: Any) -> Any:
        return lambda a, b: a if isinstance(a, Vector) and a == b else None

    @lower_builtin(symbol, Vector, Vector)
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats = isinstance(signature.return_type.dtype, types.Float)
        return getattr(builder, on_floats if floats else on_integers)(*values)


_define_arithmetic(operator.add, "fadd", "add")
_define_arithmetic(operator.sub, "fsub", "sub")
_define_arithmetic(operator.mul, "fmul", "mul")
_define_arithmetic(operator.truediv, "fdiv", "sdiv")
