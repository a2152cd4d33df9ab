"""From the names that a user typed to files, and from a file's name to its format."""

import glob
import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from amxsmall.errors import DataError, UsageError
from amxsmall.rows.locations import STANDARD_STREAM, filesystem, is_url, is_web, remote_errors, without_query
from amxsmall.rows.options import DEFAULTS, ReadOptions

log = logging.getLogger(__name__)

Name = str | os.PathLike[str]
Inputs = Name | Iterable[Name]

COMPRESSIONS = {".gz": ".gz", ".zst": ".zst", ".zstd": ".zst"}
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
    ".wet": "wet",
    ".xlsx": "xlsx",
    **dict.fromkeys([".conll", ".iob", ".iob2", ".bio"], "conll"),
}
# Beside tables or JSON, a file of these formats is as a rule their source, and would give every row twice.
SOURCE_FORMATS = ("wet", "xlsx", "conll")
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"

# Files that describe a data set, or that a run left beside its output.
_METADATA_FILE = re.compile(
    # LICENSE-MIT.txt is not data, but license_plates.txt and citation_train.json are.
    r"(licen[cs]e|copying|notice|changelog|citation|manifest|checksums?|(md5|sha\d+)sums?"
    r"|(readme|(?-i:LICEN[CS]E|COPYING|NOTICE))([-_.][a-z]+)?)(\.(txt|json|md))?|manifest\.(csv|tsv|jsonl)"
    r"|(dataset_(infos?|dict)|dataset-metadata|datapackage|metadata|state|stats)\.json|.*\.rejects\.jsonl"
    r"|~\$.*",  # Excel's lock on an open workbook.
    re.IGNORECASE,
)


class FileName(NamedTuple):
    """`a/b.CSV.gz` is ("a/b", ".csv", ".gz")."""

    stem: str
    extension: str
    compression: str

    @classmethod
    def of(cls, path: str) -> "FileName":
        stem, last = os.path.splitext(without_query(path))
        if last.lower() not in COMPRESSIONS:
            return cls(stem, last.lower(), "")
        stem, extension = os.path.splitext(stem)
        return cls(stem, extension.lower(), COMPRESSIONS[last.lower()])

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


def partitions_of(path: str) -> dict[str, str | None]:
    """The columns that Hive and Spark keep in the names of folders, as in `lang=en/part-0.parquet`."""
    folders = [folder.partition("=") for folder in without_query(path).split("/")[:-1]]
    return {
        unquote(name): None if value == NULL_PARTITION else unquote(value)
        for name, equals, value in folders
        if name and equals
    }


def find_files(
    inputs: Sequence[str], options: ReadOptions = DEFAULTS, *, any_extension: bool = False
) -> list[str]:
    """Expand folders and globs, each in sorted order. A file with two names is read once.

    A folder gives only files of a known extension, unless given a format or `any_extension`.
    """
    files: dict[str, str] = {}
    for name in map(os.fspath, inputs):
        matches = list(_remote_matches(name) if is_url(name) else _local_matches(name))
        if not matches:
            raise DataError(f"{name}: no such file or folder.")
        for match, inside in matches:
            for file in [match] if inside is None else _data_files(match, inside, options, any_extension):
                files.setdefault(file if is_url(file) else os.path.realpath(file), file)
    return list(files.values())


def _local_matches(name: str) -> Iterator[tuple[str, list[str] | None]]:
    """Each file or folder that a name stands for, and if it is a folder, the files under it."""
    is_literal = name == STANDARD_STREAM or os.path.exists(name)
    for match in [name] if is_literal else sorted(glob.glob(name, recursive=True)):
        yield match, list(_walk(Path(match), ())) if os.path.isdir(match) else None


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[str]:
    if (real := folder.resolve()) in above:  # A link back up would never end.
        return
    for path in folder.iterdir():
        if not _is_hidden(path.name):
            yield from _walk(path, (*above, real)) if path.is_dir() else [str(path)]


def _remote_matches(url: str) -> Iterator[tuple[str, list[str] | None]]:
    store, path = filesystem(url)
    typed, path = url.rstrip("/"), path.rstrip("/")

    def as_url(found: str) -> str:
        return typed.removesuffix(path) + found if typed.endswith(path) else store.unstrip_protocol(found)

    with remote_errors(url):
        store.invalidate_cache()
        if glob.has_magic(without_query(path)) and (is_web(url) or not store.exists(path)):
            # As on disk, a star does not match a leading dot.
            matches = [match for match in sorted(store.glob(path)) if "/." not in match or "/." in path]
        else:
            matches = [path + "/" if is_web(url) and url.endswith("/") else path]
        for match in matches:
            # To fsspec, every web page is both a file and a folder of its links.
            if match.endswith("/") if is_web(url) else store.info(match)["type"] == "directory":
                below = {file: file.removeprefix(match).split("/") for file in store.find(match)}
                shown = [file for file, names in below.items() if not any(map(_is_hidden, names))]
                yield as_url(match), [as_url(file) for file in shown if not file.endswith("/")]
            else:
                yield as_url(match), None


def _is_hidden(name: str) -> bool:
    """To Hadoop and Spark, _SUCCESS and .crc are bookkeeping, but the partition _id=1 is not."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _data_files(folder: str, found: list[str], options: ReadOptions, any_extension: bool) -> list[str]:
    def narrowed(
        kept: list[str], why: str, advice: str = " Name a file as an input to read it."
    ) -> list[str]:
        if left_out := sorted(set(files) - set(kept or files)):
            log.warning("%s: left out %d %s, such as %s.%s", folder, len(left_out), why, left_out[0], advice)
        return kept or files

    files = sorted(found)
    if not (known := [file for file in files if any_extension or options.format or FileName.of(file).format]):
        advice = "--format reads files of any name" if options.has_flags else "Use .csv, .jsonl or .txt"
        raise DataError(f"{folder}: no file here has a known extension. {advice}.")
    files = narrowed(known, "of unknown extension", "")
    if any_extension or options.format == "document":
        return files
    if options.format == "folders":
        top = os.path.normpath(folder)
        return narrowed(
            [x for x in files if os.path.normpath(os.path.dirname(x)) != top], "in no class's folder"
        )
    files = narrowed([x for x in files if not _METADATA_FILE.fullmatch(os.path.basename(x))], "as not data")
    if options.format:
        return files
    return narrowed([x for x in files if FileName.of(x).format not in SOURCE_FORMATS], "of another format")
