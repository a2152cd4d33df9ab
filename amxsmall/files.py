"""Writing so that a final name never holds half of anything."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name beside `path`. The file or folder written there becomes `path` if the block succeeds.

    Where a folder replaces a folder, the old one's files stay, unless the new one has their names.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield draft
        for file in draft.iterdir() if draft.is_dir() else [draft]:
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        if draft.is_dir() and path.is_dir():
            # A rename cannot replace a full folder. A kill between these two leaves the old one whole.
            previous = draft.with_suffix(".previous")
            try:
                path.rename(previous)
                draft.rename(path)
            finally:
                if not path.exists():
                    previous.rename(path)
            for name in set(os.listdir(previous)) - set(os.listdir(path)):
                (previous / name).rename(path / name)
            shutil.rmtree(previous)
        else:
            draft.replace(path)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
