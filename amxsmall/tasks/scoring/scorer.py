"""Training a scorer, and calling it from Python."""

from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from amxsmall.autograd import Tensor
from amxsmall.errors import DataError
from amxsmall.model.chunks import ChunkBatch, Chunks
from amxsmall.model.folder import Location, Stored
from amxsmall.model.network import Network
from amxsmall.model.weights import new_head
from amxsmall.tasks.lexical.early_exit import network_scores, never_sure, score_prefixes
from amxsmall.tasks.lexical.training import WordTraining
from amxsmall.tasks.scoring.predictor import ScorePredictor
from amxsmall.tasks.scoring.scores import pearson
from amxsmall.tasks.scoring.stacking import Scale, ScoreStacking
from amxsmall.tasks.scoring.update import ScoreUpdate
from amxsmall.tasks.shared.annotation import Effort
from amxsmall.tasks.shared.arguments import as_answers, as_texts, check_varied
from amxsmall.tasks.shared.estimator import FineTuned
from amxsmall.tasks.shared.fine_tuning import Hyperparameters
from amxsmall.tasks.shared.objective import Labelled, Objective, Setup
from amxsmall.tasks.shared.predictor import HEAD, example_means
from amxsmall.tasks.shared.starting import choose_start
from amxsmall.tasks.suspects import score_suspects

# One word can decide a score, so few are hidden.
PRETRAINED = Hyperparameters(
    rate=2e-3, embedding_rate=5, token_dropout=0.03, channel_dropout=0.1, budget=3000, int8=True
)
NEW = replace(PRETRAINED, embedding_rate=10, token_dropout=0.1, channel_dropout=0.15, budget=3600)
LARGEST = 1e100  # Squares of scores must be finite.


@dataclass(kw_only=True, eq=False, repr=False)
class Scorer(FineTuned[ScorePredictor]):
    """Gives each text a number, on the scale of those that it was trained on. See docs/python.md.

    X holds texts, and y a number for each.
    """

    task = "scoring"
    _predictor_type = ScorePredictor
    _estimator_type = "regressor"  # What scikit-learn read before it had tags.

    cascade: bool = True
    effort: Effort = "default"
    update: bool | None = None  # Whether `start` is a model to update. None lets the rows decide.

    def predict(self, X: Any) -> np.ndarray:
        """Unless `effort` is low the network reads every text: only a run that filters can skip some."""
        return self._fitted().predictions(as_texts(X), self._options()).score_N

    def novelty(self, X: Any) -> np.ndarray:
        """How unlike the training rows each text is, from 0 to 1. Of texts like them, 5% are above 0.95."""
        return self._fitted().novelties(as_texts(X), self._options())[0]

    def explain(self, X: Any) -> list[list[dict[str, Any]]]:
        """For each text, the words that moved its score most: `start`, `end`, `text` and `weight`."""
        return (
            self._fitted()
            .annotate(as_texts(X), replace(self._options(), explain=True))
            .columns["explanation"]
        )

    def suspects(self, X: Any, y: Any) -> list[dict[str, Any]]:
        """The rows whose scores are probably wrong, the most suspect first. It needs no `fit`."""
        self._check_settings()
        texts, scores = self._objective(X, y).rows
        return [
            {
                "row": row,
                "text": texts[row],
                "score": scores[row],
                "suggested_score": score,
                "suspicion": suspicion,
            }
            for row, score, suspicion in score_suspects(texts, scores, self.start, int(self.seed))
        ]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R squared, as for scikit-learn's regressors. It is NaN if y does not vary."""
        r2 = self.evaluate(X, y, sample_weight)["r2"]
        return np.nan if r2 is None else r2

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

    def _objective(self, X: Any, y: Any, update: ScoreUpdate | None = None) -> "ScoreObjective":
        return ScoreObjective(X, y, update)

    def _update(self, earlier: ScorePredictor, name: str, X: Any, y: Any) -> ScoreUpdate:
        return ScoreUpdate(earlier, name, _labelled(X, y).answers)

    def _labelled(self, X: Any, y: Any) -> Labelled:
        return _labelled(X, y)


class ScoreObjective(Objective[ScorePredictor]):
    """Squared error, in standard units, so that the same rates suit scores of any scale."""

    has_first_tier = True

    def __init__(self, X: Any, y: Any, update: ScoreUpdate | None = None) -> None:
        self.rows = texts, scores = _labelled(X, y)
        if update:
            self._scale, self._stacking = update.earlier.scale, update.earlier.stacking
        elif min(scores) == max(scores) or not np.std(scores):
            raise DataError(f"Every row has the score {scores[0]:g}, so there is nothing to learn.")
        else:
            check_varied(texts)
            self._scale, self._stacking = (
                Scale(float(np.mean(scores)), float(np.std(scores))),
                ScoreStacking(),
            )
        self._targets_N1 = self._scale.standard(scores).astype(np.float32)[:, None]
        if update:
            self.update, update.targets_NC = update, csr_array(self._targets_N1)
        self._word_training: WordTraining | None = None

    def checked_validation(self, X: Any, y: Any) -> Labelled:
        rows = _labelled(X, y)
        if len(set(rows.answers)) < 2:
            raise DataError("Every validation row has the same score, so there is nothing to judge by.")
        return rows

    def set_up(self, start: Location | None, preset: str | None, seed: int) -> Setup:
        body = choose_start(start, preset, self.rows.inputs, seed)
        rng = np.random.default_rng(seed)
        body.weights.update(self.update.head() if self.update else new_head(HEAD, body.config.width, 1, rng))
        self._tokenizer = body.tokenizer
        self._check_chunks = Chunks(body.tokenizer.encode(self.validation.inputs), body.tokenizer.start_id)
        self._check_N = self._scale.standard(self.validation.answers)
        hyperparameters = PRETRAINED if body.pretrained else NEW
        return Setup(body, body.chunks(self.rows.inputs), self._loss, hyperparameters)

    def can_validate(self) -> bool:
        return len(set(self.validation.answers)) > 1

    def validate(self, network: Network) -> tuple[float, int]:
        """A correlation, since calibration will mend the scale and the offset."""
        correlation = pearson(network_scores(network, self._check_chunks)[:, 0].astype(float), self._check_N)
        return max(0.0, correlation or 0.0), len(self._check_N)

    def fit_first_tier(self, wanted_N: np.ndarray, seed: int) -> None:
        self._word_training = self._word_training or WordTraining(
            self.rows.inputs,
            self._targets_N1,
            seed=seed,
            weight_N=self.weight_N,
            regression=True,
            start=self.update and self.update.first_tier_start(),
            seconds=self.first_tier_seconds,
        )
        self._words = self._word_training.learn(wanted_N)

    def calibrate(self, network: Network) -> None:
        texts, network_N = self.validation.inputs, np.empty(len(self._check_N))
        prefixes = list(score_prefixes(network, self._tokenizer, texts, np.arange(len(texts)), never_sure))
        for prefix in prefixes:
            network_N[prefix.row_B] = prefix.scores_BC[:, 0]
        self._stacking = ScoreStacking.fit(
            network_N, self._words.scores(texts)[:, 0].astype(float), self._check_N, prefixes
        )

    def predictor(self, network: Stored) -> ScorePredictor:
        return ScorePredictor.of(network, self._scale, self._stacking, self._words)

    def _loss(
        self,
        network: Network,
        states_TD: Tensor,
        chunked: ChunkBatch,
        text_B: np.ndarray,
        example_K: np.ndarray,
    ) -> Tensor:
        error_B1 = network.head(example_means(states_TD, chunked, example_K), HEAD) - self._targets_N1[text_B]
        return (error_B1 * error_B1).mean()


def is_score(value: Any) -> bool:
    is_number = isinstance(value, Real | Decimal | np.bool_)
    return is_number and bool(value == value and abs(value) < LARGEST)


def _labelled(X: Any, y: Any) -> Labelled:
    texts = as_texts(X)
    scores = as_answers(y, "scores", texts)
    for row, score in enumerate(scores):
        if not is_score(score):
            raise DataError(
                f"scores[{row}] is {score!r:.40}, not a finite number. Drop the row, or score it."
            )
    return Labelled(texts, list(map(float, scores)))
