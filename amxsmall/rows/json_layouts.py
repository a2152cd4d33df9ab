"""The layouts of JSON: JSON Lines (JSONL), an array, and indented objects one after another."""

import json
import re
from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any

from amxsmall.rows.layouts import Lines
from amxsmall.rows.row import Reject, Row, places
from amxsmall.rows.stream import BAD_BYTES, count_line_ends

MAX_DEPTH = 256  # Well short of where Python's own recursion would stop whatever walks a row.

_decoder: Any = json.JSONDecoder()
_decode, _scan = _decoder.raw_decode, _decoder.scan_once
_TOKEN = re.compile(r'"[^"\\\n]*(?:\\.[^"\\\n]*)*(?P<close>"|\\?)|,\s*(?=\{)|[][{},]')
_BRACE = re.compile(r"\s*\{")
_LINE_BREAK = re.compile(r"[\r\n]\s*")


class JsonLines(Lines):
    @property
    def columns(self) -> None:
        return None

    def parse(self, text: str, line: int) -> list[Row | Reject]:
        return self._parse_fast(text, line) or super().parse(text, line)

    def _parse_fast(self, text: str, line: int) -> list[Row | Reject] | None:
        """None unless each line is just an object. This bounds the speed of a run, so it loops only in C."""
        if BAD_BYTES in text or ("\r" in text and "\r" in (text := text.replace("\r\n", "\n"))):
            return None
        if not (pieces := text.split("\n"))[-1]:
            pieces.pop()
        try:
            # Where a line holds no value, the scanner's StopIteration ends the map early.
            scanned = list(chain.from_iterable(map(_scan, pieces, repeat(0))))
        except (ValueError, RecursionError):
            return None
        objects, ends = scanned[::2], scanned[1::2]
        if ends != list(map(len, pieces)) or set(map(type, objects)) != {dict}:
            return None
        if max(ends) > 2 * MAX_DEPTH and not all(map(_is_shallow, pieces, objects)):
            return None
        return list(map(Row, objects, places(self.path, line, len(pieces)), pieces))

    def parse_row(self, piece: str, place: str) -> Row | Reject:
        piece = piece.strip(" \t\r\n\ufeff")  # Files joined with `cat` have a BOM at each seam.
        try:
            fields, end = _decode(piece)
        except json.JSONDecodeError as error:
            return Reject(place, f"broken JSON at character {error.pos + 1}: {error.msg.removesuffix(' at')}")
        except ValueError:
            return Reject(place, "JSON that has a number of thousands of digits")
        except RecursionError:
            fields, end = None, 0
        if not end or not _is_shallow(piece, fields):
            return Reject(place, f"JSON that nests more than {MAX_DEPTH} deep")
        if end < len(piece) and piece[end:] != ",":
            return Reject(place, f"broken JSON at character {end + 1}: more follows the first value")
        match fields:
            case dict():
                return Row(fields, place, piece[:end])
            case [str() as text, dict() as annotations]:  # As spaCy's training examples are written.
                fields = {"text": text} | annotations
                return Row(fields, place, json.dumps(fields, ensure_ascii=False))
        return Reject(place, 'not a JSON object such as {"text": "..."}')


class JsonArray(JsonLines):
    """The items after an array's opening bracket. Following brackets lets a broken item spare the rest."""

    def first_end(self, text: str) -> int:
        return next(self._cuts(text), 0)

    def last_end(self, text: str) -> int:
        return max(self._cuts(text), default=0)

    def abridge(self, unfinished: str) -> str:
        brackets: list[str] = []
        open_string = ""
        for token in _TOKEN.finditer(unfinished):
            if token[0] in ("[", "{"):
                brackets.append(token[0])
            elif token[0] in ("]", "}"):
                del brackets[-1:]
            open_string = '"' + token["close"] if token["close"] in ("", "\\") else ""
        return "".join(brackets) + (open_string or "," * unfinished.rstrip().endswith(","))

    def parse(self, text: str, line: int) -> list[Row | Reject]:
        rows: list[Row | Reject] = []
        start = 0
        for stop, following in [*self._ends(text), (len(text), None)]:
            if item := text[start:stop].strip():
                first = line + count_line_ends(text[start : text.index(item[0], start)])
                rows.append(self._parse_item(item, first, is_endless=following is None))
            line += count_line_ends(text[start:following])
            start = following or 0
        return rows

    def _parse_item(self, item: str, line: int, is_endless: bool) -> Row | Reject:
        if BAD_BYTES in item:
            return self.undecodable(line)
        # JSON strings hold no raw line breaks, so an item can be put on one line.
        row = self.parse_row(_LINE_BREAK.sub(" ", item), f"{self.path}:{line}")
        if isinstance(row, Reject) and is_endless:
            row.reason += "; the item never ends, so the rest of the file is unread"
        elif isinstance(row, Reject) and (more := count_line_ends(item)):
            row.reason += f"; lines {line} to {line + more} are unread"
        return row

    def _cuts(self, text: str) -> Iterator[int]:
        # Blocks end at commas. The closing bracket stays for the last, which checks that there is one.
        return (following for _, following in self._ends(text) if text[following - 1] == ",")

    def _ends(self, text: str) -> Iterator[tuple[int, int]]:
        """Where each item stops, and where the next may start."""
        brackets: list[str] = []
        is_closed = False
        for token in _TOKEN.finditer(text):
            if (mark := text[start := token.start()]) == '"':
                if not token["close"] and brackets[-1:] == ["{"] and _is_before_item(token, text):
                    brackets.clear()
                    yield (comma := start + token[0].rindex(",")), comma + 1
            elif mark == ",":
                # Within an object, a comma is followed by a name. A brace there begins the next item.
                if not brackets or (brackets[-1] == "{" and text.startswith("{", token.end())):
                    brackets.clear()
                    yield start, start + 1
            elif mark == "[" and is_closed:  # Two files have been joined.
                is_closed = False
                yield start, start + 1
            elif mark in "[{":
                brackets.append(mark)
            elif brackets:
                brackets.pop()
                if not brackets:  # Whether or not a comma follows.
                    yield start + 1, start + 1
            elif mark == "]":
                is_closed = True
                yield start, start + 1


class JsonObjects(JsonArray):
    """Objects that each run over several lines, with no array around them."""

    def _cuts(self, text: str) -> Iterator[int]:
        return (following for _, following in self._ends(text))


def is_indented(head: str) -> bool:
    """Whether the first object goes on past its first line, as a broken row of JSON Lines does not."""
    return re.match(r'\s*\{(?:[^\r\n]*[,:{])?[ \t]*[\r\n]\s*"|\s*\{[^\r\n]*\[[ \t]*[\r\n]', head) is not None


def _is_before_item(unclosed: re.Match[str], text: str) -> bool:
    """Whether a string with no closing quote has swallowed the comma that ends its item."""
    return unclosed[0].rstrip().endswith(",") and _BRACE.match(text, unclosed.end()) is not None


def _is_shallow(piece: str, value: Any) -> bool:
    if len(piece) <= 2 * MAX_DEPTH or (piece.find("{", 1) < 0 and "[" not in piece):
        return True
    if piece.count("{") + piece.count("[") <= MAX_DEPTH:
        return True
    level = [value] if type(value) in (dict, list) else []
    for _ in range(MAX_DEPTH):
        inside = (x for holder in level for x in (holder.values() if type(holder) is dict else holder))
        if not (level := [x for x in inside if type(x) in (dict, list)]):
            return True
    return False
