"""The loss of a conditional random field (CRF) whose transitions are not learnt, only legal or illegal.

Cross-entropy asks each token to know its tag alone. This asks only that the right sequence beat the others
that `viterbi` could return, so one sure piece of a name can answer for the rest.
"""

import numpy as np

from amxsmall.autograd.tensor import Result, op
from amxsmall.kernels.jit import inlined, kernel


@op
def crf_loss(
    logits_TC: np.ndarray, tags_T: np.ndarray, weight_T: np.ndarray, tied_T: np.ndarray, begins_T: np.ndarray
) -> Result:
    """Minus the log chance of the right sequences, as a mean over the tokens, each weighted in its gradient.

    A sequence starts at each of `begins_T`, with any tag, since a chunk may start inside a span.
    """
    rows_T, share_T = np.arange(len(tags_T)), weight_T / max(len(tags_T), 1)
    marginals_TC, log_gain_T = forward_backward(logits_TC.astype(np.float64), tied_T, begins_T)

    def backward(dloss: np.ndarray) -> tuple[np.ndarray]:
        error_TC = marginals_TC.copy()
        error_TC[rows_T, tags_T] -= 1
        return ((error_TC * (dloss * share_T[:, None])).astype(logits_TC.dtype),)

    return np.sum(share_T * (log_gain_T - logits_TC[rows_T, tags_T])).astype(logits_TC.dtype), backward


@kernel
def forward_backward(
    scores_TC: np.ndarray, tied_T: np.ndarray, begins_T: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each tag's chance over all legal sequences, and what each token adds to the log of their total.

    Both passes are in logs. Each forward row is normalised, so "after any tag" adds 0.
    """
    T, C = scores_TC.shape
    forward_TC, backward_TC, log_gain_T = scores_TC.copy(), np.zeros((T, C)), np.empty(T)
    for t in range(T):
        if t > 0 and not begins_T[t]:
            before_C = forward_TC[t - 1]
            for inside in range(2, C, 2):
                forward_TC[t, inside] += np.logaddexp(before_C[inside - 1], before_C[inside])
            if tied_T[t]:
                forward_TC[t, 0] += before_C[0]
                forward_TC[t, 1::2] = -np.inf
        log_gain_T[t] = _log_sum(forward_TC[t])
        for tag in range(C):
            forward_TC[t, tag] -= log_gain_T[t]
    for t in range(T - 1, 0, -1):
        if not begins_T[t]:
            rest_C = scores_TC[t] + backward_TC[t] - log_gain_T[t]
            leaving = -np.inf if tied_T[t] else np.logaddexp(rest_C[0], _log_sum(rest_C[1::2]))
            backward_TC[t - 1, 0] = rest_C[0] if tied_T[t] else leaving
            for inside in range(2, C, 2):
                backward_TC[t - 1, inside - 1 : inside + 1] = np.logaddexp(leaving, rest_C[inside])
    return np.exp(forward_TC + backward_TC), log_gain_T


@inlined
def _log_sum(logs_C: np.ndarray) -> float:
    total = -np.inf
    for value in logs_C:
        total = np.logaddexp(total, value)
    return total
