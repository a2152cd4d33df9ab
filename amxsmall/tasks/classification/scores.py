"""Scoring labels: accuracy, F1 and calibration. A row's answer is a set of labels."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from amxsmall.tasks.shared.metrics import (
    calibration_error,
    commonest,
    coverage_table,
    evenly_spaced,
    label_totals,
    scores_by_label,
)
from amxsmall.tasks.shared.row_weights import or_ones
from amxsmall.tasks.shared.uncertainty import Interval, effective_count, ratio_interval, share_interval


def label_scores(
    texts: Sequence[str],
    true: Sequence[frozenset[Any]],
    predicted: Sequence[frozenset[Any]],
    confidence_N: np.ndarray,
    weight_N: np.ndarray | None = None,
) -> dict[str, Any]:
    pairs, weight_N = list(zip(true, predicted, strict=True)), or_ones(weight_N, len(true))
    right_N = np.array([t == p for t, p in pairs])
    by_label, overall = scores_by_label([t & p for t, p in pairs], predicted, true, weight_N)
    macro_f1 = float(np.mean([scores["f1"] for scores in by_label] or [0]))
    confusions = Counter((a, b) for t, p in pairs if t != p for a in t - p or [None] for b in p - t or [None])
    wrong = np.flatnonzero(~right_N)
    return {
        "rows": len(pairs),
        "accuracy": float(np.average(right_N, weights=weight_N)),
        "macro_f1": macro_f1,
        "micro_f1": overall["f1"],
        "calibration_error": calibration_error(confidence_N, right_N, weight_N),
        "intervals": {
            "accuracy": ratio_interval(right_N, weight_N),
            "macro_f1": _macro_interval(macro_f1, by_label, pairs, weight_N),
        },
        "labels": by_label,
        "confusions": commonest(confusions),
        "coverage": coverage_table(confidence_N, right_N, weight_N),
        "mistakes": [
            {"text": texts[row], "true": sorted(true[row], key=str), "predicted": sorted(predicted[row])}
            for row in evenly_spaced(wrong)
        ],
    }


def _macro_interval(
    macro_f1: float,
    by_label: Sequence[dict[str, Any]],
    pairs: Sequence[tuple[frozenset[Any], frozenset[Any]]],
    weight_N: np.ndarray,
) -> Interval:
    """A label's F1 is the share of its mentions, true or predicted, that are in both."""
    f1 = {scores["label"]: scores["f1"] for scores in by_label}
    mentions = label_totals([(*t, *p) for t, p in pairs], weight_N)
    moved_N = np.array([sum(((x in t and x in p) - f1[x]) / mentions[x] for x in (*t, *p)) for t, p in pairs])
    return share_interval(macro_f1, weight_N * moved_N / max(len(f1), 1), effective_count(weight_N))
