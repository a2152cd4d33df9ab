"""From the names that a user typed to files, and from a file's name to its format."""

import glob
import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from amxsmall.errors import DataError, UsageError
from amxsmall.rows.options import DEFAULTS, ReadOptions

log = logging.getLogger(__name__)

Name = str | os.PathLike[str]
Inputs = Name | Iterable[Name]

STANDARD_STREAM = "-"
COMPRESSIONS = (".gz", ".zst")
FORMAT_OF_EXTENSION = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".txt": "text",
    ".parquet": "parquet",
    ".pq": "parquet",
}


class FileName(NamedTuple):
    """`a/b.CSV.gz` is ("a/b", ".csv", ".gz")."""

    stem: str
    extension: str
    compression: str

    @classmethod
    def of(cls, path: str) -> "FileName":
        stem, last = os.path.splitext(path)
        if last.lower() not in COMPRESSIONS:
            return cls(stem, last.lower(), "")
        stem, extension = os.path.splitext(stem)
        return cls(stem, extension.lower(), last.lower())

    @property
    def format(self) -> str | None:
        return FORMAT_OF_EXTENSION.get(self.extension)


def path_name(name: Name, role: str) -> str:
    if not isinstance(name, str | os.PathLike):
        raise UsageError(f"{role} must be a path, not {name!r:.40}.")
    return os.fspath(name)


def input_names(inputs: Inputs) -> list[str]:
    """One name stands for a list of one. Read as a list of letters, its `/` would be the whole disk."""
    names = [inputs] if isinstance(inputs, str) or not isinstance(inputs, Iterable) else list(inputs)
    if not names:
        raise UsageError("The list of inputs is empty. Name a file, a folder or a glob.")
    return [path_name(name, "An input") for name in names]


def find_files(
    inputs: Sequence[str], options: ReadOptions = DEFAULTS, *, any_extension: bool = False
) -> list[str]:
    """Expand folders and globs, each in sorted order. A file that is named twice is read once.

    A folder gives only files of a known extension, unless given a format or `any_extension`.
    """
    files: dict[str, str] = {}
    for name in map(os.fspath, inputs):
        is_literal = name == STANDARD_STREAM or os.path.exists(name)
        matches = [name] if is_literal else sorted(glob.glob(name, recursive=True))
        if not matches:
            raise DataError(f"{name}: no such file or folder.")
        for match in matches:
            for file in _files_under(match, options, any_extension) if os.path.isdir(match) else [match]:
                files.setdefault(os.path.abspath(file), file)
    return list(files.values())


def _files_under(folder: str, options: ReadOptions, any_extension: bool) -> list[str]:
    def fail(error: OSError) -> None:
        raise error

    found = []
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        # By the custom of Hadoop and Spark, names such as _SUCCESS and .crc are bookkeeping.
        folders[:] = [name for name in folders if name[0] not in "._"]
        found += [str(Path(parent, name)) for name in names if name[0] not in "._"]
    files = sorted(file for file in found if any_extension or options.format or FileName.of(file).format)
    if not files:
        advice = "--format reads files of any name" if options.has_flags else "Use .csv, .jsonl or .txt"
        raise DataError(f"{folder}: no file here has a known extension. {advice}.")
    if left_out := sorted(set(found) - set(files)):
        log.warning("%s: left out %d of unknown extension, such as %s.", folder, len(left_out), left_out[0])
    return files
