"""A file as a stream of text: decompressed, decoded, and held a window at a time."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from amxsmall.errors import import_extra
from amxsmall.rows.options import ReadOptions

CHUNK_BYTES = 1 << 16
ENCODING_ADVICE = "Name the file's encoding with --encoding, such as cp1252 or utf-16"

# No codec yields a lone surrogate, so one can mark bytes that did not decode, and only their row is lost.
BAD_BYTES = "\udcff"
codecs.register_error("amxsmall.mark", lambda error: (BAD_BYTES, error.end))


class TextStream:
    def __init__(self, file: BinaryIO, compression: str, options: ReadOptions) -> None:
        self.damage: str | None = None  # Why the text ended early, if it did.
        self.line = 1  # Of the first character not yet taken.
        self._chunks = self._decode(_UNPACK[compression](file), options)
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
        self.line += count_line_ends(text)
        if text.endswith("\r") and self.peek(1) == "\n":
            self.line -= 1  # The other half of this CRLF will count.
        return text

    def _decode(self, chunks: Iterator[bytes], options: ReadOptions) -> Iterator[str]:
        try:
            yield from codecs.iterdecode(chunks, options.encoding, "amxsmall.mark")
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            self.damage = f"the archive is cut short or damaged, and nothing more can be read ({error})"
        except UnicodeError as error:
            self.damage = f"not {options.encoding} text ({error}). {options.advice(ENCODING_ADVICE)}"


def count_line_ends(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def _plain(file: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: file.read(CHUNK_BYTES), b"")


def _gunzip(file: BinaryIO) -> Iterator[bytes]:
    with gzip.open(file) as archive:
        # Unlike read, read1 hands over the good bytes before it meets the damage.
        yield from iter(lambda: archive.read1(CHUNK_BYTES), b"")


def _unzstd(file: BinaryIO) -> Iterator[bytes]:
    """Frame by frame, since the library's own file reader takes a truncated file for a whole one."""
    zstandard = import_extra("zstandard", "zstd")
    decompressor = zstandard.ZstdDecompressor(max_window_size=1 << 31)  # As `zstd --long=31` needs.
    frame, packed = None, b""
    # A kilobyte can unpack to 32 MB, so small reads are what bounds the memory.
    while packed := packed or file.read(1024):
        frame = frame or decompressor.decompressobj()
        try:
            yield frame.decompress(packed)
        except zstandard.ZstdError as error:
            raise EOFError(error) from error
        frame, packed = (None, frame.unused_data) if frame.eof else (frame, b"")
    if frame:
        raise EOFError("the last frame has no end")


_UNPACK = {"": _plain, ".gz": _gunzip, ".zst": _unzstd}
