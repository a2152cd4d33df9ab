"""A sheet of an .xlsx workbook, read as the table that it would be saved as."""

import datetime
import warnings
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, BinaryIO

from amxsmall.errors import AmxsmallError, DataError, import_extra
from amxsmall.rows.delimited import Delimited
from amxsmall.rows.header import SAMPLE_RECORDS, USUAL_FIELDS, TableHead, log_once, names_a_text
from amxsmall.rows.options import ReadOptions
from amxsmall.rows.row import Reject, Row

SAMPLE_ROWS = 2000


def read_sheet(
    file: BinaryIO, path: str, options: ReadOptions
) -> tuple[tuple[str, ...], Iterator[Row | Reject]]:
    """The names of its columns, and its rows."""
    first_line = options.header_line or 1
    records = enumerate(islice(_cells(file, path, options), first_line - 1, None))
    sample = list(islice(records, SAMPLE_ROWS))
    width = max((len(cells) for _, cells in sample), default=0)  # Empty cells are not stored.
    padded = (
        (line, cells + [""] * (width - len(cells)) if any(cells) else [])
        for line, cells in chain(sample, records)
    )
    sample = list(islice(padded, SAMPLE_ROWS))
    if (top := TableHead.of(sample, options)) is None:
        return options.columns or (), iter(())
    top.confirm(path, first_line, options)
    table = Delimited(
        path, options, ",", header=top.names(cells for line, cells in sample if line > top.line)
    )
    below = islice(chain(sample, padded), top.line + 1, None)
    return table.columns, (row for record in below for row in table.rows([record], first_line))


def _cells(file: BinaryIO, path: str, options: ReadOptions) -> Iterator[list[str]]:
    openpyxl, escape = import_extra("openpyxl", "excel"), import_extra("openpyxl.utils.escape", "excel")
    try:
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions, which we do not read.
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some programs state too few rows, and openpyxl would believe them.
            chosen = _chosen_sheet(book.worksheets, path, options)
        for values in chosen.iter_rows(values_only=True):
            yield [escape.unescape(x) if isinstance(x, str) else _spelt(x) for x in values]
    except AmxsmallError:
        raise
    except Exception as error:  # Those of zip, of XML and of openpyxl share no base.
        advice = "If it has a password or is an .xls, save it again as a plain .xlsx"
        raise DataError(f"{path}: not a whole .xlsx workbook ({error}). {advice}.") from error


def _chosen_sheet(sheets: list[Any], path: str, options: ReadOptions) -> Any:
    if options.sheet is not None:
        candidates = [sheet for sheet in sheets if sheet.title.casefold() == options.sheet.casefold()]
    else:
        shown = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        candidates = [x for x in shown if any(map(any, x.iter_rows(values_only=True)))] or sheets[:1]
        if len(candidates) > 1 and len(tables := list(filter(_has_texts, candidates))) == 1:
            log_once(f"{path}: reading the sheet {tables[0].title!r}, which alone has a column of texts.")
            return tables[0]
    if len(candidates) != 1:
        titles = ", ".join(repr(sheet.title) for sheet in candidates or sheets)
        raise DataError(f"{path}: the sheets are {titles}. {options.advice('Choose one with --sheet')}.")
    return candidates[0]


def _has_texts(sheet: Any) -> bool:
    rows = sheet.iter_rows(max_row=SAMPLE_RECORDS, values_only=True)
    return any(names_a_text(list(map(_spelt, values)), USUAL_FIELDS) for values in rows)


def _spelt(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():  # A sheet has no plain date.
        value = value.date()
    return "" if value is None else str(value).removesuffix(".0")
