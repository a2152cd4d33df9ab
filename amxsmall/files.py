"""Atomic writes: a file or folder is made under a temporary name, and renamed once it is whole."""

import errno
import hashlib
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name beside `path`. The file or folder written there becomes `path` if the block succeeds.

    It takes over the permissions of what it replaces. Where a folder replaces a folder, the old one's
    files stay, unless the new one has their names.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with naming_a_full_disk(path):
            yield draft
            for file in draft.iterdir() if draft.is_dir() else [draft]:
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
            if draft.is_dir() and path.is_dir():
                _replace_folder(draft, path)
            else:
                move_over(draft, path)
    except OSError as error:
        if str(error.filename).startswith(str(draft)):  # The user has never heard of the draft.
            error.filename = str(path)
        raise
    finally:
        if draft.is_dir():
            _make_writable(draft)
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def move_over(new: Path, path: Path) -> None:
    """Rename `new` to `path`, with the permissions of the file that was there."""
    _copy_permissions(path, new)
    new.replace(path)


@contextmanager
def naming_a_full_disk(path: Path) -> Iterator[None]:
    """The error of a failed write has no file name. Give it this one."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM and not error.filename:
            error.filename = str(path)
        raise


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _replace_folder(draft: Path, path: Path) -> None:
    """A rename cannot replace a full folder. A kill between the two renames leaves the old one whole."""
    for name in os.listdir(draft):
        _copy_permissions(path / name, draft / name)
    _copy_permissions(path, draft)
    mode, previous = stat.S_IMODE(draft.stat().st_mode), draft.with_suffix(".previous")
    try:
        path.rename(previous)
        draft.rename(path)
    finally:
        if not path.exists():
            previous.rename(path)
        elif previous.exists():
            _make_writable(previous, path)
            for name in set(os.listdir(previous)) - set(os.listdir(path)):
                (previous / name).rename(path / name)
            shutil.rmtree(previous)
            with suppress(OSError):
                path.chmod(mode)


def _copy_permissions(old: Path, new: Path) -> None:
    """The owner, group, mode and access list, as far as this user and this file system allow."""
    if not old.exists():
        return
    status = old.stat()
    for owner, group in (-1, status.st_gid), (status.st_uid, -1):
        with suppress(OSError):
            os.chown(new, owner, group)
    with suppress(OSError):
        shutil.copystat(old, new)
        os.utime(new)  # The times were copied too.


def _make_writable(*folders: Path) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
