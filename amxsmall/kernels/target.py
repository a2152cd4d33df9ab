"""The processor that Numba compiles for, and the instructions and vector sizes that follow from it."""

import ctypes
import platform
import sys

from numba.core import codegen, config

# Where Linux lists an ARM feature: the entry of the auxiliary vector (AT_HWCAP, AT_HWCAP2), and the bit.
_ARM_CAPABILITIES = {"+dotprod": (16, 20), "+i8mm": (26, 13)}
_IS_ARM = platform.machine().lower() in ("aarch64", "arm64")


def _features() -> str:
    # Numba's own choice, so that NUMBA_CPU_FEATURES steers us too and its cache keys stay true.
    if (chosen := config.CPU_FEATURES) is not None:  # type: ignore[attr-defined]
        return chosen
    return ",".join(filter(None, [codegen.get_host_cpu_features(), *_arm_dot_products()]))


def _arm_dot_products() -> list[str]:
    """LLVM's list of the host's features leaves these out, so we ask the system."""
    if not _IS_ARM or sys.platform not in ("linux", "darwin"):
        return []
    if sys.platform == "darwin":
        return ["+dotprod"]  # Every Mac with an ARM processor has it.
    getauxval = ctypes.CDLL(None).getauxval
    getauxval.argtypes, getauxval.restype = [ctypes.c_ulong], ctypes.c_ulong
    return [name for name, (entry, bit) in _ARM_CAPABILITIES.items() if getauxval(entry) >> bit & 1]


def _instructions(features: set[str]) -> tuple[str, str]:
    """The instruction set, and the instruction that multiplies int8."""
    if _IS_ARM:
        return "neon", "smmla" if "i8mm" in features else "sdot" if "dotprod" in features else "mul"
    if "avx512bw" in features:
        return ("avx512-vnni", "vpdpbusd") if "avx512vnni" in features else ("avx512", "vpmaddubsw")
    if {"avx2", "fma"} <= features:
        return ("avx2-vnni", "vpdpbusd") if "avxvnni" in features else ("avx2", "vpmaddubsw")
    return "portable", "mul"


LLVM_FEATURES = _features()
INSTRUCTION_SET, INT8_INSTRUCTION = _instructions(
    {x[1:] for x in LLVM_FEATURES.split(",") if x.startswith("+")}
)

# Floats in a register, and registers in the row of a tile: 2 where there are 16 in all, 4 where 32.
REGISTER_LANES, _ROW_REGISTERS = {"avx512": (16, 4), "avx2": (8, 2), "neon": (4, 4), "portable": (4, 2)}[
    INSTRUCTION_SET.removesuffix("-vnni")
]
TILE_COLUMNS = REGISTER_LANES * _ROW_REGISTERS
