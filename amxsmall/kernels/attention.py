"""Softmax attention within a sliding window, for documents packed end to end.

Shapes: T tokens, H query heads, G key/value heads (G divides H), E channels a head (BLOCK divides E).
Token t sees tokens t - behind to t + beyond of its own document; `window` is (behind, beyond).

The kernels hold one block of queries across the lanes of a vector and run down the keys, so the
softmax needs no sum across lanes. They keep no scores: the backward pass computes them again.
"""

from itertools import pairwise

import numpy as np

from amxsmall.kernels.exponential import exp
from amxsmall.kernels.jit import inlined, kernel
from amxsmall.kernels.memory import aligned_empty
from amxsmall.kernels.simd import (
    Pointer,
    ahead,
    fma,
    keep_lanes,
    load,
    maximum,
    pointer_to,
    splat,
    store,
    zeros,
)
from amxsmall.kernels.tile import BLOCK, add_product, dot_with_block

Window = tuple[int, int]
Gradients = tuple[np.ndarray, np.ndarray, np.ndarray]


def _weights_reference(q_THE: np.ndarray, k_THE: np.ndarray, window: Window) -> np.ndarray:
    offset_TS = np.arange(len(q_THE)) - np.arange(len(q_THE))[:, None]
    scores_HTS = np.einsum("the,she->hts", q_THE, k_THE) * q_THE.shape[2] ** -0.5
    scores_HTS[:, (offset_TS < -window[0]) | (offset_TS > window[1])] = -np.inf
    weights_HTS = np.exp(scores_HTS - scores_HTS.max(axis=2, keepdims=True, initial=-np.inf))
    return weights_HTS / weights_HTS.sum(axis=2, keepdims=True)


def attend_reference(
    q_THE: np.ndarray, k_TGE: np.ndarray, v_TGE: np.ndarray, bounds: np.ndarray, window: Window
) -> np.ndarray:
    k_THE, v_THE = (np.repeat(x, q_THE.shape[1] // x.shape[1], axis=1) for x in (k_TGE, v_TGE))
    out_THE = np.empty_like(q_THE)
    for span in (slice(*edges) for edges in pairwise(bounds)):
        weights_HTS = _weights_reference(q_THE[span], k_THE[span], window)
        out_THE[span] = np.einsum("hts,she->the", weights_HTS, v_THE[span])
    return out_THE


def attend_backward_reference(
    dout_THE: np.ndarray,
    q_THE: np.ndarray,
    k_TGE: np.ndarray,
    v_TGE: np.ndarray,
    bounds: np.ndarray,
    window: Window,
) -> Gradients:
    (T, H, E), G = q_THE.shape, k_TGE.shape[1]
    k_THE, v_THE = np.repeat(k_TGE, H // G, axis=1), np.repeat(v_TGE, H // G, axis=1)
    dq_THE, dk_THE, dv_THE = np.empty((3, T, H, E), q_THE.dtype)
    for span in (slice(*edges) for edges in pairwise(bounds)):
        weights_HTS = _weights_reference(q_THE[span], k_THE[span], window)
        dweights_HTS = np.einsum("the,she->hts", dout_THE[span], v_THE[span])
        mean_HT1 = np.sum(weights_HTS * dweights_HTS, axis=2, keepdims=True)
        dscores_HTS = weights_HTS * (dweights_HTS - mean_HT1) * E**-0.5
        dq_THE[span] = np.einsum("hts,she->the", dscores_HTS, k_THE[span])
        dk_THE[span] = np.einsum("hts,the->she", dscores_HTS, q_THE[span])
        dv_THE[span] = np.einsum("hts,the->she", weights_HTS, dout_THE[span])
    return dq_THE, dk_THE.reshape(T, G, H // G, E).sum(axis=2), dv_THE.reshape(T, G, H // G, E).sum(axis=2)


def attend(
    q_THE: np.ndarray, k_TGE: np.ndarray, v_TGE: np.ndarray, bounds: np.ndarray, window: Window
) -> np.ndarray:
    return _attend(q_THE, k_TGE, v_TGE, bounds, window, _scratch(q_THE, window))


def attend_backward(
    dout_THE: np.ndarray,
    q_THE: np.ndarray,
    k_TGE: np.ndarray,
    v_TGE: np.ndarray,
    bounds: np.ndarray,
    window: Window,
) -> Gradients:
    return _attend_backward(dout_THE, q_THE, k_TGE, v_TGE, bounds, window, _scratch(q_THE, window))


def _scratch(q_THE: np.ndarray, window: Window) -> tuple[np.ndarray, ...]:
    """Room for one block's weights, their gradients, and its queries turned on their side."""
    T, _, E = q_THE.shape
    keys = min(sum(window) + BLOCK, T)
    return tuple(aligned_empty((rows, BLOCK)) for rows in (keys, keys, E))


@inlined
def _block(t: int, first: int, end: int, window: Window) -> tuple[int, int, int]:
    """For the queries from t on: how many they are, the first key that any sees, and how many keys."""
    queries, s = min(BLOCK, end - t), max(first, t - window[0])
    return queries, s, min(end, t + queries + window[1]) - s


@kernel
def _softmax_down(scores: Pointer, keys: int, lead: int, window: Window, width: int) -> None:
    """Turn scores[key, query] into weights. The first query is `lead` tokens after the first key."""
    zero = zeros(np.float32, BLOCK)
    scale, peak, total = splat(1 / np.sqrt(width), zero), splat(-1e30, zero), splat(1e-30, zero)
    for key in range(keys):
        scaled = load(scores, key * BLOCK, zero) * scale
        seen = keep_lanes(scaled, key - lead - window[1], key - lead + window[0], -np.inf)
        store(scores, key * BLOCK, seen)
        peak = maximum(peak, seen)
    for key in range(keys):
        weight = exp(load(scores, key * BLOCK, zero) - peak)
        store(scores, key * BLOCK, weight)
        total = total + weight
    share = splat(1, zero) / total
    for key in range(keys):
        store(scores, key * BLOCK, load(scores, key * BLOCK, zero) * share)


@inlined
def _softmax_down_backward(gradients: Pointer, weights: Pointer, keys: int, width: int) -> None:
    """Turn the gradients of the weights into those of the scores."""
    mean = zeros(np.float32, BLOCK)
    scale = splat(1 / np.sqrt(width), mean)
    for at in range(0, keys * BLOCK, BLOCK):
        mean = fma(load(weights, at, mean), load(gradients, at, mean), mean)
    for at in range(0, keys * BLOCK, BLOCK):
        store(gradients, at, load(weights, at, mean) * (load(gradients, at, mean) - mean) * scale)


@kernel
def _attend(
    q_THE: np.ndarray,
    k_TGE: np.ndarray,
    v_TGE: np.ndarray,
    bounds: np.ndarray,
    window: Window,
    scratch: tuple,
) -> np.ndarray:
    (_, H, E), G = q_THE.shape, k_TGE.shape[1]
    out_THE = np.zeros_like(q_THE)
    q, k, v, out = pointer_to(q_THE), pointer_to(k_TGE), pointer_to(v_TGE), pointer_to(out_THE)
    weights, spare = pointer_to(scratch[0]), pointer_to(scratch[2])
    for document in range(len(bounds) - 1):
        for t in range(bounds[document], bounds[document + 1], BLOCK):
            queries, s, keys = _block(t, bounds[document], bounds[document + 1], window)
            for h in range(H):
                at_t, at_s = (t * H + h) * E, (s * G + h * G // H) * E
                dot_with_block(
                    weights, ahead(k, at_s), G * E, ahead(q, at_t), H * E, (keys, queries, E), spare
                )
                _softmax_down(weights, keys, t - s, window, E)
                add_product(
                    ahead(out, at_t), H * E, weights, 1, BLOCK, ahead(v, at_s), G * E, (queries, keys, E)
                )
    return out_THE


@kernel
def _attend_backward(
    dout_THE: np.ndarray,
    q_THE: np.ndarray,
    k_TGE: np.ndarray,
    v_TGE: np.ndarray,
    bounds: np.ndarray,
    window: Window,
    scratch: tuple,
) -> Gradients:
    (_, H, E), G = q_THE.shape, k_TGE.shape[1]
    dq_THE, dk_TGE, dv_TGE = np.zeros_like(q_THE), np.zeros_like(k_TGE), np.zeros_like(v_TGE)
    weights, dscores, spare = pointer_to(scratch[0]), pointer_to(scratch[1]), pointer_to(scratch[2])
    for document in range(len(bounds) - 1):
        for t in range(bounds[document], bounds[document + 1], BLOCK):
            queries, s, keys = _block(t, bounds[document], bounds[document + 1], window)
            for h in range(H):
                at_t, at_s = (t * H + h) * E, (s * G + h * G // H) * E
                q, dq = ahead(pointer_to(q_THE), at_t), ahead(pointer_to(dq_THE), at_t)
                k, dk = ahead(pointer_to(k_TGE), at_s), ahead(pointer_to(dk_TGE), at_s)
                v, dv = ahead(pointer_to(v_TGE), at_s), ahead(pointer_to(dv_TGE), at_s)
                dout = ahead(pointer_to(dout_THE), at_t)
                dot_with_block(weights, k, G * E, q, H * E, (keys, queries, E), spare)
                _softmax_down(weights, keys, t - s, window, E)
                dot_with_block(dscores, v, G * E, dout, H * E, (keys, queries, E), spare)
                _softmax_down_backward(dscores, weights, keys, E)
                add_product(dq, H * E, dscores, 1, BLOCK, k, G * E, (queries, keys, E))
                add_product(dk, G * E, dscores, BLOCK, 1, q, H * E, (keys, queries, E))
                add_product(dv, G * E, weights, BLOCK, 1, dout, H * E, (keys, queries, E))
    return dq_THE, dk_TGE, dv_TGE
