"""Common Crawl's WET files: WARC records that each hold the plain text of one page."""

from collections.abc import Iterator
from typing import Any

from amxsmall.errors import import_extra
from amxsmall.rows.compression import ChunkReader, DamagedArchive
from amxsmall.rows.options import MAX_ROW_CHARACTERS
from amxsmall.rows.row import Reject, Row

_HEADER_OF_FIELD = {
    "id": "WARC-Record-ID",
    "url": "WARC-Target-URI",
    "date": "WARC-Date",
    "content_language": "WARC-Identified-Content-Language",
}
WET_COLUMNS = ("text", *_HEADER_OF_FIELD)
OVERRUN = "the text runs past its Content-Length, as when the file's line ends have been converted"


def read_wet(chunks: Iterator[bytes], path: str) -> Iterator[Row | Reject]:
    """We decompress, since warcio takes a truncated archive for a whole one."""
    warcio, failures = import_extra("warcio", "warc"), import_extra("warcio.exceptions", "warc")
    number = 1
    try:
        for record in (records := warcio.ArchiveIterator(ChunkReader(chunks), no_record_parse=True)):
            if record.rec_type != "warcinfo":
                page, n_overruns = _page(record, f"{path}:{number}"), records.err_count
                try:
                    records.read_to_end()
                except DamagedArchive:  # The damage lies after this page.
                    yield page
                    number += 1
                    raise
                yield page if records.err_count == n_overruns else Reject(page.place, OVERRUN)
            number += 1
    except DamagedArchive as error:
        yield Reject(f"{path}:{number}", str(error))
    except failures.ArchiveLoadFailed:
        yield Reject(f"{path}:{number}", "not a WARC record, so the rest of the file is unread")


def _page(record: Any, place: str) -> Row | Reject:
    if record.length is None:
        return Reject(place, "the record has no Content-Length, so the rest of the file is unread")
    if record.rec_type != "conversion":
        return Reject(place, f"a {record.rec_type} record, where a WET file has the text of a page")
    if record.length > MAX_ROW_CHARACTERS:
        return Reject(place, f"the record is longer than the limit of {MAX_ROW_CHARACTERS:,} bytes")
    body = record.raw_stream.read()
    if len(body) < record.length:
        return Reject(place, "the record is cut short")
    try:
        text = body.decode()
    except UnicodeDecodeError:
        return Reject(place, "bytes that are not utf-8")
    headers = {field: record.rec_headers.get_header(name) for field, name in _HEADER_OF_FIELD.items()}
    return Row({"text": text, **headers}, place)
