"""Tiles for the AMX tests: the processor's own where it has them, else those of amx_emulator.c."""

import ctypes
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest
from llvmlite.binding import get_host_cpu_features

from amxsmall.kernels import amx, amx_detection

BUILD_FOLDER = tempfile.TemporaryDirectory()


@cache
def build_emulator():
    source, built = Path(__file__).with_name("amx_emulator.c"), f"{BUILD_FOLDER.name}/amx_emulator.so"
    flags = ["-O3", "-mavx2", "-mfma", "-ffp-contract=off", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, source, "-o", built, "-lm"], check=True)
    return built


def library_or_skip():
    """The build may fail quietly, so with a compiler at hand a missing library fails the test."""
    try:
        return amx_detection.load_library()
    except amx_detection.AmxUnavailable as error:
        if shutil.which("cc") and "needs Linux" not in str(error):
            raise
        pytest.skip(str(error))


@contextmanager
def working_tiles():
    """Make AMX usable inside the block. Yields the emulator, or None on real tiles."""
    library, features = library_or_skip(), get_host_cpu_features()
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("AMXSMALL_AMX", raising=False)
        patch.setattr(amx, "_detected", cache(amx._detected.__wrapped__))
        if features.get("amx-tile"):
            try:
                amx_detection.check_processor(library)
                amx_detection.request_permission(library)
            except amx_detection.AmxUnavailable as error:
                pytest.skip(f"the tiles can be neither used nor emulated: {error}")
            yield None
            return

        if not (shutil.which("cc") and features["avx2"] and features["fma"]):
            pytest.skip("the emulator needs a C compiler, AVX2 and FMA")
        emulator = ctypes.CDLL(build_emulator())
        emulator.install()
        emulator.tiles_are_configured.restype = ctypes.c_bool
        patch.setenv("LD_PRELOAD", build_emulator())
        patch.setattr(amx_detection, "check_processor", lambda library: None)
        patch.setattr(amx_detection, "request_permission", lambda library: None)
        yield emulator
