"""Streaming decompression of gzip and Zstandard, a chunk at a time."""

import gzip
import re
import zlib
from collections.abc import Iterator
from itertools import chain
from typing import Any, BinaryIO

from amxsmall.errors import DataError, import_extra

CHUNK_BYTES = 1 << 16

# Bytes that no text begins with. Standard input has no name to go by.
_COMPRESSION_OF_SIGNATURE = {b"\x1f\x8b\x08": ".gz", b"\x28\xb5\x2f\xfd": ".zst"}
_NOT_TEXT = {
    rb"BZh\d1AY&SY|\xfd7zXZ\0|\x04\x22\x4d\x18": "an archive other than gzip or Zstandard. Unpack it first",
    rb"PK\x03\x04": "a zip archive or a workbook. Unpack the one; the other's name must end in .xlsx",
    rb"\xd0\xcf\x11\xe0": "a workbook of the old kind, or one with a password. Save it as .xlsx or .csv",
    rb"PAR1\x15": "Parquet. Read it from a file whose name ends in .parquet",
}


class DamagedArchive(Exception):
    """Raised after the last good bytes. Its message is the reason of a reject."""


class ChunkReader:
    """Chunks as a file, for a library that wants one."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._held = chunks, memoryview(b"")

    def read(self, size: int) -> bytes:
        """At most one chunk, so that the bytes before any damage are handed over before it is met."""
        self._held = self._held or memoryview(next(filter(None, self._chunks), b""))
        part, self._held = self._held[:size], self._held[size:]
        return bytes(part)


class _Peeked:
    """A file that may be a pipe, with its first bytes looked at and put back."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.head = file, file.read(10)

    def read(self, size: int) -> bytes:
        part, self.head = self.head[:size], self.head[size:]
        return part + self._file.read(size - len(part))


def decompressed_chunks(file: BinaryIO, path: str, compression: str) -> Iterator[bytes]:
    """`compression` is what the file's name says. Where it says none, the first bytes decide."""
    peeked = _Peeked(file)
    found = (kind for start, kind in _COMPRESSION_OF_SIGNATURE.items() if peeked.head.startswith(start))
    unpack = {"": _plain, ".gz": _gunzip, ".zst": _unzstd}[compression or next(found, "")]
    try:
        chunks = filter(None, unpack(peeked))
        first = next(chunks, b"")
        for signature, kind in _NOT_TEXT.items():
            if re.match(signature, first):
                raise DataError(f"{path}: this is not text but {kind}.")
        yield from chain([first], chunks)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        reason = f"the archive is cut short or damaged, and nothing more can be read ({error})"
        raise DamagedArchive(reason) from error


def _plain(file: Any) -> Iterator[bytes]:
    return iter(lambda: file.read(CHUNK_BYTES), b"")


def _gunzip(file: Any) -> Iterator[bytes]:
    with gzip.open(file) as archive:
        # Unlike read, read1 hands over the good bytes before it meets the damage.
        yield from iter(lambda: archive.read1(CHUNK_BYTES), b"")


def _unzstd(file: Any) -> Iterator[bytes]:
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
