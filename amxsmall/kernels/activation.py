"""The MLP's activation (ReGLU), dropout, and the softmax over a row."""

import numpy as np

from amxsmall.kernels.exponential import exp
from amxsmall.kernels.jit import kernel
from amxsmall.kernels.reductions import largest, row, row_sum
from amxsmall.kernels.simd import ahead


def reglu_reference(both_TG: np.ndarray) -> np.ndarray:
    """ReGLU: relu(left half) * right half. A squared ReLU has longer tails, which int8 rounds badly."""
    gate_TF, value_TF = np.split(both_TG, 2, axis=1)
    return np.maximum(gate_TF, 0) * value_TF


@kernel
def reglu(both_TG: np.ndarray) -> np.ndarray:
    T, F = len(both_TG), both_TG.shape[1] // 2
    y_TF = np.empty((T, F), np.float32)
    for t in range(T):
        gates, values = row(both_TG, t), ahead(row(both_TG, t), F)
        for f in range(F):
            y_TF[t, f] = max(gates[f], np.float32(0)) * values[f]
    return y_TF


def reglu_backward_reference(dy_TF: np.ndarray, both_TG: np.ndarray) -> np.ndarray:
    gate_TF, value_TF = np.split(both_TG, 2, axis=1)
    return np.hstack([dy_TF * value_TF * (gate_TF > 0), dy_TF * np.maximum(gate_TF, 0)])


@kernel
def reglu_backward(dy_TF: np.ndarray, both_TG: np.ndarray) -> np.ndarray:
    T, F = dy_TF.shape
    dboth_TG = np.empty_like(both_TG)
    for t in range(T):
        gates, values = row(both_TG, t), ahead(row(both_TG, t), F)
        dgates, dvalues = row(dboth_TG, t), ahead(row(dboth_TG, t), F)
        for f in range(F):
            passed = dy_TF[t, f] * np.float32(gates[f] > 0)
            dgates[f] = passed * values[f]
            dvalues[f] = passed * gates[f]
    return dboth_TG


def dropout_reference(x_N: np.ndarray, draw_N: np.ndarray, dropped: int) -> np.ndarray:
    """Zero the values whose random byte is under `dropped`, and scale up the rest to keep the mean."""
    return x_N * (draw_N >= dropped) * (256 / (256 - dropped))


@kernel
def dropout(x_N: np.ndarray, draw_N: np.ndarray, dropped: int) -> np.ndarray:
    y_N, gain, least = np.empty_like(x_N), np.float32(256 / (256 - dropped)), np.uint8(dropped)
    for n in range(len(x_N)):
        y_N[n] = x_N[n] * (gain if draw_N[n] >= least else np.float32(0))
    return y_N


def softmax_reference(logits_TC: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities, and the log of the sum of exponentials that each row was divided by."""
    peak_T = logits_TC.max(axis=1)
    weights_TC = np.exp(logits_TC - peak_T[:, None])
    total_T = weights_TC.sum(axis=1)
    return weights_TC / total_T[:, None], peak_T + np.log(total_T)


@kernel
def softmax(logits_TC: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    T, C = logits_TC.shape
    p_TC, log_total_T = np.empty_like(logits_TC), np.empty(T, np.float32)
    for t in range(T):
        peak = largest(row(logits_TC, t), C, False)
        for c in range(C):
            p_TC[t, c] = exp(logits_TC[t, c] - peak)
        total = row_sum(row(p_TC, t), C)
        for c in range(C):
            p_TC[t, c] /= total
        log_total_T[t] = peak + np.log(total)
    return p_TC, log_total_T
