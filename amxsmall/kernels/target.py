"""The processor that Numba compiles for, and the vector sizes that follow from it."""

import platform

from numba.core import codegen, config


def _features() -> set[str]:
    # Numba's own choice, so that NUMBA_CPU_FEATURES steers us too and its cache keys stay true.
    chosen = config.CPU_FEATURES  # type: ignore[attr-defined]
    listed = codegen.get_host_cpu_features() if chosen is None else chosen
    return {feature[1:] for feature in listed.split(",") if feature.startswith("+")}


def _instruction_set(features: set[str]) -> str:
    if "avx512bw" in features:
        return "avx512-vnni" if "avx512vnni" in features else "avx512"
    if {"avx2", "fma"} <= features:
        return "avx2-vnni" if "avxvnni" in features else "avx2"
    return "neon" if platform.machine().lower() in ("aarch64", "arm64") else "portable"


INSTRUCTION_SET = _instruction_set(_features())

# Floats in a register, and registers in the row of a tile: 2 where there are 16 in all, 4 where 32.
REGISTER_LANES, _ROW_REGISTERS = {"avx512": (16, 4), "avx2": (8, 2), "neon": (4, 4), "portable": (4, 2)}[
    INSTRUCTION_SET.removesuffix("-vnni")
]
TILE_COLUMNS = REGISTER_LANES * _ROW_REGISTERS
