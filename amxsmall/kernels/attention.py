"""Softmax attention with rotary positions (RoPE) within a sliding window, for documents packed end to end.

Shapes: T tokens, H query heads, G key/value heads (G divides H), E channels a head (BLOCK divides E).
A row of qkv_TC is laid out as in heads.py, and the RoPE table covers the longest document.
Token t sees tokens t - behind to t + beyond of its own document; `window` is (behind, beyond).

The kernels hold one block of queries across the lanes of a vector and run down the keys, so the
softmax needs no sum across lanes. They keep no scores: the backward pass computes them again.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from amxsmall.kernels.exponential import exp
from amxsmall.kernels.heads import join_heads, split_heads
from amxsmall.kernels.jit import inlined, kernel
from amxsmall.kernels.memory import aligned_empty
from amxsmall.kernels.reductions import row
from amxsmall.kernels.rotary import rotate_reference, rotate_rows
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
from amxsmall.kernels.tile import (
    BLOCK,
    Rows,
    below,
    clear,
    copy_rows,
    dot_with_block,
    product,
    rows_at,
    transposed_product,
)


class Window(NamedTuple):
    """How many tokens a query sees on each side. Outside the kernels, any pair will do."""

    behind: int
    beyond: int


def _document_reference(
    qkv_TC: np.ndarray, rope_T2R: np.ndarray, H: int, window: tuple[int, int]
) -> tuple[np.ndarray, ...]:
    """One document's rotated queries, its keys and values for each query head, and the weights."""
    T, E = len(qkv_TC), 2 * rope_T2R.shape[2]
    G = (qkv_TC.shape[1] // E - H) // 2
    q_THE, k_THE, v_THE = (np.repeat(x, H // x.shape[1], axis=1) for x in split_heads(qkv_TC, (H, G, G), E))
    q_THE, k_THE = rotate_reference(q_THE, rope_T2R, False), rotate_reference(k_THE, rope_T2R, False)
    offset_TS, (behind, beyond) = np.arange(T) - np.arange(T)[:, None], window
    scores_HTS = np.einsum("the,she->hts", q_THE, k_THE) * E**-0.5
    scores_HTS[:, (offset_TS < -behind) | (offset_TS > beyond)] = -np.inf
    weights_HTS = np.exp(scores_HTS - scores_HTS.max(axis=2, keepdims=True, initial=-np.inf))
    return q_THE, k_THE, v_THE, weights_HTS / weights_HTS.sum(axis=2, keepdims=True)


def attend_reference(
    qkv_TC: np.ndarray, rope_P2R: np.ndarray, bounds: np.ndarray, H: int, window: tuple[int, int]
) -> np.ndarray:
    out_TC = np.empty((len(qkv_TC), H * 2 * rope_P2R.shape[2]), qkv_TC.dtype)
    for first, end in pairwise(bounds):
        _, _, v_THE, weights_HTS = _document_reference(qkv_TC[first:end], rope_P2R[: end - first], H, window)
        out_TC[first:end] = join_heads(np.einsum("hts,she->the", weights_HTS, v_THE))
    return out_TC


def attend_backward_reference(
    dout_TC: np.ndarray,
    qkv_TC: np.ndarray,
    rope_P2R: np.ndarray,
    bounds: np.ndarray,
    H: int,
    window: tuple[int, int],
) -> np.ndarray:
    dqkv_TC, E = np.empty_like(qkv_TC), 2 * rope_P2R.shape[2]
    G = (qkv_TC.shape[1] // E - H) // 2
    for first, end in pairwise(bounds):
        rope_T2R, dout_THE = rope_P2R[: end - first], dout_TC[first:end].reshape(-1, H, E)
        q_THE, k_THE, v_THE, weights_HTS = _document_reference(qkv_TC[first:end], rope_T2R, H, window)
        dweights_HTS = np.einsum("the,she->hts", dout_THE, v_THE)
        mean_HT1 = np.sum(weights_HTS * dweights_HTS, axis=2, keepdims=True)
        dscores_HTS = weights_HTS * (dweights_HTS - mean_HT1) * E**-0.5
        dq_THE = rotate_reference(np.einsum("hts,she->the", dscores_HTS, k_THE), rope_T2R, True)
        dk_THE = rotate_reference(np.einsum("hts,the->she", dscores_HTS, q_THE), rope_T2R, True)
        dv_THE = np.einsum("hts,the->she", weights_HTS, dout_THE)
        dk_TGE, dv_TGE = (x.reshape(-1, G, H // G, E).sum(axis=2) for x in (dk_THE, dv_THE))
        dqkv_TC[first:end] = join_heads(dq_THE, dk_TGE, dv_TGE)
    return dqkv_TC


def attend(
    qkv_TC: np.ndarray, rope_P2R: np.ndarray, bounds: np.ndarray, H: int, window: tuple[int, int]
) -> np.ndarray:
    out_TC = aligned_empty((len(qkv_TC), H * 2 * rope_P2R.shape[2]))
    _attend(out_TC, qkv_TC, rope_P2R, bounds, H, Window(*window), _scratch(rope_P2R, window))
    return out_TC


def attend_backward(
    dout_TC: np.ndarray,
    qkv_TC: np.ndarray,
    rope_P2R: np.ndarray,
    bounds: np.ndarray,
    H: int,
    window: tuple[int, int],
) -> np.ndarray:
    dqkv_TC = aligned_empty(qkv_TC.shape)
    _attend_backward(
        dqkv_TC, dout_TC, qkv_TC, rope_P2R, bounds, H, Window(*window), _scratch(rope_P2R, window)
    )
    return dqkv_TC


def _scratch(rope_P2R: np.ndarray, window: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Room for one head of a document, four times, and for one block of queries or scores, four times.

    A head is copied out because its rows in qkv_TC would fight over a few cache sets.
    """
    P, E = len(rope_P2R), 2 * rope_P2R.shape[2]
    return aligned_empty((4, (P + 1) * E)), aligned_empty((4, max(min(sum(window) + BLOCK, P), E) * BLOCK))


@inlined
def query_block(t: int, tokens: int, window: Window) -> tuple[int, int, int]:
    """For the queries from t on: how many they are, the first key that any sees, and how many keys."""
    queries, s = min(BLOCK, tokens - t), max(0, t - window.behind)
    return queries, s, min(tokens, t + queries + window.beyond) - s


@kernel
def _softmax_weights(
    weights: Pointer, q: Rows, k: Rows, shape: tuple, lead: int, window: Window, spare: Pointer
) -> None:
    """Write weights[key, query]. `shape` is (keys, queries, E), and q starts `lead` tokens after k."""
    (keys, _, _), zero = shape, zeros(np.float32, BLOCK)
    dot_with_block(weights, k, q, shape, spare)
    peak, total = splat(-1e30, zero), splat(1e-30, zero)
    for key in range(keys):
        scores, first, last = (
            load(weights, key * BLOCK, zero),
            key - lead - window.beyond,
            key - lead + window.behind,
        )
        if first > 0 or last < BLOCK - 1:
            scores = keep_lanes(scores, first, last, -np.inf)
            store(weights, key * BLOCK, scores)
        peak = maximum(peak, scores)
    for key in range(keys):
        weight = exp(load(weights, key * BLOCK, zero) - peak)
        store(weights, key * BLOCK, weight)
        total = total + weight
    share = splat(1, zero) / total
    for key in range(keys):
        store(weights, key * BLOCK, load(weights, key * BLOCK, zero) * share)


@inlined
def _softmax_down_backward(gradients: Pointer, weights: Pointer, keys: int) -> None:
    """Turn the gradients of the weights into those of the scores."""
    mean = zeros(np.float32, BLOCK)
    for at in range(0, keys * BLOCK, BLOCK):
        mean = fma(load(weights, at, mean), load(gradients, at, mean), mean)
    for at in range(0, keys * BLOCK, BLOCK):
        store(gradients, at, load(weights, at, mean) * (load(gradients, at, mean) - mean))


@kernel
def _attend(
    out_TC: np.ndarray,
    qkv_TC: np.ndarray,
    rope_P2R: np.ndarray,
    bounds: np.ndarray,
    H: int,
    window: Window,
    scratch: tuple,
) -> None:
    E, rope, (heads, blocks) = 2 * rope_P2R.shape[2], pointer_to(rope_P2R), scratch
    G, gain = (qkv_TC.shape[1] // E - H) // 2, 1 / np.sqrt(E)
    k, v, q = Rows(row(heads, 0), E), Rows(row(heads, 1), E), Rows(row(blocks, 0), E)
    weights, spare = row(blocks, 1), row(blocks, 2)
    for document in range(len(bounds) - 1):
        first, tokens = bounds[document], bounds[document + 1] - bounds[document]
        for g in range(G):
            rotate_rows(k, rows_at(qkv_TC, first, (H + g) * E), rope, (tokens, E), 1.0, False)
            copy_rows(v, rows_at(qkv_TC, first, (H + G + g) * E), tokens, E)
            for t in range(0, tokens, BLOCK):
                queries, s, keys = query_block(t, tokens, window)
                for h in range(g * H // G, (g + 1) * H // G):
                    rotate_rows(
                        q, rows_at(qkv_TC, first + t, h * E), ahead(rope, t * E), (queries, E), gain, False
                    )
                    _softmax_weights(weights, q, below(k, s), (keys, queries, E), t - s, window, spare)
                    out = rows_at(out_TC, first + t, h * E)
                    transposed_product(out, Rows(weights, BLOCK), below(v, s), (queries, keys, E), False)


@kernel
def _attend_backward(
    dqkv_TC: np.ndarray,
    dout_TC: np.ndarray,
    qkv_TC: np.ndarray,
    rope_P2R: np.ndarray,
    bounds: np.ndarray,
    H: int,
    window: Window,
    scratch: tuple,
) -> None:
    E, rope, (heads, blocks) = 2 * rope_P2R.shape[2], pointer_to(rope_P2R), scratch
    G, gain = (qkv_TC.shape[1] // E - H) // 2, 1 / np.sqrt(E)
    k, v, dk, dv = (
        Rows(row(heads, 0), E),
        Rows(row(heads, 1), E),
        Rows(row(heads, 2), E),
        Rows(row(heads, 3), E),
    )
    q, weights, dscores, spare = Rows(row(blocks, 0), E), row(blocks, 1), row(blocks, 2), row(blocks, 3)
    for document in range(len(bounds) - 1):
        first, tokens = bounds[document], bounds[document + 1] - bounds[document]
        for g in range(G):
            rotate_rows(k, rows_at(qkv_TC, first, (H + g) * E), rope, (tokens, E), 1.0, False)
            copy_rows(v, rows_at(qkv_TC, first, (H + G + g) * E), tokens, E)
            clear(dk, tokens, E)
            clear(dv, tokens, E)
            for t in range(0, tokens, BLOCK):
                (queries, s, keys), block_rope = query_block(t, tokens, window), ahead(rope, t * E)
                for h in range(g * H // G, (g + 1) * H // G):
                    dout = rows_at(dout_TC, first + t, h * E)
                    rotate_rows(q, rows_at(qkv_TC, first + t, h * E), block_rope, (queries, E), gain, False)
                    _softmax_weights(weights, q, below(k, s), (keys, queries, E), t - s, window, spare)
                    dot_with_block(dscores, below(v, s), dout, (keys, queries, E), spare)
                    _softmax_down_backward(dscores, weights, keys)
                    product(below(dk, s), Rows(dscores, BLOCK), q, (keys, queries, E), True)
                    product(below(dv, s), Rows(weights, BLOCK), dout, (keys, queries, E), True)
                    transposed_product(
                        Rows(spare, E), Rows(dscores, BLOCK), below(k, s), (queries, keys, E), False
                    )
                    rotate_rows(
                        rows_at(dqkv_TC, first + t, h * E),
                        Rows(spare, E),
                        block_rope,
                        (queries, E),
                        gain,
                        True,
                    )
            rotate_rows(rows_at(dqkv_TC, first, (H + g) * E), dk, rope, (tokens, E), 1.0, True)
            copy_rows(rows_at(dqkv_TC, first, (H + G + g) * E), dv, tokens, E)
