"""Builds the AMX library. Everything else about the package is in setup.cfg."""

import os
import platform
import sys
from glob import glob

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildPlainLibrary(build_ext):
    """The library is for ctypes and uses nothing of Python, so its name holds no Python version."""

    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"


amx = Extension(
    "amxsmall.kernels.libamx",
    sources=sorted(glob("kernels/*.c")),
    depends=sorted(glob("kernels/*.h")),
    extra_compile_args=["-std=gnu11", "-O3", "-fvisibility=hidden"],
    optional=True,  # With no compiler the install goes on, and `amxsmall info` says what is missing.
)
can_have_amx = sys.platform == "linux" and platform.machine() == "x86_64"
setup(ext_modules=[amx] if can_have_amx else [], cmdclass={"build_ext": BuildPlainLibrary})
