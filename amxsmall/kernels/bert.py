"""LayerNorm and GELU, which BERT-style teachers need and our own network does not."""

import numpy as np
from scipy.special import erf

from amxsmall.kernels.exponential import exp
from amxsmall.kernels.jit import kernel
from amxsmall.kernels.reductions import dot, row, row_sum

# Abramowitz and Stegun's formula 7.1.26 for erfc, good to 1.5e-7. The C library's erf does not vectorise.
_P, _A1, _A2, _A3, _A4, _A5 = np.array(
    [0.3275911, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429], np.float32
)
_HALF, _ONE, _ROOT_HALF = np.array([0.5, 1, 0.5**0.5], np.float32)


def standardise_reference(x_TD: np.ndarray, shift_D: np.ndarray, epsilon: float) -> np.ndarray:
    """LayerNorm of x + shift, without the gain and the bias, which can be folded into the next product."""
    x_TD = x_TD + shift_D
    return (x_TD - x_TD.mean(axis=1, keepdims=True)) / np.sqrt(x_TD.var(axis=1, keepdims=True) + epsilon)


@kernel
def standardise(x_TD: np.ndarray, shift_D: np.ndarray, epsilon: float) -> np.ndarray:
    T, D = x_TD.shape
    y_TD = np.empty_like(x_TD)
    for t in range(T):
        for d in range(D):
            y_TD[t, d] = x_TD[t, d] + shift_D[d]
        mean = row_sum(row(y_TD, t), D) / np.float32(D)
        for d in range(D):
            y_TD[t, d] -= mean
        scale = _ONE / np.sqrt(dot(row(y_TD, t), row(y_TD, t), D) / np.float32(D) + np.float32(epsilon))
        for d in range(D):
            y_TD[t, d] *= scale
    return y_TD


def gelu_reference(x_TF: np.ndarray, bias_F: np.ndarray) -> np.ndarray:
    x_TF = x_TF + bias_F
    return x_TF * (1 + erf(x_TF * _ROOT_HALF)) / 2


@kernel
def gelu(x_TF: np.ndarray, bias_F: np.ndarray) -> np.ndarray:
    T, F = x_TF.shape
    y_TF = np.empty_like(x_TF)
    for t in range(T):
        for f in range(F):
            x = x_TF[t, f] + bias_F[f]
            z = abs(x) * _ROOT_HALF
            u = _ONE / (_ONE + _P * z)
            tail = _HALF * u * (_A1 + u * (_A2 + u * (_A3 + u * (_A4 + u * _A5)))) * exp(-z * z)
            y_TF[t, f] = x * (_ONE - tail if x > 0 else tail)
    return y_TF
