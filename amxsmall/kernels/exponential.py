"""An exponential made of a dozen vector instructions. The C library's takes one number at a time."""

import math
from typing import Any

from llvmlite import ir

from amxsmall.kernels.simd import I32, ROUNDER, Vector, multiply_add, primitive

# Below this the result is exactly zero, so that its products never become denormal, which is slow.
UNDERFLOW = -50.0
# ln 2 in two parts, the first short enough that its multiples are exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
# The cubic with the least relative error from 2^f, for f from -1/2 to 1/2.
_CUBIC = (0.999928, 0.693261, 0.2426116, 0.0551716)


@primitive
def exp(typing: Any, x: Any) -> Any:
    """e^x for a float32 or a Vector of them, with x at most 88, to a relative error of 3e-7.

    With x = n ln 2 + r, e^x is 2^n e^r: a short Taylor series in r, with n added to its exponent.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = values[0]
        floats, integers = value.type, ir.VectorType(I32, x.lanes) if isinstance(x, Vector) else I32

        def constant(number: float, kind: Any = floats) -> Any:
            return kind([number] * x.lanes if isinstance(x, Vector) else number)

        rounded = multiply_add(builder, value, constant(1 / math.log(2)), constant(ROUNDER))
        n = builder.fsub(rounded, constant(ROUNDER))
        r = multiply_add(builder, n, constant(-_LN2_HIGH), value)
        r = multiply_add(builder, n, constant(-_LN2_LOW), r)
        series = constant(1 / math.factorial(6))
        for power in reversed(range(6)):
            series = multiply_add(builder, series, r, constant(1 / math.factorial(power)))
        exponent = builder.shl(builder.bitcast(rounded, integers), constant(_MANTISSA_BITS, integers))
        result = builder.bitcast(builder.add(builder.bitcast(series, integers), exponent), floats)
        result = builder.select(builder.fcmp_ordered("<", value, constant(UNDERFLOW)), constant(0.0), result)
        return builder.select(builder.fcmp_unordered("uno", value, value), value, result)

    return x(x), emit


@primitive
def rough_exp2(typing: Any, x: Any, gain: Any) -> Any:
    """gain * 2^x for Vectors, with x at most 0, to a relative error of 8e-5. Minus infinity gives zero.

    In a loop the gain costs nothing, since LLVM multiplies the coefficients by it beforehand.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (value, gain), integers = values, ir.VectorType(I32, x.lanes)

        def constant(number: float, kind: Any = value.type) -> Any:
            return kind([number] * x.lanes)

        # The float whose exponent's bits are all zero is zero.
        least, rounder = constant(-_EXPONENT_BIAS), constant(ROUNDER + _EXPONENT_BIAS)
        value = builder.select(builder.fcmp_ordered(">", value, least), value, least)
        rounded = builder.fadd(value, rounder)
        fraction = builder.fsub(value, builder.fsub(rounded, rounder))
        *lower, series = (builder.fmul(gain, constant(coefficient)) for coefficient in _CUBIC)
        for coefficient in reversed(lower):
            series = multiply_add(builder, series, fraction, coefficient)
        power = builder.shl(builder.bitcast(rounded, integers), constant(_MANTISSA_BITS, integers))
        return builder.fmul(series, builder.bitcast(power, value.type))

    return x(x, x), emit
