"""Answering for `train` and `eval`: how files hold its answers, and how its scores print."""

import logging
from collections.abc import Sequence
from typing import Any

from amxsmall.errors import DataError
from amxsmall.rows.cells import parsed_cell, unguarded
from amxsmall.rows.fields import QUESTION_FIELDS, field_advice, field_value, fold, has_field
from amxsmall.rows.row import Row
from amxsmall.tasks.answering.answerer import Answerer
from amxsmall.tasks.answering.answers import Answer, checked_answers, unpacked_answers
from amxsmall.tasks.answering.predictor import AnswerPredictor
from amxsmall.tasks.shared.inputs import as_names
from amxsmall.tasks.shared.metrics import Scores
from amxsmall.tasks.shared.task import Column, Fields, ReportTable, Task

log = logging.getLogger(__name__)

ANSWER_FIELDS = ("answers", "answer", "answer_text")
_BY_KIND = {
    "answerable_exact_match": "exact match, of the answerable",
    "answerable_f1": "F1, of the answerable",
    "over_abstention": "abstentions, of the answerable",
    "false_answers": "false answers, of the unanswerable",
}
_BY_FLOOR = {
    "coverage": "answered",
    "accuracy": "of those, exact",
    "answerable_f1": "answerable F1",
    "false_answers": "false answers",
}


class Answering(Task):
    model: Any = Answerer
    reads = AnswerPredictor.reads
    answer_fields = ANSWER_FIELDS
    main_score = "f1"
    headline: Any = (("exact_match", "exact match"), ("f1", "F1"), ("calibration_error", "calibration error"))

    def claims(self, column: Column, named: Fields) -> bool:
        """A question that is named as the text, or has a label and no answers, is to be classified."""
        if named.question:
            return True
        if not column.is_beside(QUESTION_FIELDS) or any(
            fold(x) in QUESTION_FIELDS for x in as_names(named.text)
        ):
            return False
        if named.label:
            return "answer" in fold(named.label)
        return column.is_beside(ANSWER_FIELDS) or column.field in ("", *ANSWER_FIELDS)

    def answer_field(
        self, rows: Sequence[Row], named: str | None, usual: Sequence[str], flag: str | None
    ) -> str:
        if not (named or any(has_field(row.fields, name) for row in rows for name in usual)):
            raise DataError(f"{rows[0].place}: the row has no answers. {field_advice(rows, flag)}")
        return super().answer_field(rows, named, usual, flag)

    def answers(self, column: Column, inputs: Sequence[Any]) -> list[Any]:
        answers = [answers_of(row, column.field) for row in column.rows]
        if blank := sum(field_value(row.fields, column.field) in (None, "") for row in column.rows):
            log.info("Rows whose %r is blank, which count as unanswerable: %d.", column.field, blank)
        return answers

    def tables(self, scores: Scores) -> list[ReportTable]:
        """It needs only what `answer_scores` gives. A model with a floor of confidence adds the rest."""
        by_floor = []
        for row in scores.get("coverage", ()):
            mark = " (in use)" if row["min_confidence"] == scores["min_confidence"] else ""
            by_floor.append([f"{row['min_confidence']:.4f}{mark}", *(row[key] for key in _BY_FLOOR)])
        return [
            ReportTable(
                ["", "score"], [[name, scores[key]] for key, name in _BY_KIND.items()], after_training=True
            ),
            ReportTable(["--min-confidence", *_BY_FLOOR.values()], by_floor, after_training=True),
        ]


def answers_of(row: Row, field: str) -> list[Answer]:
    if not has_field(row.fields, field):
        raise DataError(f"{row.place}: the row has no field {field!r}. Write [] if it is unanswerable.")
    start = parsed_cell(field_value(row.fields, "answer_start"))
    value = field_value(row.fields, field)
    if isinstance(value, str):
        value = unpacked_answers(unguarded(value) if field.endswith("predicted_answer") else value, row.place)
    return checked_answers(value, row.place, start)
