"""Rotary positions: turn pairs of channels by angles that grow with the token's position."""

from functools import lru_cache

import numpy as np

from amxsmall.kernels.jit import kernel
from amxsmall.kernels.simd import ahead, load, pointer_to, store, zeros
from amxsmall.kernels.tile import BLOCK

_HALF_BLOCK = BLOCK // 2
_LONGEST_WAVE = 10_000.0


def turns(position_T: np.ndarray, head_width: int, dtype: np.dtype) -> np.ndarray:
    """The cosines and sines for each token, (T, 2, head_width / 2)."""
    rows = 1 << int(position_T.max(initial=0)).bit_length()
    return _turn_table(rows, head_width, dtype)[position_T]


@lru_cache(maxsize=16)
def _turn_table(positions: int, head_width: int, dtype: np.dtype) -> np.ndarray:
    angles = np.outer(
        np.arange(positions), _LONGEST_WAVE ** -np.linspace(0, 1, head_width // 2, endpoint=False)
    )
    return np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(dtype)


def rotate_reference(x_THE: np.ndarray, turns_T2R: np.ndarray, backwards: bool) -> np.ndarray:
    """Channel r pairs with channel r + E / 2. Turning `backwards` undoes it, and is its gradient."""
    a, b = np.split(x_THE, 2, axis=2)
    cos, sin = turns_T2R[:, :1], turns_T2R[:, 1:] * (-1 if backwards else 1)
    return np.concatenate([a * cos - b * sin, b * cos + a * sin], axis=2)


@kernel
def rotate(x_THE: np.ndarray, turns_T2R: np.ndarray, backwards: bool) -> np.ndarray:
    T, H, E = x_THE.shape
    y_THE, zero = np.empty_like(x_THE), zeros(np.float32, _HALF_BLOCK)
    for t in range(T):
        for r in range(0, E // 2, _HALF_BLOCK):
            turn = ahead(pointer_to(turns_T2R), t * E + r)
            cos, sin = load(turn, 0, zero), load(turn, E // 2, zero)
            if backwards:
                sin = zero - sin
            for h in range(H):
                at = (t * H + h) * E + r
                a, b = load(pointer_to(x_THE), at, zero), load(pointer_to(x_THE), at + E // 2, zero)
                store(pointer_to(y_THE), at, a * cos - b * sin)
                store(pointer_to(y_THE), at + E // 2, b * cos + a * sin)
    return y_THE
