"""A digest of all that Numba builds into a kernel: its code, its helpers and its constants.

It is taken from the objects in memory. So it ignores file times, comments and unrelated code, and
stays true when a file is replaced under a running process.
"""

import hashlib
import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.types import NamedTuple, NamedUniTuple
from numba.core.typing.templates import builtin_registry

# Their names are enough: the cache's key holds the versions of those that generate code.
LIBRARIES = sys.stdlib_module_names | {"llvmlite", "numba", "numpy", "scipy"}


def fingerprint(*values: object) -> str:
    """Hexadecimal digits that are the same in every process for the same code and data."""
    return hashlib.sha256("\0".join(_describe(values, set())).encode()).hexdigest()[:32]


def _describe(value: Any, seen: set[object]) -> Iterator[str]:
    parts: Any = ()
    if isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
    elif isinstance(value, tuple | list):
        yield f"{len(value)} items {getattr(value, '_fields', '')}"
        parts = value
    elif isinstance(value, dict):
        parts = value.items()
    elif isinstance(value, set | frozenset):
        parts = sorted(value, key=repr)
    elif isinstance(value, NamedTuple | NamedUniTuple):
        parts = value.name, value.fields, value.types
    elif isinstance(value, CodeType):
        yield f"{value.co_code.hex()} {value.co_names} {value.co_varnames}"
        parts = value.co_consts
    elif isinstance(value, ModuleType):
        yield value.__name__
    elif isinstance(value, FunctionType | type):
        yield f"{value.__module__}.{value.__qualname__}"
        if value not in seen and _is_ours(value.__module__):
            seen.add(value)
            parts = _used_by(value) if inspect.isfunction(value) else vars(value).items()
    elif hasattr(value, "__wrapped__"):  # Kernels, inlined helpers and intrinsics.
        parts = value.__wrapped__, getattr(value, "targetoptions", None)
    else:
        yield re.sub(r" at 0x\w+", "", repr(value))
        parts = [type(value)]
    for part in parts:
        yield from _describe(part, seen)


def _used_by(function: FunctionType) -> Iterator[object]:
    yield function.__code__, function.__defaults__, function.__kwdefaults__
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The enclosing function has not set it yet.
            yield cell.cell_contents

    # Bytecode lists globals and attributes together, so `tiles.WIDTH` is found by trying each name
    # in each module that is named.
    names = sorted(_names_in(function.__code__))
    modules = {function.__module__}
    namespaces = [function.__globals__]
    for namespace in namespaces:
        for value in (namespace[name] for name in names if name in namespace):
            yield value
            if inspect.ismodule(value) and _is_ours(value.__name__) and value.__name__ not in modules:
                modules.add(value.__name__)
                namespaces.append(vars(value))

    # What Numba compiles in place of a function that has an `@overload`.
    for overloaded, numba_type in builtin_registry.globals:
        if overloaded is function:
            yield [getattr(template, "_overload_func", None) for template in numba_type.templates]


def _names_in(code: CodeType) -> set[str]:
    nested = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*nested)


def _is_ours(module: str | None) -> bool:
    return module is not None and module.partition(".")[0] not in LIBRARIES
