"""From a network's scores for each token's tags to spans with a confidence."""

from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit, logit

from amxsmall.kernels import backend
from amxsmall.tasks.extraction.scores import confidence_and_truth
from amxsmall.tasks.extraction.spans import Span, without_blanks
from amxsmall.tasks.extraction.tagging import Tagging, spans_from_tags, viterbi
from amxsmall.tasks.shared.calibration import fit_weights
from amxsmall.tasks.shared.metrics import f1_scores
from amxsmall.text.tokens import Tokens

EAGERNESSES = np.linspace(0, 2, 9)  # None is negative: new texts have more unseen names than validation rows.


class TagLayer(NamedTuple):
    labels: list[str]
    logits_TC: np.ndarray
    p_TC: np.ndarray


class TagScores:
    """The network's scores for some texts' tags, computed once for any number of SpanFinders."""

    def __init__(self, tagging: Tagging, texts: Sequence[str], tokens: Tokens, logits_TC: np.ndarray) -> None:
        self.texts, self.tokens = texts, tokens
        self.tied_T = tagging.tied(texts, tokens)
        self.layers = []
        for labels, columns in zip(tagging.layers, tagging.columns, strict=True):
            layer_TC = np.ascontiguousarray(logits_TC[:, columns])
            p_TC, _ = backend.current().softmax(layer_TC)
            self.layers.append(TagLayer(labels, layer_TC, p_TC))

    def certainty(self) -> np.ndarray:
        """The chance of each text's likeliest tags."""
        text_T = np.repeat(np.arange(len(self.texts)), np.diff(self.tokens.bounds))
        log_chance_T = np.sum([np.log(layer.p_TC.max(axis=1)) for layer in self.layers], axis=0)
        return np.exp(np.bincount(text_T, log_chance_T, len(self.texts)))


@dataclass(frozen=True)
class SpanFinder:
    span_cost: float = 0.5  # Paid by each span, so that one is not broken in two at an unsure token.
    eagerness: float = 0.0  # Taken off the score of "outside". It trades precision for recall.
    weight: float = 1.0  # These two calibrate the log-odds of a span.
    bias: float = 0.0
    label_gains: dict[str, float] = field(default_factory=dict)  # More eagerness for some labels.

    def __post_init__(self) -> None:
        if (
            not isinstance(self.label_gains, dict)
            or not np.isfinite([*astuple(self)[:-1], *self.label_gains.values()]).all()
        ):
            raise ValueError("the span finder's settings must be finite numbers")

    def as_json(self) -> dict[str, Any]:
        """Without gains, it is what the first release wrote and can read."""
        return {name: value for name, value in asdict(self).items() if value != {}}

    @classmethod
    def fit(cls, scores: TagScores, true: Sequence[frozenset[Span]]) -> Self:
        f1_E = np.array([cls(eagerness=eagerness).f1(scores, true) for eagerness in EAGERNESSES])
        # A parabola smooths out the noise, and a move from the default must gain about one span.
        smooth_E = np.polyval(np.polyfit(EAGERNESSES, f1_E, 2), EAGERNESSES)
        smooth_E -= (EAGERNESSES - cls.eagerness) ** 2 / sum(map(len, true))
        finder = cls(eagerness=float(EAGERNESSES[smooth_E.argmax()]))
        chance_S, right_S = confidence_and_truth(true, finder.find(scores))
        odds_S1 = _log_odds(chance_S)[:, None]
        weight, bias = fit_weights([odds_S1], right_S[:, None], [cls.weight], independent=True)
        return replace(finder, weight=weight, bias=bias)

    def f1(self, scores: TagScores, true: Sequence[frozenset[Span]]) -> float:
        _, right_S = confidence_and_truth(true, self.find(scores))
        return f1_scores(int(right_S.sum()), len(right_S), sum(map(len, true)))["f1"]

    def find(self, scores: TagScores) -> list[dict[Span, float]]:
        """Each text's spans, with their confidences."""
        tokens = scores.tokens
        found: list[dict[Span, float]] = [{} for _ in scores.texts]
        for labels, logits_TC, p_TC in scores.layers:
            gains_TC = logits_TC.copy()
            gains_TC[:, 0] -= self.eagerness
            gains_TC[:, 1::2] -= self.span_cost
            if self.label_gains:
                gains_TC[:, 1:] += np.repeat([self.label_gains.get(label, 0) for label in labels], 2)
            tags_T = viterbi(gains_TC, scores.tied_T, tokens.bounds)
            spans_S4, chance_S = spans_from_tags(tags_T, p_TC, tokens.bounds)
            row_S, first_S, last_S, label_S = spans_S4.T
            confidence_S = expit(self.weight * _log_odds(chance_S) + self.bias)
            parts = (row_S, tokens.starts[first_S], tokens.ends[last_S], label_S, confidence_S)
            for row, start, end, label, confidence in zip(*(part.tolist() for part in parts), strict=True):
                # In a byte-pair vocabulary, blanks can be tokens.
                if edges := without_blanks(scores.texts[row], start, end):
                    found[row][*edges, labels[label]] = round(confidence, 4)
        return found


def _log_odds(chance_S: np.ndarray) -> np.ndarray:
    return logit(chance_S.clip(1e-6, 1 - 1e-6))
