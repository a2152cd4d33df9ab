"""Scoring answers by the rules of SQuAD 2.0 (Rajpurkar, Jia and Liang, 2018). None is an abstention."""

import math
import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from amxsmall.errors import DataError
from amxsmall.tasks.answering.answers import answer_texts, checked_answers
from amxsmall.tasks.shared.arguments import as_list
from amxsmall.tasks.shared.metrics import calibration_error, evenly_spaced
from amxsmall.tasks.shared.row_weights import or_ones
from amxsmall.tasks.shared.uncertainty import ratio_interval

FLOORS = (0.0, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")


def answer_words(text: str) -> list[str]:
    """What is compared: lower case, without ASCII punctuation or English articles."""
    return _ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()


def row_scores(predicted: str | None, answers: Sequence[str]) -> tuple[float, float]:
    """Exact match and F1, each against the alternative that suits it best."""
    given = answer_words(predicted or "")
    alternatives = [words for words in map(answer_words, answers) if words]
    if not (given and alternatives):
        agreed = float(not given and not alternatives)
        return agreed, agreed
    f1 = max(2 * (Counter(given) & Counter(words)).total() / len(given + words) for words in alternatives)
    return float(given in alternatives), f1


def _paired(predicted: Any, answers: Any) -> list[tuple[str | None, list[str]]]:
    given, column = as_list(predicted, "predicted"), as_list(answers, "answers")
    if len(given) != len(column):
        raise DataError(f"There are {len(given)} predictions but {len(column)} rows of answers.")
    for row, text in enumerate(given):
        if not isinstance(text, str | None):
            raise DataError(f"predicted[{row}] is {text!r:.40}, not a string. Write None for an abstention.")
    true = answer_texts(checked_answers(value, f"answers[{row}]") for row, value in enumerate(column))
    return list(zip(given, true, strict=True))


def answer_scores(predicted: Sequence[str | None], answers: Sequence[Any]) -> dict[str, Any]:
    """`answers` are in any form that `fit` takes. A figure with no rows under it is None."""
    return {key: x for key, x in scores_with_intervals(predicted, answers).items() if key != "intervals"}


def scores_with_intervals(
    predicted: Sequence[str | None], answers: Sequence[Any], weight_N: np.ndarray | None = None
) -> dict[str, Any]:
    rows = _paired(predicted, answers)
    exact_N, f1_N = np.array([row_scores(*row) for row in rows]).reshape(-1, 2).T
    answerable_N = np.array([bool(true) for _, true in rows], bool)
    silent_N, weight_N = np.array([given is None for given, _ in rows], bool), or_ones(weight_N, len(rows))
    return {
        "rows": len(rows),
        "exact_match": _mean(exact_N, weight_N),
        "f1": _mean(f1_N, weight_N),
        "answerable_exact_match": _mean(exact_N, weight_N * answerable_N),
        "answerable_f1": _mean(f1_N, weight_N * answerable_N),
        "over_abstention": _mean(silent_N, weight_N * answerable_N),
        "false_answers": _mean(~silent_N, weight_N * ~answerable_N),
        "intervals": {"exact_match": ratio_interval(exact_N, weight_N), "f1": ratio_interval(f1_N, weight_N)},
    }


def given_answers(guesses: Sequence[str], confidence_N: np.ndarray, floor: float) -> list[str | None]:
    return [
        text if text and sure else None for text, sure in zip(guesses, confidence_N >= floor, strict=True)
    ]


def answer_report(
    questions: Sequence[str],
    answers: Sequence[Sequence[str]],
    guesses: Sequence[str],
    confidence_N: np.ndarray,
    floor: float,
    weight_N: np.ndarray | None = None,
) -> dict[str, Any]:
    """`answer_scores` for a model that abstains below `floor`, and what other floors would give."""
    exact_N, f1_N = np.array(list(map(row_scores, guesses, answers))).T
    answerable_N, has_guess_N = np.array(list(map(bool, answers))), np.array(list(map(bool, guesses)))
    right_N, predicted = answerable_N & (exact_N > 0), given_answers(guesses, confidence_N, floor)
    wrong = [row for row, true in enumerate(answers) if not row_scores(predicted[row], true)[0]]
    weight_N = or_ones(weight_N, len(answers))

    def coverage(floor: float) -> dict[str, float | None]:
        kept_N = has_guess_N & (confidence_N >= floor)
        return {
            "min_confidence": floor,
            "coverage": _mean(kept_N, weight_N),
            "accuracy": _mean(right_N, weight_N * kept_N),
            "answerable_f1": _mean(f1_N * kept_N, weight_N * answerable_N),
            "false_answers": _mean(kept_N, weight_N * ~answerable_N),
        }

    return scores_with_intervals(predicted, answers, weight_N) | {
        "min_confidence": floor,
        "calibration_error": calibration_error(confidence_N, right_N, weight_N),
        "coverage": [coverage(other) for other in sorted({*FLOORS, floor})],
        "mistakes": [
            {
                "text": questions[row],
                "true": list(dict.fromkeys(answers[row])),
                "predicted": list(filter(None, [predicted[row]])),
            }
            for row in evenly_spaced(np.array(wrong, int))
        ],
    }


def _mean(values_N: np.ndarray, weight_N: np.ndarray) -> float | None:
    return math.fsum(values_N * weight_N) / math.fsum(weight_N) if weight_N.any() else None
