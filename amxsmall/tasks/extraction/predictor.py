"""A trained extractor. The network scores every token's tags, and the best tagging gives the spans."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np

from amxsmall.errors import UsageError
from amxsmall.model.chunks import Chunks
from amxsmall.model.folder import Stored
from amxsmall.model.network import Network
from amxsmall.tasks.extraction.scores import span_scores
from amxsmall.tasks.extraction.span_finder import SpanFinder, TagScores
from amxsmall.tasks.extraction.spans import Span
from amxsmall.tasks.extraction.tagging import Tagging
from amxsmall.tasks.shared.annotation import Annotations, FieldKind, PredictionOptions
from amxsmall.tasks.shared.details import check_labels, read_detail
from amxsmall.tasks.shared.predictor import HEAD, Predictor, blocks, read_all
from amxsmall.text.tokens import Tokenizer


class SpanPredictor(Predictor):
    takes = ("precision", "min_confidence")

    @classmethod
    def of(cls, network: Stored, tagging: Tagging, finder: SpanFinder) -> Self:
        return cls(replace(network, details={"tagging": asdict(tagging), "span_finder": asdict(finder)}))

    def _unpack(self, stored: Stored) -> None:
        self.tagging = read_detail(stored, "tagging", Tagging)
        self._finder = read_detail(stored, "span_finder", SpanFinder)
        check_labels(self.tagging.labels)
        self._check_head(self.tagging.tag_count)

    def figures(self) -> dict[str, Any]:
        return {"labels": self.tagging.labels}

    def certainty(self, texts: Sequence[str], options: PredictionOptions) -> np.ndarray:
        return np.concatenate([np.zeros(0), *(scores.certainty() for scores in self._read(texts, options))])

    def evaluate(
        self, texts: Sequence[str], true: Sequence[frozenset[Span]], options: PredictionOptions
    ) -> dict[str, Any]:
        found, _ = self._find(texts, options)
        return span_scores(texts, true, found)

    def output_fields(self, options: PredictionOptions) -> dict[str, FieldKind]:
        if options.top_k:
            raise UsageError("--top-k ranks a classifier's labels, and this model extracts spans.")
        return {"predicted_spans": "spans"}

    def annotate(self, texts: Sequence[str], options: PredictionOptions) -> Annotations:
        found, tokens = self._find(texts, options)
        rows = [
            [
                {"start": start, "end": end, "label": label, "text": text[start:end], "confidence": chance}
                for (start, end, label), chance in sorted(spans.items())
                if chance >= (options.min_confidence or 0)
            ]
            for text, spans in zip(texts, found, strict=True)
        ]
        counts = Counter(str(span["label"]) for spans in rows for span in spans)
        return Annotations({"predicted_spans": rows}, tokens, label_counts=counts)

    def _find(self, texts: Sequence[str], options: PredictionOptions) -> tuple[list[dict[Span, float]], int]:
        """Each text's spans with their confidences, and the tokens read."""
        found, tokens = [], 0
        for scores in self._read(texts, options):
            found += self._finder.find(scores)
            tokens += len(scores.tokens.ids)
        return found, tokens

    def _read(self, texts: Sequence[str], options: PredictionOptions) -> Iterator[TagScores]:
        network = self.network(options.precision)
        for block in blocks(map(len, texts)):
            yield tag_scores(network, self.stored.tokenizer, self.tagging, texts[block])


def tag_scores(network: Network, tokenizer: Tokenizer, tagging: Tagging, texts: Sequence[str]) -> TagScores:
    """Each token's scores come from the one chunk that owns it, so a span may cross from chunk to chunk."""
    tokens = tokenizer.encode(texts)
    logits_TC = np.empty((len(tokens.ids), tagging.tag_count), np.float32)
    for _, read, states_TD in read_all(network, Chunks(tokens, tokenizer.start_id)):
        logits_TC[read.token_T[read.owned_T]] = network.head(states_TD, HEAD).data[read.owned_T]
    return TagScores(tagging, texts, tokens, logits_TC)
