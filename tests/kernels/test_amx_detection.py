"""Every way in which AMX can be missing gives its reason, and none kills the process."""

import errno
import os
import shutil
import signal
import struct
import subprocess
import sys
import tarfile
import zipfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from amxsmall.errors import AmxsmallError
from amxsmall.kernels import amx, amx_detection
from amxsmall.kernels.amx_detection import EAX, EBX, ECX, EDX
from tests.kernels.amx_tiles import library_or_skip, working_tiles

REPOSITORY = Path(__file__).parents[2]
SAPPHIRE_RAPIDS = {
    (1, 0, ECX): 0x08000000,
    (7, 0, EBX): 0x00000020,
    (7, 0, EDX): 0x03400000,
    (0x1D, 0, EAX): 1,
    (0x1D, 1, EBX): 0x00080040,
    (0x1D, 1, ECX): 16,
    (0x1E, 0, EBX): 0x4010,
    "xcr0": 0x602E7,
    "errno": 0,
    "right answer": True,
}


@pytest.fixture(autouse=True)
def fresh_detection(monkeypatch):
    monkeypatch.delenv("AMXSMALL_AMX", raising=False)
    monkeypatch.setattr(amx, "_detected", cache(amx._detected.__wrapped__))


def pretend(monkeypatch, machine):
    library = SimpleNamespace(
        amx_cpuid=lambda *query: machine[query],
        amx_xcr0=lambda: machine["xcr0"] if machine[1, 0, ECX] else pytest.fail("XGETBV would fault"),
        amx_request_permission=lambda: machine["errno"],
        amx_gives_known_answers=lambda: machine["right answer"],
    )
    monkeypatch.setattr(amx_detection, "load_library", lambda: library)
    monkeypatch.setattr(amx_detection, "TRIAL", "")


def assert_off(reason):
    assert not amx.status().usable
    assert reason in amx.status().reason


def test_a_machine_that_passes_every_step_is_asked_once(monkeypatch):
    machine = dict(SAPPHIRE_RAPIDS)
    pretend(monkeypatch, machine)
    assert amx.status().usable
    machine.clear()
    assert amx.status().usable


@pytest.mark.parametrize(
    ("step", "found", "reason"),
    [
        ((1, 0, ECX), 0, "no OSXSAVE"),
        ((7, 0, EBX), 0, "no AVX2"),
        ((7, 0, EDX), 0x02400000, "no AMX-TILE"),
        ((7, 0, EDX), 0x03000000, "no AMX-BF16"),
        ((7, 0, EDX), 0x01400000, "no AMX-INT8"),
        ("xcr0", 0x202E7, "not enabled"),
        ("xcr0", 0x402E7, "not enabled"),
        ("xcr0", 0x60003, "not enabled"),
        ((0x1D, 0, EAX), 0, "no tile palette"),
        ((0x1D, 1, EBX), 0x00040040, "8 tiles"),
        ((0x1D, 1, EBX), 0x00080020, "8 tiles"),
        ((0x1D, 1, ECX), 8, "8 tiles"),
        ((0x1E, 0, EBX), 0x2010, "8 tiles"),
        ((0x1E, 0, EBX), 0x4008, "8 tiles"),
        ("errno", errno.EINVAL, "Linux 5.16"),
        ("errno", errno.ENOSPC, "signal stack"),
        ("errno", 524, "errno 524"),
        ("right answer", False, "wrong answer"),
    ],
)
def test_each_failing_step_is_named(monkeypatch, step, found, reason):
    pretend(monkeypatch, SAPPHIRE_RAPIDS | {step: found})
    assert_off(reason)


def test_a_child_that_cannot_start_turns_amx_off(monkeypatch, tmp_path):
    pretend(monkeypatch, SAPPHIRE_RAPIDS)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "absent"))
    assert_off("could not be run")


def test_the_switch_turns_amx_off_and_products_refuse(monkeypatch):
    pretend(monkeypatch, SAPPHIRE_RAPIDS)
    monkeypatch.setenv("AMXSMALL_AMX", "0")
    assert_off("AMXSMALL_AMX=0")
    with pytest.raises(AmxsmallError, match="AMXSMALL_AMX=0"):
        amx.pack_bf16(np.ones((1, 1), np.float32))


def test_another_architecture_is_named(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    assert_off("aarch64")


def test_a_damaged_library_is_named(monkeypatch, tmp_path):
    library_or_skip()
    monkeypatch.setattr(amx_detection, "LIBRARY_PATH", tmp_path / "libamx.so")
    amx_detection.LIBRARY_PATH.write_text("not a library")
    assert_off("does not load")


def test_a_stale_library_is_named(monkeypatch):
    library_or_skip()
    monkeypatch.setattr(amx_detection, "INTERFACE_VERSION", 0)
    assert_off("another version")


def test_the_real_flags_agree_with_linux():
    library, flags = library_or_skip(), Path("/proc/cpuinfo").read_text().split()
    assert bool(library.amx_cpuid(7, 0, EBX) & 0x20) == ("avx2" in flags)
    assert library.amx_cpuid(0x3FFFFFFF, 0, EAX) == 0
    if "avx2" in flags:
        assert library.amx_xcr0() & 6 == 6
    if "amx_tile" not in flags:
        assert library.amx_request_permission() != 0
        assert not amx.status().usable


def test_a_machine_that_advertises_tiles_and_faults_is_survived():
    with working_tiles() as emulator:
        if emulator is None:
            pytest.skip("this machine's tiles work")
        os.environ["LD_PRELOAD"] = ""  # The child gets no emulator. Leaving the block undoes this.
        assert_off(signal.strsignal(signal.SIGILL))


def tile_config(palette=1, start_row=0, reserved=0, row_bytes=(64,) * 8, rows=(16,) * 8):
    return struct.pack("<3B13x8H16x8B8x", palette, start_row, reserved, *row_bytes, *rows)


@pytest.mark.parametrize(
    ("planted", "outcome"),
    [
        (tile_config(palette=2), signal.SIGSEGV),
        (tile_config(reserved=1), signal.SIGSEGV),
        (tile_config(rows=[17] * 8), signal.SIGSEGV),
        (tile_config(row_bytes=[68] * 8), signal.SIGSEGV),
        (tile_config(rows=[16] * 7 + [0]), signal.SIGSEGV),
        (tile_config(palette=0), signal.SIGILL),
        (tile_config(rows=[0] * 8, row_bytes=[0] * 8), signal.SIGILL),  # What GCC's intrinsic leaves.
        (tile_config(rows=[16] * 7 + [0], row_bytes=[64] * 7 + [0]), signal.SIGILL),
        (tile_config(rows=[8] + [16] * 7), signal.SIGILL),
        (tile_config(row_bytes=[32] + [64] * 7), signal.SIGILL),
        (tile_config(rows=[16] * 6 + [8, 8]), signal.SIGILL),
        (tile_config(row_bytes=[62] * 4 + [64, 64, 62, 62]), signal.SIGILL),
        (
            tile_config(rows=[16] * 6 + [8, 8], row_bytes=[64] * 4 + [32, 32, 64, 64]),
            None,
        ),  # Legal: half of K.
    ],
    ids=range(13),
)
def test_a_wrong_configuration_planted_in_the_library_is_caught(monkeypatch, tmp_path, planted, outcome):
    with working_tiles():
        shipped = amx_detection.LIBRARY_PATH.read_bytes()
        assert tile_config() in shipped
        monkeypatch.setattr(amx_detection, "LIBRARY_PATH", tmp_path / "libamx.so")
        amx_detection.LIBRARY_PATH.write_bytes(shipped.replace(tile_config(), planted))
        assert_off(signal.strsignal(outcome) if outcome else "wrong answer")


def build(hook, source, target, **environment):
    code = f"from setuptools import build_meta; print(build_meta.{hook}({str(target)!r}))"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=source, env=os.environ | environment)
    return target / printed.split()[-1].decode()


@pytest.fixture(scope="module")
def source_release(tmp_path_factory):
    pytest.importorskip("setuptools", "70.1")
    library_or_skip()
    folder = tmp_path_factory.mktemp("source")
    for name in "setup.py", "setup.cfg", "pyproject.toml", "MANIFEST.in", "README.md":
        shutil.copy(REPOSITORY / name, folder)
    for name in "amxsmall", "kernels":
        shutil.copytree(
            REPOSITORY / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "shipped")
        )
    return build("build_sdist", folder, folder)


@pytest.mark.parametrize("hook", ["build_wheel", "build_editable"])
@pytest.mark.parametrize("compiler", ["cc", "no-such-compiler"])
def test_the_package_builds_with_and_without_a_compiler(source_release, tmp_path, hook, compiler):
    with tarfile.open(source_release) as archive:
        archive.extractall(tmp_path, filter="data")
    (installed,) = tmp_path.iterdir()
    wheel = build(hook, installed, tmp_path, CC=compiler, CFLAGS="-g0")
    if hook == "build_wheel":
        installed = tmp_path / "site"
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(installed)

    code = "from amxsmall.kernels.amx_detection import load_library; print(load_library())"
    loading = subprocess.run(
        [sys.executable, "-S", "-c", code], cwd=installed, capture_output=True, text=True
    )
    if shutil.which(compiler):
        assert str(installed / "amxsmall/kernels/libamx.so") in loading.stdout
    else:
        assert "the library was not built" in loading.stderr
