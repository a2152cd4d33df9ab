"""RMSNorm: bring each row to unit root mean square, then apply a gain."""

import numpy as np

from amxsmall.kernels.jit import inlined, kernel
from amxsmall.kernels.reductions import LANES, dot, row
from amxsmall.kernels.simd import Pointer, ahead, load, no_unrolling, pointer_to, splat, store, zeros
from amxsmall.kernels.tile import Rows, below, rows_at

EPSILON = 1e-6
# Few enough to stay in L1 between the passes, and enough that their square roots and divisions overlap.
NORM_ROWS = 8


def rms_norm_reference(x_TD: np.ndarray, gain_D: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The result, and what each row was scaled by, which the backward pass needs."""
    scale_T = 1 / np.sqrt(np.mean(x_TD**2, axis=1) + EPSILON)
    return x_TD * scale_T[:, None] * gain_D, scale_T


@kernel
def rms_norm(x_TD: np.ndarray, gain_D: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    T, D = x_TD.shape
    y_TD, scale_T = np.empty_like(x_TD), np.empty(T, np.float32)
    for t in range(0, T, NORM_ROWS):
        scales, rows = ahead(pointer_to(scale_T), t), min(NORM_ROWS, T - t)
        normalise_rows(rows_at(y_TD, t, 0), scales, rows_at(x_TD, t, 0), pointer_to(gain_D), rows, D)
    return y_TD, scale_T


@inlined
def normalise_rows(y: Rows, scales: Pointer, x: Rows, gain: Pointer, rows: int, D: int) -> None:
    for t in range(rows):
        source = below(x, t).data
        scales[t] = np.float32(1) / np.sqrt(dot(source, source, D) / np.float32(D) + np.float32(EPSILON))
    for t in range(rows):
        source, target = below(x, t).data, below(y, t).data
        scale = splat(scales[t], zeros(np.float32, LANES))
        for step in range(D // LANES):
            no_unrolling()
            d = step * LANES
            store(target, d, load(source, d, scale) * scale * load(gain, d, scale))
        for d in range(D - D % LANES, D):
            no_unrolling()
            target[d] = source[d] * scales[t] * gain[d]


def rms_norm_backward_reference(
    dy_TD: np.ndarray, x_TD: np.ndarray, gain_D: np.ndarray, scale_T: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    unit_TD, dunit_TD = x_TD * scale_T[:, None], dy_TD * gain_D
    # Stretching a row changes nothing, so the gradient loses its part along the row.
    radial_T1 = np.mean(dunit_TD * unit_TD, axis=1, keepdims=True)
    return scale_T[:, None] * (dunit_TD - radial_T1 * unit_TD), np.sum(dy_TD * unit_TD, axis=0)


@kernel
def rms_norm_backward(
    dy_TD: np.ndarray, x_TD: np.ndarray, gain_D: np.ndarray, scale_T: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    T, D = x_TD.shape
    dx_TD, dgain_D = np.empty_like(x_TD), np.zeros_like(gain_D)
    for t in range(T):
        scale = scale_T[t]
        for d in range(D):
            dx_TD[t, d] = dy_TD[t, d] * gain_D[d] * scale
            dgain_D[d] += dy_TD[t, d] * x_TD[t, d] * scale
        radial = dot(row(dx_TD, t), row(x_TD, t), D) * scale * scale / np.float32(D)
        for d in range(D):
            dx_TD[t, d] -= radial * x_TD[t, d]
    return dx_TD, dgain_D
