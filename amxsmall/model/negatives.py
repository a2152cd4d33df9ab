"""Drawing the negatives of a sampled softmax."""

import numpy as np

POWER = 0.75
MOST_EVEN = 0.5  # The largest share of the draws that the floor may take.


class Proposal:
    """Rows in proportion to count^0.75, above a floor.

    A row that is never drawn is never pushed down, and ends as the answer whenever the model has no
    other. So the floor is stated in what matters, the draws that a row can expect in the whole run.
    """

    def __init__(self, counts_V: np.ndarray, draws: int, steps: int, least_draws: float) -> None:
        V, weight_V = len(counts_V), counts_V.astype(float) ** POWER
        even = min(least_draws * V / (draws * steps), MOST_EVEN)
        self.expected_V = draws * (even / V + (1 - even) * weight_V / weight_V.sum())  # In one step.
        self.least_draws = float(steps * self.expected_V.min())
        self._edges_V, self._draws = np.cumsum(self.expected_V)[:-1], draws

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Sorted, distinct rows, and the log-q correction to add to the logit of each.

        The rows lie along a line, each as long as its expected draws, and a comb of even teeth falls
        on it at random. That is as fair as separate draws, and never misses a frequent word.
        """
        teeth = np.arange(self._draws) + rng.random()
        rows_K, times_K = np.unique(np.searchsorted(self._edges_V, teeth, "right"), return_counts=True)
        # Without this the model would learn each word's probability divided by its sampling rate.
        return rows_K, np.log(times_K / self.expected_V[rows_K])
