"""A trained classifier. The n-grams go first, and the network reads the rows that they are unsure of."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple, Self

import numpy as np

from amxsmall.model.chunks import Chunks
from amxsmall.model.folder import Stored
from amxsmall.model.network import Network
from amxsmall.tasks.classification.labels import Labels
from amxsmall.tasks.classification.ngram_model import NgramModel
from amxsmall.tasks.classification.scores import label_scores
from amxsmall.tasks.classification.stacking import Stacking
from amxsmall.tasks.shared.annotation import Annotations, FieldKind, PredictionOptions, rounded
from amxsmall.tasks.shared.details import check_labels, read_detail
from amxsmall.tasks.shared.predictor import HEAD, Predictor, mean_states

BLOCK_ROWS = 4096
_NGRAMS = "ngrams."


class Chances(NamedTuple):
    p_NC: np.ndarray
    skipped_network: int  # Rows that the n-grams answered alone.
    tokens: int  # Through the network.


class LabelPredictor(Predictor):
    takes = ("precision", "cascade", "min_confidence", "top_k")

    @classmethod
    def of(cls, network: Stored, labels: Labels, stacking: Stacking, ngrams: NgramModel) -> Self:
        extras = {_NGRAMS + name: array for name, array in ngrams.arrays().items()}
        details = {"labels": asdict(labels), "joining": asdict(stacking)}
        return cls(replace(network, extras=extras, details=details))

    def _unpack(self, stored: Stored) -> None:
        self.labels = read_detail(stored, "labels", Labels)
        check_labels(self.labels.names)
        self._stacking = read_detail(stored, "joining", Stacking)
        arrays = {name.removeprefix(_NGRAMS): array for name, array in stored.extras.items()}
        self._ngrams = NgramModel.from_arrays(arrays)
        if np.size(arrays["bias"]) != len(self.labels.names):
            raise ValueError("the labels do not fit the n-grams")
        self._check_head(len(self.labels.names))

    def chances(self, texts: Sequence[str], options: PredictionOptions) -> Chances:
        network, tokenizer = self.network(options.precision), self.stored.tokenizer
        p_NC, skipped, tokens = np.empty((len(texts), len(self.labels.names)), np.float32), 0, 0
        for first in range(0, len(texts), BLOCK_ROWS):
            block = texts[first : first + BLOCK_ROWS]
            ngrams_NC = self._ngrams.scores(block)
            hard = np.flatnonzero(~(bool(options.cascade) & self._stacking.skips(self.labels, ngrams_NC)))
            logits_NC = self._stacking.alone(ngrams_NC)
            if len(hard):  # Even on no rows, these calls would double the cost of a lone text.
                chunks = Chunks(tokenizer.encode([block[row] for row in hard.tolist()]), tokenizer.start_id)
                logits_NC[hard] = self._stacking.together(network_scores(network, chunks), ngrams_NC[hard])
                tokens += len(chunks.tokens.ids)
            p_NC[first : first + BLOCK_ROWS] = self.labels.probabilities(logits_NC)
            skipped += len(block) - len(hard)
        return Chances(p_NC, skipped, tokens)

    def evaluate(
        self, texts: Sequence[str], true: Sequence[frozenset[Any]], options: PredictionOptions
    ) -> dict[str, Any]:
        p_NC, skipped, _ = self.chances(texts, options)
        predicted = [frozenset(names) for names in self.labels.named(p_NC)]
        scores = label_scores(texts, true, predicted, rounded(self.labels.confidence(p_NC)))
        return scores | {"skipped_network": skipped / len(texts)}

    def figures(self) -> dict[str, Any]:
        return {"labels": self.labels.names}

    def output_fields(self, options: PredictionOptions) -> dict[str, FieldKind]:
        return label_fields(self.labels.multi_label, options)

    def annotate(self, texts: Sequence[str], options: PredictionOptions) -> Annotations:
        p_NC, skipped, tokens = self.chances(texts, options)
        return label_annotations(self.labels, p_NC, options, tokens, skipped)


def network_scores(network: Network, chunks: Chunks) -> np.ndarray:
    """The head's logits for the mean state of each text, (N, C)."""
    return network.head(mean_states(network, chunks), HEAD).data


def label_fields(multi_label: bool, options: PredictionOptions) -> dict[str, FieldKind]:
    """The fields of `label_annotations`."""
    fields: dict[str, FieldKind] = {
        "predicted_label": "labels" if multi_label else "label",
        "confidence": "number",
    }
    return fields | {"top_labels": "ranking"} if options.top_k else fields


def label_annotations(
    labels: Labels, p_NC: np.ndarray, options: PredictionOptions, tokens: int, skipped_network: int = 0
) -> Annotations:
    """From the labels' probabilities, however they were found, to the columns that a run adds."""
    names_C = np.array([str(name) for name in labels.names], object)
    confidence_N = rounded(labels.confidence(p_NC))
    if labels.multi_label:
        answers = [names_C[row_C].tolist() for row_C in labels.chosen(p_NC)]
    else:
        answers = names_C[p_NC.argmax(axis=1)].tolist()
    for row in np.flatnonzero(confidence_N < (options.min_confidence or 0)):
        answers[row] = None
    columns = {"predicted_label": answers, "confidence": confidence_N.tolist()}
    if options.top_k:
        columns["top_labels"] = _rankings(names_C, p_NC, options.top_k)
    given = [answer for answer in answers if answer is not None]
    counts = Counter((name for row in given for name in row) if labels.multi_label else given)
    return Annotations(columns, tokens, skipped_network, counts)


def _rankings(names_C: np.ndarray, p_NC: np.ndarray, count: int) -> list[list[dict[str, Any]]]:
    top_NK = np.argsort(-p_NC, axis=1, kind="stable")[:, :count]
    p_NK = rounded(np.take_along_axis(p_NC, top_NK, axis=1))
    return [
        [{"label": name, "confidence": p} for name, p in zip(names, chances, strict=True)]
        for names, chances in zip(names_C[top_NK].tolist(), p_NK.tolist(), strict=True)
    ]
