"""Rows to bytes. Each block is encoded and compressed on its own, and a file is its blocks end to end."""

import base64
import csv
import gzip
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from json.encoder import encode_basestring
from types import NoneType, SimpleNamespace
from typing import Any

from amxsmall.errors import UsageError, import_extra
from amxsmall.rows.cells import guarded
from amxsmall.rows.paths import FileName
from amxsmall.rows.row import Row

GZIP_LEVEL = 2  # Higher ones take longer than a fast model does, to save a few per cent.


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
        return self._compressed(self._table_lines([columns]) if self.is_table else "")

    def encode(self, rows: Sequence[Row], header: Sequence[str], added: Mapping[str, list[Any]]) -> bytes:
        """The fields of one block's rows, which for a table are those in `header`, then the `added` columns.

        It goes column by column, since a column of one type needs no decision for each value.
        """
        if self.is_table:
            kept = [_cells([row.fields.get(name) for row in rows]) for name in header]
            ours = [_cells(guarded(values)) for values in added.values()]
            return self._compressed(self._table_lines(zip(*kept, *ours, strict=True)))
        if not rows:
            return self._compressed("")
        if rows[0].json:
            # Splicing ours into the object's own text leaves its every digit and escape as it was.
            unclosed = [(row.json or "")[:-1] for row in rows]
            parts: list[Iterable[str]] = [unclosed, [", " if row.fields and added else "" for row in rows]]
        else:
            added = {name: [row.fields[name] for row in rows] for name in rows[0].fields} | dict(added)
            parts = [["{"] * len(rows)]
        for number, (name, values) in enumerate(added.items()):
            parts += repeat(f"{', ' if number else ''}{as_json(name)}: "), _json_values(values)
        return self._compressed("".join(chain.from_iterable(zip(*parts, repeat("}\n"), strict=False))))

    def _table_lines(self, records: Iterable[Iterable[Any]]) -> str:
        lines: list[str] = []
        delimiter = "," if self.name == "csv" else "\t"
        csv.writer(SimpleNamespace(write=lines.append), delimiter=delimiter).writerows(records)
        # Asked to end lines with LF alone, the writer would leave a cell that holds a CR unquoted.
        return "\n".join([*(line.removesuffix("\r\n") for line in lines), ""])

    def _compressed(self, text: str) -> bytes:
        # A lone surrogate has no UTF-8, so it goes back to being the JSON escape that it came as.
        data = text.encode(errors="backslashreplace")
        if self.compression == ".gz":
            return gzip.compress(data, compresslevel=GZIP_LEVEL, mtime=0)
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


def _json_values(values: list[Any]) -> Iterable[str]:
    types = set(map(type, values))
    if types == {int} or (types == {float} and math.isfinite(sum(values))):
        return map(repr, values)
    return map(encode_basestring if types == {str} else as_json, values)


def _cells(values: list[Any]) -> list[Any]:
    """The csv module spells these types as `as_text` does."""
    return values if set(map(type, values)) <= {str, int, float, NoneType} else list(map(as_text, values))


_encode_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_spell).encode
