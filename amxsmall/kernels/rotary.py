"""Rotary position embeddings (RoPE): rotate pairs of channels by angles that grow with the position."""

from functools import lru_cache

import numpy as np

from amxsmall.kernels.jit import inlined
from amxsmall.kernels.simd import Pointer, load, no_unrolling, splat, store, zeros
from amxsmall.kernels.tile import BLOCK, Rows

_HALF_BLOCK = BLOCK // 2
_LONGEST_WAVE = 10_000.0


def rope_table(positions: int, head_width: int, dtype: np.dtype) -> np.ndarray:
    """The cosines and sines of at least so many positions, (P, 2, head_width / 2). Do not change it."""
    return _rope_table(1 << int(positions).bit_length(), head_width, dtype)


@lru_cache(maxsize=16)
def _rope_table(positions: int, head_width: int, dtype: np.dtype) -> np.ndarray:
    frequency_R = _LONGEST_WAVE ** -np.linspace(0, 1, head_width // 2, endpoint=False)
    angles_PR = np.outer(np.arange(positions), frequency_R)
    return np.stack([np.cos(angles_PR), np.sin(angles_PR)], axis=1).astype(dtype)


def rotate_reference(x_THE: np.ndarray, rope_T2R: np.ndarray, backwards: bool) -> np.ndarray:
    """Channel r pairs with channel r + E / 2. Rotating `backwards` undoes it, and is its gradient."""
    a, b = np.split(x_THE, 2, axis=2)
    cos, sin = rope_T2R[:, :1], rope_T2R[:, 1:] * (-1 if backwards else 1)
    return np.concatenate([a * cos - b * sin, b * cos + a * sin], axis=2)


@inlined
def rotate_rows(out: Rows, x: Rows, rope: Pointer, shape: tuple, gain: float, backwards: bool) -> None:
    """One head of `rotate_reference`, times `gain`. `shape` is (tokens, E)."""
    tokens, E = shape
    zero = zeros(np.float32, _HALF_BLOCK)
    cos_gain, sin_gain = splat(gain, zero), splat(-gain if backwards else gain, zero)
    for t in range(tokens):
        for r in range(0, E // 2, _HALF_BLOCK):
            no_unrolling()
            cos = load(rope, t * E + r, zero) * cos_gain
            sin = load(rope, t * E + r + E // 2, zero) * sin_gain
            a, b = load(x.data, t * x.stride + r, zero), load(x.data, t * x.stride + r + E // 2, zero)
            store(out.data, t * out.stride + r, a * cos - b * sin)
            store(out.data, t * out.stride + r + E // 2, b * cos + a * sin)
