"""Rows to bytes. Each block is encoded and compressed on its own, and a file is its blocks end to end."""

import base64
import csv
import gzip
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from json.encoder import encode_basestring
from types import NoneType, SimpleNamespace
from typing import Any

from amxsmall.errors import UsageError, import_extra
from amxsmall.rows.cells import guarded
from amxsmall.rows.paths import FileName
from amxsmall.rows.row import Row


@dataclass(frozen=True)
class OutputFormat:
    name: str  # jsonl, csv, tsv or parquet
    compression: str = ""

    @classmethod
    def of(cls, path: str) -> "OutputFormat":
        name = FileName.of(path)
        if name.format not in ("jsonl", "csv", "tsv") and (name.format != "parquet" or name.compression):
            raise UsageError(
                f"{path}: an output is .jsonl, .csv or .tsv (each also with .gz or .zst) or .parquet. "
                "A folder's name ends in /."
            )
        return cls(name.format, name.compression)

    @property
    def is_table(self) -> bool:
        return self.name in ("csv", "tsv")

    def header(self, columns: Sequence[str]) -> bytes:
        return self._pack(self._table_lines([columns]) if self.is_table else [])

    def encode(self, rows: Sequence[Row], header: Sequence[str], added: Mapping[str, list[Any]]) -> bytes:
        """The fields of one block's rows, which for a table are those in `header`, then the `added` columns.

        It goes column by column, since a column of one type needs no decision for each value.
        """
        if self.is_table:
            kept = [_cells([row.fields.get(name) for row in rows]) for name in header]
            ours = [_cells(guarded(values)) for values in added.values()]
            return self._pack(self._table_lines(zip(*kept, *ours, strict=True)))
        members = [_members(name, values) for name, values in added.items()]
        if rows and rows[0].json and members:
            # Splicing ours into the object's own text leaves its every digit and escape as it was.
            theirs = [row.json or "" for row in rows]
            ours = map(", ".join, zip(*members, strict=True))
            commas = [", " if row.fields else "" for row in rows]
            return self._pack(
                [f"{a[:-1]}{comma}{b}}}" for a, comma, b in zip(theirs, commas, ours, strict=True)]
            )
        if rows:
            members[:0] = [_members(name, [row.fields[name] for row in rows]) for name in rows[0].fields]
        return self._pack([f"{{{inside}}}" for inside in map(", ".join, zip(*members, strict=True))])

    def _table_lines(self, records: Iterable[Iterable[Any]]) -> list[str]:
        lines: list[str] = []
        delimiter = "," if self.name == "csv" else "\t"
        csv.writer(SimpleNamespace(write=lines.append), delimiter=delimiter).writerows(records)
        # Asked to end lines with LF alone, the writer would leave a cell that holds a CR unquoted.
        return [line.removesuffix("\r\n") for line in lines]

    def _pack(self, lines: list[str]) -> bytes:
        # Half an emoji has no UTF-8, so it goes back to being the JSON escape that it came as.
        data = "\n".join([*lines, ""]).encode(errors="backslashreplace")
        if self.compression == ".gz":
            return gzip.compress(data, compresslevel=4, mtime=0)
        if self.compression == ".zst":
            return import_extra("zstandard", "zstd").ZstdCompressor(write_checksum=True).compress(data)
        return data


def as_json(value: Any) -> str:
    try:
        return _encode_json(value)
    except ValueError:
        # JSON has no NaN or infinity.
        return _encode_json(json.loads(json.dumps(value, default=_spell), parse_constant=lambda _: None))


def as_text(value: Any) -> str:
    """A value as a table's cell."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool | list | dict):
        return as_json(value)
    return "" if value is None else _spell(value)


def _spell(value: Any) -> str:
    """For numbers, and for what Parquet has and JSON lacks: bytes, times and decimals."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _members(name: str, values: list[Any]) -> list[str]:
    """`"name": value` for each value."""
    types, key = set(map(type, values)), as_json(name)
    if types <= {int, float} and all(value - value == 0 for value in values):  # Neither NaN nor infinite.
        return [f"{key}: {value!r}" for value in values]
    return [f"{key}: {text}" for text in map(encode_basestring if types == {str} else as_json, values)]


def _cells(values: list[Any]) -> list[Any]:
    """The csv module spells these types as `as_text` does."""
    return values if set(map(type, values)) <= {str, int, float, NoneType} else list(map(as_text, values))


_encode_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_spell).encode
