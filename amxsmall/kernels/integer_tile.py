"""The int8 and int16 micro-kernels, in the best instructions that the host has. All give the same sums.

A tile keeps a rectangle of int32 sums in registers, as `tile_sums` does with floats. Its shape and its
instructions differ from one processor to the next, so it is written as Python that emits LLVM's code: the
loops over rows and registers here are unrolled there. Pointers and strides count 32-bit words, and a word
holds four int8 or two int16 that are neighbours along K.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from amxsmall.kernels.simd import I32, Vector, call, primitive, repeat, shuffle
from amxsmall.kernels.target import INSTRUCTION_SET, INT8_INSTRUCTION, LLVM_FEATURES, REGISTER_LANES

# Weights are packed in panels of this many columns, each a run of steps along K. A step is two words of
# each column: the first word of them all and then the second, except that smmla reads a column's together.
PANEL_COLUMNS = 16
STEP_WORDS = 2
ADJACENT_WORDS = STEP_WORDS if INT8_INSTRUCTION == "smmla" else 1
# ARM's instructions take signed activations, and x86's unsigned ones.
SIGNED_ACTIVATIONS = INT8_INSTRUCTION in ("sdot", "smmla")

# The largest tiles that leave registers for their operands.
INT8_ROWS, INT8_COLUMNS = {
    "avx512-vnni": (6, 64),
    "avx512": (4, 64),
    "avx2-vnni": (6, 16),
    "avx2": (2, 32),
    "neon": (4, 16),
    "portable": (3, 16),
}[INSTRUCTION_SET]
INT16_ROWS = 8 if REGISTER_LANES == 16 else 4

_WORDS = ir.VectorType(I32, REGISTER_LANES)
_SHORTS = ir.VectorType(ir.IntType(16), 2 * REGISTER_LANES)
_BYTES = ir.VectorType(ir.IntType(8), 4 * REGISTER_LANES)

# The registers of a tile, row by row.
Sums = list[list[Any]]
# Adds one step to the sums, given the address of each row of a and of each register of b.
Step = Callable[[Any, Sums, list[Any], list[Any]], None]


@primitive
def int8_tile(typing: Any, start: Any, a: Any, panels: Any, steps: Any, rows: Any, columns: Any) -> Any:
    """start + a @ panels, as a tuple of INT8_ROWS Vectors of INT8_COLUMNS sums. `start` is one row.

    `a` is Rows, and so are the `panels`, with a stride from one panel to the next. Only the corner of
    `rows` by `columns`, which must be constants, is multiplied. Call it from a kernel itself, since a
    helper that is inlined would lose the attribute that `_arm_product` gives it.
    """
    if not isinstance(rows, types.IntegerLiteral) or not isinstance(columns, types.IntegerLiteral):
        return None
    tile = types.UniTuple(Vector(types.int32, INT8_COLUMNS), INT8_ROWS)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start, a, panels, steps = values[:4]
        firsts = range(0, columns.literal_value, REGISTER_LANES)
        starts = _row_starts(builder, panels, columns.literal_value // PANEL_COLUMNS)
        b = [_at(builder, starts[n // PANEL_COLUMNS], n % PANEL_COLUMNS * ADJACENT_WORDS) for n in firsts]
        a_rows, strides = (
            _row_starts(builder, a, rows.literal_value),
            (STEP_WORDS, STEP_WORDS * PANEL_COLUMNS),
        )
        sums = [[_load(builder, start, n) for n in firsts] for _ in a_rows]
        if INT8_INSTRUCTION == "smmla":
            sums = _loop(builder, _smmla_step, _swap_halves(builder, sums), a_rows, b, strides, steps)
            sums = _swap_halves(builder, sums)
        else:
            sums = _loop(builder, _INT8_STEP, sums, a_rows, b, strides, steps)
        sums += [[]] * (INT8_ROWS - len(sums))
        return context.make_tuple(builder, tile, [_joined(builder, row, INT8_COLUMNS) for row in sums])

    return tile(start, a, panels, types.intp, rows, columns), emit


@primitive
def load_int8_tile(typing: Any, sums: Any) -> Any:
    """What `int8_tile` returns, from Rows of sums that are in memory."""
    tile = types.UniTuple(Vector(types.int32, INT8_COLUMNS), INT8_ROWS)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = [
            _load(builder, start, 0, INT8_COLUMNS) for start in _row_starts(builder, values[0], INT8_ROWS)
        ]
        return context.make_tuple(builder, tile, rows)

    return tile(sums), emit


@primitive
def int16_tile(typing: Any, out: Any, a: Any, k_stride: Any, b: Any, words: Any, columns: Any) -> Any:
    """INT16_ROWS rows of out = a @ b, on x86. The words along a row of `a` lie `k_stride` apart."""
    if not isinstance(columns, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        out, a, k_stride, b, words = values[:5]
        b_data, b_stride = cgutils.unpack_tuple(builder, b)
        registers = [_at(builder, b_data, n) for n in range(0, columns.literal_value, REGISTER_LANES)]
        sums = [[_WORDS(None) for _ in registers] for _ in range(INT16_ROWS)]
        a_rows = _row_starts(builder, a, INT16_ROWS)
        _store(
            builder, out, _loop(builder, _int16_step, sums, a_rows, registers, (k_stride, b_stride), words)
        )

    return types.void(out, a, types.intp, b, types.intp, columns), emit


def _loop(
    builder: Any, step: Step, sums: Sums, a: list[Any], b: list[Any], strides: tuple, steps: Any
) -> Sums:
    """Emit the loop along K. LLVM turns the variables into registers."""
    variables = [[cgutils.alloca_once_value(builder, value) for value in row] for row in sums]
    with cgutils.for_range(builder, steps) as loop:
        a_offset, b_offset = (builder.mul(loop.index, _index(stride)) for stride in strides)
        sums = [[builder.load(variable) for variable in row] for row in variables]
        step(builder, sums, [_at(builder, x, a_offset) for x in a], [_at(builder, x, b_offset) for x in b])
        for row, row_variables in zip(sums, variables, strict=True):
            for value, variable in zip(row, row_variables, strict=True):
                builder.store(value, variable)
    return [[builder.load(variable) for variable in row] for row in variables]


# One step in each instruction.


def _vpdpbusd_step(builder: Any, sums: Sums, a: list[Any], b: list[Any]) -> None:
    name = f"llvm.x86.avx512.vpdpbusd.{32 * REGISTER_LANES}"
    for word in range(STEP_WORDS):
        weights = [_load(builder, address, word * PANEL_COLUMNS) for address in b]
        for row, address in zip(sums, a, strict=True):
            codes = _broadcast(builder, address, word)
            row[:] = [call(builder, name, _WORDS, row[n], codes, weights[n]) for n in range(len(b))]


def _widening_step(builder: Any, sums: Sums, a: list[Any], b: list[Any]) -> None:
    """Add four products in 16 bits, then widen. `quantise_weights` keeps those sums in range."""
    eight_products = _with_vpmaddubsw if INT8_INSTRUCTION == "vpmaddubsw" else _with_shifts
    weights = [[_load(builder, address, word * PANEL_COLUMNS) for word in range(STEP_WORDS)] for address in b]
    for row, address in zip(sums, a, strict=True):
        codes = [_broadcast(builder, address, word) for word in range(STEP_WORDS)]
        row[:] = [builder.add(row[n], eight_products(builder, codes, weights[n])) for n in range(len(b))]


def _avx2_step(builder: Any, sums: Sums, a: list[Any], b: list[Any]) -> None:
    """The same, but each vpmaddubsw reads its weights from memory. That takes a sixth fewer instructions."""
    codes = [[_broadcast(builder, address, word) for word in range(STEP_WORDS)] for address in a]
    for n, address in enumerate(b):
        for row, row_codes in zip(sums, codes, strict=True):
            weights = [_load(builder, address, word * PANEL_COLUMNS) for word in range(STEP_WORDS)]
            for load in weights:
                load.__class__ = _VolatileLoad
            row[n] = builder.add(row[n], _with_vpmaddubsw(builder, row_codes, weights))


class _VolatileLoad(ir.LoadInstr):
    """A load that LLVM may not share between rows. llvmlite has no way to ask for one."""

    def descr(self, buf: list[str]) -> None:
        super().descr(buf)
        buf[-1] = buf[-1].replace("load ", "load volatile ", 1)


def _with_vpmaddubsw(builder: Any, codes: list[Any], weights: list[Any]) -> Any:
    name = "llvm.x86.avx512.pmaddubs.w.512" if REGISTER_LANES == 16 else "llvm.x86.avx2.pmadd.ub.sw"
    low, high = (
        call(builder, name, _SHORTS, builder.bitcast(a, _BYTES), builder.bitcast(b, _BYTES))
        for a, b in zip(codes, weights, strict=True)
    )
    return _vpmaddwd(builder, builder.add(low, high), _all(_SHORTS, 1))


def _with_shifts(builder: Any, codes: list[Any], weights: list[Any]) -> Any:
    """The same from plain arithmetic, which any processor has."""
    shorts = _all(_SHORTS, 0)
    for pair in zip(codes, weights, strict=True):
        a, b = (builder.bitcast(words, _SHORTS) for words in pair)
        a_halves = builder.and_(a, _all(_SHORTS, 0xFF)), builder.lshr(a, _all(_SHORTS, 8))
        for a_half, b_half in zip(a_halves, _signed_halves(builder, b), strict=True):
            shorts = builder.add(shorts, builder.mul(a_half, b_half))
    return builder.add(*_signed_halves(builder, builder.bitcast(shorts, _WORDS)))


def _sdot_step(builder: Any, sums: Sums, a: list[Any], b: list[Any]) -> None:
    """One form of sdot takes a word of a register for all its lanes, so these shuffles cost nothing."""
    codes = [_load(builder, address, 0, STEP_WORDS) for address in a]
    for word in range(STEP_WORDS):
        weights = [_load(builder, address, word * PANEL_COLUMNS) for address in b]
        for row, row_codes in zip(sums, codes, strict=True):
            repeated = shuffle(builder, row_codes, row_codes, [word] * REGISTER_LANES)
            row[:] = [_arm_product(builder, row[n], weights[n], repeated) for n in range(len(b))]


def _smmla_step(builder: Any, sums: Sums, a: list[Any], b: list[Any]) -> None:
    """smmla multiplies two rows by two columns, eight deep. `_swap_halves` has put the sums in its order."""
    codes = [_load(builder, address, 0, STEP_WORDS) for address in a]
    pairs = {top: shuffle(builder, codes[top], codes[top + 1], [0, 1, 2, 3]) for top in range(0, len(a), 2)}
    for n, address in enumerate(b):
        for half in range(2):
            weights = _load(builder, address, half * REGISTER_LANES)
            for top, pair in pairs.items():
                row = sums[top + half]
                row[n] = _arm_product(builder, row[n], pair, weights)


def _swap_halves(builder: Any, sums: Sums) -> Sums:
    """From two registers of 1 x 4 sums, one above the other, to two of 2 x 2 side by side, and back."""
    return [
        [shuffle(builder, upper, lower, lanes) for upper, lower in zip(*sums[top : top + 2], strict=True)]
        for top in range(0, len(sums), 2)
        for lanes in ([0, 1, 4, 5], [2, 3, 6, 7])
    ]


def _arm_product(builder: Any, total: Any, a: Any, b: Any) -> Any:
    # LLVM knows that a processor has the instruction only if it knows the processor's name. So we tell it,
    # as a C function's `target` attribute does. llvmlite's own `add` takes no attribute with a value.
    set.add(builder.function.attributes, f'"target-features"="{LLVM_FEATURES}"')
    name = f"llvm.aarch64.neon.{INT8_INSTRUCTION}.v4i32.v16i8"
    return call(builder, name, _WORDS, total, builder.bitcast(a, _BYTES), builder.bitcast(b, _BYTES))


def _int16_step(builder: Any, sums: Sums, a: list[Any], b: list[Any]) -> None:
    right = [_load(builder, address, 0) for address in b]
    for row, address in zip(sums, a, strict=True):
        left = _broadcast(builder, address, 0)
        for n in range(len(b)):
            if INT8_INSTRUCTION == "vpdpbusd":
                # Our sums never reach the limit at which this form saturates. On Intel, LLVM would split
                # the other form into two instructions, which halves its speed.
                name = f"llvm.x86.avx512.vpdpwssds.{32 * REGISTER_LANES}"
                row[n] = call(builder, name, _WORDS, row[n], right[n], left)
            else:
                row[n] = builder.add(row[n], _vpmaddwd(builder, right[n], left))


_INT8_STEP = {"vpdpbusd": _vpdpbusd_step, "sdot": _sdot_step}.get(
    INT8_INSTRUCTION, _avx2_step if INSTRUCTION_SET == "avx2" else _widening_step
)


# Small pieces of LLVM's code.


def _vpmaddwd(builder: Any, a: Any, b: Any) -> Any:
    name = "llvm.x86.avx512.pmaddw.d.512" if REGISTER_LANES == 16 else "llvm.x86.avx2.pmadd.wd"
    return call(builder, name, _WORDS, builder.bitcast(a, _SHORTS), builder.bitcast(b, _SHORTS))


def _signed_halves(builder: Any, value: Any) -> tuple[Any, Any]:
    half = _all(value.type, value.type.element.width // 2)
    return builder.ashr(builder.shl(value, half), half), builder.ashr(value, half)


def _all(kind: Any, number: int) -> Any:
    return kind([number] * kind.count)


def _index(number: Any) -> Any:
    return cgutils.intp_t(number) if isinstance(number, int) else number


def _at(builder: Any, pointer: Any, words: Any) -> Any:
    return builder.gep(builder.bitcast(pointer, I32.as_pointer()), [_index(words)])


def _row_starts(builder: Any, matrix: Any, rows: int) -> list[Any]:
    data, stride = cgutils.unpack_tuple(builder, matrix)
    return [_at(builder, data, builder.mul(stride, _index(row))) for row in range(rows)]


def _load(builder: Any, pointer: Any, offset: int, lanes: int = REGISTER_LANES) -> Any:
    address = builder.bitcast(_at(builder, pointer, offset), ir.VectorType(I32, lanes).as_pointer())
    return builder.load(address, align=4)


def _broadcast(builder: Any, pointer: Any, offset: int) -> Any:
    return repeat(builder, builder.load(_at(builder, pointer, offset)), REGISTER_LANES)


def _joined(builder: Any, registers: list[Any], lanes: int) -> Any:
    """One vector of the registers end to end, and then zeros."""
    parts = registers + [_WORDS(None)] * (lanes // REGISTER_LANES - len(registers))
    while len(parts) > 1:
        both = list(range(2 * parts[0].type.count))
        parts = [shuffle(builder, a, b, both) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _store(builder: Any, out: Any, sums: Sums) -> None:
    for row, start in zip(sums, _row_starts(builder, out, len(sums)), strict=True):
        for n, value in enumerate(row):
            address = builder.bitcast(_at(builder, start, n * REGISTER_LANES), _WORDS.as_pointer())
            builder.store(value, address, align=4)
