"""Reading Parquet, a batch of rows at a time."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from amxsmall.errors import DataError, import_extra
from amxsmall.rows.row import Reject, Row

MAX_BATCH_ROWS = 4096


@dataclass(frozen=True)
class Batches:
    """The layout of a Parquet file."""

    path: str
    columns: tuple[str, ...]

    def parse(self, batch: Any, line: int) -> list[Row | Reject]:
        pa = import_extra("pyarrow", "parquet")
        # Python's times stop at microseconds, so finer ones are read as text.
        columns = [
            column.cast(pa.string()) if str(column.type).startswith(("timestamp[ns", "time64[ns")) else column
            for column in batch.columns
        ]
        try:
            rows = pa.RecordBatch.from_arrays(columns, self.columns).to_pylist()
        except (ValueError, OverflowError) as error:
            if len(batch) == 1:
                return [Reject(f"{self.path}:{line}", f"a value cannot be read ({error})")]
            return [row for i in range(len(batch)) for row in self.parse(batch.slice(i, 1), line + i)]
        return [Row(fields, f"{self.path}:{number}") for number, fields in enumerate(rows, line)]


def read_batches(path: str, batch_bytes: int) -> Iterator[tuple[Batches, int, Any, int]]:
    """The layout, first row number, content and offset of each block."""
    pa, pq = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
    try:
        # With a buffer, a row group of gigabytes is read a page at a time.
        file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{path}: not a whole Parquet file ({error})") from error
    with file:
        layout = Batches(path, tuple(file.schema_arrow.names))
        n_rows, stored_bytes, done = file.metadata.num_rows, os.path.getsize(path), 0
        if n_rows == 0:
            yield layout, 1, pa.RecordBatch.from_pylist([], file.schema_arrow), stored_bytes
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            end = done + group.num_rows
            size = min(batch_bytes * group.num_rows // max(group.total_byte_size, 1) + 1, MAX_BATCH_ROWS)
            try:
                for batch in file.iter_batches(size, row_groups=[index], use_threads=False):
                    yield layout, done + 1, batch, stored_bytes * (done + len(batch)) // n_rows
                    done += len(batch)
            except (pa.ArrowException, OSError) as error:
                reject = Reject(f"{path}:{done + 1}", f"rows {done + 1} to {end} are damaged ({error})")
                yield layout, done + 1, reject, stored_bytes * end // n_rows
                done = end
