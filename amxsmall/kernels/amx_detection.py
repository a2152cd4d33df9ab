"""Load the AMX library, and find out whether this process may run it.

A tile instruction that cannot run kills the process, and some virtual machines advertise AMX and
fault all the same. So the steps go from reading flags to a real product in a child process.
"""

import ctypes
import errno
import os
import platform
import signal
import subprocess
import sys
from ctypes import c_bool, c_int, c_int64, c_uint32, c_void_p
from pathlib import Path

from amxsmall.errors import AmxsmallError

LIBRARY_PATH = Path(__file__).with_name("libamx.so")
INTERFACE_VERSION = 3
REBUILD = "reinstall amxsmall with a C compiler at hand (GCC with binutils 2.36 or later, or Clang)"

EAX, EBX, ECX, EDX = range(4)
# Name: CPUID leaf, register, bit.
FEATURES = {
    "AMX-TILE": (7, EDX, 24),
    "AMX-BF16": (7, EDX, 22),
    "AMX-INT8": (7, EDX, 25),
    "AVX2": (7, EBX, 5),
    "OSXSAVE": (1, ECX, 27),
}
XCR0_VECTORS_AND_TILES = 0x60006
PALETTE_LEAF, MULTIPLIER_LEAF = 0x1D, 0x1E
PERMISSION_HINTS = {
    errno.EINVAL: "it needs Linux 5.16 or later",
    errno.ENOSPC: "a thread's signal stack is too small for the tiles",
}
TRIAL = """
import ctypes, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
library = ctypes.CDLL(sys.argv[1])
library.amx_request_permission()
library.amx_gives_known_answers()
"""


class AmxUnavailable(AmxsmallError):
    """The message is the reason."""


def detect() -> ctypes.CDLL:
    """Return the library once every step has passed, or raise AmxUnavailable."""
    if os.environ.get("AMXSMALL_AMX") == "0":
        raise AmxUnavailable("turned off by AMXSMALL_AMX=0")
    library = load_library()
    check_processor(library)
    request_permission(library)
    try_in_child()
    if not library.amx_gives_known_answers():
        raise AmxUnavailable("a trial product gave a wrong answer")
    return library


def load_library() -> ctypes.CDLL:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise AmxUnavailable(f"it needs Linux on x86_64, and this is {sys.platform} on {platform.machine()}")
    if not LIBRARY_PATH.exists():
        raise AmxUnavailable(f"the library was not built; {REBUILD}")
    try:
        library = ctypes.CDLL(str(LIBRARY_PATH))
    except OSError as error:
        raise AmxUnavailable(f"the library does not load ({error}); {REBUILD}") from error
    if library.amx_interface_version() != INTERFACE_VERSION:
        raise AmxUnavailable(f"the library was built for another version; {REBUILD}")

    array, size = c_void_p, c_int64
    library.amx_cpuid.argtypes = [c_uint32, c_uint32, c_int]
    library.amx_cpuid.restype = library.amx_xcr0.restype = c_uint32
    library.amx_gives_known_answers.restype = c_bool
    library.amx_pack_bf16.argtypes = [array, size, size, size, size, array]
    library.amx_pack_bf16.restype = None
    library.amx_matmul_bf16.argtypes = [array, size, size, array, array, size, size, size]
    return library


def check_processor(library: ctypes.CDLL) -> None:
    cpuid = library.amx_cpuid
    for name, (leaf, register, bit) in FEATURES.items():
        if not cpuid(leaf, 0, register) >> bit & 1:
            raise AmxUnavailable(f"this processor has no {name}")
    if library.amx_xcr0() & XCR0_VECTORS_AND_TILES != XCR0_VECTORS_AND_TILES:
        raise AmxUnavailable("the operating system or hypervisor has not enabled the tile registers")
    if cpuid(PALETTE_LEAF, 0, EAX) < 1:
        raise AmxUnavailable("the processor reports no tile palette, as some virtual machines do")

    tiles, row_bytes = divmod(cpuid(PALETTE_LEAF, 1, EBX), 1 << 16)
    rows = cpuid(PALETTE_LEAF, 1, ECX) & 0xFFFF
    multiplied_bytes, multiplied_rows = divmod(cpuid(MULTIPLIER_LEAF, 0, EBX) & 0xFFFFFF, 1 << 8)
    if tiles < 8 or min(rows, multiplied_rows) < 16 or min(row_bytes, multiplied_bytes) < 64:
        raise AmxUnavailable("the processor does not report 8 tiles of 16 rows by 64 bytes")


def request_permission(library: ctypes.CDLL) -> None:
    if code := library.amx_request_permission():
        hint = PERMISSION_HINTS.get(code, os.strerror(code))
        raise AmxUnavailable(f"the kernel refused permission with errno {code}: {hint}")


def try_in_child() -> None:
    command = [sys.executable, "-I", "-S", "-c", TRIAL, str(LIBRARY_PATH)]
    try:
        child = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise AmxUnavailable(f"a trial product could not be run ({type(error).__name__})") from error
    if code := child.returncode:
        ending = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        raise AmxUnavailable(f"a trial product in a child process failed: {ending}")
