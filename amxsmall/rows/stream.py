"""A file as a stream of text: decoded, and held a window at a time."""

import codecs
from collections.abc import Iterator

from amxsmall.rows.compression import DamagedArchive
from amxsmall.rows.options import ReadOptions

ENCODING_ADVICE = "Name the file's encoding with --encoding, such as cp1252 or utf-16"

# No codec yields a lone surrogate, so one can mark bytes that did not decode, and only their row is lost.
BAD_BYTES = "\udcff"
codecs.register_error("amxsmall.mark", lambda error: (BAD_BYTES, error.end))


class TextStream:
    def __init__(self, chunks: Iterator[bytes], options: ReadOptions) -> None:
        self.damage: str | None = None  # Why the text ended early, if it did.
        self.line = 1  # Of the first character not yet taken.
        self.cr_ends_lines = True  # For whoever has seen the first lines to set.
        self._chunks = self._decode(chunks, options)
        self._held, self._start = "", 0
        if self.peek(1) == "\ufeff":
            self.take(1)

    def peek(self, size: int) -> str:
        """The next `size` characters, or fewer at the end."""
        chunks, ahead = [], len(self._held) - self._start
        while ahead < size and (chunk := next(self._chunks, None)) is not None:
            chunks.append(chunk)
            ahead += len(chunk)
        if chunks:
            self._held, self._start = "".join([self._held[self._start :], *chunks]), 0
        return self._held[self._start : self._start + size]

    def take(self, size: int) -> str:
        text = self.peek(size)
        self._start += len(text)
        self.line += count_line_ends(text) if self.cr_ends_lines else text.count("\n")
        if self.cr_ends_lines and text.endswith("\r") and self.peek(1) == "\n":
            self.line -= 1  # The other half of this CRLF will count.
        return text

    def _decode(self, chunks: Iterator[bytes], options: ReadOptions) -> Iterator[str]:
        try:
            yield from codecs.iterdecode(chunks, options.encoding, "amxsmall.mark")
        except DamagedArchive as error:
            self.damage = str(error)
        except UnicodeError as error:
            self.damage = f"not {options.encoding} text ({error}). {options.advice(ENCODING_ADVICE)}"


def count_line_ends(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)
