"""A recipe's source: the files that it names, and their texts."""

import glob
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from amxsmall.files import file_digest
from amxsmall.rows.fields import TEXT_FIELDS, choose_field, text_of
from amxsmall.rows.options import NO_FLAGS
from amxsmall.rows.paths import find_files
from amxsmall.rows.reader import Row, errors_at, strict_rows


@dataclass(frozen=True, kw_only=True)
class Source:
    path: str  # A file, a folder or a glob.
    text: str = ""  # The field to read, if it is not obvious.

    def fingerprint(self, root: Path) -> list[str]:
        return [file_digest(Path(file)) for file in self.files(root)]

    def files(self, root: Path) -> list[str]:
        start = root if (root / self.path).exists() else Path(glob.escape(str(root)))
        return find_files([str(start / self.path)], NO_FLAGS)

    def rows(self, root: Path) -> Iterator[Row]:
        return strict_rows(self.files(root), NO_FLAGS)

    def documents(self, root: Path) -> Iterator[str]:
        rows = self.rows(root)
        first = list(islice(rows, 100))
        field = choose_field(first, self.text or None, TEXT_FIELDS, "the source's key `text`")
        for row in chain(first, rows):
            with errors_at(row):
                text = text_of(row.fields, field)
            yield text
