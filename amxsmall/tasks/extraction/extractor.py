"""Training an extractor, and calling it from Python."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, Self

import numpy as np

from amxsmall.autograd import Tensor
from amxsmall.autograd.losses import cross_entropy
from amxsmall.errors import DataError
from amxsmall.model.chunks import Reading
from amxsmall.model.network import Network
from amxsmall.model.weights import new_head
from amxsmall.tasks.extraction.predictor import SpanPredictor, tag_scores
from amxsmall.tasks.extraction.span_finder import SpanFinder
from amxsmall.tasks.extraction.spans import Span, respelt_spans, trimmed_spans
from amxsmall.tasks.extraction.tagging import Tagging
from amxsmall.tasks.shared.annotation import PredictionOptions
from amxsmall.tasks.shared.arguments import as_answers, as_texts, check_validation
from amxsmall.tasks.shared.estimator import Estimator
from amxsmall.tasks.shared.fine_tuning import FineTuning, Habits, TaskLoss
from amxsmall.tasks.shared.holding_out import hold_out
from amxsmall.tasks.shared.predictor import HEAD
from amxsmall.tasks.shared.starting import choose_start

PRETRAINED = Habits(rate=2e-3, embedding_rate=5, token_dropout=0.1, channel_dropout=0.1, effort=3000)
NEW = Habits(rate=3e-3, embedding_rate=5, token_dropout=0.1, channel_dropout=0.15, effort=4000)
MOST_NOVELTY = 0.3


class Extractor(Estimator[SpanPredictor]):
    """Finds labelled spans in a text. See docs/python.md.

    X holds texts. y holds a list of spans for each: {start, end, label}, in character offsets.
    """

    task = "extraction"
    _predictor_type = SpanPredictor

    def fit(self, X: Any, y: Any, *, validation: tuple[Any, Any] | None = None) -> Self:
        """Without `validation`, another (X, y), a tenth of the rows stand in for it and are learnt last."""
        began, plan = time.perf_counter(), self._plan()
        check_validation(validation)
        texts, spans = _examples(X, y)
        if not any(spans):
            raise DataError("No row has a span, so there is nothing to learn.")
        tagging = Tagging.of(texts, spans)
        if validation is None:
            held_N = hold_out(texts, [frozenset(label for *_, label in row) for row in spans], plan.seed)
            check_texts, check_spans = list(compress(texts, held_N)), list(compress(spans, held_N))
        else:
            held_N = np.zeros(len(texts), bool)
            check_texts, check_spans = _examples(*validation)
            check_spans = respelt_spans(check_spans, tagging.labels)
            if not any(check_spans):
                raise DataError("No validation row has a span, so there is nothing to judge by.")

        edges = [{at for span in row for at in span[:2]} for row in spans]
        start = choose_start(self.start, self.preset, texts, plan.seed, span_edges=edges)
        rng = np.random.default_rng(plan.seed)
        start.weights.update(new_head(HEAD, start.config.width, tagging.tag_count, rng))

        def judge(network: Network) -> tuple[float, int]:
            f1 = SpanFinder().f1(tag_scores(network, start.tokenizer, tagging, check_texts), check_spans)
            return f1, sum(map(len, check_spans))

        habits = PRETRAINED if start.pretrained else NEW
        if start.pretrained and novelty(texts, spans) > MOST_NOVELTY:
            # Most spans to come will be of words that training never saw. Those keep their places in the
            # table, so the words that it does see must keep theirs.
            habits = replace(habits, embedding_rate=0)
        chunks = start.chunks(texts)
        tags_LT = tagging.tags(texts, chunks.tokens, spans)
        tuning = FineTuning(start, chunks, _loss(tagging, tags_LT), habits, plan)
        tuning.learn(~held_N, judge if any(check_spans) else None)

        finder, scores = SpanFinder(), {}
        if any(check_spans):
            scored = tag_scores(tuning.frozen(), start.tokenizer, tagging, check_texts)
            finder = SpanFinder.fit(scored, check_spans)
            so_far = SpanPredictor.of(tuning.stored(self.task), tagging, finder)
            scores = so_far.evaluate(check_texts, check_spans, self._options())
        if held_N.any():
            tuning.learn_last(held_N)
        self._predictor = SpanPredictor.of(tuning.stored(self.task), tagging, finder)
        self.training_ = tuning.summary(began, scores)
        return self

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted."""
        return np.array(self._fitted().tagging.labels, object)

    def predict(self, X: Any) -> list[list[dict[str, Any]]]:
        """For each text, its spans in order, each {start, end, label, text, confidence}."""
        return self._fitted().annotate(as_texts(X), self._options()).columns["predicted_spans"]

    def certainty(self, X: Any) -> np.ndarray:
        """The chance of each text's likeliest tags. The lowest rows are the most useful to label next."""
        return self._fitted().certainty(as_texts(X), self._options())

    def evaluate(self, X: Any, y: Any) -> dict[str, Any]:
        """What `amxsmall eval --json` prints."""
        predictor = self._fitted()
        texts, spans = _examples(X, y)
        return predictor.evaluate(texts, respelt_spans(spans, predictor.tagging.labels), self._options())

    def score(self, X: Any, y: Any) -> float:
        """F1 over spans whose edges and label are all right."""
        return self.evaluate(X, y)["f1"]

    def _options(self) -> PredictionOptions:
        return PredictionOptions(self.precision)


def novelty(texts: Sequence[str], rows: Sequence[frozenset[Span]]) -> float:
    """Good and Turing's estimate of the chance that a word in a new span was in no span before."""
    marked = (text[start:end] for text, spans in zip(texts, rows, strict=True) for start, end, _ in spans)
    counts = Counter(word for span in marked for word in span.casefold().split())
    return sum(count == 1 for count in counts.values()) / counts.total()


def _examples(X: Any, y: Any) -> tuple[list[str], list[frozenset[Span]]]:
    texts = as_texts(X)
    return texts, trimmed_spans(texts, as_answers(y, "spans", texts))


def _loss(tagging: Tagging, tags_LT: np.ndarray) -> TaskLoss:
    def loss(network: Network, states_TD: Tensor, read: Reading, *_: np.ndarray) -> Tensor:
        logits_TC, total = network.head(states_TD, HEAD), Tensor(0)
        wanted_LT = np.zeros((len(tags_LT), len(read.token_T)), np.int64)
        wanted_LT[:, read.owned_T] = tags_LT[:, read.token_T[read.owned_T]]
        for wanted_T, columns in zip(wanted_LT, tagging.columns, strict=True):
            total = total + cross_entropy(logits_TC[:, columns], wanted_T, read.owned_T)
        return total

    return loss
