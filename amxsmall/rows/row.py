"""Row and Reject: what reading gives for a good row, and for a bad one."""

import json
from dataclasses import dataclass
from typing import Any

SOURCE_COLUMNS = ("source_file", "source_line")
SOURCE_CLASH = "there is already a field source_file or source_line; leave out --with-source"


@dataclass(slots=True)
class Row:
    fields: dict[str, Any]
    place: str  # "file:line", where the row begins. Parquet and sheets count rows, and WET records.
    json: str | None = None  # The object as its file spelt it, which is the cheapest exact copy.


@dataclass(slots=True)
class Reject:
    place: str
    reason: str


@dataclass(frozen=True)
class Parsed:
    """The layout of a format whose library parses as it reads, so that a block holds finished rows."""

    path: str
    columns: tuple[str, ...]

    def parse(self, rows: list[Row | Reject], line: int) -> list[Row | Reject]:
        return rows


def places(file: str, first: int, count: int) -> list[str]:
    return [f"{file}:{line}" for line in range(first, first + count)]


def split_place(place: str) -> tuple[str, int]:
    file, _, line = place.rpartition(":")
    return file, int(line)


def with_source(row: Row | Reject) -> Row | Reject:
    """The row with its place among its fields, by which an output can be joined to its input."""
    if isinstance(row, Reject):
        return row
    if not row.fields.keys().isdisjoint(SOURCE_COLUMNS):
        return Reject(row.place, SOURCE_CLASH)
    source = dict(zip(SOURCE_COLUMNS, split_place(row.place), strict=True))
    spelt = row.json and row.json[:-1] + ", " * bool(row.fields) + json.dumps(source, ensure_ascii=False)[1:]
    return Row(row.fields | source, row.place, spelt)
