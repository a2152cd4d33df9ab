"""Finding how some files keep their labels, and putting them where the tasks look."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from amxsmall.errors import DataError, UsageError
from amxsmall.rows.cells import parsed_cell
from amxsmall.rows.compression import decompressed_chunks
from amxsmall.rows.conll import looks_like_conll
from amxsmall.rows.fields import choose_field, field_value, fold, has_field
from amxsmall.rows.header import looks_like_header
from amxsmall.rows.labelled import exports, labels, tokens
from amxsmall.rows.labelled.compact import PROBABILITIES, compact_rows
from amxsmall.rows.layouts import FastText
from amxsmall.rows.locations import is_url, open_input, stamp
from amxsmall.rows.options import ReadOptions
from amxsmall.rows.paths import FileName, find_files
from amxsmall.rows.reader import strict_rows_of
from amxsmall.rows.row import Row
from amxsmall.rows.stream import TextStream

log = logging.getLogger(__name__)

SAMPLE_CHARACTERS = 1 << 16
# What other tools call these fields. They count only where there is no field of a usual name.
OTHER_NAMES = {"spans": ("ner_tags", "ner", "ents"), "label": ("cats",)}


def labelled_rows(
    inputs: Sequence[str],
    options: ReadOptions,
    texts: Sequence[str],
    named: str | None,
    usual: Sequence[str],
    weight: str | None = None,
) -> list[Row]:
    """The text is in the first there is of `texts`, and the answer in `named` or the first of `usual`."""
    read = strict_rows_of(inputs, _files(inputs, options))
    answers = map(fold, [named] if named else usual)
    rows = compact_rows(
        (inner for row in read for inner in exports.unnested(row)), pack=PROBABILITIES not in answers
    )
    if fold(named or usual[0]) != "answer":  # Or else the verdicts are what is to be learnt.
        rows = exports.accepted(rows)
    text = _first_present(rows, texts)
    if options.label_columns:
        if named:
            raise UsageError("--label-columns says where the labels are, so leave out --label.")
        labels.gather_columns(rows, options.label_columns)
    elif field := _first_present(rows, [named] if named else usual):
        rows = _adapted(rows, field, text, options)
    elif not named and (others := _other_fields(rows)):
        for ours, theirs in others.items():
            log.info("Reading the field %r as %r.", theirs, ours)
            for row in (rows := _adapted(rows, theirs, text, options)):
                row.fields[ours] = row.fields.get(theirs)
    elif not named:
        labels.gather_columns(rows, None, weight)
    if not rows:
        raise DataError(f"{', '.join(inputs)}: no row is labelled.")
    return rows


def _adapted(rows: list[Row], field: str, text: str | None, options: ReadOptions) -> list[Row]:
    found = [parsed_cell(field_value(row.fields, field)) for row in rows]
    values = tokens.as_spans(rows, found, field, text, options) or labels.as_label_names(
        rows, found, field, options
    )
    for row, before, value in zip(rows, found, map(exports.plain_spans, values), strict=True):
        if value is not before:
            row.fields[field] = value
    return exports.annotated(rows, field)


def _first_present(rows: Sequence[Row], names: Sequence[str]) -> str | None:
    present = set(map(fold, {name for row in rows for name in row.fields}))
    for name in names:
        if fold(name) in present or ("." in name and any(has_field(row.fields, name) for row in rows)):
            return choose_field(rows, name, (), None)
    return None


def _other_fields(rows: Sequence[Row]) -> dict[str, str]:
    found = {ours: _first_present(rows, theirs) for ours, theirs in OTHER_NAMES.items()}
    return {ours: name for ours, name in found.items() if name and any(row.fields.get(name) for row in rows)}


def _files(inputs: Sequence[str], options: ReadOptions) -> Iterator[tuple[str, ReadOptions]]:
    """Plain text has no labels, so here a .txt file must be something more."""
    if not options.format and _are_class_folders(inputs, options):
        log.info("Reading each file as one text, labelled by its folder.")
        options = replace(options, format="folders")
    for path in find_files(inputs, options):
        format = options.format or _format_by_content(path, options)
        if format != options.format:
            log.info("Reading %s as %s.", path, format)
        yield path, replace(options, format=format)


def _are_class_folders(inputs: Sequence[str], options: ReadOptions) -> bool:
    if not all(os.path.isdir(name) or (is_url(name) and name.endswith("/")) for name in inputs):
        return False
    files = find_files(inputs, options, any_extension=True)
    return (
        len(set(map(os.path.dirname, files))) > 1
        and all(FileName.of(file).format in ("text", None) for file in files)
        and not _format_by_content(files[-1], options)
    )


def _format_by_content(path: str, options: ReadOptions) -> str | None:
    name = FileName.of(path)
    if name.format not in (None, "text", "tsv") or options.delimiter or stamp(path) is None:
        return None
    with open_input(path) as file:
        sample = TextStream(decompressed_chunks(file, path, name.compression), options).peek(
            SAMPLE_CHARACTERS
        )
    first = sample.lstrip()[:4096].splitlines()[:1]
    if not first or first[0].startswith(("{", "[{")):
        return None
    if FastText.LABEL.search(first[0]) and not options.columns:
        return "fasttext"
    if name.format != "text" and looks_like_header(first[0]):
        return None
    return "conll" if looks_like_conll(sample) else None
