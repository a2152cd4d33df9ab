"""Pooling, and token shift: mixing in each token's neighbours. Document i is bounds[i]:bounds[i + 1]."""

import numpy as np

from amxsmall.kernels.jit import kernel
from amxsmall.kernels.reductions import row


@kernel
def longest_document(bounds: np.ndarray, tokens: int) -> int:
    """Its length, or -1 unless the bounds rise from 0 to `tokens`."""
    longest = 0
    for document in range(len(bounds) - 1):
        if bounds[document + 1] < bounds[document]:
            return -1
        longest = max(longest, int(bounds[document + 1] - bounds[document]))
    return longest if len(bounds) and bounds[0] == 0 and bounds[-1] == tokens else -1


def sum_by_slot_reference(x_TD: np.ndarray, slot_T: np.ndarray, slots: int) -> np.ndarray:
    """Add up the tokens sent to each slot. Returns (S, D)."""
    out_SD = np.zeros((slots, x_TD.shape[1]), x_TD.dtype)
    np.add.at(out_SD, slot_T, x_TD)
    return out_SD


@kernel
def sum_by_slot(x_TD: np.ndarray, slot_T: np.ndarray, slots: int) -> np.ndarray:
    """The caller has checked 0 <= slot_T < slots."""
    T, D = x_TD.shape
    out_SD = np.zeros((slots, D), np.float32)
    for t in range(T):
        out = row(out_SD, slot_T[t])
        for d in range(D):
            out[d] += x_TD[t, d]
    return out_SD


def _neighbours(x_TD: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    before_TD, after_TD = np.roll(x_TD, 1, axis=0), np.roll(x_TD, -1, axis=0)
    before_TD[np.isin(np.arange(len(x_TD)), bounds)] = 0
    after_TD[np.isin(np.arange(len(x_TD)) + 1, bounds)] = 0
    return before_TD, after_TD


def mix_neighbours_reference(
    x_TD: np.ndarray, before_D: np.ndarray, after_D: np.ndarray, bounds: np.ndarray
) -> np.ndarray:
    """Add to each token a share, by channel, of the tokens before and after it in its document."""
    before_TD, after_TD = _neighbours(x_TD, bounds)
    return x_TD + before_D * before_TD + after_D * after_TD


@kernel
def mix_neighbours(
    x_TD: np.ndarray, before_D: np.ndarray, after_D: np.ndarray, bounds: np.ndarray
) -> np.ndarray:
    y_TD = np.empty_like(x_TD)
    for document in range(len(bounds) - 1):
        first, last = bounds[document], bounds[document + 1] - 1
        for t in range(first, last + 1):
            x, before, after = row(x_TD, t), row(x_TD, max(t - 1, first)), row(x_TD, min(t + 1, last))
            y, has_before, has_after = row(y_TD, t), np.float32(t > first), np.float32(t < last)
            for d in range(x_TD.shape[1]):
                y[d] = x[d] + before_D[d] * has_before * before[d] + after_D[d] * has_after * after[d]
    return y_TD


def lagged_products_reference(a_TD: np.ndarray, b_TD: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The sum of a[t] * b[t - 1] within documents: the gradient of a neighbour's share. Returns (D,)."""
    return np.sum(a_TD * _neighbours(b_TD, bounds)[0], axis=0)


@kernel
def lagged_products(a_TD: np.ndarray, b_TD: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    out_D = np.zeros(a_TD.shape[1], np.float32)
    for document in range(len(bounds) - 1):
        for t in range(bounds[document] + 1, bounds[document + 1]):
            a, b = row(a_TD, t), row(b_TD, t - 1)
            for d in range(len(out_D)):
                out_D[d] += a[d] * b[d]
    return out_D
