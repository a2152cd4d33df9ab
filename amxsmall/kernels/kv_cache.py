"""The KV cache and the recurrent state: attention for decoding, where texts arrive a few tokens at a time.

Shapes are as in attention.py, with S slots, one for each text, and a window of W tokens. Token t belongs
to the text in slot_T[t], and a text's tokens come in order. Caches and states are changed in place.

A window layer's KV cache is a ring buffer, (S, G, 2, W, E): position p overwrites place p % W, which has
just left the window. RoPE scores depend only on distance, so a key is rotated by its place and not by its
position, and a RoPE table of 2 W positions serves a text of any length.
"""

import numpy as np

from amxsmall.kernels.exponential import exp
from amxsmall.kernels.heads import join_heads, split_heads
from amxsmall.kernels.jit import inlined, kernel
from amxsmall.kernels.memory import aligned_empty
from amxsmall.kernels.reductions import largest, row, row_sum
from amxsmall.kernels.rotary import rotate_reference, rotate_rows
from amxsmall.kernels.simd import (
    Lanes,
    Pointer,
    ahead,
    fma,
    lane_sum,
    load,
    pointer_to,
    prefetch,
    splat,
    store,
    zeros,
)
from amxsmall.kernels.tile import BLOCK, Rows, copy_rows, rows_at


def fill_cache_reference(
    cache_SG2WE: np.ndarray,
    qkv_TC: np.ndarray,
    rope_P2R: np.ndarray,
    slot_T: np.ndarray,
    position_T: np.ndarray,
) -> None:
    """Store each token's keys and values."""
    _, G, _, W, E = cache_SG2WE.shape
    _, k_TGE, v_TGE = split_heads(qkv_TC, (qkv_TC.shape[1] // E - 2 * G, G, G), E)
    k_TGE = rotate_reference(k_TGE, rope_P2R[position_T % W], False)
    for t, (slot, place) in enumerate(zip(slot_T, position_T % W, strict=True)):
        cache_SG2WE[slot, :, :, place] = np.stack([k_TGE[t], v_TGE[t]], axis=1)


def attend_cached_reference(
    cache_SG2WE: np.ndarray,
    qkv_TC: np.ndarray,
    rope_P2R: np.ndarray,
    slot_T: np.ndarray,
    position_T: np.ndarray,
) -> np.ndarray:
    """Store each token in turn, and let it attend to all that its cache then holds. Returns (T, H * E)."""
    _, G, _, W, E = cache_SG2WE.shape
    H = qkv_TC.shape[1] // E - 2 * G
    q_THE = split_heads(qkv_TC, (H,), E)[0]
    out_THE = np.empty_like(q_THE)
    for t, (slot, position) in enumerate(zip(slot_T, position_T, strict=True)):
        fill_cache_reference(cache_SG2WE, qkv_TC[[t]], rope_P2R, slot_T[[t]], position_T[[t]])
        k_HKE, v_HKE = np.repeat(cache_SG2WE[slot, :, :, : position + 1], H // G, axis=0).swapaxes(0, 1)
        # The keys in later places are from the lap before, so the query is W further from them.
        position_K = position % W + W * (np.arange(k_HKE.shape[1]) > position % W)
        q_KHE = rotate_reference(q_THE[[t]], rope_P2R[position_K], False)
        scores_HK = np.einsum("khe,hke->hk", q_KHE, k_HKE) * E**-0.5
        weights_HK = np.exp(scores_HK - scores_HK.max(axis=1, keepdims=True))
        out_THE[t] = np.einsum("hk,hke->he", weights_HK / weights_HK.sum(axis=1, keepdims=True), v_HKE)
    return join_heads(out_THE)


def advance_state_reference(
    state_SHEE: np.ndarray, qkv_TC: np.ndarray, log_decay_TH: np.ndarray, slot_T: np.ndarray
) -> np.ndarray:
    """The causal scan of scan.py as a recurrence: the whole past of a head is one E x E matrix."""
    _, H, E, _ = state_SHEE.shape
    q_THE, k_THE, v_THE = split_heads(qkv_TC, (H, H, H), E)
    out_THE = np.empty_like(q_THE)
    for t, slot in enumerate(slot_T):
        state_SHEE[slot] *= np.exp(log_decay_TH[t])[:, None, None]
        state_SHEE[slot] += k_THE[t, :, :, None] * v_THE[t, :, None, :]
        out_THE[t] = np.einsum("hk,hkv->hv", q_THE[t], state_SHEE[slot])
    return join_heads(out_THE)


@kernel
def fill_cache(
    cache_SG2WE: np.ndarray,
    qkv_TC: np.ndarray,
    rope_P2R: np.ndarray,
    slot_T: np.ndarray,
    position_T: np.ndarray,
) -> None:
    for t in range(len(qkv_TC)):
        _store(cache_SG2WE, qkv_TC, pointer_to(rope_P2R), t, slot_T[t], position_T[t] % cache_SG2WE.shape[3])


def attend_cached(
    cache_SG2WE: np.ndarray,
    qkv_TC: np.ndarray,
    rope_P2R: np.ndarray,
    slot_T: np.ndarray,
    position_T: np.ndarray,
) -> np.ndarray:
    _, G, _, W, E = cache_SG2WE.shape
    out_TC = aligned_empty((len(qkv_TC), qkv_TC.shape[1] - 2 * G * E))
    _attend_cached(out_TC, cache_SG2WE, qkv_TC, rope_P2R, slot_T, position_T, np.empty(E + W, np.float32))
    return out_TC


@inlined
def _keys_and_values(cache_SG2WE: np.ndarray, slot: int, g: int) -> tuple[Pointer, Pointer]:
    _, G, _, W, E = cache_SG2WE.shape
    keys = ahead(pointer_to(cache_SG2WE), (slot * G + g) * 2 * W * E)
    return keys, ahead(keys, W * E)


@inlined
def _store(cache_SG2WE: np.ndarray, qkv_TC: np.ndarray, rope: Pointer, t: int, slot: int, place: int) -> None:
    _, G, _, _, E = cache_SG2WE.shape
    for g in range(G):
        (keys, values), column = _keys_and_values(cache_SG2WE, slot, g), qkv_TC.shape[1] - (2 * G - g) * E
        key = Rows(ahead(keys, place * E), E)
        rotate_rows(key, rows_at(qkv_TC, t, column), ahead(rope, place * E), (1, E), 1.0, False)
        copy_rows(Rows(ahead(values, place * E), E), rows_at(qkv_TC, t, column + G * E), 1, E)


@kernel
def _attend_cached(
    out_TC: np.ndarray,
    cache_SG2WE: np.ndarray,
    qkv_TC: np.ndarray,
    rope_P2R: np.ndarray,
    slot_T: np.ndarray,
    position_T: np.ndarray,
    scratch: np.ndarray,
) -> None:
    (_, G, _, W, E), rope, zero = cache_SG2WE.shape, pointer_to(rope_P2R), zeros(np.float32, BLOCK)
    H, q, weights = out_TC.shape[1] // E, pointer_to(scratch), ahead(pointer_to(scratch), E)
    for t in range(len(qkv_TC)):
        place, held = position_T[t] % W, min(position_T[t] + 1, W)
        _store(cache_SG2WE, qkv_TC, rope, t, slot_T[t], place)
        for h in range(H):
            keys, values = _keys_and_values(cache_SG2WE, slot_T[t], h * G // H)
            for first, end, position in ((0, place + 1, place), (place + 1, held, place + W)):
                rotate_rows(
                    Rows(q, E), rows_at(qkv_TC, t, h * E), ahead(rope, position * E), (1, E), E**-0.5, False
                )
                for key in range(first, end):
                    sums = zero
                    for e in range(0, E, BLOCK):
                        prefetch(values, key * E + e)  # A batch's values are too large for the cache.
                        sums = fma(load(q, e, zero), load(keys, key * E + e, zero), sums)
                    weights[key] = lane_sum(sums)
            peak = largest(weights, held, False)
            for key in range(held):
                weights[key] = exp(weights[key] - peak)
            total = splat(row_sum(weights, held), zero)
            for e in range(0, E, BLOCK):
                store(row(out_TC, t), h * E + e, _weighted_sum(weights, ahead(values, e), held, E) / total)


@inlined
def _weighted_sum(weights: Pointer, values: Pointer, count: int, step: int) -> Lanes:
    """Two sums, so that each addition need not wait for the last."""
    even = odd = zeros(np.float32, BLOCK)
    for key in range(0, count - 1, 2):
        even = fma(splat(weights[key], even), load(values, key * step, even), even)
        odd = fma(splat(weights[key + 1], odd), load(values, (key + 1) * step, odd), odd)
    if count % 2:
        even = fma(splat(weights[count - 1], even), load(values, (count - 1) * step, even), even)
    return even + odd


@kernel
def advance_state(
    state_SHEE: np.ndarray, qkv_TC: np.ndarray, log_decay_TH: np.ndarray, slot_T: np.ndarray
) -> np.ndarray:
    (_, H, E, _), zero = state_SHEE.shape, zeros(np.float32, BLOCK)
    out_TC = np.empty((len(qkv_TC), H * E), np.float32)
    for t in range(len(qkv_TC)):
        for h in range(H):
            q, fade = ahead(row(qkv_TC, t), h * E), splat(exp(log_decay_TH[t, h]), zero)
            k, state = ahead(q, H * E), ahead(pointer_to(state_SHEE), (slot_T[t] * H + h) * E * E)
            for e in range(0, E, BLOCK):
                v, even, odd = load(q, 2 * H * E + e, zero), zero, zero
                for pair in range(E // 2):
                    i, at = 2 * pair, 2 * pair * E + e
                    upper = fma(splat(k[i], zero), v, load(state, at, zero) * fade)
                    lower = fma(splat(k[i + 1], zero), v, load(state, at + E, zero) * fade)
                    store(state, at, upper)
                    store(state, at + E, lower)
                    even, odd = fma(splat(q[i], zero), upper, even), fma(splat(q[i + 1], zero), lower, odd)
                store(row(out_TC, t), h * E + e, even + odd)
    return out_TC
