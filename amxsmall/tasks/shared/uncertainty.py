"""Standard errors and confidence intervals. Intervals are at 95%, and take rows as independent."""

import math

import numpy as np
from scipy.special import betaincinv, stdtrit

Interval = list[float] | None  # The low end and the high. None if the rows cannot give one.

SPEARMAN_VARIANCE = 1.06  # Beside that of Pearson's r (Fieller, Hartley and Pearson, 1957).


def standard_error(sums_N: np.ndarray, counts_N: np.ndarray) -> float | None:
    """Of sum(sums) / sum(counts), over N documents: they are independent, and their tokens are not."""
    N = np.count_nonzero(counts_N)
    if N < 2:
        return None
    residuals_N = sums_N - counts_N * sums_N.sum() / counts_N.sum()
    return float(np.sqrt(N / (N - 1) * np.sum(residuals_N**2)) / counts_N.sum())


def clopper_pearson(right: float, n: float) -> tuple[float, float]:
    """The exact binomial interval: it covers the true share at least 95% of the time, even near 0."""
    low = betaincinv(right, n - right + 1, 0.025) if right else 0
    high = betaincinv(right + 1, n - right, 0.975) if right < n else 1
    return float(low), float(high)


def margin_of_error(score: float, count: int) -> float:
    """How far chance alone may move a score over `count` things: half of Agresti and Coull's interval."""
    share = (score * count + 2) / (count + 4)
    return 2 * math.sqrt(share * (1 - share) / (count + 4))


def effective_count(weight_N: np.ndarray, counts_N: np.ndarray | float = 1.0) -> float:
    """Kish's effective sample size."""
    return float(np.sum(weight_N * counts_N) ** 2 / np.sum(weight_N**2 * counts_N))


def share_interval(share: float, influence_N: np.ndarray, things: float) -> Interval:
    """For a score from 0 to 1, where `influence_N` is each row's part in its error.

    It is `clopper_pearson` at the effective sample size (Korn and Graubard, 1998), which is at most the
    number of things. A bootstrap would call a perfect score on two rows certain.
    """
    share, variance = min(share, 1), np.sum(influence_N**2)
    size = min(things, share * (1 - share) / variance) if variance and 1e-9 < share < 1 - 1e-9 else things
    return list(clopper_pearson(share * size, size))


def ratio_interval(right_N: np.ndarray, weight_N: np.ndarray, counts_N: np.ndarray | float = 1.0) -> Interval:
    """For the share that is right, where each row has `counts_N` things, such as spans."""
    if not (total := np.sum(weight_N * counts_N)):
        return None
    share = float(np.sum(weight_N * right_N) / total)
    influence_N = weight_N * (right_N - share * counts_N) / total
    return share_interval(share, influence_N, effective_count(weight_N, counts_N))


def size_interval(sizes_N: np.ndarray, weight_N: np.ndarray) -> Interval:
    """Student's, for the mean of numbers that are never negative."""
    if (rows := effective_count(weight_N)) < 2:
        return None
    mean = float(np.average(sizes_N, weights=weight_N))
    variance = np.sum((weight_N * (sizes_N - mean)) ** 2) / weight_N.sum() ** 2 * rows / (rows - 1)
    margin = float(stdtrit(rows - 1, 0.975) * math.sqrt(variance))
    return [max(mean - margin, 0.0), mean + margin]


def correlation_interval(r: float | None, weight_N: np.ndarray, variance: float = 1.0) -> Interval:
    """By Fisher's transformation. Up to three rows can show any correlation."""
    if r is None:
        return None
    if (rows := effective_count(weight_N)) <= 3:
        return [-1.0, 1.0]
    # Few rows are often in just the right order, so a perfect r counts as one that nearly is.
    z, margin = (
        math.atanh(r if abs(r) < 1 - 1e-9 else r * (1 - rows**-2)),
        1.96 * (variance / (rows - 3)) ** 0.5,
    )
    return [min(math.tanh(z - margin), r), max(math.tanh(z + margin), r)]
