"""The text that a recipe draws on."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from amxsmall.errors import DataError
from amxsmall.files import file_digest
from amxsmall.text.rows.fields import TEXT_FIELDS, choose_field, text_of
from amxsmall.text.rows.options import ReadOptions
from amxsmall.text.rows.paths import find_files
from amxsmall.text.rows.reader import Reject, Row, read_rows


@dataclass(frozen=True, kw_only=True)
class Source:
    path: str  # A file, a folder or a glob.
    text: str = ""  # The field to read, if it is not obvious.

    def check(self, root: Path) -> None:
        """A missing source should not wait for the others to be read."""
        if self.path:
            self.files(root)

    def fingerprint(self, root: Path) -> list[str]:
        return [file_digest(Path(file)) for file in self.files(root)]

    def files(self, root: Path) -> list[str]:
        return [str(path) for path in find_files([str(root / self.path)], any_extension=False)]

    def documents(self, root: Path) -> Iterator[str]:
        rows = _good_rows(self.files(root))
        first = list(islice(rows, 100))
        if not first:
            raise DataError(f"{root / self.path}: no rows.")
        field = choose_field(first, self.text or None, TEXT_FIELDS, "the source's key `text`")
        for row in chain(first, rows):
            try:
                yield text_of(row.fields, field)
            except DataError as error:
                raise DataError(f"{row.place}: {error}") from None


def _good_rows(files: list[str]) -> Iterator[Row]:
    try:
        for row in read_rows(files, ReadOptions()):
            if isinstance(row, Reject):
                raise DataError(f"{row.place}: {row.reason}.")
            yield row
    except DataError as error:
        if " --" not in str(error):
            raise
        raise DataError(
            f"{error} A recipe has no such flag, so save the source as UTF-8 JSON Lines."
        ) from None
