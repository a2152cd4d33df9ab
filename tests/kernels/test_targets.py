"""The kernels for other processors: compiled and read, and run where this one or qemu can."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import llvmlite.binding as llvm
import pytest

from amxsmall.kernels import target

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the features are x86's")

AVX2 = "+avx,+avx2,+fma"
AVX512 = f"{AVX2},+avx512f,+avx512bw,+avx512vl,+avx512dq"


def as_processor(features, *arguments, **environment):
    """The backend's name and int8 instruction there, and whatever else other_target.py printed."""
    environment = os.environ | {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features} | environment
    command = [sys.executable, Path(__file__).with_name("other_target.py"), *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout.split("\n", 1)


def missing(patterns, assembly):
    return [pattern for pattern in patterns if not re.search(pattern, assembly)]


@pytest.mark.parametrize(
    ("name", "features", "wanted", "unwanted"),
    [
        ("avx2", AVX2, [r"vfmadd\d+ps.*ymm", r"vpmaddubsw\s+-?\d*\(.*ymm"], r"zmm|vpdpbusd"),
        ("avx2-vnni", f"{AVX2},+avxvnni", [r"\{vex\}\s+vpdpbusd\s.*ymm"], r"zmm|vpmaddubsw"),
        ("avx512", AVX512, [r"vfmadd\d+ps.*zmm", r"vpmaddubsw.*zmm", r"vpmaddwd.*zmm"], r"vpdpbusd"),
        ("avx512-vnni", f"{AVX512},+avx512vnni", [r"vpdpbusd\s.*zmm", r"vpdpwssds"], r"vpmadd"),
        ("portable", "", [r"mulps", r"pmullw"], r"ymm|fmaf"),
    ],
)
def test_each_x86_target_gets_its_instructions(name, features, wanted, unwanted):
    found, assembly = as_processor(features, "compile")
    assert found.split()[0] == f"numba-{name}"
    assert missing(wanted, assembly) == []
    assert not re.search(f"{unwanted}|vpdpbusds|paddsw", assembly)  # The last two saturate.


@pytest.mark.parametrize(
    ("name", "features"), [("avx2", AVX2), ("avx2-vnni", f"{AVX2},+avxvnni"), ("avx512", AVX512)]
)
def test_the_integer_kernels_of_a_lesser_x86_are_right(name, features):
    host = llvm.get_host_cpu_features()
    if name == target.INSTRUCTION_SET or not all(host.get(feature[1:]) for feature in features.split(",")):
        pytest.skip("it is this processor's own target, or beyond it")
    assert as_processor(features, "run")[0].split()[0] == f"numba-{name}"


def test_the_kernels_are_right_without_avx2():
    assert as_processor("", "run")[0] == "numba-portable mul"


@pytest.mark.skipif(target.TILE_COLUMNS == 64, reason="this processor's own are that wide")
def test_the_products_are_right_with_tiles_as_wide_as_those_of_avx512():
    assert as_processor("", "run", "64")[0] == "numba-portable mul"


@pytest.mark.skipif(
    not all(map(shutil.which, ["qemu-aarch64", "aarch64-linux-gnu-ld"])),
    reason="it needs Debian's qemu-user and binutils-aarch64-linux-gnu",
)
@pytest.mark.parametrize(
    ("instruction", "features", "processor", "wanted"),
    [
        ("mul", "", "cortex-a72", [r"(mla|mul)\s+v\d+\.8h", r"fmla\s+v\d+\.4s"]),
        ("sdot", "+dotprod", "neoverse-n1", [r"sdot\s+v\d+\.4s, v\d+\.16b, v\d+\.4b\[1\]"]),
        ("smmla", "+dotprod,+i8mm", "max", [r"smmla\s+v\d+\.4s"]),
    ],
)
def test_the_arm_kernels_are_right_under_qemu(tmp_path, instruction, features, processor, wanted):
    # Numba shows no code for a kernel that came from the cache.
    found, assembly = as_processor(features, "emulate", processor, tmp_path, NUMBA_CACHE_DIR=str(tmp_path))
    assert found == f"numba-neon {instruction}"
    assert missing(wanted, assembly) == []


@pytest.mark.parametrize(
    ("hwcap", "hwcap2", "expected"),
    [(0x8FF, 0, []), (0x10119FFF, 0, ["+dotprod"]), (0xDFFFFFFF, 0x1F201, ["+dotprod", "+i8mm"])],
)
def test_arm_dot_products_are_read_from_the_auxiliary_vector(monkeypatch, hwcap, hwcap2, expected):
    libc = SimpleNamespace(getauxval=lambda entry: {16: hwcap, 26: hwcap2}[entry])
    monkeypatch.setattr(target, "_IS_ARM", True)
    monkeypatch.setattr(target, "sys", SimpleNamespace(platform="linux"))
    monkeypatch.setattr(target.ctypes, "CDLL", lambda name: libc)
    assert target._arm_dot_products() == expected
