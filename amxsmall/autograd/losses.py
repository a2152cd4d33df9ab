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
    if np.any(np.asarray(target_N) < 0):
        raise ValueError("targets count from 0. To leave a row out, give it a weight of 0.")
    share_N = (np.ones(N) if weight_N is None else weight_N).astype(logits_NC.dtype) / N
    p_NC, log_total_N = for_array(logits_NC).softmax(logits_NC)
    wanted_N = (1 - smoothing) * logits_NC[rows_N, target_N]
    if smoothing:  # Otherwise a class masked with -inf would give 0 x inf.
        wanted_N += smoothing * logits_NC.mean(axis=1)

    def backward(dloss: np.ndarray) -> tuple[np.ndarray]:
        error_NC = p_NC - smoothing / C
        error_NC[rows_N, target_N] -= 1 - smoothing
        return (error_NC * (dloss * share_N[:, None]),)

    return np.sum(share_N * (log_total_N - wanted_N)), backward


@op
def soft_cross_entropy(logits_NC: np.ndarray, targets_NC: np.ndarray, weight_N: np.ndarray) -> Result:
    """Each row's target is a distribution over the classes, such as a teacher's."""
    targets_NC = np.asarray(targets_NC, logits_NC.dtype)
    share_N = weight_N.astype(logits_NC.dtype) / len(logits_NC)
    p_NC, log_total_N = for_array(logits_NC).softmax(logits_NC)
    loss = np.sum(share_N * (log_total_N - np.sum(targets_NC * logits_NC, axis=1)))
    return loss, lambda dloss: ((p_NC - targets_NC) * (dloss * share_N[:, None]),)


@op
def binary_cross_entropy(logits_NC: np.ndarray, targets_NC: np.ndarray) -> Result:
    """Each class is a yes or a no of its own."""
    N, targets_NC = max(len(logits_NC), 1), np.asarray(targets_NC, logits_NC.dtype)
    loss = np.sum(np.logaddexp(0, logits_NC) - targets_NC * logits_NC) / N
    return loss, lambda dloss: ((expit(logits_NC) - targets_NC) * (dloss / N),)


@op
def cosine_distance(x_ND: np.ndarray, target_ND: np.ndarray) -> Result:
    """One minus the cosine between each row and its target."""
    if x_ND.shape != target_ND.shape:
        raise ValueError(f"rows of shape {x_ND.shape} need targets of that shape, not {target_ND.shape}")
    backend, target_ND = for_array(x_ND), np.ascontiguousarray(target_ND, x_ND.dtype)

    def backward(dloss: np.ndarray) -> tuple[np.ndarray]:
        return (backend.cosines_backward(-float(dloss) / max(len(x_ND), 1), x_ND, target_ND),)

    return np.sum(1 - backend.cosines(x_ND, target_ND)) / max(len(x_ND), 1), backward
