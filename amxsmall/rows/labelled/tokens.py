"""Rows that have a BIO tag for each token, as Hugging Face's data sets and CoNLL files do."""

import logging
from collections.abc import Sequence
from typing import Any

from amxsmall.errors import DataError
from amxsmall.rows.cells import parsed_cell
from amxsmall.rows.fields import field_value
from amxsmall.rows.labelled.labels import named, stored_names
from amxsmall.rows.options import ReadOptions
from amxsmall.rows.row import Row, split_place
from amxsmall.rows.tags import TAG, joined, located, tagged_spans

log = logging.getLogger(__name__)

TOKEN_FIELDS = ("tokens", "words")


def as_spans(
    rows: Sequence[Row], values: list[Any], field: str, text_field: str | None, options: ReadOptions
) -> list[Any] | None:
    """None unless the values are tags. A row whose text is not its tokens is given those as its text."""
    # A million rows with a few labels among them should not take a list each.
    split = {value: value.split() for value in {value for value in values if isinstance(value, str)}}
    tags_of_rows = [split[value] if isinstance(value, str) else value for value in values]
    if not all(
        isinstance(tags, list) and all(isinstance(x, str | int) for x in tags) for tags in tags_of_rows
    ):
        return None
    kinds = {str(tag) for tags in tags_of_rows for tag in tags}
    are_iob = "O" in kinds and all(map(TAG.fullmatch, kinds)) and max(map(len, tags_of_rows)) > 1
    is_sure = are_iob and any(len(kind) > 2 for kind in kinds)
    source = next((name for name in TOKEN_FIELDS if name in rows[0].fields), text_field)
    if source is None or max(map(len, tags_of_rows)) < 2:
        return None
    are_listed = isinstance(parsed_cell(field_value(rows[0].fields, source)), list)
    if not (is_sure or are_listed):
        return None
    tokens_of_rows = [_tokens(field_value(row.fields, source)) for row in rows]
    if not is_sure and list(map(len, tokens_of_rows)) != list(map(len, tags_of_rows)):
        return None

    names: dict[str, Sequence[str] | None] = {}
    spans, replaced = [], []
    for row, tokens, tags in zip(rows, tokens_of_rows, tags_of_rows, strict=True):
        if len(tokens) != len(tags):
            raise DataError(f"{row.place}: {len(tags)} tags for the {len(tokens)} tokens of {source!r}.")
        if tags and str(tags[0]).lstrip("-").isdecimal():
            if (file := split_place(row.place)[0]) not in names:
                names[file] = options.label_names or stored_names(row, field)
            if not (known := names[file]):
                advice = options.advice("Name them in order, as in --label-names O,B-PER,I-PER")
                raise DataError(f"{row.place}: the tags in {field!r} are numbers. {advice}.")
            tags = named(tags, known, row.place)
        text = field_value(row.fields, text_field or "text")
        if not isinstance(text, str) or (edges := located(tokens, text)) is None:
            replaced += [row.place] * isinstance(text, str)
            text = row.fields[text_field or "text"] = joined(tokens)
            edges = located(tokens, text) or []
        spans.append([list(span) for span in tagged_spans(edges, list(map(str, tags)))])
    if replaced:
        log.warning(
            "Texts replaced by their tokens, which differ: %d, the first at %s.", len(replaced), replaced[0]
        )
    return spans


def _tokens(value: Any) -> list[str]:
    found = parsed_cell(value)
    return list(map(str, found)) if isinstance(found, list) else str(found or "").split()
