"""Negative sampling: the proposal distribution of a sampled softmax, and its log-q correction."""

import numpy as np

POWER = 0.75
MOST_EVEN = 0.5  # The largest share of the draws that the floor may take.


class Proposal:
    """Rows in proportion to count^0.75, above a floor.

    A row that is never drawn is never pushed down, and so wins whenever the model is unsure. The floor,
    `least_draws`, is how often each row can expect to be drawn in the whole run.
    """

    def __init__(self, counts_V: np.ndarray, draws: int, steps: int, least_draws: float) -> None:
        V, weight_V = len(counts_V), counts_V.astype(float) ** POWER
        even = min(least_draws * V / (draws * steps), MOST_EVEN)
        self.expected_V = draws * (even / V + (1 - even) * weight_V / weight_V.sum())  # In one step.
        self.least_draws = float(steps * self.expected_V.min())
        self._edges_V, self._draws = np.cumsum(self.expected_V)[:-1], draws

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Sorted, distinct rows, and the log-q correction to add to the logit of each.

        This is systematic sampling. The rows lie along a line, each as long as its expected draws, and
        points one apart fall on it at a random offset. It is unbiased, and never misses a frequent word.
        """
        points = np.arange(self._draws) + rng.random()
        rows_K, times_K = np.unique(np.searchsorted(self._edges_V, points, "right"), return_counts=True)
        # Without this the model would learn each word's probability divided by its sampling rate.
        return rows_K, np.log(times_K / self.expected_V[rows_K])
