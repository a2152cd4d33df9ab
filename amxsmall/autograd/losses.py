"""Losses, fused with the function that makes their probabilities. Each is a mean over N rows."""

import numpy as np
from scipy.special import expit

from amxsmall.autograd.tensor import Result, op
from amxsmall.kernels.backend import for_array


@op
def cross_entropy(
    logits_NC: np.ndarray, target_N: np.ndarray, weight_N: np.ndarray | None = None, *, smoothing: float = 0.0
) -> Result:
    """`smoothing` is the share of each target that is spread evenly over all classes."""
    (N, C), rows_N = logits_NC.shape, np.arange(len(logits_NC))
    share_N = (np.ones(N) if weight_N is None else weight_N).astype(logits_NC.dtype) / N
    p_NC, log_total_N = for_array(logits_NC).softmax(logits_NC)
    wanted_N = (1 - smoothing) * logits_NC[rows_N, target_N] + smoothing * logits_NC.mean(axis=1)

    def backward(dloss: np.ndarray) -> tuple[np.ndarray]:
        error_NC = p_NC - smoothing / C
        error_NC[rows_N, target_N] -= 1 - smoothing
        return (error_NC * (dloss * share_N[:, None]),)

    return np.sum(share_N * (log_total_N - wanted_N)), backward


@op
def binary_cross_entropy(logits_NC: np.ndarray, targets_NC: np.ndarray) -> Result:
    """Each class is a yes or a no of its own."""
    N = len(logits_NC)
    loss = np.sum(np.logaddexp(0, logits_NC) - targets_NC * logits_NC) / N
    return loss, lambda dloss: ((expit(logits_NC) - targets_NC) * (dloss / N),)


@op
def cosine_distance(x_ND: np.ndarray, target_ND: np.ndarray) -> Result:
    """One minus the cosine between each row and its target."""

    def dots(a_ND: np.ndarray, b_ND: np.ndarray) -> np.ndarray:
        return np.einsum("nd,nd->n", a_ND, b_ND)[:, None]

    square_N1 = dots(x_ND, x_ND) + 1e-12
    inverse_N1 = 1 / np.sqrt(square_N1 * (dots(target_ND, target_ND) + 1e-12))
    cosine_N1 = dots(x_ND, target_ND) * inverse_N1

    def backward(dloss: np.ndarray) -> tuple[np.ndarray]:
        share = dloss / len(x_ND)
        return (x_ND * (share * cosine_N1 / square_N1) - target_ND * (share * inverse_N1),)

    return 1 - cosine_N1.mean(), backward
