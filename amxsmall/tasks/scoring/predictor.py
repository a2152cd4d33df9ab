"""A trained scorer. Given the cutoffs of a filter, its network reads only the rows that are near one."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple, Self

import numpy as np

from amxsmall.model.chunks import Chunks
from amxsmall.model.folder import Stored
from amxsmall.model.network import Network
from amxsmall.tasks.classification.ngram_model import NgramModel
from amxsmall.tasks.scoring.scores import regression_scores
from amxsmall.tasks.scoring.stacking import Scale, Stacking
from amxsmall.tasks.shared.annotation import Annotations, FieldKind, PredictionOptions
from amxsmall.tasks.shared.details import read_detail
from amxsmall.tasks.shared.metrics import Scores
from amxsmall.tasks.shared.predictor import HEAD, Predictor, blocks, mean_states

_NGRAMS = "ngrams."


class Predictions(NamedTuple):
    score_N: np.ndarray
    skipped_network: int  # Rows that the n-grams answered alone.
    tokens: int  # Through the network.


class ScorePredictor(Predictor):
    takes = ("precision", "cascade", "cutoffs")

    @classmethod
    def of(cls, network: Stored, scale: Scale, stacking: Stacking, ngrams: NgramModel) -> Self:
        extras = {_NGRAMS + name: array for name, array in ngrams.arrays().items()}
        details = {"scale": asdict(scale), "stacking": asdict(stacking)}
        return cls(replace(network, extras=extras, details=details))

    def _unpack(self, stored: Stored) -> None:
        self._scale = Scale(**stored.details["scale"])
        self._stacking = read_detail(stored, "stacking", Stacking)
        arrays = {name.removeprefix(_NGRAMS): array for name, array in stored.extras.items()}
        self._ngrams = NgramModel.from_arrays(arrays)
        if np.size(arrays["bias"]) != 1:
            raise ValueError("the n-grams give more than one score")
        self._check_head(1)

    def predictions(self, texts: Sequence[str], options: PredictionOptions) -> Predictions:
        network, tokenizer, stacking = self.network(options.precision), self.stored.tokenizer, self._stacking
        cutoffs_K = self._scale.standard(options.cutoffs if options.cascade else ())
        ngrams_N = self._ngrams.scores(texts)[:, 0].astype(float)
        standard_N = stacking.alone(ngrams_N)
        near, tokens = np.flatnonzero(~stacking.skips(standard_N, cutoffs_K)), 0
        near_texts = [texts[row] for row in near.tolist()]
        for block in blocks(map(len, near_texts)):
            chunks, rows = Chunks(tokenizer.encode(near_texts[block]), tokenizer.start_id), near[block]
            standard_N[rows] = stacking.together(network_scores(network, chunks), ngrams_N[rows])
            tokens += len(chunks.tokens.ids)
        return Predictions(self._scale.original(standard_N), len(texts) - len(near), tokens)

    def evaluate(self, texts: Sequence[str], true: Sequence[float], options: PredictionOptions) -> Scores:
        return regression_scores(texts, np.array(true), self.predictions(texts, options).score_N)

    def figures(self) -> dict[str, Any]:
        margin = self._stacking.margin
        return {
            "score_mean": float(f"{self._scale.mean:.4g}"),
            "score_spread": float(f"{self._scale.spread:.4g}"),
            "cascade_margin": None if margin is None else float(f"{margin * self._scale.spread:.4g}"),
        }

    def output_fields(self, options: PredictionOptions) -> dict[str, FieldKind]:
        return {"predicted_score": "score"}

    def annotate(self, texts: Sequence[str], options: PredictionOptions) -> Annotations:
        score_N, skipped, tokens = self.predictions(texts, options)
        return Annotations({"predicted_score": score_N.tolist()}, tokens, skipped)


def network_scores(network: Network, chunks: Chunks) -> np.ndarray:
    """The head's output for the mean state of each text, in standard units."""
    return network.head(mean_states(network, chunks), HEAD).data[:, 0].astype(float)
