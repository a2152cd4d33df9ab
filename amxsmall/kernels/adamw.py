"""One AdamW step, in place, on chosen rows of a matrix, and the squared norm that clipping needs."""

from typing import NamedTuple

import numpy as np

from amxsmall.kernels.jit import kernel
from amxsmall.kernels.reductions import dot, row

EPSILON = 1e-8
# A moment that is never fed would decay into denormals, which many processors handle very slowly.
_NEGLIGIBLE = 1e-30


class AdamStep(NamedTuple):
    rate: float
    beta1: float
    beta2: float
    gradient_scale: float  # Clipping, applied on the way.
    number: int  # From 1, for the correction of the moments' start at zero.


def adamw_reference(
    w_VD: np.ndarray,
    mean_VD: np.ndarray,
    square_VD: np.ndarray,
    rows_R: np.ndarray,
    dw_RD: np.ndarray,
    kept_R: np.ndarray,
    step: AdamStep,
) -> None:
    """`dw_RD` is the gradient of the rows `rows_R`, which all differ. The others stay as they are.

    `kept_R` is the share of each row that weight decay leaves.
    """
    dw_RD = dw_RD * step.gradient_scale
    mean_VD[rows_R] = step.beta1 * mean_VD[rows_R] + (1 - step.beta1) * dw_RD
    square_VD[rows_R] = step.beta2 * square_VD[rows_R] + (1 - step.beta2) * dw_RD**2
    mean_RD = mean_VD[rows_R] / (1 - step.beta1**step.number)
    square_RD = square_VD[rows_R] / (1 - step.beta2**step.number)
    w_VD[rows_R] = kept_R[:, None] * w_VD[rows_R] - step.rate * mean_RD / (np.sqrt(square_RD) + EPSILON)


@kernel
def adamw(
    w_VD: np.ndarray,
    mean_VD: np.ndarray,
    square_VD: np.ndarray,
    rows_R: np.ndarray,
    dw_RD: np.ndarray,
    kept_R: np.ndarray,
    step: AdamStep,
) -> None:
    f32 = np.float32
    beta1, rest1, beta2, rest2 = f32(step.beta1), f32(1 - step.beta1), f32(step.beta2), f32(1 - step.beta2)
    rate = f32(step.rate / (1 - step.beta1**step.number))
    unbias, scale = f32(1 / (1 - step.beta2**step.number)), f32(step.gradient_scale)
    for r in range(len(rows_R)):
        w, means, squares = row(w_VD, rows_R[r]), row(mean_VD, rows_R[r]), row(square_VD, rows_R[r])
        dw, kept = row(dw_RD, r), f32(kept_R[r])
        for d in range(w_VD.shape[1]):
            gradient = dw[d] * scale
            mean = beta1 * means[d] + rest1 * gradient
            square = beta2 * squares[d] + rest2 * gradient * gradient
            means[d] = f32(0) if abs(mean) < f32(_NEGLIGIBLE) else mean
            squares[d] = f32(0) if square < f32(_NEGLIGIBLE) else square
            w[d] = kept * w[d] - rate * mean / (np.sqrt(square * unbias) + f32(EPSILON))


def sum_of_squares_reference(dw_RD: np.ndarray) -> float:
    return float(np.einsum("rd,rd->", dw_RD, dw_RD))


@kernel
def sum_of_squares(dw_RD: np.ndarray) -> float:
    total = 0.0
    for r in range(len(dw_RD)):
        total += dot(row(dw_RD, r), row(dw_RD, r), dw_RD.shape[1])
    return total
