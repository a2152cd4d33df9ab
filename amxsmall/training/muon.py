"""Muon's update for a matrix: its momentum, with every singular value brought near 1.

Adam evens out the step between single weights; this evens it out between directions. The method and its
coefficients are from Jordan and others, "Muon: An optimizer for hidden layers in neural networks" (2024).
"""

import numpy as np

from amxsmall.kernels import backend

MOMENTUM = 0.95
ROUNDS = 5
_POLYNOMIAL = (3.4445, -4.7750, 2.0315)
_ADAM_SIZE = 0.2  # The usual root mean square of Adam's update. Matching it lets one rate serve both.


def muon_update(mean_KN: np.ndarray, gradient_KN: np.ndarray) -> np.ndarray:
    """Adds the gradient to the running `mean_KN`, and returns the step for a rate of 1."""
    mean_KN *= MOMENTUM
    mean_KN += gradient_KN
    return orthogonalised(gradient_KN + MOMENTUM * mean_KN) * (_ADAM_SIZE * max(mean_KN.shape) ** 0.5)


def orthogonalised(x_KN: np.ndarray) -> np.ndarray:
    """An odd polynomial of a matrix acts on each singular value and keeps the singular vectors."""
    if x_KN.shape[0] > x_KN.shape[1]:  # The Gram matrix is cheaper on the short side.
        return orthogonalised(np.ascontiguousarray(x_KN.T)).T
    x_KN = x_KN / (np.sqrt(np.einsum("kn,kn->", x_KN, x_KN)) + 1e-12)
    linear, cubic, quintic = _POLYNOMIAL
    for _ in range(ROUNDS):
        gram_KK = _product(x_KN, x_KN.T)
        factor_KK = cubic * gram_KK + quintic * _product(gram_KK, gram_KK)
        factor_KK[np.diag_indices_from(factor_KK)] += linear
        x_KN = _product(factor_KK, x_KN)
    return x_KN


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return backend.current().pack(b, "fp32").multiply(a)
