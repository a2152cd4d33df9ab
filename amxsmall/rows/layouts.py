"""Layouts, which say where a file's rows end and how to parse them: the base class, plain text, fastText."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from amxsmall.rows.options import ReadOptions
from amxsmall.rows.row import Reject, Row
from amxsmall.rows.stream import BAD_BYTES, ENCODING_ADVICE

LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n|)|\r\n?|\n")
LINE_END = re.compile(r"\r\n|\n|\r(?!\Z)")  # A final CR may be half of a CRLF.


@dataclass(frozen=True)
class Lines:
    """Plain text, a line a row. The other layouts override what differs.

    Every `text` begins where a row begins. An end of 0 means that no row ends in it.
    """

    path: str
    options: ReadOptions
    cr_ends_lines: bool = field(default=True, kw_only=True)  # Or else a CR with no LF after it is text.

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The fields of every row, or None if each row has its own."""
        return ("text",)

    def first_end(self, text: str) -> int:
        if not self.cr_ends_lines:
            return text.find("\n") + 1
        return match.end() if (match := LINE_END.search(text)) else 0

    def last_end(self, text: str) -> int:
        return max(text.rfind("\n"), text.rfind("\r", 0, -1) if self.cr_ends_lines else -1) + 1

    def stray_end(self, unfinished: str) -> int:
        """For a row with no end in sight: where it ends if its opening quote is a stray one, or else 0."""
        return 0

    def abridge(self, unfinished: str) -> str:
        """A few characters that leave the parser in the same state as `unfinished`, to skip a huge row."""
        return unfinished[-1:]

    def parse(self, text: str, line: int) -> list[Row | Reject]:
        return [
            self.undecodable(number) if BAD_BYTES in piece else self.parse_row(piece, f"{self.path}:{number}")
            for number, piece in self.split(text, line)
            if piece and not piece.isspace()
        ]

    def split(self, text: str, line: int) -> Iterator[tuple[int, str]]:
        # str.splitlines would also split at form feeds and U+2028, which are text.
        if "\r" in text and "\r" in (text := text.replace("\r\n", "\n")):
            text = (
                text.replace("\r", "\n")
                if self.cr_ends_lines
                else re.sub(r"(?<!\r)\r++(?:\n|\Z)", "\n", text)
            )
        return enumerate(text.split("\n"), line)

    def parse_row(self, piece: str, place: str) -> Row | Reject:
        return Row({"text": piece}, place)

    def undecodable(self, line: int) -> Reject:
        advice = self.options.advice(ENCODING_ADVICE)
        return Reject(f"{self.path}:{line}", f"bytes that are not {self.options.encoding}. {advice}")


class WholeFile(Lines):
    """Plain text, a file a row."""

    @property
    def columns(self) -> tuple[str, ...]:
        return ("file", "text")

    def first_end(self, text: str) -> int:
        return 0

    def last_end(self, text: str) -> int:
        return 0

    def parse(self, text: str, line: int) -> list[Row | Reject]:
        row = Row({"file": self.path, "text": text}, f"{self.path}:{line}")
        return [self.undecodable(line) if BAD_BYTES in text else row]


class WholeFileWithLabel(WholeFile):
    """A document whose label is the name of its folder."""

    @property
    def columns(self) -> tuple[str, ...]:
        return ("file", "text", "label")

    def parse(self, text: str, line: int) -> list[Row | Reject]:
        (row,) = rows = super().parse(text, line)
        if isinstance(row, Row):
            row.fields["label"] = os.path.basename(os.path.dirname(os.path.abspath(self.path)))
        return rows


class FastText(Lines):
    """fastText takes every word that begins with __label__ for a label, wherever it stands."""

    LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")

    @property
    def columns(self) -> tuple[str, ...]:
        return ("text", "label")

    def parse_row(self, piece: str, place: str) -> Row:
        labels = self.LABEL.findall(piece)
        label = labels[0] if len(labels) == 1 else labels or None
        return Row({"text": self.LABEL.sub("", piece).strip(), "label": label}, place)
