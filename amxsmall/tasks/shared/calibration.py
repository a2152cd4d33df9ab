"""Calibration by temperature or Platt scaling: from scores to probabilities that mean what they say."""

from collections.abc import Sequence

import numpy as np

PRIOR_ROWS = 2.0  # An L2 penalty towards the usual weights, which keeps them finite if no row is wrong.
LEAST_SHARE = 0.02  # Of its usual weight. Below zero, a score would count backwards.


def fit_weights(
    scores: Sequence[np.ndarray],
    targets_NC: np.ndarray,
    usual: Sequence[float],
    *,
    independent: bool,
    count_C: np.ndarray | float = 1.0,
) -> list[float]:
    """A weight for each (N, C) array of scores, then a bias, that make the targets likeliest.

    The classes share a softmax, or if `independent`, each has a sigmoid. A column may stand for `count_C`
    classes that score alike and are not targets.
    """
    from scipy.optimize import minimize  # Slow to import, and workers never need it.
    from scipy.special import expit, logsumexp

    scores_KNC = np.array([*scores, np.ones(targets_NC.shape)], np.float64)
    usual_K, spread_K = np.array([*usual, 0]), np.array([*usual, 2])
    labelled_N1 = targets_NC.any(axis=1, keepdims=True)

    def loss(weights_K: np.ndarray) -> tuple[float, np.ndarray]:
        logits_NC = np.einsum("k,knc->nc", weights_K, scores_KNC)
        if independent:
            log_totals, p_NC = count_C * np.logaddexp(0, logits_NC), count_C * expit(logits_NC)
        else:
            log_totals = logsumexp(logits_NC + np.log(count_C), axis=1, keepdims=True)
            log_totals, p_NC = (
                log_totals * labelled_N1,
                count_C * np.exp(logits_NC - log_totals) * labelled_N1,
            )
        drift_K = (weights_K - usual_K) / spread_K
        value = log_totals.sum() - logits_NC[targets_NC].sum() + PRIOR_ROWS * np.sum(drift_K**2)
        slope_K = np.einsum("nc,knc->k", p_NC - targets_NC, scores_KNC) + 2 * PRIOR_ROWS * drift_K / spread_K
        return value, slope_K

    bounds = [*((LEAST_SHARE * weight, None) for weight in usual), (None, None) if independent else (0, 0)]
    return minimize(loss, usual_K, jac=True, bounds=bounds, method="L-BFGS-B").x.tolist()
