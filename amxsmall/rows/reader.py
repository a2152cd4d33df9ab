"""The reader that every command shares."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from amxsmall.errors import DataError
from amxsmall.rows.blocks import read_blocks
from amxsmall.rows.options import DEFAULTS, ReadOptions, check_kind
from amxsmall.rows.paths import Inputs, find_files, input_names
from amxsmall.rows.row import Reject, Row

__all__ = ["Reject", "Row", "placed", "read_rows", "sound_rows"]


def read_rows(inputs: Inputs, options: ReadOptions = DEFAULTS) -> Iterator[Row | Reject]:
    """Stream the rows of files, folders, globs and `-`, with a Reject in the place of each bad one.

    Raises DataError for a missing file or a header that cannot be read.
    """
    check_kind("options", options, ReadOptions)
    for path in find_files(input_names(inputs), options):
        for block in read_blocks(path, options):
            yield from block.rows()


def sound_rows(inputs: Sequence[str], options: ReadOptions = DEFAULTS) -> Iterator[Row]:
    """For files that a model learns from, where a bad row is an error and so is having none."""
    row = None
    for row in read_rows(inputs, options):
        if isinstance(row, Reject):
            raise DataError(f"{row.place}: {row.reason}")
        yield row
    if row is None:
        raise DataError(f"{', '.join(inputs)}: no rows.")


@contextmanager
def placed(row: Row) -> Iterator[None]:
    """Put the row's file and line before the reason of a DataError."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{row.place}: {error}") from None
