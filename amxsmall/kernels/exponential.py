"""An exponential made of a dozen vector instructions. The C library's takes one number at a time."""

import math
from typing import Any

from llvmlite import ir

from amxsmall.kernels.simd import I32, Vector, multiply_add, primitive

# Below this the result is exactly zero, so that its products never become denormal, which is slow.
UNDERFLOW = -50.0
# Added to a float, this pushes the fraction out of the mantissa and leaves the integer in the low bits.
_ROUNDER = 1.5 * 2**23
# ln 2 in two parts, the first short enough that its multiples are exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
_MANTISSA_BITS = 23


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

        rounded = multiply_add(builder, value, constant(1 / math.log(2)), constant(_ROUNDER))
        n = builder.fsub(rounded, constant(_ROUNDER))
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
