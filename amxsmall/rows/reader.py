"""The reader that every command shares."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from amxsmall.checks import check, instance_of
from amxsmall.errors import DataError
from amxsmall.rows.blocks import read_blocks
from amxsmall.rows.delimited import REPEATED_HEADER
from amxsmall.rows.options import DEFAULTS, ReadOptions
from amxsmall.rows.paths import Inputs, find_files, input_names
from amxsmall.rows.row import Reject, Row

log = logging.getLogger(__name__)

__all__ = ["Reject", "Row", "errors_at", "read_rows", "strict_rows"]


def read_rows(inputs: Inputs, options: ReadOptions = DEFAULTS) -> Iterator[Row | Reject]:
    """Stream the rows of files, folders, globs and `-`, with a Reject in the place of each bad one.

    Raises DataError for a missing file or a header that cannot be read.
    """
    check("options", options, instance_of(ReadOptions))
    for path in find_files(input_names(inputs), options):
        for block in read_blocks(path, options):
            yield from block.rows()


def strict_rows(inputs: Sequence[str], options: ReadOptions = DEFAULTS) -> Iterator[Row]:
    """For files that a model learns from, where a bad row is an error and so is having none."""
    yield from strict_rows_of(inputs, ((path, options) for path in find_files(input_names(inputs), options)))


def strict_rows_of(inputs: Sequence[str], files: Iterable[tuple[str, ReadOptions]]) -> Iterator[Row]:
    """The same, where the `files` of the inputs have been found, each with options of its own."""
    is_empty, headers = True, []
    for row in (row for file in files for block in read_blocks(*file) for row in block.rows()):
        if isinstance(row, Row):
            is_empty = False
            yield row
        elif row.reason == REPEATED_HEADER:
            headers.append(row.place)
        else:
            raise DataError(f"{row.place}: {row.reason}")
    if headers:
        log.warning(
            "Repeats of the header, which are left out: %d, the first at %s.", len(headers), headers[0]
        )
    if is_empty:
        raise DataError(f"{', '.join(inputs)}: no rows.")


@contextmanager
def errors_at(row: Row) -> Iterator[None]:
    """Put the row's file and line before the reason of a DataError."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{row.place}: {error}") from None
