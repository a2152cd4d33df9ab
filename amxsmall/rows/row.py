"""What reading gives: a row, or the reason why there is none."""

from dataclasses import dataclass
from typing import Any


@dataclass(slots=True)
class Row:
    fields: dict[str, Any]
    place: str  # "file:line", where the row begins. Parquet counts rows, and WET records.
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


def split_place(place: str) -> tuple[str, int]:
    file, _, line = place.rpartition(":")
    return file, int(line)
