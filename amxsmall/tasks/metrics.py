"""Scores, as plain dictionaries. A row's answer is a set: of labels, or of (start, end, label)."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

Span = tuple[int, int, str]

CALIBRATION_BINS = 15
COVERAGES = (1.0, 0.95, 0.9, 0.8, 0.7, 0.5)
CONFUSIONS, MISTAKES = 10, 5


def f1_scores(right: int, predicted: int, true: int) -> dict[str, float]:
    return {
        "precision": right / max(predicted, 1),
        "recall": right / max(true, 1),
        "f1": 2 * right / max(predicted + true, 1),
    }


def calibration_error(confidence_N: np.ndarray, right_N: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over bins of equal width."""
    bin_N = np.minimum((confidence_N * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bin_N, confidence_N - right_N)).sum() / max(len(bin_N), 1))


def coverage_table(confidence_N: np.ndarray, right_N: np.ndarray) -> list[dict[str, float]]:
    """What `min_confidence` keeps, and how much of that is right."""
    descending_N = np.sort(confidence_N)[::-1]
    floors = {float(descending_N[int(np.ceil(c * len(right_N))) - 1]) for c in COVERAGES if len(right_N)}
    return [
        {"min_confidence": floor, "coverage": float(kept_N.mean()), "accuracy": float(right_N[kept_N].mean())}
        for floor in sorted(floors)
        for kept_N in [confidence_N >= floor]
    ]


def label_scores(
    texts: Sequence[str],
    true: Sequence[frozenset[Any]],
    predicted: Sequence[frozenset[Any]],
    confidence_N: np.ndarray,
) -> dict[str, Any]:
    pairs = list(zip(true, predicted, strict=True))
    right_N = np.array([t == p for t, p in pairs])
    by_label, overall = _by_label([t & p for t, p in pairs], predicted, true)
    confusions = Counter((a, b) for t, p in pairs if t != p for a in t - p or [None] for b in p - t or [None])
    wrong = np.flatnonzero(~right_N)
    return {
        "rows": len(pairs),
        "accuracy": float(right_N.mean()),
        "macro_f1": float(np.mean([scores["f1"] for scores in by_label] or [0])),
        "micro_f1": overall["f1"],
        "calibration_error": calibration_error(confidence_N, right_N),
        "labels": by_label,
        "confusions": _commonest(confusions),
        "coverage": coverage_table(confidence_N, right_N),
        "mistakes": [
            {"text": texts[row], "true": sorted(true[row], key=str), "predicted": sorted(predicted[row])}
            for row in spread(wrong)
        ],
    }


def span_scores(
    texts: Sequence[str], true: Sequence[frozenset[Span]], predicted: Sequence[dict[Span, float]]
) -> dict[str, Any]:
    """A span is right only if both its edges and its label are. `predicted` gives each one's confidence."""
    pairs = [(t, frozenset(p)) for t, p in zip(true, predicted, strict=True)]

    def labels(rows: Iterable[Iterable[Span]]) -> list[list[str]]:
        return [[label for *_, label in spans] for spans in rows]

    def quoted(row: int, spans: Iterable[Span]) -> list[str]:
        return [f"{label}: {texts[row][start:end]}" for start, end, label in sorted(spans)]

    by_label, overall = _by_label(labels(t & p for t, p in pairs), labels(predicted), labels(true))
    confusions: Counter[tuple[Any, Any]] = Counter()
    for t, p in pairs:
        confusions.update(_overlaps(t - p, p - t))
        confusions.update((None, label) for label, other in _overlaps(p - t, t - p) if other is None)
    confidence_S = np.array([confidence for spans in predicted for confidence in spans.values()])
    right_S = np.array([span in t for t, spans in zip(true, predicted, strict=True) for span in spans], bool)
    return {
        "rows": len(pairs),
        **overall,
        "calibration_error": calibration_error(confidence_S, right_S),
        "labels": by_label,
        "confusions": _commonest(confusions),
        "coverage": coverage_table(confidence_S, right_S),
        "mistakes": [
            {"text": texts[row], "true": quoted(row, true[row]), "predicted": quoted(row, predicted[row])}
            for row in spread(np.flatnonzero([t != p for t, p in pairs]))
        ],
    }


def _by_label(*columns: Iterable[Iterable[Any]]) -> tuple[list[dict[str, Any]], dict[str, float]]:
    """From the labels that were right, predicted and true in each row, to each label's scores and all's."""
    right, predicted, true = (Counter(label for row in column for label in row) for column in columns)
    by_label = [
        {"label": label, **f1_scores(right[label], predicted[label], true[label]), "support": true[label]}
        for label in sorted(predicted | true, key=str)
    ]
    return by_label, f1_scores(right.total(), predicted.total(), true.total())


def _overlaps(spans: Iterable[Span], others: Iterable[Span]) -> Iterator[tuple[str, str | None]]:
    """Each span's label, and that of another that overlaps it. A long document has too many to try all."""
    ordered = sorted(others)
    starts, reaches = [span[0] for span in ordered], list(accumulate((span[1] for span in ordered), max))
    for start, end, label in spans:
        near = ordered[bisect_right(reaches, start) : bisect_left(starts, end)]
        yield label, min((other for _, other_end, other in near if start < other_end), default=None)


def _commonest(confusions: Counter[tuple[Any, Any]]) -> list[dict[str, Any]]:
    ranked = sorted(confusions.items(), key=lambda item: (-item[1], str(item[0])))[:CONFUSIONS]
    return [{"true": true, "predicted": predicted, "count": count} for (true, predicted), count in ranked]


def spread(rows: np.ndarray) -> list[int]:
    """A few from all over, because files are often sorted by label."""
    return rows[:: max(len(rows) // MISTAKES, 1)][:MISTAKES].tolist()
