"""The cascade of classifiers and scorers: a linear first tier, a network for hard texts, and explanations."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from amxsmall.errors import ModelError, UsageError
from amxsmall.model.chunks import Chunks
from amxsmall.model.folder import Stored
from amxsmall.model.weights import Arrays
from amxsmall.tasks.lexical import ngram_model, word_model
from amxsmall.tasks.lexical.early_exit import PrefixScores, score_prefixes
from amxsmall.tasks.lexical.ngram_model import NgramModel
from amxsmall.tasks.lexical.weights import checked_array
from amxsmall.tasks.lexical.word_model import WordModel
from amxsmall.tasks.shared.annotation import EFFORTS, FieldKind, PredictionOptions, rounded
from amxsmall.tasks.shared.metrics import Scores
from amxsmall.tasks.shared.novelty import LEAST_VALIDATION_ROWS, Novelty
from amxsmall.tasks.shared.predictor import HEAD, Predictor, read_all
from amxsmall.text.words import word_spans

PREFIX = "ngrams."
EXPLAINING_WORDS = 5
TIMED_CHARACTERS = 1 << 18


class AmountRead(NamedTuple):
    """How much of each text the network read. Both are -1 where the first tier answered alone."""

    characters_N: np.ndarray
    tokens_N: np.ndarray

    @property
    def skipped_network(self) -> int:
        return int(np.sum(self.tokens_N < 0))

    @property
    def tokens(self) -> int:
        return int(self.tokens_N.clip(0).sum())

    def plus(self, tokens_N: np.ndarray) -> "AmountRead":
        """With the tokens of a second reading."""
        return self._replace(tokens_N=np.where(tokens_N < 0, self.tokens_N, self.tokens_N.clip(0) + tokens_N))


def stored_arrays(words: WordModel | NgramModel) -> Arrays:
    return {PREFIX + name: array for name, array in words.arrays().items()}


def first_tier_from(extras: Arrays) -> WordModel | NgramModel:
    arrays = {name.removeprefix(PREFIX): array for name, array in extras.items() if name.startswith(PREFIX)}
    version = checked_array(arrays, "format", np.int32, 1)[0]
    if version not in (ngram_model.FORMAT, word_model.FORMAT):
        raise ModelError(f"The n-gram model has format {version}, not {word_model.FORMAT}. Upgrade amxsmall.")
    return WordModel.from_arrays(arrays) if version == word_model.FORMAT else NgramModel.from_arrays(arrays)


class Cascade(Predictor):
    main_score: ClassVar[str]  # Of those that `evaluate` gives.
    _stacking: Any

    @property
    def stacking(self) -> Any:
        return self._stacking

    def efforts(
        self,
        texts: Sequence[str],
        true: Sequence[Any],
        options: PredictionOptions,
        weight_N: np.ndarray | None = None,
    ) -> dict[str, Scores]:
        """The speed is in CPU time, with an empty cache, on as many of the texts as are needed to tell."""
        timed = texts[: 1 + int(np.cumsum(list(map(len, texts))).searchsorted(TIMED_CHARACTERS))]
        words, figures = sum(len(word_spans(text)) for text in timed), {}
        self.network(options.precision)
        for effort in EFFORTS:
            chosen = replace(options, effort=effort, cascade=True)
            score = self.evaluate(texts, true, chosen, weight_N)[self.main_score]
            self._word_model().forget()
            began = time.process_time()
            self.annotate(timed, chosen)
            seconds = max(time.process_time() - began, 1e-6)
            figures[effort] = {self.main_score: score, "words_per_second": words / seconds}
        return figures

    def novelties(self, texts: Sequence[str], options: PredictionOptions) -> tuple[np.ndarray, np.ndarray]:
        """Each text's novelty, and how many of its tokens the network read for that, or -1."""
        network, effort = self.network(options.precision), options.chosen_effort
        novelty_N, tokens_N = self._checked_novelty().of_texts(texts, self.stored, network, effort)
        return rounded(novelty_N), tokens_N

    def figures(self) -> dict[str, Any]:
        return {"novelty_validation_rows": len(self._novelty.network[0].distances_V)} if self._novelty else {}

    def _optional_fields(self, options: PredictionOptions) -> dict[str, FieldKind]:
        """An option that this model cannot heed is refused here, before any row is read."""
        fields: dict[str, FieldKind] = {}
        if options.novelty and self._checked_novelty():
            fields["novelty"] = "number"
        if options.explain and self._word_model():
            fields["explanation"] = "words"
        return fields

    def _checked_novelty(self) -> Novelty:
        if self._novelty is None:
            raise UsageError(
                "--novelty needs a summary of the training rows, and this model has none: it is older, or "
                f"had under {LEAST_VALIDATION_ROWS} validation rows. Train it again."
            )
        return self._novelty

    def _unpack_first_tier(self, stored: Stored, outputs: int, fault: str) -> None:
        self.first_tier = first_tier_from(stored.extras)
        if len(self.first_tier.bias_C) != outputs:
            raise ValueError(fault)
        self._check_head(outputs)
        self._novelty = Novelty.read(stored)

    def _read_hard(
        self,
        texts: Sequence[str],
        hard_N: np.ndarray,
        options: PredictionOptions,
        take: Callable[[PrefixScores], None],
        is_sure: Callable[[PrefixScores], np.ndarray] | None,
    ) -> AmountRead:
        """`take` is given each prefix before `is_sure` is. A row's last prefix is the one that counts."""
        amount_read = AmountRead(np.full(len(texts), -1), np.full(len(texts), -1))
        if hard_N.any():
            network, tokenizer = self.network(options.precision), self.stored.tokenizer
            for prefix in score_prefixes(network, tokenizer, texts, np.flatnonzero(hard_N), is_sure):
                take(prefix)
                amount_read.characters_N[prefix.row_B] = prefix.characters_B
                amount_read.tokens_N[prefix.row_B] = prefix.tokens_B
        return amount_read

    def _word_model(self) -> WordModel:
        if not isinstance(self.first_tier, WordModel):
            raise UsageError("--explain needs a model of words, and this one is older. Train it again.")
        return self.first_tier

    def _explanation(
        self, text: str, read: int, direction_C: np.ndarray, options: PredictionOptions, *, signed: bool
    ) -> list[dict[str, Any]]:
        """The words that add most to outputs @ direction_C, or if `signed`, that move it most either way.

        Both tiers are sums, one over words and one over the states of tokens, so each word has its own term.
        The network had `read` characters. A repeated word is given once, where it first occurs.
        """
        spans_T2, numbers = word_spans(text), dict[str, int]()
        word_T = np.array([numbers.setdefault(text[a:b], len(numbers)) for a, b in spans_T2.tolist()], int)
        weight_W = self._word_model().contributions(list(numbers), word_T, direction_C)
        weight_W *= self._stacking.alone_weight if read < 0 else self._stacking.ngram_weight
        if read > 0 and numbers:
            chunks = Chunks(self.stored.tokenizer.encode([text[:read]]), self.stored.tokenizer.start_id)
            towards_D = self.stored.weights[f"{HEAD}.matrix"] @ direction_C
            towards_D *= self._stacking.network_weight / chunks.rows.sum()
            for _, chunked, states_TD in read_all(self.network(options.precision), chunks):
                starts = chunks.tokens.starts[chunked.token_T[chunked.owned_T]]
                owners = word_T[(spans_T2[:, 0].searchsorted(starts, "right") - 1).clip(0)]
                np.add.at(weight_W, owners, states_TD.data[chunked.owned_T] @ towards_D)
        weight_W = np.array([float(f"{weight:.4g}") for weight in weight_W])
        size_W, spans_W2 = (
            np.abs(weight_W) if signed else weight_W,
            spans_T2[np.unique(word_T, return_index=True)[1]],
        )
        top = [word for word in np.argsort(-size_W, kind="stable")[:EXPLAINING_WORDS] if size_W[word] > 0]
        return [
            {"start": start, "end": end, "text": text[start:end], "weight": weight}
            for (start, end), weight in zip(spans_W2[top].tolist(), weight_W[top].tolist(), strict=True)
        ]
