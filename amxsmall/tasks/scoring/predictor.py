"""A trained scorer. Given the cutoffs of a filter, its network reads only the rows that are near one."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple, Self

import numpy as np

from amxsmall.model.folder import Stored
from amxsmall.tasks.lexical.cascade import AmountRead, Cascade, stored_arrays
from amxsmall.tasks.lexical.early_exit import PrefixScores
from amxsmall.tasks.lexical.word_model import WordModel
from amxsmall.tasks.scoring.scores import regression_scores
from amxsmall.tasks.scoring.stacking import Scale, ScoreStacking, distances
from amxsmall.tasks.shared.annotation import Annotations, FieldKind, PredictionOptions
from amxsmall.tasks.shared.details import read_detail
from amxsmall.tasks.shared.metrics import Scores


class Predictions(NamedTuple):
    score_N: np.ndarray
    amount_read: AmountRead


class ScorePredictor(Cascade):
    takes = ("precision", "cascade", "cutoffs", "effort", "explain", "novelty")
    main_score = "pearson"
    _stacking: ScoreStacking

    @classmethod
    def of(cls, network: Stored, scale: Scale, stacking: ScoreStacking, words: WordModel) -> Self:
        details = {"scale": asdict(scale), "stacking": asdict(stacking)}
        return cls(replace(network, extras=network.extras | stored_arrays(words), details=details))

    def _unpack(self, stored: Stored) -> None:
        self.scale = Scale(**stored.details["scale"])
        self._stacking = read_detail(stored, "stacking", ScoreStacking)
        self._unpack_first_tier(stored, 1, "the n-grams give more than one score")

    def predictions(self, texts: Sequence[str], options: PredictionOptions) -> Predictions:
        stacking, effort = self._stacking, options.chosen_effort
        cutoffs_K = self.scale.standard(options.cutoffs if effort == "default" else ())
        ngrams_N = self.first_tier.scores(texts)[:, 0].astype(float)
        standard_N = stacking.alone(ngrams_N)
        near_N = ~stacking.skips(standard_N, cutoffs_K) & (effort != "low")

        def take(prefix: PrefixScores) -> None:
            standard_N[prefix.row_B] = stacking.together(
                prefix.scores_BC[:, 0].astype(float), ngrams_N[prefix.row_B]
            )

        def is_sure(prefix: PrefixScores) -> np.ndarray:
            return distances(standard_N[prefix.row_B], cutoffs_K) * prefix.steadiness > stacking.sureness

        may_stop = len(cutoffs_K) and stacking.sureness is not None
        amount_read = self._read_hard(texts, near_N, options, take, is_sure if may_stop else None)
        return Predictions(self.scale.original(standard_N), amount_read)

    def evaluate(
        self,
        texts: Sequence[str],
        true: Sequence[float],
        options: PredictionOptions,
        weight_N: np.ndarray | None = None,
    ) -> Scores:
        return regression_scores(texts, np.array(true), self.predictions(texts, options).score_N, weight_N)

    def figures(self) -> dict[str, Any]:
        margin = self._stacking.margin
        return {
            "score_mean": float(f"{self.scale.mean:.4g}"),
            "score_spread": float(f"{self.scale.spread:.4g}"),
            "cascade_margin": None if margin is None else float(f"{margin * self.scale.spread:.4g}"),
        } | super().figures()

    def output_fields(self, options: PredictionOptions) -> dict[str, FieldKind]:
        return {"predicted_score": "score", **self._optional_fields(options)}

    def annotate(self, texts: Sequence[str], options: PredictionOptions) -> Annotations:
        score_N, amount_read = self.predictions(texts, options)
        columns = {"predicted_score": score_N.tolist()}
        if options.novelty:
            novelty_N, tokens_N = self.novelties(texts, options)
            columns["novelty"], amount_read = novelty_N.tolist(), amount_read.plus(tokens_N)
        if options.explain:
            columns["explanation"] = [
                self._explanation(text, read, np.array([self.scale.spread]), options, signed=True)
                for text, read in zip(texts, amount_read.characters_N, strict=True)
            ]
        return Annotations(columns, amount_read.tokens, amount_read.skipped_network)
