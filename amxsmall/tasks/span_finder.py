"""From a network's scores for each token's tags to spans with a confidence."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, logit

from amxsmall.kernels import backend
from amxsmall.tasks.calibration import fit_weights
from amxsmall.tasks.metrics import Span, f1_scores
from amxsmall.tasks.tagging import Tagging, best_tags, tagged_spans
from amxsmall.text.tokens import Tokens

EAGERNESSES = np.linspace(0, 3, 7)


@dataclass(frozen=True)
class Scored:
    """Texts as the network has read them."""

    texts: Sequence[str]
    tokens: Tokens
    logits_TC: np.ndarray


@dataclass(frozen=True)
class SpanFinder:
    span_cost: float = 1.5  # Paid by each span, so that one is not broken in two at an unsure token.
    eagerness: float = 1.0  # Taken off the score of "outside". It trades precision for recall.
    weight: float = 1.0  # These two calibrate the log-odds of a span.
    bias: float = 0.0

    def __post_init__(self) -> None:
        if not np.isfinite(astuple(self)).all():
            raise ValueError("the span finder's settings must be finite numbers")

    @classmethod
    def fit(cls, tagging: Tagging, scored: Scored, true: Sequence[frozenset[Span]]) -> Self:
        f1_E = np.array([cls(eagerness=e).f1(tagging, scored, true) for e in EAGERNESSES])
        # A parabola smooths out luck, and leaving the usual value has to gain about a span.
        smooth_E = np.polyval(np.polyfit(EAGERNESSES, f1_E, 2), EAGERNESSES)
        smooth_E -= (EAGERNESSES - cls.eagerness) ** 2 / sum(map(len, true))
        finder = cls(eagerness=float(EAGERNESSES[smooth_E.argmax()]))
        found = finder.find(tagging, scored)
        odds_S1 = _log_odds(np.array([chance for spans in found for chance in spans.values()]))[:, None]
        right_S = np.array([span in t for t, spans in zip(true, found, strict=True) for span in spans], bool)
        weight, bias = fit_weights([odds_S1], right_S[:, None], [cls.weight], independent=True)
        return replace(finder, weight=weight, bias=bias)

    def f1(self, tagging: Tagging, scored: Scored, true: Sequence[frozenset[Span]]) -> float:
        found = self.find(tagging, scored)
        right = sum(len(t & spans.keys()) for t, spans in zip(true, found, strict=True))
        return f1_scores(right, sum(map(len, found)), sum(map(len, true)))["f1"]

    def find(self, tagging: Tagging, scored: Scored) -> list[dict[Span, float]]:
        """Each text's spans, with their confidences."""
        tokens, tied_T = scored.tokens, tagging.tied(scored.texts, scored.tokens)
        found: list[dict[Span, float]] = [{} for _ in scored.texts]
        for labels, columns in zip(tagging.layers, tagging.columns, strict=True):
            scores_TC = scored.logits_TC[:, columns].copy()
            p_TC = backend.current().softmax(scores_TC)[0]
            scores_TC[:, 0] -= self.eagerness
            scores_TC[:, 1::2] -= self.span_cost
            spans_S4, chance_S = tagged_spans(
                best_tags(scores_TC, tied_T, tokens.bounds), p_TC, tokens.bounds
            )
            row_S, first_S, last_S, label_S = spans_S4.T
            confidence_S = expit(self.weight * _log_odds(chance_S) + self.bias)
            parts = (row_S, tokens.starts[first_S], tokens.ends[last_S], label_S, confidence_S)
            for row, start, end, label, confidence in zip(*(part.tolist() for part in parts), strict=True):
                marked = scored.texts[row][start:end]
                if inner := marked.strip():  # In a byte-pair vocabulary, blanks can be tokens.
                    start += marked.index(inner)
                    found[row][start, start + len(inner), labels[label]] = round(confidence, 4)
        return found


def _log_odds(chance_S: np.ndarray) -> np.ndarray:
    return logit(chance_S.clip(1e-6, 1 - 1e-6))
