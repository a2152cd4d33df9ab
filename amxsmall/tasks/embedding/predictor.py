"""Sentence embeddings by mean pooling, and zero-shot labels by their cosine to each label's name."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from amxsmall.kernels import backend
from amxsmall.model.chunks import Chunks
from amxsmall.model.folder import Stored
from amxsmall.tasks.classification.labels import Labels
from amxsmall.tasks.classification.predictor import label_annotations, label_fields
from amxsmall.tasks.classification.scores import label_scores
from amxsmall.tasks.embedding import sif
from amxsmall.tasks.shared.annotation import (
    Annotations,
    FieldKind,
    PredictionOptions,
    VectorKind,
    described_labels,
    rounded,
)
from amxsmall.tasks.shared.metrics import Scores
from amxsmall.tasks.shared.predictor import Predictor, blocks, mean_states

PROJECTION = "projection"  # A head that maps states to the space of the encoder's teacher.
DECIMALS = 6
SHARPNESS = 20  # From cosines to logits. No rows were seen, so the confidence is not calibrated.


class VectorPredictor(Predictor):
    takes = ("precision", "labels")

    def _unpack(self, stored: Stored) -> None:
        self._is_projected = f"{PROJECTION}.matrix" in stored.weights
        self.width = stored.config.width
        if self._is_projected:
            self.width = stored.weights[f"{PROJECTION}.bias"].size
            self._check_head(self.width, PROJECTION)
        self._has_sif = sif.SHARE in stored.weights
        if self._has_sif:
            self._check_head(self.width, sif.HEAD)
            if stored.weights[sif.TOKEN_WEIGHTS].shape != (stored.config.vocabulary_size,):
                raise ValueError(f"{sif.TOKEN_WEIGHTS} does not fit the vocabulary")
        self._last_labels: tuple[Any, np.ndarray] | None = None

    def option_names(self, given: Collection[str]) -> Collection[str]:
        has_labels = "labels" in given or self.defaults.labels
        return (*self.takes, "min_confidence", "top_k") if has_labels else self.takes

    def possible_labels(self, options: PredictionOptions) -> list[str] | None:
        return self.labels(options).names if options.labels else None

    def figures(self) -> dict[str, Any]:
        return {"embedding_width": self.width}

    def output_fields(self, options: PredictionOptions) -> dict[str, FieldKind]:
        if options.labels:
            described_labels(options.labels, to_choose_among=True)
        return label_fields(False, options) if options.labels else {"embedding": VectorKind(self.width)}

    def annotate(self, texts: Sequence[str], options: PredictionOptions) -> Annotations:
        if options.labels:
            p_NC, tokens = self.chances(texts, options)
            return label_annotations(self.labels(options), p_NC, options, tokens)
        vectors_ND, tokens = self.vectors(texts, options.precision)
        return Annotations({"embedding": vectors_ND.astype(float).round(DECIMALS).tolist()}, tokens)

    def evaluate(
        self,
        texts: Sequence[str],
        true: Sequence[frozenset[Any]],
        options: PredictionOptions,
        weight_N: np.ndarray | None = None,
    ) -> Scores:
        labels, p_NC = self.labels(options), self.chances(texts, options)[0]
        predicted = [frozenset(names) for names in labels.named(p_NC)]
        return label_scores(texts, true, predicted, rounded(labels.confidence(p_NC)), weight_N)

    def vectors(
        self, texts: Sequence[str], precision: str, *, add_sif: bool = True
    ) -> tuple[np.ndarray, int]:
        """(N, width), and the tokens read."""
        network, tokenizer = self.network(precision), self.stored.tokenizer
        vectors_ND, tokens = np.empty((len(texts), self.width), np.float32), 0
        for block in blocks(map(len, texts)):
            chunks = Chunks(tokenizer.encode(texts[block]), tokenizer.start_id)
            means_BD = mean_states(network, chunks)
            vectors_BD = sif.unit_rows(
                (network.head(means_BD, PROJECTION) if self._is_projected else means_BD).data
            )
            if add_sif and self._has_sif:
                vectors_BD = sif.with_sif(network, chunks.tokens, vectors_BD)
            vectors_ND[block] = vectors_BD
            tokens += len(chunks.tokens.ids)
        return vectors_ND, tokens

    def labels(self, options: PredictionOptions) -> Labels:
        return Labels(sorted(name for name, _ in described_labels(options.labels)), multi_label=False)

    def chances(self, texts: Sequence[str], options: PredictionOptions) -> tuple[np.ndarray, int]:
        """The share of each of the `labels` for each text, and the tokens read.

        A label's name seldom shares words with a text, or even its language, so SIF would only add noise.
        """
        described = sorted(described_labels(options.labels, to_choose_among=True))
        key, last = (described, options.precision, backend.current().name), self._last_labels
        if last is None or last[0] != key:
            phrases = [_phrase(*label) for label in described]
            last = self._last_labels = key, self.vectors(phrases, options.precision, add_sif=False)[0]
        vectors_ND, tokens = self.vectors(texts, options.precision, add_sif=False)
        # Not a matrix product, whose rounding depends on the number of rows.
        cosines_NC = np.stack([(vectors_ND * label_D).sum(axis=1) for label_D in last[1]], axis=1)
        return self.labels(options).probabilities(SHARPNESS * cosines_NC), tokens


def _phrase(name: str, description: str) -> str:
    words = name.replace("_", " ")
    return f"{words}: {description}" if description else words
