"""Span extraction: a tag for every token, read back as labelled stretches of the text."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import compress
from typing import Any, Self

import numpy as np

from amxsmall.autograd import Tensor
from amxsmall.autograd.losses import cross_entropy
from amxsmall.errors import DataError, UsageError
from amxsmall.kernels import backend
from amxsmall.model.chunks import Chunks, Reading, runs
from amxsmall.model.folder import Stored
from amxsmall.model.network import Network
from amxsmall.model.weights import new_head
from amxsmall.tasks.annotation import Annotations, FieldKind, PredictionOptions
from amxsmall.tasks.columns import as_pairs, as_texts, check_validation
from amxsmall.tasks.estimator import HEAD, Estimator, read_all
from amxsmall.tasks.fine_tuning import FineTuning, Habits, TaskLoss
from amxsmall.tasks.holding_out import hold_out
from amxsmall.tasks.metrics import Span, span_scores
from amxsmall.tasks.span_finder import Scored, SpanFinder
from amxsmall.tasks.spans import respelt_spans, trimmed_spans
from amxsmall.tasks.starting import choose_start
from amxsmall.tasks.tagging import Tagging
from amxsmall.text.tokens import Tokenizer

PRETRAINED = Habits(rate=2e-3, embedding_rate=5, token_dropout=0.1, channel_dropout=0.1, effort=3000)
NEW = Habits(rate=3e-3, embedding_rate=5, token_dropout=0.1, channel_dropout=0.15, effort=4000)
MOST_NOVELTY = 0.3
BLOCK_CHARACTERS = 1 << 18


class Extractor(Estimator):
    """Finds labelled spans, each {start, end, label} in character offsets. See docs/python.md."""

    task = "extraction"

    def fit(self, texts: Any, spans: Any, *, validation: tuple[Any, Any] | None = None) -> Self:
        """Without `validation`, (texts, spans), a tenth of the rows stand in for it and are learnt last."""
        began, plan = time.perf_counter(), self._plan()
        check_validation(validation)
        texts, rows = _examples(texts, spans)
        if not any(rows):
            raise DataError("No row has a span, so there is nothing to learn.")
        if validation is None:
            held_N = hold_out(texts, [frozenset(label for *_, label in row) for row in rows], plan.seed)
            check_texts, check_rows = list(compress(texts, held_N)), list(compress(rows, held_N))
        else:
            held_N = np.zeros(len(texts), bool)
            check_texts, check_rows = _examples(*validation)
            check_rows = respelt_spans(check_rows, (label for row in rows for *_, label in row))
            if not any(check_rows):
                raise DataError("No validation row has a span, so there is nothing to judge by.")

        tagging = Tagging.of(texts, rows)
        start = choose_start(self.start, self.preset, texts, plan.seed)
        rng = np.random.default_rng(plan.seed)
        start.weights.update(new_head(HEAD, start.config.width, tagging.columns[-1].stop, rng))
        chunks = start.chunks(texts)

        def judge(network: Network) -> tuple[float, int]:
            scored = _scored(network, start.tokenizer, check_texts)
            return SpanFinder().f1(tagging, scored, check_rows), sum(map(len, check_rows))

        habits = PRETRAINED if start.pretrained else NEW
        if start.pretrained and novelty(texts, rows) > MOST_NOVELTY:
            # Most spans to come will be of words that training never saw. Those keep their places in the
            # table, so the words that it does see must keep theirs.
            habits = replace(habits, embedding_rate=0)
        tuning = FineTuning(
            start, chunks, _loss(tagging, tagging.tags(texts, chunks.tokens, rows)), habits, plan
        )
        tuning.learn(~held_N, judge if any(check_rows) else None)
        finder = SpanFinder()
        if any(check_rows):
            scored = _scored(tuning.frozen(), start.tokenizer, check_texts)
            finder = SpanFinder.fit(tagging, scored, check_rows)
        return self._finish(
            tuning,
            held_N,
            began,
            {"tagging": asdict(tagging), "span_finder": asdict(finder)},
            (lambda: self._evaluate(check_texts, check_rows)) if any(check_rows) else None,
        )

    @property
    def labels_(self) -> list[str]:
        self._fitted()
        return sorted(label for layer in self._tagging.layers for label in layer)

    def predict(self, texts: Any) -> list[list[dict[str, Any]]]:
        """For each text, its spans in order, each {start, end, label, text, confidence}."""
        return self.annotate(as_texts(texts), PredictionOptions(self.precision)).columns["predicted_spans"]

    def certainty(self, texts: Any) -> np.ndarray:
        """The chance of each text's likeliest tags. The lowest rows are the most useful to label next."""
        log_chances: list[np.ndarray] = [np.zeros(0)]
        for scored in self._read(as_texts(texts), self.precision):
            row_T = np.repeat(np.arange(len(scored.texts)), np.diff(scored.tokens.bounds))
            layers = (scored.logits_TC[:, columns].copy() for columns in self._tagging.columns)
            log_chance_T = np.sum(
                [np.log(backend.current().softmax(x)[0].max(axis=1)) for x in layers], axis=0
            )
            log_chances.append(np.bincount(row_T, log_chance_T, len(scored.texts)))
        return np.exp(np.concatenate(log_chances))

    def evaluate(self, texts: Any, spans: Any) -> dict[str, Any]:
        """What `amxsmall eval --json` prints."""
        texts, rows = _examples(texts, spans)
        return self._evaluate(texts, respelt_spans(rows, self.labels_))

    def score(self, texts: Any, spans: Any) -> float:
        """F1 over spans whose edges and label are all right."""
        return self.evaluate(texts, spans)["f1"]

    def output_fields(self, options: PredictionOptions) -> dict[str, FieldKind]:
        if options.top_k:
            raise UsageError("--top-k ranks a classifier's labels, and this model extracts spans.")
        return {"predicted_spans": "spans"}

    def annotate(self, texts: Sequence[str], options: PredictionOptions) -> Annotations:
        found, tokens = self._find(texts, options.precision)
        rows = [
            [
                {
                    "start": start,
                    "end": end,
                    "label": label,
                    "text": text[start:end],
                    "confidence": confidence,
                }
                for (start, end, label), confidence in sorted(spans.items())
                if confidence >= (options.min_confidence or 0)
            ]
            for text, spans in zip(texts, found, strict=True)
        ]
        counts = Counter(str(span["label"]) for spans in rows for span in spans)
        return Annotations({"predicted_spans": rows}, tokens, label_counts=counts)

    def _unpack(self, stored: Stored) -> int:
        self._tagging = Tagging(**stored.details["tagging"])
        self._finder = SpanFinder(**stored.details["span_finder"])
        return self._tagging.columns[-1].stop

    def _evaluate(self, texts: Sequence[str], rows: Sequence[frozenset[Span]]) -> dict[str, Any]:
        return span_scores(texts, rows, self._find(texts, self.precision)[0])

    def _find(self, texts: Sequence[str], precision: str) -> tuple[list[dict[Span, float]], int]:
        found, tokens = [], 0
        for scored in self._read(texts, precision):
            found += self._finder.find(self._tagging, scored)
            tokens += len(scored.tokens.ids)
        return found, tokens

    def _read(self, texts: Sequence[str], precision: str) -> Iterator[Scored]:
        network = self._network(precision)
        for block in runs(np.fromiter(map(len, texts), int, len(texts)), BLOCK_CHARACTERS):
            yield _scored(network, self._stored.tokenizer, texts[block[0] : block[-1] + 1])


def novelty(texts: Sequence[str], rows: Sequence[frozenset[Span]]) -> float:
    """Good and Turing's estimate of the chance that a word in a new span was in no span before."""
    marked = (text[start:end] for text, spans in zip(texts, rows, strict=True) for start, end, _ in spans)
    counts = Counter(word for span in marked for word in span.casefold().split())
    return sum(count == 1 for count in counts.values()) / counts.total()


def _examples(texts: Any, spans: Any) -> tuple[list[str], list[frozenset[Span]]]:
    texts, spans = as_pairs(texts, spans, "spans")
    return texts, trimmed_spans(texts, spans)


def _scored(network: Network, tokenizer: Tokenizer, texts: Sequence[str]) -> Scored:
    """Each token's scores come from the one chunk that owns it, so a span may cross from chunk to chunk."""
    tokens = tokenizer.encode(texts)
    logits_TC = np.empty((len(tokens.ids), *network.weights[f"{HEAD}.bias"].shape), np.float32)
    for _, read, states_TD in read_all(network, Chunks(tokens, tokenizer.start_id)):
        logits_TC[read.token_T[read.owned_T]] = network.head(states_TD, HEAD).data[read.owned_T]
    return Scored(texts, tokens, logits_TC)


def _loss(tagging: Tagging, tags_LT: np.ndarray) -> TaskLoss:
    def loss(network: Network, states_TD: Tensor, read: Reading, *_: np.ndarray) -> Tensor:
        logits_TC, total = network.head(states_TD, HEAD), Tensor(0)
        wanted_LT = np.zeros((len(tags_LT), len(read.token_T)), np.int64)
        wanted_LT[:, read.owned_T] = tags_LT[:, read.token_T[read.owned_T]]
        for wanted_T, columns in zip(wanted_LT, tagging.columns, strict=True):
            total = total + cross_entropy(logits_TC[:, columns], wanted_T, read.owned_T)
        return total

    return loss
