"""Writing Parquet by way of a spool.

A Parquet file cannot be appended to, and needs its types before its first row, while JSON reveals them only
with its last. So blocks are spooled as Arrow tables, each with its own types, and converted at the end.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from amxsmall.rows.blocks import Block
from amxsmall.rows.row import Row, split_place
from amxsmall.rows.writer import as_text

ROW_GROUP_BYTES = 1 << 25
NO_SUCH_TYPE = (pa.ArrowException, OverflowError, UnicodeError)

_SCORED = [("label", pa.string()), ("confidence", pa.float64())]
_SPAN = [("start", pa.int64()), ("end", pa.int64()), _SCORED[0], ("text", pa.string()), _SCORED[1]]
TYPE_OF_KIND = {
    "label": pa.string(),
    "labels": pa.list_(pa.string()),
    "number": pa.float64(),
    "ranking": pa.list_(pa.struct(_SCORED)),
    "spans": pa.list_(pa.struct(_SPAN)),
}


def spool_block(
    block: Block,
    rows: Sequence[Row],
    columns: Sequence[str] | None,
    added: Mapping[str, list[Any]],
    kinds: Mapping[str, str],
) -> bytes:
    """Like `OutputFormat.encode`, for those `rows` of the block that were not rejected."""
    if columns is None:
        columns = block.layout.columns or list({name: None for row in rows for name in row.fields})
    typed: dict[str, pa.ChunkedArray] = {}
    if isinstance(batch := block.content, pa.RecordBatch):
        if len(rows) < len(batch):
            batch = batch.take(pa.array([split_place(row.place)[1] - block.line for row in rows], pa.int64()))
        table = pa.table(batch)
        while any(name not in typed for name in table.column_names):
            typed |= dict(zip(table.column_names, table.columns, strict=True))
            table = table.flatten()  # Gives the fields of structs their dotted names.
    arrays = {name: typed[name] if name in typed else _infer(rows, name) for name in columns}
    arrays |= {name: _typed(values, TYPE_OF_KIND[kinds[name]]) for name, values in added.items()}
    table, sink = pa.table(list(arrays.values()), names=_escaped(list(arrays))), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    return sink.getvalue().to_pybytes()


def convert_spool(spool: Path, target: Path, kinds: Mapping[str, str]) -> None:
    kinds = {_escaped(name): kind for name, kind in kinds.items()}
    types: dict[str, list[pa.DataType]] = {}
    for table in _tables(spool):
        for column in table.schema:
            if column.name not in kinds and column.type not in types.setdefault(column.name, []):
                types[column.name].append(column.type)
    kept = [(name, _common_type(spool, name, found)) for name, found in types.items()]
    schema = pa.schema(kept + [(name, TYPE_OF_KIND[kind]) for name, kind in kinds.items()])

    with pq.ParquetWriter(target, schema, compression="zstd") as writer:
        group, size = [], 0
        for table in _tables(spool):
            group.append(
                pa.table([_column(table, field.name, field.type) for field in schema], schema=schema)
            )
            size += table.nbytes
            if size >= ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.concat_tables(group))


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


def _infer(rows: Sequence[Row], name: str) -> pa.Array:
    values = [row.fields.get(name) for row in rows]
    try:
        return pa.array(values)
    except NO_SUCH_TYPE:
        return _texts(values)


def _texts(values: list[Any]) -> pa.Array:
    return _typed([None if value is None else as_text(value) for value in values], pa.string())


def _typed(values: list[Any], type: pa.DataType) -> pa.Array:
    try:
        return pa.array(values, type)
    except UnicodeError:  # Rare, and walking every value first would cost more than the conversion.
        return pa.array(_escaped(values), type)


def _escaped(value: Any) -> Any:
    """Half an emoji has no UTF-8, so it is written as its JSON escape, as in the other formats."""
    if isinstance(value, list):
        return list(map(_escaped, value))
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
