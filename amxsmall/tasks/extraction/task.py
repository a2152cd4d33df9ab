"""Extraction for `train` and `eval`: how files hold its spans, and how its scores print."""

from collections.abc import Sequence
from typing import Any

from amxsmall.rows.fields import fold
from amxsmall.rows.labelled.offsets import in_characters
from amxsmall.tasks.extraction.extractor import Extractor
from amxsmall.tasks.extraction.spans import Span, checked_spans, confidence_of
from amxsmall.tasks.shared.metrics import Scores
from amxsmall.tasks.shared.spellings import warn_of_near_duplicates
from amxsmall.tasks.shared.task import LABEL_FIELDS, Column, Fields, ReportTable, Task, label_tables

SPAN_FIELDS = ("spans", "entities")


class Extraction(Task):
    model = Extractor
    answer_fields = SPAN_FIELDS + LABEL_FIELDS
    main_score = "f1"
    headline = (
        ("f1", "F1"),
        ("precision", "precision"),
        ("recall", "recall"),
        ("calibration_error", "calibration error"),
    )

    def claims(self, column: Column, named: Fields) -> bool:
        return fold(column.field) in SPAN_FIELDS or column.holds_spans()

    def answers(self, column: Column, inputs: Sequence[Any]) -> list[Any]:
        marked = in_characters(
            inputs, column.filled("Write [] for no spans in"), column.places, column.options
        )
        rows = list(map(checked_spans, inputs, marked, column.places))
        warn_of_near_duplicates(name for spans in rows for *_, name in spans)
        return [list(map(_with_confidence, spans, given)) for spans, given in zip(rows, marked, strict=True)]

    def tables(self, scores: Scores) -> list[ReportTable]:
        return label_tables(scores)


def _with_confidence(span: Span, given: Any) -> Span | dict[str, Any]:
    if (confidence := confidence_of(given)) is None:
        return span
    return dict(zip(("start", "end", "label"), span, strict=True), confidence=confidence)
