"""Reading Parquet, a batch of rows at a time."""

import json
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

from amxsmall.errors import DataError, import_extra
from amxsmall.rows.fields import columns_holding, distinct_names
from amxsmall.rows.locations import open_input
from amxsmall.rows.options import ReadOptions
from amxsmall.rows.paths import partitions_of
from amxsmall.rows.row import SOURCE_CLASH, SOURCE_COLUMNS, Reject, Row, places

MAX_BATCH_ROWS = 4096
MAX_EXPANSION = 64  # How many times its stored size a batch may decode to, before it is cut smaller.
DELTA_BATCH_ROWS = 64
NO_PYTHON_VALUE = (ValueError, OverflowError, KeyError)


@dataclass(frozen=True)
class ParquetLayout:
    """The layout of a Parquet file."""

    path: str
    columns: tuple[str, ...]
    partitions: dict[str, str | None]  # Columns after its own, which come from the names of its folders.
    with_source: bool

    def parse(self, batch: Any, line: int, fields: Collection[str] | None = None) -> list[Row | Reject]:
        """Only the columns that hold `fields` become Python's values, which is most of the cost."""
        names = self.columns if fields is None else columns_holding(fields, self.columns)
        batch, unreadable = batch.select(names), dict[int, str]()
        for index, field in enumerate(batch.schema):
            if str(field.type).startswith(("timestamp[ns", "time64[ns")):  # Python's stop at microseconds.
                with suppress(ValueError):  # An unknown zone.
                    batch = batch.set_column(index, field.name, batch.column(index).cast("string"))
        try:
            records = batch.to_pylist()
        except NO_PYTHON_VALUE:
            records = [
                {x: _value(batch[x], index, x, unreadable) for x in names} for index in range(len(batch))
            ]
        rows: list[Row | Reject] = list(map(Row, records, places(self.path, line, len(batch))))
        for index, reason in unreadable.items():
            rows[index] = Reject(rows[index].place, reason)
        return rows


def _value(column: Any, index: int, name: str, unreadable: dict[int, str]) -> Any:
    """A time that Python cannot hold is read as text. Any other such value is noted in `unreadable`."""
    try:
        return column[index].as_py()
    except NO_PYTHON_VALUE as error:
        try:
            as_utc = column[index : index + 1].cast(_retyped(column.type, _in_utc))
            return as_utc.cast(_retyped(column.type, _time_as_text))[0].as_py()
        except (*NO_PYTHON_VALUE, NotImplementedError):
            unreadable[index] = f"the value of {name!r} cannot be read ({error})"
            return None


def read_batches(
    source: BinaryIO, path: str, options: ReadOptions, fields: Collection[str] | None, batch_bytes: int
) -> Iterator[tuple[ParquetLayout, int, Any, int]]:
    """The layout, first row number, content and offset of each block. Cuts do not depend on `fields`."""
    pa = import_extra("pyarrow", "parquet")
    stored_bytes = source.seek(0, os.SEEK_END)
    try:
        file = _open(source)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{path}: not a whole Parquet file ({error})") from error
    layout, stored_names = _layout(file, path, options, fields)
    n_rows, done = file.metadata.num_rows, 0
    if n_rows == 0:
        empty = pa.RecordBatch.from_pylist([], file.schema_arrow)
        empty = empty.select(stored_names or range(empty.num_columns))
        yield layout, 1, _completed(empty, layout, 1), stored_bytes
    dictionaries = _open(source, metadata=file.metadata, read_dictionary=_text_columns(file.metadata))
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        if not group.num_rows:
            continue
        start, end = done, done + group.num_rows
        size = min(batch_bytes * group.num_rows // max(group.total_byte_size, 1) + 1, MAX_BATCH_ROWS)
        try:
            step = _safe_rows(dictionaries, index, size, batch_bytes)
            for batch in file.iter_batches(step, [index], stored_names, use_threads=False):
                # A stored run counts on a cut at each multiple of `size`.
                room = size - (done - start) % size
                for part in [batch] if len(batch) <= room else [batch[:room], batch[room:]]:
                    offset = stored_bytes * (done + len(part)) // n_rows
                    yield layout, done + 1, _completed(part, layout, done + 1), offset
                    done += len(part)
        except (pa.ArrowException, OSError) as error:
            reject = Reject(f"{path}:{done + 1}", f"rows {done + 1} to {end} are damaged ({error})")
            yield layout, done + 1, reject, stored_bytes * end // n_rows
            done = end


def class_names(path: str, column: str) -> list[str] | None:
    """What the numbers in a column stand for, if Hugging Face's datasets wrote it as a ClassLabel."""
    with open_input(path, in_order=False) as source:
        metadata = _open(source).schema_arrow.metadata or {}
    try:
        feature = json.loads(metadata[b"huggingface"])["info"]["features"][column]
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        return list(feature["names"])
    except (LookupError, ValueError, TypeError):
        return None


def _open(source: BinaryIO, **settings: Any) -> Any:
    # With a buffer, a row group of gigabytes is read a page at a time.
    pq = import_extra("pyarrow.parquet", "parquet")
    return pq.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False, **settings)


def _layout(
    file: Any, path: str, options: ReadOptions, fields: Collection[str] | None
) -> tuple[ParquetLayout, list[str] | None]:
    """Also the columns to ask pyarrow for. None is all."""
    stored = file.schema_arrow.names
    names, selected = distinct_names(stored), None
    # pyarrow finds columns by name, and takes a dot for a step into a struct.
    if fields is not None and list(names) == stored and not any("." in name for name in stored):
        selected = columns_holding(fields, names) or None
    partitions = partitions_of(path) if options.partitions else {}
    partitions = {name: value for name, value in partitions.items() if name not in names}
    source = SOURCE_COLUMNS if options.with_source else ()
    if {*names, *partitions} & set(source):
        raise DataError(f"{path}: {SOURCE_CLASH}.")
    return ParquetLayout(
        path, (*(selected or names), *partitions, *source), partitions, bool(source)
    ), selected


def _completed(batch: Any, layout: ParquetLayout, line: int) -> Any:
    """The batch with the columns of its layout, in types whose rows Arrow can filter."""
    pa = import_extra("pyarrow", "parquet")
    fields = [field.with_type(_without_views(field.type)) for field in batch.schema]
    arrays = [column.cast(field.type) for column, field in zip(batch.columns, fields, strict=True)]
    constants = [*layout.partitions.values(), *[layout.path] * layout.with_source]
    arrays += [pa.repeat(pa.scalar(value, pa.string()), len(batch)) for value in constants]
    if layout.with_source:
        arrays.append(pa.array(range(line, line + len(batch)), pa.int64()))
    fields += [pa.field("", array.type) for array in arrays[len(fields) :]]
    named = [field.with_name(name) for field, name in zip(fields, layout.columns, strict=True)]
    return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(named, batch.schema.metadata))


def _without_views(type: Any) -> Any:
    plain = {"string_view": "large_string", "binary_view": "large_binary"}
    return _retyped(type, lambda leaf: plain.get(str(leaf), leaf)) if "_view" in str(type) else type


def _in_utc(type: Any) -> Any:
    """This machine may not know the zone that a file names."""
    pa = import_extra("pyarrow", "parquet")
    return pa.timestamp(type.unit, "+00:00") if getattr(type, "tz", None) else type


def _time_as_text(type: Any) -> Any:
    return "string" if import_extra("pyarrow", "parquet").types.is_temporal(type) else type


def _retyped(type: Any, change: Callable[[Any], Any]) -> Any:
    """The type, with `change` applied to each within it that holds no other."""
    pa = import_extra("pyarrow", "parquet")
    if pa.types.is_struct(type):
        return pa.struct([field.with_type(_retyped(field.type, change)) for field in type])
    if pa.types.is_map(type):
        return pa.map_(_retyped(type.key_type, change), _retyped(type.item_type, change))
    if pa.types.is_list(type) or pa.types.is_large_list(type) or pa.types.is_fixed_size_list(type):
        return pa.large_list(_retyped(type.value_type, change))
    return pa.field("", change(type)).type


def _text_columns(metadata: Any) -> list[int]:
    columns = map(metadata.schema.column, range(metadata.num_columns))
    return [index for index, column in enumerate(columns) if column.physical_type == "BYTE_ARRAY"]


def _safe_rows(dictionaries: Any, index: int, size: int, batch_bytes: int) -> int:
    """`size` rows of this group, or fewer if those could decode to far more than `batch_bytes`.

    A value that repeats is stored once, so the stored size says little of the decoded one.
    """
    group = dictionaries.metadata.row_group(index)
    row_bytes = 1.0
    for column in range(group.num_columns):
        chunk = group.column(column)
        value_bytes = 8
        if "DELTA_BYTE_ARRAY" in chunk.encodings:  # Each value may repeat the one before, at any length.
            size = min(size, DELTA_BATCH_ROWS)
        elif chunk.physical_type == "BYTE_ARRAY" and any("DICTIONARY" in name for name in chunk.encodings):
            # No value is longer than its chunk, which spares most small columns the look.
            value_bytes = chunk.total_uncompressed_size
            if value_bytes * size > batch_bytes * MAX_EXPANSION // group.num_columns:
                value_bytes = _longest_entry(dictionaries, index, column)
        row_bytes += value_bytes * chunk.num_values / group.num_rows
    if row_bytes * size <= batch_bytes * MAX_EXPANSION:
        return size
    return int(8 * batch_bytes / row_bytes) + 1


def _longest_entry(dictionaries: Any, index: int, column: int) -> int:
    """In the dictionary of one column of a row group, all of which comes with the first value."""
    pa, pc = import_extra("pyarrow", "parquet"), import_extra("pyarrow.compute", "parquet")
    try:
        for batch in dictionaries.reader.iter_batches(1, [index], [column], use_threads=False):
            array = batch.column(0)
            while pa.types.is_nested(array.type):
                array = array.field(0) if pa.types.is_struct(array.type) else array.values
            if not pa.types.is_dictionary(array.type):
                break
            if len(array.dictionary):
                return pc.max(pc.binary_length(array.dictionary)).as_py()
    except (pa.ArrowException, OSError):
        pass  # Damage is reported with its rows, if this column is read.
    return 0
