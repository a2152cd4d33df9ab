"""Training an answerer, and calling it from Python."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from amxsmall.checks import FRACTION, check, check_fields, optional
from amxsmall.errors import DataError
from amxsmall.model.folder import SHIPPED, Location, Stored
from amxsmall.model.network import Network
from amxsmall.model.weights import new_head
from amxsmall.tasks.answering.abstention import Abstention
from amxsmall.tasks.answering.answers import Answer, answer_texts, as_examples, as_pairs, locate_answer
from amxsmall.tasks.answering.chunks import WINDOW, QuestionChunks
from amxsmall.tasks.answering.hints import HINTS, HINTS_MATRIX
from amxsmall.tasks.answering.pointing import POINTERS, Guesses, guess, pointer_loss
from amxsmall.tasks.answering.predictor import AnswerPredictor
from amxsmall.tasks.answering.scores import row_scores
from amxsmall.tasks.shared.annotation import PredictionOptions
from amxsmall.tasks.shared.estimator import FineTuned
from amxsmall.tasks.shared.fine_tuning import Hyperparameters
from amxsmall.tasks.shared.inputs import Pair
from amxsmall.tasks.shared.objective import Labelled, Objective, Setup, hold_out
from amxsmall.tasks.shared.predictor import HEAD
from amxsmall.tasks.shared.starting import Start, choose_start

log = logging.getLogger(__name__)

# Passages to come are on other subjects, so the words that training sees must keep their places.
PRETRAINED = Hyperparameters(
    rate=4e-3,
    embedding_rate=0,
    token_dropout=0,
    channel_dropout=0.05,
    budget=1000,
    muon=True,
    batch_examples=64,
    most_tokens=40_000_000,  # Answering is slow to learn, and has no first tier to help.
)
NEW = replace(PRETRAINED, embedding_rate=5, token_dropout=0.05, budget=3000)
PRACTISED = replace(PRETRAINED, rate=1e-3)  # For a model that answers already, and has more to forget.
HINT_SPREAD = 0.15
HELD_PASSAGES = 600


@dataclass(kw_only=True, eq=False, repr=False)
class Answerer(FineTuned[AnswerPredictor]):
    """Answers a question with a span of its passage, or with None. See docs/answering.md.

    X holds (passage, question), or where a method is given one `question`, passages.
    y holds each row's answers, which are alternatives. An unanswerable row has none.
    """

    task = "answering"
    _predictor_type = AnswerPredictor

    false_answers: float | None = None
    min_confidence: float | None = None

    @property
    def min_confidence_(self) -> float:
        """The confidence below which it abstains: the setting, or without one, what `fit` chose."""
        fitted = self._fitted().abstention.min_confidence
        chosen = check("min_confidence", self.min_confidence, optional(FRACTION))
        return fitted if chosen is None else float(chosen)

    def predict(self, X: Any, question: str | None = None) -> list[str | None]:
        """Each answer, or None."""
        return [None if span is None else span["text"] for span in self.predict_spans(X, question)]

    def predict_spans(self, X: Any, question: str | None = None) -> list[dict[str, Any] | None]:
        """Each answer as {start, end, text, confidence}, or None."""
        return self._fitted().spans(as_pairs(X, question), self._options())

    def certainty(self, X: Any, question: str | None = None) -> np.ndarray:
        """The chance of the likelier of the best guess and no answer. The lowest rows are worth labelling."""
        return self._fitted().certainty(as_pairs(X, question), self._options())

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """F1 by the rules of SQuAD 2.0."""
        return self.evaluate(X, y, sample_weight)["f1"]

    def _options(self) -> PredictionOptions:
        return PredictionOptions(self.precision, min_confidence=self.min_confidence_)

    def _check_settings(self) -> None:
        super()._check_settings()
        check_fields(self, false_answers=optional(FRACTION), min_confidence=optional(FRACTION))

    def _objective(self, X: Any, y: Any) -> "AnswerObjective":
        return AnswerObjective(X, y, self.false_answers)

    def _labelled(self, X: Any, y: Any) -> Labelled:
        return _labelled(X, y)


class AnswerObjective(Objective[AnswerPredictor]):
    def __init__(self, X: Any, y: Any, false_answers: float | None) -> None:
        pairs, true, self._spans, self._kept = _learnable(*as_examples(X, y))
        self.rows, self._false_answers = Labelled(pairs, true), false_answers

    def weigh(self, weight_N: np.ndarray | None) -> None:
        self.weight_N = None if weight_N is None else weight_N[self._kept]

    def held_out(self, seed: int) -> np.ndarray:
        """By passage, since questions about one share their words."""
        passages = [passage for passage, _ in self.rows.inputs]
        silent = {passage for passage, span in zip(passages, self._spans, strict=True) if span is None}
        return hold_out(passages, [text in silent for text in passages], seed, HELD_PASSAGES)

    def checked_validation(self, X: Any, y: Any) -> Labelled:
        rows = _labelled(X, y)
        if not any(rows.answers):
            raise DataError("No validation row has an answer, so there is nothing to judge by.")
        return rows

    def set_up(self, start: Location | None, preset: str | None, seed: int) -> Setup:
        body, hyperparameters = _start(start, preset, self.rows.inputs, seed)
        chunks = QuestionChunks(self.rows.inputs, body.tokenizer, body.weights["embedding"], stored=True)
        body.warn_of_unknown(chunks.tokens)
        self._tokenizer = body.tokenizer
        self._answerable_N = np.array([bool(row) for row in self.validation.answers])
        if not self.can_validate():
            self._abstention = self._with_usual_floor(Abstention())
        return Setup(body, chunks, pointer_loss(chunks.tokens, self._spans), hyperparameters)

    def can_validate(self) -> bool:
        return any(self.validation.answers)

    def validate(self, network: Network) -> tuple[float, int]:
        _, scores_N2 = self._marked_guesses(network)
        return scores_N2[self._answerable_N, 1].mean(), int(self._answerable_N.sum())

    def calibrate(self, network: Network) -> None:
        fitted = Abstention.fit(*self._marked_guesses(network), self._answerable_N, self._false_answers)
        self._abstention = self._with_usual_floor(fitted) if self._answerable_N.all() else fitted

    def predictor(self, network: Stored) -> AnswerPredictor:
        return AnswerPredictor.of(network, self._abstention)

    def _marked_guesses(self, network: Network) -> tuple[Guesses, np.ndarray]:
        pairs, true = self.validation
        guesses, _ = guess(network, self._tokenizer, pairs)
        return guesses, np.array(list(map(row_scores, guesses.texts(pairs), true)))

    def _with_usual_floor(self, abstention: Abstention) -> Abstention:
        return abstention.with_usual_floor(has_unanswerable=not all(self.rows.answers))


def _start(
    name: Location | None, preset: str | None, pairs: Sequence[Pair], seed: int
) -> tuple[Start, Hyperparameters]:
    """A model that answers already keeps its pointers."""
    name = SHIPPED / "qa" if name is None and preset is None else name
    texts = list(dict.fromkeys(text for pair in pairs for text in pair))
    start = choose_start(name, preset, texts, seed, Answerer.task)
    if HINTS_MATRIX in start.weights:
        return start, PRACTISED
    rng, D = np.random.default_rng(seed), start.config.width
    start.weights.update(new_head(HEAD, D, POINTERS, rng))
    start.weights[HINTS_MATRIX] = HINT_SPREAD * rng.standard_normal((HINTS, D), np.float32)
    config = replace(start.config, window=max(start.config.window, WINDOW))
    return replace(start, config=config), PRETRAINED if start.pretrained else NEW


def _labelled(X: Any, y: Any) -> Labelled:
    pairs, answers = as_examples(X, y)
    return Labelled(pairs, answer_texts(answers))


def _learnable(
    pairs: Sequence[Pair], answers: Sequence[Sequence[Answer]]
) -> tuple[list[Pair], list[list[str]], list[tuple[int, int] | None], list[bool]]:
    """Without the rows whose answer cannot be pointed at, which would pass for unanswerable.

    Last comes which rows were kept.
    """
    spans = [locate_answer(passage, row) for (passage, _), row in zip(pairs, answers, strict=True)]
    if not any(spans):
        raise DataError("No row has an answer that is part of its passage, so there is nothing to learn.")
    kept = [span is not None or not row for span, row in zip(spans, answers, strict=True)]
    if not all(kept):
        first = kept.index(False)
        log.warning(
            "Rows whose answer is not part of their passage, which are left out: %d. "
            "The first answers %.80r with %.40r.",
            kept.count(False),
            pairs[first][1],
            answers[first][0].text,
        )
    return (
        list(compress(pairs, kept)),
        answer_texts(compress(answers, kept)),
        list(compress(spans, kept)),
        kept,
    )
