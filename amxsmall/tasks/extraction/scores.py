"""Scoring spans: precision, recall and F1 over exact matches."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from amxsmall.tasks.extraction.spans import Span
from amxsmall.tasks.shared.metrics import (
    calibration_error,
    commonest,
    coverage_table,
    evenly_spaced,
    scores_by_label,
)
from amxsmall.tasks.shared.row_weights import or_ones
from amxsmall.tasks.shared.uncertainty import ratio_interval


def span_scores(
    texts: Sequence[str],
    true: Sequence[frozenset[Span]],
    predicted: Sequence[dict[Span, float]],
    weight_N: np.ndarray | None = None,
) -> dict[str, Any]:
    """A span is right only if both its edges and its label are. `predicted` gives each one's confidence."""
    pairs = [(t, frozenset(p)) for t, p in zip(true, predicted, strict=True)]

    def labels(rows: Iterable[Iterable[Span]]) -> list[list[str]]:
        return [[label for *_, label in spans] for spans in rows]

    def quoted(row: int, spans: Iterable[Span]) -> list[str]:
        return [f"{label}: {texts[row][start:end]}" for start, end, label in sorted(spans)]

    weight_N, columns = or_ones(weight_N, len(pairs)), ([t & p for t, p in pairs], predicted, true)
    right_N, predicted_N, true_N = (np.array(list(map(len, column))) for column in columns)
    by_label, overall = scores_by_label(labels(columns[0]), labels(predicted), labels(true), weight_N)
    confusions: Counter[tuple[Any, Any]] = Counter()
    for t, p in pairs:
        confusions.update(_overlaps(t - p, p - t))
        confusions.update((None, label) for label, other in _overlaps(p - t, t - p) if other is None)
    confidence_S, right_S = confidence_and_truth(true, predicted)
    weight_S = np.repeat(weight_N, predicted_N)
    return {
        "rows": len(pairs),
        **overall,
        "calibration_error": calibration_error(confidence_S, right_S, weight_S),
        "intervals": {
            "f1": ratio_interval(right_N, weight_N, (predicted_N + true_N) / 2),
            "precision": ratio_interval(right_N, weight_N, predicted_N),
            "recall": ratio_interval(right_N, weight_N, true_N),
        },
        "labels": by_label,
        "confusions": commonest(confusions),
        "coverage": coverage_table(confidence_S, right_S, weight_S),
        "mistakes": [
            {"text": texts[row], "true": quoted(row, true[row]), "predicted": quoted(row, predicted[row])}
            for row in evenly_spaced(np.flatnonzero([t != p for t, p in pairs]))
        ],
    }


def removal_scores(
    texts: Sequence[str], true: Sequence[Iterable[Span]], found: Sequence[Iterable[Span]]
) -> tuple[dict[str, list[bool]], float]:
    """How well redacting what was found, under any label, would do.

    For each true label, whether each of its spans would go whole, to the last blank. Then the share of the
    characters outside true spans that would go too.
    """
    whole: dict[str, list[bool]] = {}
    outside = lost = 0
    for text, true_spans, found_spans in zip(texts, true, found, strict=True):
        removed, marked = np.zeros((2, len(text)), bool)
        for start, end, _ in found_spans:
            removed[start:end] = True
        for start, end, label in true_spans:
            marked[start:end] = True
            whole.setdefault(label, []).append(bool(removed[start:end].all()))
        outside, lost = outside + int((~marked).sum()), lost + int((removed & ~marked).sum())
    return whole, lost / max(outside, 1)


def confidence_and_truth(
    true: Sequence[frozenset[Span]], predicted: Sequence[dict[Span, float]]
) -> tuple[np.ndarray, np.ndarray]:
    """The confidence of every predicted span, and whether it is right."""
    confidence_S = np.array([confidence for spans in predicted for confidence in spans.values()])
    right_S = np.array([span in t for t, spans in zip(true, predicted, strict=True) for span in spans], bool)
    return confidence_S, right_S


def _overlaps(spans: Iterable[Span], others: Iterable[Span]) -> Iterator[tuple[str, str | None]]:
    """Each span's label, and that of another that overlaps it. A long document has too many to try all."""
    ordered = sorted(others)
    starts, reaches = [span[0] for span in ordered], list(accumulate((span[1] for span in ordered), max))
    for start, end, label in spans:
        near = ordered[bisect_right(reaches, start) : bisect_left(starts, end)]
        yield label, min((other for _, other_end, other in near if start < other_end), default=None)
