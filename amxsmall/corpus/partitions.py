"""Hive partitioning for `--split-by`: each value's folder, and sorting a part file's rows into them."""

import hashlib
import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from amxsmall.errors import DataError
from amxsmall.rows.paths import NULL_PARTITION
from amxsmall.rows.writer import as_text

MAX_NAME_BYTES = 255  # What file systems allow.
HELD_BYTES = 1 << 25

_LENGTHS = struct.Struct("<BQ")
_NOT_PLAIN = re.compile(r"[^\w.-]")


def folder_for(field: str, value: Any, *, must_be_whole: bool = False) -> str:
    """`FIELD=VALUE`. A value that is too long is cut, and told from others by its digest."""
    name = _folder_name(field, as_text(value))
    if len(encoded := name.encode()) <= MAX_NAME_BYTES:
        return name
    if must_be_whole:
        raise DataError(f"the value of {field!r} is too long for the name of a folder")
    start = re.sub("(%..)*%?.?$", "", encoded[: MAX_NAME_BYTES - 17].decode(errors="ignore"))
    return f"{start}~{hashlib.sha256(encoded).hexdigest()[:16]}"


@lru_cache(maxsize=1024)
def _folder_name(field: str, value: str) -> str:
    # As in Hive, an empty text counts as null.
    spelt = "%5F" + value[1:] if value == NULL_PARTITION else _escaped(value) or NULL_PARTITION
    return f"{re.sub('^[.]', '%2E', _escaped(field))}={spelt}"


def _escaped(text: str) -> str:
    def escape(found: re.Match[str]) -> str:
        is_readable = not found[0].isascii() and found[0].isprintable()
        return found[0] if is_readable else quote(found[0], safe="", errors="backslashreplace")

    return _NOT_PLAIN.sub(escape, text)


def folder_frame(folder: str, rows: bytes) -> bytes:
    """Encoded rows, marked with their folder. One part file then serves any number of values."""
    name = folder.encode()
    return _LENGTHS.pack(len(name), len(rows)) + name + rows


def frames(part: Path) -> Iterator[tuple[str, bytes]]:
    with part.open("rb") as file:
        while lengths := file.read(_LENGTHS.size):
            name, rows = map(file.read, _LENGTHS.unpack(lengths))
            yield name.decode(), rows


def sort_into(drafts: Path, groups: Iterable[tuple[str, bytes]], header: bytes = b"") -> None:
    """Append each group to the file of its name, with one file open and bounded memory."""
    held: dict[str, list[bytes]] = defaultdict(list)

    def flush() -> None:
        for name, blocks in held.items():
            with (drafts / name).open("ab") as file:
                file.writelines(blocks if file.tell() else [header, *blocks])
        held.clear()

    size = 0
    for name, rows in groups:
        held[name].append(rows)
        if (size := size + len(rows)) >= HELD_BYTES:
            flush()
            size = 0
    flush()
