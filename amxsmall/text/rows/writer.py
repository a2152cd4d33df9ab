"""Rows to bytes. Each block is encoded and compressed on its own, and a file is its blocks end to end."""

import base64
import csv
import gzip
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from amxsmall.errors import UsageError, import_extra
from amxsmall.text.rows.paths import FileName
from amxsmall.text.rows.row import Row

# What a spreadsheet would take for a formula. A plain number such as -1 is harmless.
FORMULA = re.compile(r"(?![-+][\d.]+\Z)(\s*[-+=@]|[\t\r])")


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
        """The rows' fields, which for a table are those in its `header`, and then the `added` columns."""
        if self.is_table:
            kept = [[as_text(row.fields.get(name)) for row in rows] for name in header]
            ours = [map(_harmless, values) for values in added.values()]
            return self._pack(self._table_lines(zip(*kept, *ours, strict=True)))
        members = [map(f"{as_json(name)}: ".__add__, map(as_json, values)) for name, values in added.items()]
        # Splicing ours into the object's own text leaves every digit and escape of it as it was.
        heads = [(row.json or as_json(row.fields))[:-1] + ", " if row.fields else "{" for row in rows]
        tails = map(", ".join, zip(*members, strict=True))
        return self._pack([f"{head}{tail}}}" for head, tail in zip(heads, tails, strict=True)])

    def _table_lines(self, records: Iterable[Iterable[str]]) -> list[str]:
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
    if type(value) is float and value - value == 0:
        return repr(value)  # Every row has a confidence, and the encoder takes long to set up.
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


def _harmless(value: Any) -> str:
    return "'" + value if isinstance(value, str) and FORMULA.match(value) else as_text(value)


_encode_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_spell).encode
