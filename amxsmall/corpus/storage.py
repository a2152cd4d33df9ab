"""File operations on a local disk or in an object store (fsspec). Each change is atomic."""

import errno
import hashlib
import os
import posixpath
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from amxsmall.errors import AmxsmallError
from amxsmall.files import move_over, replacing
from amxsmall.rows.locations import filesystem, is_url, remote_errors

# These show an upload only once it is whole, and would have to copy an object to rename it.
ATOMIC_STORES = {"s3", "gs", "hf", "abfs"}


def absolute(name: str) -> str:
    return name if is_url(name) or os.path.isabs(name) else os.path.join(os.getcwd(), name)


def exists(name: str) -> bool:
    if not is_url(name):
        return os.path.exists(name)
    with _remote(name) as (store, path), suppress(FileNotFoundError):
        return bool(store.info(path))  # fsspec's `exists` may take a lost connection for a missing file.
    return False


def children(folder: str) -> list[str]:
    """The names in a folder, if there is one."""
    if not is_url(folder):
        return sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    with _remote(folder) as (store, path), suppress(FileNotFoundError):
        found = {name.rstrip("/") for name in store.ls(path, detail=False)} - {path.rstrip("/")}
        return sorted(map(posixpath.basename, found))
    return []


def read(name: str) -> bytes | None:
    if not is_url(name):
        with suppress(FileNotFoundError, NotADirectoryError):
            return Path(name).read_bytes()
        return None
    with _remote(name) as (store, path), suppress(FileNotFoundError):
        return store.cat_file(path)
    return None


def write(name: str, content: bytes) -> None:
    if is_url(name):
        with _uploading(name) as (store, path):
            store.pipe_file(path, content)
    else:
        with replacing(Path(name)) as draft:
            draft.write_bytes(content)


def upload(file: Path, url: str) -> None:
    with _uploading(url) as (store, path):
        store.put_file(str(file), path)


def move_into_place(draft: Path, name: str) -> None:
    """Move a whole file to its final name."""
    if is_url(name):
        upload(draft, name)
    else:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        try:
            return move_over(draft, Path(name))
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
        with replacing(Path(name)) as copy:  # It is on another disk.
            shutil.copyfile(draft, copy)
    draft.unlink()


def copy_into(file: IO[bytes], name: str) -> None:
    if not is_url(name):
        with open(name, "rb") as source:
            return shutil.copyfileobj(source, file)
    with tempfile.NamedTemporaryFile() as copy:  # So that a full disk is not blamed on the store.
        with _remote(name) as (store, path):
            store.get_file(path, copy.name)
        copy_into(file, copy.name)


def remove(name: str) -> None:
    """A file, or a folder with all that is in it."""
    if is_url(name):
        with _remote(name) as (store, path), suppress(FileNotFoundError):
            for file in store.find(path):  # `rm` would take brackets in a name for a glob.
                store.rm_file(file)
    elif os.path.isdir(name) and not os.path.islink(name):
        shutil.rmtree(name)
    else:
        Path(name).unlink(missing_ok=True)


def scratch_for(url: str) -> Path:
    """The folder on this machine for unfinished work on a URL. A later attempt finds it again."""
    own = Path(tempfile.gettempdir(), f"amxsmall-runs-{os.getuid()}")
    own.mkdir(mode=0o700, exist_ok=True)
    if own.lstat().st_uid != os.getuid():
        raise AmxsmallError(f"{own} is another user's. Name another temporary folder in TMPDIR.")
    return own / hashlib.sha256(os.fsencode(url)).hexdigest()[:16]


@contextmanager
def _remote(url: str) -> Iterator[tuple[Any, str]]:
    store, path = filesystem(url)
    with remote_errors(url):
        store.invalidate_cache()  # Other processes write here too.
        yield store, path


@contextmanager
def _uploading(url: str) -> Iterator[tuple[Any, str]]:
    with _remote(url) as (store, path):
        if ATOMIC_STORES.intersection(
            [store.protocol] if isinstance(store.protocol, str) else store.protocol
        ):
            yield store, path
        else:
            folder, name = posixpath.split(path)
            store.makedirs(folder, exist_ok=True)
            yield store, (draft := f"{folder}/.{name}.partial")
            store.mv(draft, path)
