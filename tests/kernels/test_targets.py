"""The kernels for other processors: compiled and read, and where this one can, run."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the features are x86's")

AVX2 = "+avx,+avx2,+fma"
AVX512 = f"{AVX2},+avx512f,+avx512bw,+avx512vl,+avx512dq"


def as_processor(features, *arguments):
    """The backend's name there, and whatever else other_target.py printed."""
    environment = os.environ | {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features}
    command = [sys.executable, Path(__file__).with_name("other_target.py"), *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout.split("\n", 1)


@pytest.mark.parametrize(
    ("name", "features", "wanted", "unwanted"),
    [
        ("avx2", AVX2, [r"vfmadd\d+ps.*ymm", r"vpmaddubsw.*ymm"], r"zmm|vpdpbusd"),
        ("avx2-vnni", f"{AVX2},+avxvnni", [r"\{vex\}\s+vpdpbusd\s.*ymm"], r"zmm|vpmaddubsw"),
        ("avx512", AVX512, [r"vfmadd\d+ps.*zmm", r"vpmaddubsw.*zmm", r"vpmaddwd.*zmm"], r"vpdpbusd"),
        ("avx512-vnni", f"{AVX512},+avx512vnni", [r"vpdpbusd\s.*zmm"], r"vpmaddubsw"),
        ("portable", "", [r"mulps", r"pmullw"], r"ymm|fmaf"),
    ],
)
def test_each_x86_target_gets_its_instructions(name, features, wanted, unwanted):
    found, assembly = as_processor(features, "compile", "x86_64")
    assert found == f"numba-{name}"
    assert [pattern for pattern in wanted if not re.search(pattern, assembly)] == []
    assert not re.search(f"{unwanted}|vpdpbusds|paddsw", assembly)  # The last two saturate.


def test_aarch64_gets_neon_instructions():
    found, assembly = as_processor("", "compile", "aarch64")
    if "no such target" in assembly:
        pytest.skip("this llvmlite was built without AArch64")
    assert found == "numba-neon"
    assert re.search(r"fmla\s+v\d+\.4s", assembly)
    assert re.search(r"(mla|mul)\s+v\d+\.8h", assembly)


def test_the_kernels_are_right_without_avx2():
    assert as_processor("", "run", "x86_64")[0] == "numba-portable"


def test_the_products_are_right_with_tiles_as_wide_as_those_of_avx512():
    assert as_processor("", "run", "64")[0] == "numba-portable"
