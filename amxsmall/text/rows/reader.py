"""The reader that every command shares."""

from collections.abc import Iterator, Sequence

from amxsmall.text.rows.blocks import read_blocks
from amxsmall.text.rows.options import ReadOptions
from amxsmall.text.rows.paths import find_files
from amxsmall.text.rows.row import Reject, Row

__all__ = ["Reject", "Row", "read_rows"]


def read_rows(inputs: Sequence[str], options: ReadOptions = ReadOptions()) -> Iterator[Row | Reject]:  # noqa: B008
    """Stream the rows of files, folders, globs and `-`, with a Reject in the place of each bad one.

    Raises DataError for a missing file or a header that cannot be read.
    """
    for path in find_files(inputs, any_extension=options.format is not None):
        for block in read_blocks(path, options):
            yield from block.rows()
