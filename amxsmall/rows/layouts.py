"""Where the rows of a text file end, and what they hold: plain text and JSON."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from amxsmall.rows.options import ReadOptions
from amxsmall.rows.row import Reject, Row
from amxsmall.rows.stream import BAD_BYTES, ENCODING_ADVICE, count_line_ends

LINE_END = re.compile(r"\r\n|\n|\r(?!\Z)")  # A final CR may be half of a CRLF.
_decode_json = json.JSONDecoder().raw_decode


@dataclass(frozen=True)
class Lines:
    """Plain text, a line a row. The other layouts override what differs.

    Every `text` begins where a row begins. An end of 0 means that no row ends in it.
    """

    path: str
    options: ReadOptions

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The fields of every row, or None if each row has its own."""
        return ("text",)

    def first_end(self, text: str) -> int:
        return match.end() if (match := LINE_END.search(text)) else 0

    def last_end(self, text: str) -> int:
        return max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1

    def abridge(self, unfinished: str) -> str:
        """A few characters that leave a row as open as `unfinished` does. For skipping a huge row."""
        return unfinished[-1:]

    def parse(self, text: str, line: int) -> list[Row | Reject]:
        return [
            self.undecodable(number) if BAD_BYTES in piece else self.parse_row(piece, f"{self.path}:{number}")
            for number, piece in self.split(text, line)
            if piece and not piece.isspace()
        ]

    def split(self, text: str, line: int) -> Iterator[tuple[int, str]]:
        # str.splitlines would also split at form feeds and U+2028, which are text.
        return enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), line)

    def parse_row(self, piece: str, place: str) -> Row | Reject:
        return Row({"text": piece}, place)

    def undecodable(self, line: int) -> Reject:
        advice = self.options.advice(ENCODING_ADVICE)
        return Reject(f"{self.path}:{line}", f"bytes that are not {self.options.encoding}. {advice}")


class Document(Lines):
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


class JsonLines(Lines):
    @property
    def columns(self) -> None:
        return None

    def parse_row(self, piece: str, place: str) -> Row | Reject:
        piece = piece.strip(" \t\r\n\ufeff")  # Files joined with `cat` have a BOM at each seam.
        try:
            fields, end = _decode_json(piece)
        except json.JSONDecodeError as error:
            return Reject(place, f"broken JSON at character {error.pos + 1}: {error.msg.removesuffix(' at')}")
        except (ValueError, RecursionError):
            return Reject(place, "JSON that nests too deeply or has a number of thousands of digits")
        if end < len(piece) and piece[end:] != ",":
            return Reject(place, f"broken JSON at character {end + 1}: more follows the first value")
        if not isinstance(fields, dict):
            return Reject(place, 'not a JSON object such as {"text": "..."}')
        return Row(fields, place, piece[:end])


class JsonArray(JsonLines):
    """The items after an array's opening bracket. Counting brackets lets one broken item spare the rest."""

    _TOKEN = re.compile(r'"[^"\\\n]*(?:\\.[^"\\\n]*)*(?P<close>"|\\?)|[][{},]')
    _LINE_BREAK = re.compile(r"[\r\n]\s*")

    def first_end(self, text: str) -> int:
        # Blocks end at commas. The closing bracket stays for the last, which checks that there is one.
        return next((end for end in self._ends(text) if text[end - 1] == ","), 0)

    def last_end(self, text: str) -> int:
        return max((end for end in self._ends(text) if text[end - 1] == ","), default=0)

    def abridge(self, unfinished: str) -> str:
        depth, open_string = 0, ""
        for token in self._TOKEN.finditer(unfinished):
            depth += (token[0] in "[{") - (token[0] in "]}")
            open_string = '"' + token["close"] if token["close"] in ("", "\\") else ""
        return "[" * depth + open_string

    def split(self, text: str, line: int) -> Iterator[tuple[int, str]]:
        start = 0
        for end in [*self._ends(text), len(text) + 1]:
            piece = text[start : end - 1]
            item = piece.lstrip()
            # JSON strings hold no raw line breaks, so an item can be put on one line.
            yield line + count_line_ends(piece[: len(piece) - len(item)]), self._LINE_BREAK.sub(" ", item)
            start, line = end, line + count_line_ends(piece)

    def _ends(self, text: str) -> Iterator[int]:
        depth = 0
        for token in self._TOKEN.finditer(text):
            mark = text[token.start()]
            if mark in "[{":
                depth += 1
            elif mark in ",]" and depth == 0:
                yield token.end()
            elif mark in "]}":
                depth = max(depth - 1, 0)
