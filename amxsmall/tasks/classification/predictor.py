"""A trained classifier. The words go first, and the network reads the rows that they are unsure of."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple, Self

import numpy as np

from amxsmall.model.folder import Stored
from amxsmall.tasks.classification.labels import Labels
from amxsmall.tasks.classification.scores import label_scores
from amxsmall.tasks.classification.stacking import LabelStacking, row_blocks
from amxsmall.tasks.lexical.cascade import AmountRead, Cascade, stored_arrays
from amxsmall.tasks.lexical.early_exit import PrefixScores
from amxsmall.tasks.lexical.word_model import WordModel
from amxsmall.tasks.shared.annotation import Annotations, FieldKind, PredictionOptions, rounded
from amxsmall.tasks.shared.details import check_labels, read_detail

FEW_RANKS = 16  # Up to so many of the likeliest labels are found sooner one by one than by sorting.


class Probabilities(NamedTuple):
    p_NC: np.ndarray
    amount_read: AmountRead


class LabelPredictor(Cascade):
    takes = ("precision", "cascade", "min_confidence", "top_k", "effort", "explain", "novelty")
    main_score = "accuracy"
    _stacking: LabelStacking

    @classmethod
    def of(cls, network: Stored, labels: Labels, stacking: LabelStacking, words: WordModel) -> Self:
        details = {"labels": asdict(labels), "joining": asdict(stacking)}
        return cls(replace(network, extras=network.extras | stored_arrays(words), details=details))

    def _unpack(self, stored: Stored) -> None:
        self.labels = read_detail(stored, "labels", Labels)
        check_labels(self.labels.names)
        self._stacking = read_detail(stored, "joining", LabelStacking)
        self._unpack_first_tier(stored, len(self.labels.names), "the labels do not fit the n-grams")

    def chances(self, texts: Sequence[str], options: PredictionOptions) -> Probabilities:
        """For all the texts at once. `in_blocks` needs less memory."""
        p_NC = np.empty((len(texts), len(self.labels.names)), np.float32)
        amount_read = AmountRead(np.empty(len(texts), int), np.empty(len(texts), int))
        for rows, block in self.in_blocks(texts, options):
            p_NC[rows], (amount_read.characters_N[rows], amount_read.tokens_N[rows]) = block
        return Probabilities(p_NC, amount_read)

    def in_blocks(
        self, texts: Sequence[str], options: PredictionOptions
    ) -> Iterator[tuple[slice, Probabilities]]:
        """Few enough rows at a time that any number of labels fits. No texts make one empty block."""
        for rows in row_blocks(max(len(texts), 1), len(self.labels.names)):
            yield rows, self._block(texts[rows], options)

    def _block(self, texts: Sequence[str], options: PredictionOptions) -> Probabilities:
        labels, stacking, effort = self.labels, self._stacking, options.chosen_effort
        ngrams_NC = self.first_tier.scores(texts)
        logits_NC = stacking.alone(ngrams_NC)
        hard_N = (
            ~stacking.skips(labels, ngrams_NC)
            if effort == "default"
            else np.full(len(texts), effort == "high")
        )

        def take(prefix: PrefixScores) -> None:
            logits_NC[prefix.row_B] = stacking.together(prefix.scores_BC, ngrams_NC[prefix.row_B])

        def is_sure(prefix: PrefixScores) -> np.ndarray:
            return labels.margin(logits_NC[prefix.row_B]) * prefix.steadiness > stacking.sureness

        may_stop = effort == "default" and stacking.sureness is not None
        amount_read = self._read_hard(texts, hard_N, options, take, is_sure if may_stop else None)
        return Probabilities(labels.probabilities(logits_NC) if len(texts) else logits_NC, amount_read)

    def evaluate(
        self,
        texts: Sequence[str],
        true: Sequence[frozenset[Any]],
        options: PredictionOptions,
        weight_N: np.ndarray | None = None,
    ) -> dict[str, Any]:
        predicted: list[frozenset[Any]] = []
        confidence_N, skipped = np.empty(len(texts)), 0
        for rows, (p_BC, amount_read) in self.in_blocks(texts, options):
            predicted += map(frozenset, self.labels.named(p_BC))
            confidence_N[rows] = rounded(self.labels.confidence(p_BC))
            skipped += amount_read.skipped_network
        scores = label_scores(texts, true, predicted, confidence_N, weight_N)
        return scores | {"skipped_network": skipped / len(texts)}

    def possible_labels(self, options: PredictionOptions) -> list[str]:
        return list(map(str, self.labels.names))

    def figures(self) -> dict[str, Any]:
        return {"labels": self.labels.names} | super().figures()

    def output_fields(self, options: PredictionOptions) -> dict[str, FieldKind]:
        return label_fields(self.labels.multi_label, options) | self._optional_fields(options)

    def annotate(self, texts: Sequence[str], options: PredictionOptions) -> Annotations:
        whole = Annotations({name: [] for name in self.output_fields(options)}, 0)
        for rows, (p_BC, amount_read) in self.in_blocks(texts, options):
            block = label_annotations(self.labels, p_BC, options, 0)
            if options.novelty:
                novelty_B, tokens_B = self.novelties(texts[rows], options)
                block.columns["novelty"], amount_read = novelty_B.tolist(), amount_read.plus(tokens_B)
            if options.explain:
                block.columns["explanation"] = [
                    self._explanation(text, read, self._towards_answer(p_C), options, signed=False)
                    for text, read, p_C in zip(texts[rows], amount_read.characters_N, p_BC, strict=True)
                ]
            for name, values in block.columns.items():
                whole.columns[name] += values
            whole.tokens += amount_read.tokens
            whole.skipped_network += amount_read.skipped_network
            whole.label_counts.update(block.label_counts)
        return whole

    def _towards_answer(self, p_C: np.ndarray) -> np.ndarray:
        """How the log odds of the answer change with each logit."""
        chosen_C = self.labels.chosen(p_C[None])[0]
        if self.labels.multi_label:
            return chosen_C.astype(float)
        rivals_C = np.where(chosen_C, 0, p_C.astype(float) + 1e-30)
        return chosen_C - rivals_C / rivals_C.sum()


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
    if count > FEW_RANKS or count >= len(names_C):
        top_NK = np.argsort(-p_NC, axis=1, kind="stable")[:, :count]
    else:
        top_NK, rest_NC = np.empty((len(p_NC), count), int), p_NC.copy()
        for rank in range(count):
            top_NK[:, rank] = rest_NC.argmax(axis=1)
            rest_NC[np.arange(len(p_NC)), top_NK[:, rank]] = -1
    p_NK = rounded(np.take_along_axis(p_NC, top_NK, axis=1))
    return [
        [{"label": name, "confidence": p} for name, p in zip(names, chances, strict=True)]
        for names, chances in zip(names_C[top_NK].tolist(), p_NK.tolist(), strict=True)
    ]
