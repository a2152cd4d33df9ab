"""Updating a scorer, which keeps its scale."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from amxsmall.tasks.lexical.updating import USUAL_ROWS, CascadeUpdate
from amxsmall.tasks.scoring.predictor import ScorePredictor
from amxsmall.tasks.shared.annotation import PredictionOptions
from amxsmall.tasks.shared.metrics import Scores

# In standard deviations of the earlier scores.
FARTHEST_MEDIAN, LEAST_AMPLE_SPREAD = 5, 0.5


class ScoreUpdate(CascadeUpdate[ScorePredictor]):
    main_score, is_regression = "mae", True
    most_error = 1.0
    column_C = np.zeros(1, int)

    def __init__(self, earlier: ScorePredictor, name: str, scores: Sequence[float]) -> None:
        super().__init__(earlier, name)
        self._standard_N = earlier.scale.standard(scores)

    def mismatch(self) -> str | None:
        scale = self.earlier.scale
        if np.median(np.abs(self._standard_N)) > FARTHEST_MEDIAN:
            return f"most of the scores are far off its scale, which is {scale.mean:.4g} ± {scale.spread:.4g}"
        return None

    def is_ample(self) -> bool:
        return super().is_ample() and self._standard_N.std() > LEAST_AMPLE_SPREAD

    def error(self, scores: Scores) -> float:
        return scores["mae"] / self.earlier.scale.spread

    def is_learnt(self, error: float, before: float) -> bool:
        """Scores are noisy, so to meet them exactly would be to learn the noise."""
        return error <= 0.7 * before

    def forgetting(self, model: ScorePredictor) -> dict[Any, float]:
        """The squared change, as a share of the scores' variance: about what R squared loses."""
        was_M, is_M = (
            x.predictions(self._checked, PredictionOptions()).score_N for x in (self.earlier, model)
        )
        return {None: float(np.mean((is_M - was_M) ** 2)) / model.scale.spread**2}

    def _emphasis(self) -> float:
        balance = 1 - 2 * abs(self._standard_N.mean())
        return float(np.clip(balance, min(USUAL_ROWS / len(self._standard_N), 1), 1))

    def _columns_at_stake(self) -> np.ndarray:
        return self.column_C

    def _leanings(self, scores_BC: np.ndarray) -> np.ndarray:
        """Low, middling and high scores stand for labels."""
        return scores_BC * np.array([-0.5, 0, 0.5], np.float32)

    def _first_tier_anchors(self, texts: Sequence[str]) -> csr_array:
        return csr_array(self.earlier.first_tier.scores(texts))

    def _loss(self, outputs_RK: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return outputs_RK**2 / 2, outputs_RK
