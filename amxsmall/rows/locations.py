"""Where an input is: on disk, on standard input, or at a URL that fsspec opens."""

import io
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, BinaryIO, cast

from amxsmall.errors import AmxsmallError, DataError, import_extra

STANDARD_STREAM = "-"
REQUEST_BYTES = 1 << 22
# What each kind of store calls the thing that changes with a file's content, best first.
VERSION_KEYS = ("ETag", "etag", "blob_id", "Last-Modified", "LastModified", "mtime", "created")

_SCHEME = re.compile(r"[a-zA-Z][\w+.-]+://")


def is_url(name: str) -> bool:
    return _SCHEME.match(name) is not None


def is_web(name: str) -> bool:
    return name.startswith(("http://", "https://"))


def without_query(name: str) -> str:
    """The query of a signed link is no part of the file's name, and is a secret."""
    return name.partition("?")[0] if is_web(name) else name


def filesystem(url: str) -> tuple[Any, str]:
    """fsspec's file system for a URL, and the path within it."""
    fsspec, settings = import_extra("fsspec", "remote"), {}
    if is_web(url):
        # By default a download has five minutes in all, but ours goes at the pace of the model.
        patience = import_extra("aiohttp", "remote").ClientTimeout(sock_connect=60, sock_read=300)
        settings = {"client_kwargs": {"timeout": patience}, "headers": {"Accept-Encoding": "identity"}}
    with remote_errors(url):
        return fsspec.core.url_to_fs(url, **settings)


@contextmanager
def remote_errors(url: str) -> Iterator[None]:
    """Each store's client has exceptions of its own. They all become a DataError that names the URL."""
    try:
        yield
    except AmxsmallError:
        raise
    except Exception as error:
        raise DataError(f"{without_query(url)}: {_explained(error)}") from error


def _explained(error: BaseException) -> str:
    if isinstance(error, FileNotFoundError):
        # fsspec calls any failure of a web server a missing file.
        cause = error.__cause__
        if cause is None or not type(cause).__module__.startswith("aiohttp"):
            return "no such file or folder."
        error = cause
    if status := getattr(error, "status", None):
        return "no such file or folder." if status == 404 else f"the server answered with status {status}."
    said = f"{type(error).__name__}: {' '.join(str(error).split()):.200}".rstrip(".: ")
    if isinstance(error, ImportError):
        return f'{said}. For s3, gs and hf, run in a clone of amxsmall: pip install ".[remote]"'
    return f"{said}. Check the address, the connection and your credentials."


def stamp(name: str) -> tuple[int, int | str] | None:
    """A file's size, and something that changes when the file does. A pipe has neither."""
    if is_url(name):
        store, path = filesystem(name)
        with remote_errors(name):
            store.invalidate_cache(path)
            details = store.info(path)
        return details["size"] or 0, next((str(details[key]) for key in VERSION_KEYS if details.get(key)), "")
    if name == STANDARD_STREAM or not stat.S_ISREG((status := os.stat(name)).st_mode):
        return None
    return status.st_size, status.st_mtime_ns


@contextmanager
def open_input(name: str, *, in_order: bool = True) -> Iterator[BinaryIO]:
    """Text is read `in_order`. Parquet and workbooks are not, so they cannot come from a pipe."""
    file: Any
    if name == STANDARD_STREAM:
        file = nullcontext(sys.stdin.buffer)
    else:
        file = _RemoteFile(name, in_order) if is_url(name) else open(name, "rb")  # noqa: SIM115
    with file as opened:
        if not (in_order or opened.seekable()):
            source = "this server sends only whole files" if is_url(name) else "this is a pipe"
            raise DataError(f"{name}: the format is read from its end, and {source}. Save it to disk first.")
        yield cast(BinaryIO, opened)


class _RemoteFile(io.BufferedIOBase):
    """A lost connection raises DataError, so that no reader takes it for damage or for the file's end."""

    _file: Any = None

    def __init__(self, url: str, in_order: bool) -> None:
        store, path = filesystem(url)
        self._url, self._position = url, 0
        with remote_errors(url):
            self._size = store.info(path)["size"]
            self._has_ranges = not is_web(url) or _serves_ranges(store, path)
            cache = {} if in_order else {"cache_type": "blockcache", "cache_options": {"maxblocks": 16}}
            self._file = store.open(path, "rb", block_size=REQUEST_BYTES if self._has_ranges else 0, **cache)

    def read(self, size: int | None = -1) -> bytes:
        wanted, parts = sys.maxsize if size is None or size < 0 else size, []
        with remote_errors(self._url):
            while wanted and (part := self._file.read(min(wanted, REQUEST_BYTES))):
                parts.append(part)
                wanted -= len(part)
                self._position += len(part)
            if wanted and self._position < (self._size or 0):
                raise ConnectionError(f"only {self._position:,} of {self._size:,} bytes arrived")
        return b"".join(parts)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._has_ranges

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = self._file.seek(offset, whence)
        return self._position

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        super().close()


def _serves_ranges(store: Any, url: str) -> bool:
    """Servers need not say whether they do, so ask for the second byte."""
    try:
        with store.open(url, "rb", cache_type="none") as file:
            file.seek(1)
            file.read(1)
    except ValueError:
        return False
    return True
