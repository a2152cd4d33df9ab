"""Compiled kernels on disk, in place of Numba's own cache.

Numba numbers its data files through a shared index, so two processes that save different signatures
can get each other's code. Here a file is named by what it was compiled from, appears in one rename
and carries a checksum. No lock is needed, and the worst that a file can do is cause a compilation.
"""

import hashlib
import inspect
import logging
import os
import pickle
import stat
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import llvmlite
import numba
import numpy as np
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

from amxsmall.kernels.fingerprint import fingerprint
from amxsmall.kernels.internals import numba_internals

log = logging.getLogger(__name__)
config: Any = numba.config  # Its names are made at run time.

T = TypeVar("T")

FORMAT_VERSION = 1
TOOLCHAIN = (FORMAT_VERSION, sys.version, numba.__version__, llvmlite.__version__, np.__version__)
CHECKSUM_BYTES = hashlib.sha256().digest_size


def attach_cache(dispatcher: Any) -> None:
    if not isinstance(dispatcher._cache, NullCache):
        raise TypeError("a dispatcher has another kind of cache")
    dispatcher._cache = KernelCache(dispatcher)


class KernelCache(NullCache):
    """The two calls that a Numba dispatcher makes around each compilation."""

    def __init__(self, dispatcher: Any) -> None:
        self.dispatcher = dispatcher

    def load_overload(self, *args: Any, **named: Any) -> CompileResult | None:
        with numba_internals():
            return self._load(*args, **named)
        return None

    def save_overload(self, *args: Any, **named: Any) -> None:
        with numba_internals():
            self._save(*args, **named)

    def remembered(self, key: Any, measure: Callable[[], T]) -> T:
        """What `measure` found out about this kernel on this kind of processor. It is called only once."""
        name = self._file_name(key, "measured")
        if (payload := self._read(name)) is None:
            self._write(name, payload := pickle.dumps(measure()))
        return pickle.loads(payload)

    def _load(self, signature: Any, target_context: Any) -> CompileResult | None:
        target_context.refresh()
        payload = self._read(self._file_name(signature))
        return None if payload is None else CompileResult._rebuild(target_context, *pickle.loads(payload))

    def _save(self, signature: Any, compiled: Any) -> None:
        if not compiled.library.has_dynamic_globals:  # Those are addresses that only this process has.
            self._write(self._file_name(signature), serialize.dumps(compiled._reduce()))

    def _read(self, name: str) -> bytes | None:
        for folder in self._folders():
            with suppress(OSError):
                stored = (folder / name).read_bytes()
                checksum, payload = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
                if checksum == _checksum(name, payload):
                    return payload
        return None

    def _write(self, name: str, payload: bytes) -> None:
        for folder in self._folders():
            partial = folder / f"{uuid.uuid4().hex}.partial"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                partial.write_bytes(_checksum(name, payload) + payload)
                partial.replace(folder / name)
                return
            except OSError as error:
                log.debug("Cannot keep %s in %s: %s", name, folder, error)
                with suppress(OSError):
                    partial.unlink()

    def _file_name(self, signature: Any, kind: str = "kernel") -> str:
        cpu = self.dispatcher.targetctx.codegen().magic_tuple()
        key = fingerprint(self.dispatcher, signature, cpu, TOOLCHAIN, config.BOUNDSCHECK, config.OPT)
        return f"{self.dispatcher.__name__}.{key}.{kind}"

    def _folders(self) -> Iterator[Path]:
        """All are read, so a cache warmed in a read-only image serves. The first that can be is written."""
        if config.CACHE_DIR:
            yield Path(config.CACHE_DIR, "amxsmall")
            return
        source = Path(inspect.getfile(self.dispatcher.py_func))
        if source.is_file():
            yield source.parent / "__pycache__"
        with suppress(OSError, RuntimeError):  # RuntimeError: the user has no home.
            yield _private(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "amxsmall"))
        with suppress(OSError):
            user = os.getuid() if os.name == "posix" else "cache"
            yield _private(Path(tempfile.gettempdir(), f"amxsmall-{user}"))


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()


def _private(folder: Path) -> Path:
    """We run what we find in this folder, so nobody else may be able to write there."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    found = folder.lstat()
    if os.name == "posix" and (
        found.st_uid != os.getuid() or stat.S_ISLNK(found.st_mode) or found.st_mode & 0o022
    ):
        raise PermissionError(f"{folder} is not private")
    return folder
