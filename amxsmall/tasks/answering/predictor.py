"""A trained answerer. It guesses a span in every passage, and gives those that it is sure enough of."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np

from amxsmall.errors import UsageError
from amxsmall.model.folder import Stored
from amxsmall.tasks.answering.abstention import Abstention
from amxsmall.tasks.answering.hints import HINTS, HINTS_MATRIX
from amxsmall.tasks.answering.pointing import POINTERS, Guesses, guess
from amxsmall.tasks.answering.scores import answer_report, given_answers
from amxsmall.tasks.shared.annotation import Annotations, FieldKind, PredictionOptions
from amxsmall.tasks.shared.details import read_detail
from amxsmall.tasks.shared.inputs import PASSAGE, QUESTION, Pair
from amxsmall.tasks.shared.predictor import Predictor


class AnswerPredictor(Predictor):
    reads = (PASSAGE, QUESTION)
    takes = ("precision", "min_confidence")

    @classmethod
    def of(cls, network: Stored, abstention: Abstention) -> Self:
        return cls(replace(network, details={"abstention": asdict(abstention)}))

    def _unpack(self, stored: Stored) -> None:
        self.abstention = read_detail(stored, "abstention", Abstention)
        # A floor that was set before saving holds for `run` too.
        chosen = self.defaults.min_confidence
        self._own_floor = self.abstention.min_confidence if chosen is None else chosen
        if stored.weights[HINTS_MATRIX].shape != (HINTS, stored.config.width):
            raise ValueError("the hints do not fit the weights")
        self._check_head(POINTERS)

    def figures(self) -> dict[str, Any]:
        return {"min_confidence": self._own_floor}

    def spans(self, pairs: Sequence[Pair], options: PredictionOptions) -> list[dict[str, Any] | None]:
        guesses, confidence_N, _ = self._read(pairs, options)
        answers = given_answers(guesses.texts(pairs), confidence_N, self._floor(options))
        rows = zip(answers, guesses.spans_N2.tolist(), confidence_N.tolist(), strict=True)
        return [
            None if text is None else {"start": start, "end": end, "text": text, "confidence": confidence}
            for text, (start, end), confidence in rows
        ]

    def certainty(self, pairs: Sequence[Pair], options: PredictionOptions) -> np.ndarray:
        guesses, confidence_N, _ = self._read(pairs, options)
        no_answer_N = np.exp(-np.logaddexp(0, guesses.log_odds_N))
        return np.maximum(confidence_N, no_answer_N)

    def evaluate(
        self,
        pairs: Sequence[Pair],
        true: Sequence[Sequence[str]],
        options: PredictionOptions,
        weight_N: np.ndarray | None = None,
    ) -> dict[str, Any]:
        guesses, confidence_N, _ = self._read(pairs, options)
        questions = [question for _, question in pairs]
        return answer_report(
            questions, true, guesses.texts(pairs), confidence_N, self._floor(options), weight_N
        )

    def output_fields(self, options: PredictionOptions) -> dict[str, FieldKind]:
        if options.top_k:
            raise UsageError("--top-k ranks a classifier's labels, and this model answers questions.")
        return {"predicted_answer": "label", "confidence": "number"}

    def annotate(self, texts: Sequence[Pair], options: PredictionOptions) -> Annotations:
        guesses, confidence_N, tokens = self._read(texts, options)
        answers = given_answers(guesses.texts(texts), confidence_N, self._floor(options))
        counts = Counter("abstained" if answer is None else "answered" for answer in answers)
        columns: dict[str, list[Any]] = {"predicted_answer": answers, "confidence": confidence_N.tolist()}
        return Annotations(columns, tokens, label_counts=counts)

    def _floor(self, options: PredictionOptions) -> float:
        return self._own_floor if options.min_confidence is None else options.min_confidence

    def _read(self, pairs: Sequence[Pair], options: PredictionOptions) -> tuple[Guesses, np.ndarray, int]:
        """The guesses, their confidence, and the tokens read."""
        guesses, tokens = guess(self.network(options.precision), self.stored.tokenizer, pairs)
        return guesses, self.abstention.confidence(guesses), tokens
