"""A trained extractor. The network scores every token's tags, and the best tagging gives the spans.

Patterns add theirs afterwards.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from amxsmall.errors import UsageError
from amxsmall.model.chunks import Chunks
from amxsmall.model.folder import Stored
from amxsmall.model.network import Network
from amxsmall.tasks.extraction.patterns.matching import (
    BUILT_IN,
    built_in_spans,
    expression_spans,
    settled,
    with_line_breaks,
)
from amxsmall.tasks.extraction.scores import span_scores
from amxsmall.tasks.extraction.sections import Sections
from amxsmall.tasks.extraction.span_finder import SpanFinder, TagScores
from amxsmall.tasks.extraction.spans import Span
from amxsmall.tasks.extraction.tagging import Tagging
from amxsmall.tasks.shared.annotation import (
    Annotations,
    FieldKind,
    PredictionOptions,
    chosen_labels,
    labelled_patterns,
    names_own_labels,
)
from amxsmall.tasks.shared.details import check_labels, read_detail
from amxsmall.tasks.shared.predictor import HEAD, Predictor, blocks, read_all
from amxsmall.text.tokens import Tokenizer


class SpanPredictor(Predictor):
    takes = ("precision", "min_confidence", "patterns", "labels")

    @classmethod
    def of(cls, network: Stored, tagging: Tagging, finder: SpanFinder, built_in: Sequence[str] = ()) -> Self:
        """`built_in` names the patterns of personal data that go with the network."""
        details: dict[str, Any] = {"tagging": tagging.as_json(), "span_finder": finder.as_json()}
        return cls(
            replace(network, details=details | ({"built_in_patterns": list(built_in)} if built_in else {}))
        )

    def _unpack(self, stored: Stored) -> None:
        self.tagging = read_detail(stored, "tagging", Tagging)
        self.finder = read_detail(stored, "span_finder", SpanFinder)
        check_labels(self.tagging.labels)
        self._built_in = set(stored.details.get("built_in_patterns", ()))
        if unknown := self._built_in - BUILT_IN.keys():
            raise ValueError(f"this release has no pattern {min(unknown)!r}")
        self._check_head(self.tagging.tag_count)

    def labels(self, *patterns: Any) -> list[str]:
        """Its own, and those of the user's patterns."""
        added = {label for pairs in patterns for label, _ in labelled_patterns(pairs)}
        return sorted({*self.tagging.labels, *self._built_in, *added})

    def option_names(self, given: Collection[str]) -> Collection[str]:
        labels = self.labels(
            self.defaults.patterns, given.get("patterns") if isinstance(given, Mapping) else None
        )
        return self.takes if names_own_labels(given, labels) else self.takes[:-1]

    def possible_labels(self, options: PredictionOptions) -> set[str]:
        return self._chosen(options)

    def figures(self) -> dict[str, Any]:
        patterns = [
            f"{label}={expression}" for label, expression in labelled_patterns(self.defaults.patterns)
        ]
        return {"labels": self.labels(self.defaults.patterns)} | ({"patterns": patterns} if patterns else {})

    def certainty(self, texts: Sequence[str], options: PredictionOptions) -> np.ndarray:
        sections = Sections(texts)
        certainty_S = np.concatenate(
            [np.zeros(0), *(one.certainty() for one in self._read(sections, options))]
        )
        return np.multiply.reduceat(certainty_S, sections.firsts)

    def evaluate(
        self,
        texts: Sequence[str],
        true: Sequence[frozenset[Span]],
        options: PredictionOptions,
        weight_N: np.ndarray | None = None,
    ) -> dict[str, Any]:
        if options.labels:
            chosen = self._chosen(options)
            true = [frozenset(span for span in spans if span[2] in chosen) for spans in true]
        found, _ = self._find(texts, options)
        return span_scores(texts, true, found, weight_N)

    def tagged(self, texts: Sequence[str], precision: str = "int8") -> list[dict[Span, float]]:
        """The network's own spans, with their confidences."""
        return self._tag(texts, PredictionOptions(precision))[0]

    def output_fields(self, options: PredictionOptions) -> dict[str, FieldKind]:
        if options.top_k:
            raise UsageError("--top-k ranks a classifier's labels, and this model extracts spans.")
        self._chosen(options)
        return {"predicted_spans": "spans"}

    def annotate(self, texts: Sequence[str], options: PredictionOptions) -> Annotations:
        (found, tokens), floor = self._find(texts, options), options.min_confidence or 0
        rows = [
            [
                {"start": start, "end": end, "label": label, "text": text[start:end], "confidence": chance}
                for (start, end, label), chance in sorted(spans.items())
                if chance >= floor
            ]
            if spans
            else []
            for text, spans in zip(texts, found, strict=True)
        ]
        counts = Counter([str(span["label"]) for spans in rows for span in spans])
        return Annotations({"predicted_spans": rows}, tokens, label_counts=counts)

    def _chosen(self, options: PredictionOptions) -> set[str]:
        """The labels to find. The user's own patterns always apply."""
        added = {label for label, _ in labelled_patterns(options.patterns)}
        return chosen_labels(options, self.labels(options.patterns)) | added

    def _find(self, texts: Sequence[str], options: PredictionOptions) -> tuple[list[dict[Span, float]], int]:
        """Each text's spans with their confidences, and the tokens read."""
        chosen = self._chosen(options)
        found: list[dict[Span, float]]
        if chosen.isdisjoint(self.tagging.labels):
            found, tokens = [{} for _ in texts], 0
        else:
            found, tokens = self._tag(
                list(map(with_line_breaks, texts)) if self._built_in else texts, options
            )
        if not chosen.issuperset(self.tagging.labels):
            found = [{span: chance for span, chance in spans.items() if span[2] in chosen} for spans in found]
        built_in = self._built_in & chosen
        expressions = [(label, re.compile(source)) for label, source in labelled_patterns(options.patterns)]
        for row, text in enumerate(texts if built_in or expressions else ()):
            matched = expression_spans(text, expressions) + built_in_spans(text, built_in)
            if matched:
                found[row] = settled(text, matched, found[row])
        return found, tokens

    def _tag(self, texts: Sequence[str], options: PredictionOptions) -> tuple[list[dict[Span, float]], int]:
        sections, tokens = Sections(texts), []

        def found() -> Iterator[dict[Span, float]]:
            for scores in self._read(sections, options):
                tokens.append(len(scores.tokens.ids))
                yield from self.finder.find(scores)

        return sections.joined(found()), sum(tokens)

    def _read(self, sections: Sections, options: PredictionOptions) -> Iterator[TagScores]:
        network = self.network(options.precision)
        for block in blocks(sections.lengths):
            yield tag_scores(network, self.stored.tokenizer, self.tagging, sections.texts(block))


def tag_scores(network: Network, tokenizer: Tokenizer, tagging: Tagging, texts: Sequence[str]) -> TagScores:
    """Each token's scores come from the one chunk that owns it, so a span may cross from chunk to chunk."""
    tokens = tokenizer.encode(texts)
    logits_TC = np.empty((len(tokens.ids), tagging.tag_count), np.float32)
    for _, chunked, states_TD in read_all(network, Chunks(tokens, tokenizer.start_id)):
        logits_TC[chunked.token_T[chunked.owned_T]] = network.head(states_TD, HEAD).data[chunked.owned_T]
    return TagScores(tagging, texts, tokens, logits_TC)
