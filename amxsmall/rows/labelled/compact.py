"""Holding rows by the million. As they are parsed, each has its own copy of every key and label."""

import pickle
from array import array
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, Self

from amxsmall.errors import DataError
from amxsmall.limits import free_memory, in_words
from amxsmall.rows.row import Row

PROBABILITIES = "probabilities"
SHARED_CHARACTERS = 80  # A longer string is unlikely to recur.
REPACKED_ROWS = 4096
CHECKED_ROWS, LEAST_FREE_BYTES = 4096, 100e6


class PackedProbabilities(Mapping[str, float]):
    """A teacher's for one row, in float32, at a tenth of a dictionary's size."""

    __slots__ = ("names", "packed")

    def __init__(self, names: tuple[str, ...], packed: bytes) -> None:
        self.names, self.packed = _shared(names), packed

    @classmethod
    def of(cls, chances: dict[str, Any]) -> Self | dict[str, Any]:
        """What holds anything but numbers from 0 to 1 is handed back, for its check to name the fault."""
        values = chances.values()
        if values and all(type(p) in (float, int) and 0 <= p <= 1 for p in values):
            return cls(tuple(chances), array("f", values).tobytes())
        return chances

    def __getitem__(self, name: str) -> float:
        if name not in self.names:
            raise KeyError(name)
        return memoryview(self.packed).cast("f")[self.names.index(name)]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def compact_rows(rows: Iterable[Row], *, pack: bool) -> list[Row]:
    """With `pack`, PROBABILITIES are packed. A row's `json` is left saying only that it was JSON."""
    kept: list[Row] = []
    for row in rows:
        if pack and (chances := as_dictionary(row.fields.get(PROBABILITIES))):
            row.fields[PROBABILITIES] = PackedProbabilities.of(chances)
        kept.append(Row(_compact(row.fields), row.place, row.json and "{}"))
        if len(kept) % CHECKED_ROWS == 0 and (free := free_memory()) < LEAST_FREE_BYTES:
            raise DataError(
                f"{row.place}: the first {len(kept):,} rows leave only {in_words(free)} of memory. "
                "Use a random sample of fewer, leave out fields that are not needed, or allow more memory."
            )
    _shared.cache_clear()
    return kept


def repack(columns: Iterable[list[Any]]) -> None:
    """Replace the values in these lists with copies, once the rows that they came from are gone.

    The values lie scattered among the holes that the rows left, so none of that memory can be given back.
    """
    pickled: list[tuple[list[Any], bytes]] = []
    for column in columns:
        while len(column) > REPACKED_ROWS:
            pickled.append((column, pickle.dumps(column[-REPACKED_ROWS:])))
            del column[-REPACKED_ROWS:]
    while pickled:
        column, values = pickled.pop()
        column += pickle.loads(values)


def as_dictionary(value: Any) -> dict[Any, Any] | None:
    """From an object, or Parquet's struct or map. A struct has a null for each key that the row lacks."""
    if isinstance(value, list) and value and all(isinstance(x, tuple) and len(x) == 2 for x in value):
        value = dict(value)
    if isinstance(value, dict) and None in value.values():
        return {name: item for name, item in value.items() if item is not None}
    return value if isinstance(value, dict) else None


def _compact(value: Any) -> Any:
    if isinstance(value, str):
        return _shared(value) if len(value) <= SHARED_CHARACTERS else value
    if isinstance(value, dict):
        return {_shared(key): _compact(item) for key, item in value.items()}
    return list(map(_compact, value)) if isinstance(value, list) else value


@lru_cache(1 << 16)
def _shared(value: Any) -> Any:
    """An equal value that was seen lately, if there was one."""
    return value
