"""Checking the spans that a user marked."""

import logging
import sys
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from amxsmall.errors import DataError
from amxsmall.rows.fields import whole_characters
from amxsmall.tasks.shared.spellings import respellings

log = logging.getLogger(__name__)

Span = tuple[int, int, str]  # Start, end and label.
_NO_SPANS = frozenset[Span]()  # One for all such rows, since each would take more memory than a short text.


def checked_spans(text: str, spans: Any, place: str) -> list[Span]:
    """From a list of {start, end, label}, or of (start, end, label)."""
    if not isinstance(spans, list | tuple | np.ndarray):
        raise DataError(
            f"{place}: expected a list of spans, not {spans!r:.40}. Write [] where there are none."
        )
    return [_checked(text, span, place) for span in spans]


def trimmed_spans(texts: Sequence[str], column: Sequence[Any]) -> list[frozenset[Span]]:
    """Without blanks at their edges, which belong to no token and could never be predicted."""
    rows, padded, blank = [], 0, 0
    for row, (text, spans) in enumerate(zip(texts, column, strict=True)):
        kept = set()
        for start, end, label in checked_spans(text, spans, f"spans[{row}]"):
            if edges := without_blanks(text, start, end):
                kept.add((*edges, label))
                padded += edges != (start, end)
            else:
                blank += 1
        rows.append(frozenset(kept) or _NO_SPANS)
    if padded:
        log.warning("Spans with blanks at an edge, which are trimmed: %d.", padded)
    if blank:
        log.warning("Spans that are empty or only blanks, which are left out: %d.", blank)
    return rows


def doubted_spans(spans: Iterable[Any]) -> list[tuple[int, int, float]]:
    """(start, end, confidence) for those of a row's checked spans that have a teacher's confidence."""
    return [
        (int(span["start"]), int(span["end"]), confidence)
        for span in spans
        if (confidence := confidence_of(span)) is not None
    ]


def confidence_of(span: Any) -> float | None:
    """Other tools keep a word or a percentage under this name, which is no probability."""
    confidence = span.get("confidence") if isinstance(span, Mapping) else None
    return float(confidence) if isinstance(confidence, Real) and 0 < float(confidence) <= 1 else None


def without_blanks(text: str, start: int, end: int) -> tuple[int, int] | None:
    """The edges of what text[start:end] holds between its blanks, if it holds anything."""
    marked = text[start:end]
    if not (inner := marked.strip()):
        return None
    start += marked.index(inner)
    return start, start + len(inner)


def respelt_spans(rows: Sequence[frozenset[Span]], known: Iterable[str]) -> list[frozenset[Span]]:
    """With their labels as training spelt them."""
    meant = respellings((label for spans in rows for *_, label in spans), known)
    return [frozenset((start, end, meant.get(label, label)) for start, end, label in spans) for spans in rows]


def _checked(text: str, span: Any, place: str) -> Span:
    parts = [span.get(key) for key in ("start", "end", "label")] if isinstance(span, Mapping) else span
    match list(parts) if isinstance(parts, list | tuple | np.ndarray) else None:
        case [Real() as first, Real() as last, str() | Integral() as label] if (
            first % 1 == last % 1 == 0 and str(label).strip()
        ):
            start, end = int(float(first)), int(float(last))
        case _:
            raise DataError(
                f"{place}: a span needs a whole start and end and a label, but one is {span!r:.80}."
            )
    if not 0 <= start <= end <= len(text):
        raise DataError(
            f"{place}: the span [{start}, {end}) is not within the text's {len(text)} characters. "
            "Offsets count characters; in a file, --offsets reads other conventions."
        )
    quoted = span.get("text") if isinstance(span, Mapping) else None
    if isinstance(quoted, str) and quoted.strip() != text[start:end].strip():
        raise DataError(
            f"{place}: the span [{start}, {end}) says {quoted!r:.40}, but the text there is "
            f"{text[start:end]!r:.40}. Offsets count characters, and the end is exclusive."
        )
    return start, end, sys.intern(whole_characters(str(label).strip()))
