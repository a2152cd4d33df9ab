"""Question answering: pointing at the stretch of a passage that answers a question, or abstaining."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import compress
from numbers import Real
from typing import Any, Self

import numpy as np

from amxsmall.errors import DataError, UsageError
from amxsmall.model.chunks import runs
from amxsmall.model.folder import SHIPPED, Location, Stored
from amxsmall.model.network import Network
from amxsmall.model.weights import new_head
from amxsmall.tasks.abstention import Abstention
from amxsmall.tasks.annotation import Annotations, FieldKind, PredictionOptions
from amxsmall.tasks.answer_scores import answer_report, given_answers, row_scores
from amxsmall.tasks.answers import Answer, checked_answers
from amxsmall.tasks.asking import ANSWERING, Pair
from amxsmall.tasks.columns import as_list, as_questions, check_validation
from amxsmall.tasks.estimator import HEAD, Estimator
from amxsmall.tasks.fine_tuning import FineTuning, Habits
from amxsmall.tasks.hints import HINTS, HINTS_MATRIX
from amxsmall.tasks.holding_out import hold_out
from amxsmall.tasks.pointing import POINTERS, Guesses, guess, locate, pointer_loss
from amxsmall.tasks.question_chunks import WINDOW, QuestionChunks
from amxsmall.tasks.starting import Start, choose_start
from amxsmall.text.tokens import Tokenizer

log = logging.getLogger(__name__)

# Passages to come are on other subjects, so the words that training sees must keep their places.
PRETRAINED = Habits(
    rate=4e-3,
    embedding_rate=0,
    token_dropout=0,
    channel_dropout=0.05,
    effort=1000,
    muon=True,
    batch_examples=64,
)
NEW = replace(PRETRAINED, embedding_rate=5, token_dropout=0.05, effort=3000)
PRACTISED = replace(PRETRAINED, rate=1e-3)  # For a model that answers already, and has more to forget.
HINT_SPREAD = 0.15
HELD_PASSAGES = 600
BLOCK_CHARACTERS = 1 << 18


class Answerer(Estimator):
    """Answers a question with a span of its passage, or with None. See docs/answering.md."""

    task = ANSWERING

    def __init__(
        self,
        *,
        start: Location | None = None,
        preset: str | None = None,
        epochs: int | None = None,
        learning_rate: float | None = None,
        seed: int = 0,
        threads: int = 1,
        training_precision: str | None = None,
        precision: str = "int8",
        false_answers: float | None = None,
        min_confidence: float | None = None,
    ) -> None:
        super().__init__(
            start=start,
            preset=preset,
            epochs=epochs,
            learning_rate=learning_rate,
            seed=seed,
            threads=threads,
            training_precision=training_precision,
            precision=precision,
        )
        self.false_answers = false_answers
        self.min_confidence = min_confidence

    def fit(self, rows: Any, answers: Any, *, validation: tuple[Any, Any] | None = None) -> Self:
        """Without `validation`, (rows, answers), a tenth of the passages stand in and are learnt last."""
        began, plan = time.perf_counter(), self._plan()
        false_answers, _ = self._share("false_answers"), self._share("min_confidence")
        check_validation(validation)
        pairs, true, spans = _learnable(*_examples(rows, answers))
        if validation is None:
            passages = [passage for passage, _ in pairs]
            silent = {passage for passage, span in zip(passages, spans, strict=True) if span is None}
            held_N = hold_out(passages, [text in silent for text in passages], plan.seed, HELD_PASSAGES)
            check_pairs, check_true = list(compress(pairs, held_N)), list(compress(true, held_N))
        else:
            held_N = np.zeros(len(pairs), bool)
            check_pairs, check_answers = _examples(*validation)
            check_true = _texts(check_answers)
            if not any(check_true):
                raise DataError("No validation row has an answer, so there is nothing to judge by.")

        start, habits = self._start(pairs, plan.seed)
        table_VD = start.weights["embedding"]
        chunks = QuestionChunks(pairs, start.tokenizer, table_VD)
        start.warn_of_unknown(chunks.tokens)
        answerable_N = np.array([bool(row) for row in check_true])

        def check(network: Network) -> tuple[Guesses, np.ndarray]:
            guesses, _ = _guess(network, start.tokenizer, check_pairs)
            return guesses, np.array(list(map(row_scores, guesses.texts(check_pairs), check_true)))

        def judge(network: Network) -> tuple[float, int]:
            return check(network)[1][answerable_N, 1].mean(), int(answerable_N.sum())

        tuning = FineTuning(start, chunks, pointer_loss(chunks.tokens, spans), habits, plan)
        tuning.learn(~held_N, judge if answerable_N.any() else None)
        abstention = Abstention()
        if answerable_N.any():
            abstention = Abstention.fit(*check(tuning.frozen()), answerable_N, false_answers)
        if answerable_N.all() or not answerable_N.any():
            abstention = abstention.with_usual_floor(has_unanswerable=not all(true))
        return self._finish(
            tuning,
            held_N,
            began,
            {"abstention": asdict(abstention)},
            (lambda: self._evaluate(check_pairs, check_true)) if answerable_N.any() else None,
        )

    @property
    def min_confidence_(self) -> float:
        """The confidence below which it abstains: the setting, or without one, what `fit` chose."""
        self._fitted()
        chosen = self._share("min_confidence")
        return self._abstention.min_confidence if chosen is None else chosen

    def predict(self, rows: Any, question: str | None = None) -> list[str | None]:
        """Rows are (passage, question), or with `question`, passages."""
        return [span and span["text"] for span in self.predict_spans(rows, question)]

    def predict_spans(self, rows: Any, question: str | None = None) -> list[Any]:
        """Each answer as {start, end, text, confidence}, or None."""
        pairs = as_questions(rows, question)
        guesses, confidence_N, _ = self._read(pairs, self.precision)
        answers = given_answers(guesses.texts(pairs), confidence_N, self.min_confidence_)
        return [
            text and {"start": start, "end": end, "text": text, "confidence": confidence}
            for text, (start, end), confidence in zip(
                answers, guesses.spans_N2.tolist(), confidence_N.tolist(), strict=True
            )
        ]

    def certainty(self, rows: Any, question: str | None = None) -> np.ndarray:
        """The chance of the likelier of the best guess and no answer. The lowest rows are worth labelling."""
        guesses, confidence_N, _ = self._read(as_questions(rows, question), self.precision)
        return np.maximum(confidence_N, np.exp(-np.logaddexp(0, guesses.log_odds_N)))

    def evaluate(self, rows: Any, answers: Any) -> dict[str, Any]:
        """What `amxsmall eval --json` prints."""
        pairs, checked = _examples(rows, answers)
        return self._evaluate(pairs, _texts(checked))

    def score(self, rows: Any, answers: Any) -> float:
        """F1 by the rules of SQuAD 2.0."""
        return self.evaluate(rows, answers)["f1"]

    def output_fields(self, options: PredictionOptions) -> dict[str, FieldKind]:
        if options.top_k:
            raise UsageError("--top-k ranks a classifier's labels, and this model answers questions.")
        return {"predicted_answer": "label", "confidence": "number"}

    def annotate(self, texts: Sequence[Any], options: PredictionOptions) -> Annotations:
        """Each of `texts` is (passage, question)."""
        guesses, confidence_N, tokens = self._read(texts, options.precision)
        floor = self.min_confidence_ if options.min_confidence is None else options.min_confidence
        answers = given_answers(guesses.texts(texts), confidence_N, floor)
        counts = Counter("abstained" if answer is None else "answered" for answer in answers)
        columns: dict[str, list[Any]] = {"predicted_answer": answers, "confidence": confidence_N.tolist()}
        return Annotations(columns, tokens, label_counts=counts)

    def _unpack(self, stored: Stored) -> int:
        self._abstention = Abstention(**stored.details["abstention"])
        if stored.weights[HINTS_MATRIX].shape != (HINTS, stored.config.width):
            raise ValueError("the hints do not fit the weights")
        return POINTERS

    def _share(self, name: str) -> float | None:
        value = getattr(self, name)
        if value is not None and not (isinstance(value, Real) and 0 <= float(value) <= 1):
            raise UsageError(f"{name} must be a number from 0 to 1, not {value!r}")
        return None if value is None else float(value)

    def _start(self, pairs: Sequence[Pair], seed: int) -> tuple[Start, Habits]:
        """A model that answers already keeps its pointers."""
        name = SHIPPED / "qa" if self.start is None and self.preset is None else self.start
        start = choose_start(
            name, self.preset, list(dict.fromkeys(x for pair in pairs for x in pair)), seed, self.task
        )
        if HINTS_MATRIX in start.weights:
            return start, PRACTISED
        rng, D = np.random.default_rng(seed), start.config.width
        start.weights.update(new_head(HEAD, D, POINTERS, rng))
        start.weights[HINTS_MATRIX] = HINT_SPREAD * rng.standard_normal((HINTS, D), np.float32)
        config = replace(start.config, window=max(start.config.window, WINDOW))
        return replace(start, config=config), PRETRAINED if start.pretrained else NEW

    def _evaluate(self, pairs: Sequence[Pair], true: Sequence[Sequence[str]]) -> dict[str, Any]:
        guesses, confidence_N, _ = self._read(pairs, self.precision)
        questions = [question for _, question in pairs]
        return answer_report(questions, true, guesses.texts(pairs), confidence_N, self.min_confidence_)

    def _read(self, pairs: Sequence[Pair], precision: str) -> tuple[Guesses, np.ndarray, int]:
        """The guesses, their confidence, and the tokens read."""
        guesses, tokens = _guess(self._network(precision), self._stored.tokenizer, pairs)
        return guesses, self._abstention.confidence(guesses), tokens


def _guess(network: Network, tokenizer: Tokenizer, pairs: Sequence[Pair]) -> tuple[Guesses, int]:
    sizes_N = np.array([len(passage) + len(question) for passage, question in pairs], int)
    guesses, tokens = Guesses(np.zeros((len(pairs), 2), np.int64), *np.zeros((2, len(pairs)))), 0
    for block in runs(sizes_N, BLOCK_CHARACTERS):
        some = pairs[block[0] : block[-1] + 1]
        chunks = QuestionChunks(some, tokenizer, network.weights["embedding"].data)
        for whole, part in zip(guesses, guess(network, chunks, some), strict=True):
            whole[block] = part
        tokens += int(chunks.counted.sum())
    return guesses, tokens


def _examples(rows: Any, answers: Any) -> tuple[list[Pair], list[list[Answer]]]:
    pairs, column = as_questions(rows), as_list(answers, "answers")
    if len(pairs) != len(column):
        raise DataError(f"There are {len(pairs)} questions but {len(column)} rows of answers.")
    if not pairs:
        raise DataError("There are no rows.")
    return pairs, [checked_answers(value, f"answers[{row}]") for row, value in enumerate(column)]


def _texts(answers: Sequence[Sequence[Answer]]) -> list[list[str]]:
    return [[answer.text for answer in row] for row in answers]


def _learnable(
    pairs: Sequence[Pair], answers: Sequence[Sequence[Answer]]
) -> tuple[list[Pair], list[list[str]], list[tuple[int, int] | None]]:
    """Without the rows whose answer cannot be pointed at, which would pass for unanswerable."""
    spans = [locate(passage, row) for (passage, _), row in zip(pairs, answers, strict=True)]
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
    return list(compress(pairs, kept)), _texts(list(compress(answers, kept))), list(compress(spans, kept))
