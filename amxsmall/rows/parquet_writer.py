"""Writing Parquet by way of a spool.

A Parquet file cannot be appended to, and needs its types before its first row, while JSON reveals them only
with its last. So blocks are spooled as Arrow tables, each with its own types, and converted at the end.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from amxsmall.rows.blocks import Block
from amxsmall.rows.row import Row, split_place
from amxsmall.rows.writer import as_text

ROW_GROUP_BYTES = 1 << 25
SORTED_BYTES = 1 << 23  # Sorting makes several copies.
MAX_DEPTH = 32  # Of lists and objects in one another. Arrow's streams and Parquet's readers stop soon after.
FOLDER_COLUMN = "\0folder"  # In a spool that is to be split, where each row goes.
NO_SUCH_TYPE = (pa.ArrowException, OverflowError, UnicodeError)

Kinds = Mapping[str, Any]  # The FieldKind of each added field.

_MAY_HOLD_TEXT = re.compile("string|json")
_SCORED = [("label", pa.string()), ("confidence", pa.float64())]
_SPAN = [("start", pa.int64()), ("end", pa.int64()), _SCORED[0], ("text", pa.string()), _SCORED[1]]
TYPE_OF_KIND = {
    "label": pa.string(),
    "labels": pa.list_(pa.string()),
    "number": pa.float64(),
    "score": pa.float64(),
    "ranking": pa.list_(pa.struct(_SCORED)),
    "spans": pa.list_(pa.struct(_SPAN)),
    "words": pa.list_(pa.struct([*_SPAN[:2], ("text", pa.string()), ("weight", pa.float64())])),
}


def block_table(
    block: Block,
    rows: Sequence[Row],
    columns: Sequence[str] | None,
    added: Mapping[str, list[Any]],
    kinds: Kinds,
    *,
    is_edited: bool = False,
) -> pa.Table:
    """Like `OutputFormat.encode`, for some `rows` of the block. `is_edited` if their text has changed."""
    if columns is None:
        columns = block.layout.columns or list({name: None for row in rows for name in row.fields})
    typed: dict[str, pa.ChunkedArray] = {}
    metadata = None
    if isinstance(batch := block.content, pa.RecordBatch):
        if len(rows) < len(batch):
            batch = batch.take(pa.array([split_place(row.place)[1] - block.line for row in rows], pa.int64()))
        table, metadata = pa.table(batch), batch.schema.metadata
        while any(name not in typed for name in table.column_names):
            typed |= dict(zip(table.column_names, table.columns, strict=True))
            table = table.flatten()  # Gives the fields of structs their dotted names.
    arrays = {}
    for name in columns:
        if name not in typed:
            arrays[name] = _infer(rows, name)
        elif is_edited and _MAY_HOLD_TEXT.search(str(typed[name].type)):
            # Even if no row here has changed, since a dictionary holds the text of other rows too.
            arrays[name] = _infer(rows, name, typed[name].type)
        else:
            arrays[name] = typed[name]
    arrays |= {name: _typed(values, _type_of(kinds[name])) for name, values in added.items()}
    return pa.table(list(arrays.values()), names=_escaped(list(arrays)), metadata=metadata)


def spooled(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    return sink.getvalue().to_pybytes()


def spool_schema(spool: Path, kinds: Kinds, left_out: str | None = None) -> pa.Schema:
    """The one that holds every block. The metadata is that of the first block with any."""
    ours = {_escaped(name): _type_of(kind) for name, kind in kinds.items() if name != left_out}
    types: dict[str, list[pa.DataType]] = {}
    metadata = last = None
    for table in _tables(spool):
        metadata = metadata or table.schema.metadata
        if last != (last := table.schema):
            for column in table.schema:
                if column.type not in types.setdefault(column.name, []):
                    types[column.name].append(column.type)
    if left_out and metadata and b"pandas" in metadata:
        metadata[b"pandas"] = _without_column(metadata[b"pandas"], left_out)
    theirs = [name for name in types if name not in (*ours, FOLDER_COLUMN, left_out)]
    return pa.schema(
        [*((name, _common_type(spool, name, types[name])) for name in theirs), *ours.items()], metadata
    )


def convert_spool(spool: Path, target: Path, schema: pa.Schema) -> None:
    with pq.ParquetWriter(target, schema, compression="zstd") as writer:
        for group in _row_groups(spool, schema, ROW_GROUP_BYTES):
            writer.write_table(group)


def spools_by_folder(spool: Path, schema: pa.Schema) -> Iterator[tuple[str, bytes]]:
    """Runs of rows that have the same value in FOLDER_COLUMN, each in its first order."""
    for group in _row_groups(spool, schema.append(pa.field(FOLDER_COLUMN, pa.string())), SORTED_BYTES):
        ordered, start = group.sort_by(FOLDER_COLUMN), 0
        rows = ordered.drop_columns(FOLDER_COLUMN)
        for folder, count in sorted(Counter(ordered[FOLDER_COLUMN].to_pylist()).items()):
            yield folder, spooled(rows.slice(start, count))
            start += count


def _without_column(pandas_metadata: bytes, name: str) -> bytes:
    """pandas would force the column's old type on what it reads from a folder's name, and fail."""
    described = json.loads(pandas_metadata)
    if name not in described["index_columns"]:
        described["columns"] = [column for column in described["columns"] if column["name"] != name]
    return json.dumps(described).encode()


def _type_of(kind: Any) -> pa.DataType:
    return TYPE_OF_KIND[kind] if isinstance(kind, str) else pa.list_(pa.float32(), kind.width)


def _row_groups(spool: Path, schema: pa.Schema, most_bytes: int) -> Iterator[pa.Table]:
    group, size = [], 0
    for table in filter(len, _tables(spool)):
        if table.schema != schema:
            table = pa.table([_column(table, field.name, field.type) for field in schema], schema=schema)
        group.append(table)
        if (size := size + table.nbytes) >= most_bytes:
            yield pa.concat_tables(group)
            group, size = [], 0
    if group:
        yield pa.concat_tables(group)


def _tables(spool: Path) -> Iterator[pa.Table]:
    with pa.OSFile(str(spool)) as file:
        while file.tell() < file.size():
            yield pa.ipc.open_stream(file).read_all()


def _common_type(spool: Path, name: str, types: list[pa.DataType]) -> pa.DataType:
    """The type that holds every value of a column exactly. Failing that, text does."""
    try:
        schemas = [pa.schema([(name, type)]) for type in types]
        common = pa.unify_schemas(schemas, promote_options="permissive")[0].type
        if sum(type != pa.null() for type in types) > 1:
            for table in _tables(spool):
                _column(table, name, common)  # Raises if, say, a long id would be rounded to a float.
    except NO_SUCH_TYPE:
        return pa.string()
    return pa.string() if "struct<>" in str(common) else common  # Parquet has no empty struct.


def _column(table: pa.Table, name: str, type: pa.DataType) -> Any:
    if name not in table.column_names:
        return pa.nulls(len(table), type)
    if table[name].type == type:
        return table[name]
    values = table[name].to_pylist()
    return _texts(values) if type == pa.string() else pa.array(values, type)


def _infer(rows: Sequence[Row], name: str, type: pa.DataType | None = None) -> pa.Array:
    values = [row.fields.get(name) for row in rows]
    try:
        array = pa.array(values, type)
    except NO_SUCH_TYPE:
        return _texts(values)
    is_too_deep = _depth(array.type) > MAX_DEPTH
    return _texts(values) if is_too_deep or _reads_bool_as_number(values, array.type) else array


def _depth(type: pa.DataType) -> int:
    return max((1 + _depth(type.field(index).type) for index in range(type.num_fields)), default=0)


def _reads_bool_as_number(values: list[Any], inferred: pa.DataType) -> bool:
    """Among floats, Arrow reads true as 1.0."""
    if "double" not in str(inferred):
        return False
    if pa.types.is_list(inferred):
        return _reads_bool_as_number([item for value in values for item in value or ()], inferred.value_type)
    if pa.types.is_struct(inferred):
        return any(
            _reads_bool_as_number([x.get(one.name) for x in values if x], one.type) for one in inferred
        )
    return bool in map(type, values)


def _texts(values: list[Any]) -> pa.Array:
    return _typed([None if value is None else as_text(value) for value in values], pa.string())


def _typed(values: list[Any], type: pa.DataType) -> pa.Array:
    try:
        return pa.array(values, type)
    except UnicodeError:  # Rare, and walking every value first would cost more than the conversion.
        return pa.array(_escaped(values), type)


def _escaped(value: Any) -> Any:
    """A lone surrogate has no UTF-8, so it is written as its JSON escape, as in the other formats."""
    if isinstance(value, list):
        return list(map(_escaped, value))
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
