"""Scoring answers by the rules of SQuAD 2.0 (Rajpurkar, Jia and Liang, 2018). None is an abstention."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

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


def answer_scores(predicted: Sequence[str | None], answers: Sequence[Sequence[str]]) -> dict[str, Any]:
    """A row with no answers is unanswerable. A figure with no rows under it is None."""
    rows = list(zip(predicted, answers, strict=True))
    scores = [row_scores(*row) for row in rows]
    answerable = [pair for pair, (_, true) in zip(scores, rows, strict=True) if true]
    return {
        "rows": len(rows),
        "exact_match": _mean([exact for exact, _ in scores]),
        "f1": _mean([f1 for _, f1 in scores]),
        "answerable_exact_match": _mean([exact for exact, _ in answerable]),
        "answerable_f1": _mean([f1 for _, f1 in answerable]),
        "over_abstention": _mean([given is None for given, true in rows if true]),
        "false_answers": _mean([given is not None for given, true in rows if not true]),
    }


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None
