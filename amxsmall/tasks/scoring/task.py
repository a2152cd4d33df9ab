"""Scoring for `train` and `eval`: which columns of numbers are scores, and how a table writes them."""

import logging
import re
from collections.abc import Sequence
from typing import Any

from amxsmall.errors import DataError
from amxsmall.rows.cells import with_numbers
from amxsmall.rows.fields import fold
from amxsmall.tasks.scoring.scorer import Scorer, is_score
from amxsmall.tasks.shared.metrics import Scores
from amxsmall.tasks.shared.task import LABEL_FIELDS, Column, Fields, ReportTable, Task

log = logging.getLogger(__name__)

MOST_CLASSES = 20  # So few fractions in a field named as labels may be codes, such as 1.1 and 2.3.


class Scoring(Task):
    model = Scorer
    answer_fields = ("score", *LABEL_FIELDS)
    main_score = "pearson"
    headline = (("pearson", "Pearson"), ("spearman", "Spearman"), ("mae", "mean absolute error"))

    def claims(self, column: Column, named: Fields) -> bool:
        if super().claims(column, named):
            return True
        if not column.options.has_flags:  # A guess needs --task beside it, to overrule it.
            return False
        numbers = _numbers([value for value in column.values if value is not None])
        if None in numbers or len(kinds := set(numbers)) < 3:
            return False
        has_fractions = any(number % 1 for number in kinds if number)
        may_be_codes = fold(column.field) in LABEL_FIELDS and len(kinds) <= min(
            MOST_CLASSES, len(numbers) / 2
        )
        # JSON has numbers of its own, so what it quotes is a name.
        are_quoted = column.rows[0].json is not None and isinstance(column.values[0], str)
        if has_fractions and not (may_be_codes or are_quoted):
            log.info(
                "%r holds fractions, so they are scores. --task labels makes classes of them.", column.field
            )
            return True
        log.info(
            "The %d different numbers in %r count as classes. If they are amounts, use --task score.",
            len(kinds),
            column.field,
        )
        return False

    def answers(self, column: Column, inputs: Sequence[Any]) -> list[Any]:
        values = column.filled("Score or remove")
        numbers = _numbers(values)
        if None in numbers:
            row = numbers.index(None)
            advice = "Mend or remove such rows"
            if numbers.count(None) > len(numbers) / 2:
                advice = "If these are classes, train with --task labels"
            if isinstance(values[row], str) and re.fullmatch(r"[-+]?\d[\d.]*,[\d.,]+", values[row]):
                advice = "Its comma may mark thousands or decimals, so write such numbers as 1234.5"
            raise DataError(
                f"{column.places[row]}: a score must be a number, not {values[row]!r:.40}. {advice}."
            )
        return numbers

    def tables(self, scores: Scores) -> list[ReportTable]:
        bands = [
            [f"{x['lowest']:.4g} to {x['highest']:.4g}", f"{x['rows']:,}", x["mean_true"], x["mae"]]
            for x in scores["bands"]
        ]
        return [ReportTable(["predicted score", "rows", "mean true score", "mean absolute error"], bands)]


def _numbers(values: Sequence[Any]) -> list[float | None]:
    return [float(value) if is_score(value) else None for value in with_numbers(values)]
