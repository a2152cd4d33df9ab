"""The window attention of attention.py for int8 inference, with both of its products in int16.

x86 multiplies int16 twice as fast as float32. Each token has one scale for its queries, one for its keys
and one for its values, so no token's result depends on a token that it cannot see. The error is about a
tenth of what the int8 products on either side make.

A word holds two int16 that a product sums over: the two channels of a RoPE pair for queries and keys, and
two neighbouring keys for weights and values.
"""

import math
from typing import NamedTuple

import numpy as np

from amxsmall.kernels.attention import Window, attend, query_block
from amxsmall.kernels.exponential import rough_exp2
from amxsmall.kernels.integer_tile import INT16_ROWS, int16_tile
from amxsmall.kernels.jit import inlined, kernel
from amxsmall.kernels.memory import LINE_WORDS, aligned_empty
from amxsmall.kernels.quantise import SMALLEST_PEAK
from amxsmall.kernels.reductions import largest
from amxsmall.kernels.simd import (
    Lanes,
    Pointer,
    ahead,
    fma,
    keep_lanes,
    load,
    maximum,
    next_line,
    no_unrolling,
    pointer_to,
    round_to_pairs,
    splat,
    store,
    to_float,
    zeros,
)
from amxsmall.kernels.target import INSTRUCTION_SET
from amxsmall.kernels.tile import (
    BLOCK,
    WIDE_BLOCK,
    Rows,
    below,
    beside,
    prefetch_lines,
    rows_at,
    transpose_block,
)

# A sum of weights times values must fit in 31 bits. Wider windows would leave the weights too few of them.
WIDEST_WINDOW = 320
_LARGEST_SUM = 0.98 * 2**31
_LARGEST_INT16 = 32_000.0
_VALUE_PEAK = 1024.0
_HALF_BLOCK = BLOCK // 2


class _Scratch(NamedTuple):
    """For one document, and then for one block of its queries. A head's rows lie together."""

    keys: Rows  # (G, tokens, E / 2)
    values: Rows  # (G, tokens / 2, E)
    key_scales: Pointer
    value_scales: Pointer
    queries: Rows  # (BLOCK, H * E / 2)
    query_scales: Pointer  # And once they are loaded, one over each head's divisor in turn.
    masks: Pointer  # (keys, BLOCK): 0 where the query sees the key, and else minus infinity.
    scores: Pointer  # (keys, BLOCK), and then the weights, (keys / 2, BLOCK), in their place.
    spare: Pointer


def attend_int16(
    qkv_TC: np.ndarray, rope_P2R: np.ndarray, bounds: np.ndarray, H: int, window: tuple[int, int]
) -> np.ndarray:
    """`attend` takes its place for a wide window, and on processors that gain nothing from int16."""
    if sum(window) >= WIDEST_WINDOW or not INSTRUCTION_SET.startswith("avx"):
        return attend(qkv_TC, rope_P2R, bounds, H, window)
    (T, C), (P, _, R) = qkv_TC.shape, rope_P2R.shape
    out_TC = aligned_empty((T, H * 2 * R))
    # Both have room for the rows that a tile reads or writes past the end.
    tokens, keys = (BLOCK * (count // BLOCK + 2) for count in (P, sum(window) + BLOCK))
    words = tokens * (C // 2 - H * R + 2) + BLOCK * (H * R + 1 + 2 * keys + R + WIDE_BLOCK)
    _attend(
        out_TC,
        qkv_TC,
        rope_P2R,
        bounds,
        H,
        Window(*window),
        np.empty(LINE_WORDS + words, np.float32),
        tokens,
        keys,
    )
    return out_TC


@inlined
def _laid_out(memory: np.ndarray, tokens: int, keys: int, H: int, G: int, E: int) -> _Scratch:
    key_codes = Rows(next_line(pointer_to(memory)), E // 2)
    value_codes = Rows(below(key_codes, G * tokens).data, E)
    key_scales = below(value_codes, G * tokens // 2).data
    queries = Rows(ahead(key_scales, 2 * tokens), H * E // 2)
    query_scales = below(queries, BLOCK).data
    masks = ahead(query_scales, BLOCK)
    scores = ahead(masks, keys * BLOCK)
    value_scales, spare = ahead(key_scales, tokens), ahead(scores, keys * BLOCK)
    return _Scratch(
        key_codes, value_codes, key_scales, value_scales, queries, query_scales, masks, scores, spare
    )


@kernel
def _attend(
    out_TC: np.ndarray,
    qkv_TC: np.ndarray,
    rope_P2R: np.ndarray,
    bounds: np.ndarray,
    H: int,
    window: Window,
    memory: np.ndarray,
    most_tokens: int,
    most_keys: int,
) -> None:
    E, zero = 2 * rope_P2R.shape[2], zeros(np.float32, BLOCK)
    G, rope = (qkv_TC.shape[1] // E - H) // 2, Rows(pointer_to(rope_P2R), E)
    scratch = _laid_out(memory, most_tokens, most_keys, H, G, E)
    weight_peak = min(_LARGEST_INT16, _LARGEST_SUM / _VALUE_PEAK / (window.behind + 1 + window.beyond))
    # The softmax's 1 / sqrt(E), and the change from powers of e to powers of two.
    score_gain = splat(1 / math.sqrt(E) / math.log(2), zero)
    for document in range(len(bounds) - 1):
        first, tokens, encoded = bounds[document], bounds[document + 1] - bounds[document], 0
        q = rows_at(qkv_TC, first, 0)
        k, v = beside(q, H * E), beside(q, (H + G) * E)
        for t in range(0, tokens, BLOCK):
            queries, s, keys = query_block(t, tokens, window)
            s, end = s - s % 2, s + keys + (s + keys) % 2  # Whole pairs of keys.
            # Tokens are encoded as the window reaches them, while the next ones are fetched.
            reached = min(end, tokens)
            if reached > encoded:
                codes, scales = below(scratch.keys, encoded), ahead(scratch.key_scales, encoded)
                new, stride = reached - encoded, most_tokens * E // 2
                _encode_rotated(codes, stride, scales, below(k, encoded), below(rope, encoded), new, G)
                _encode_values(scratch, v, encoded, reached, most_tokens, G)
                encoded = reached
            coming = below(q, t + min(BLOCK + window.beyond, tokens)).data
            share = BLOCK * q.stride // LINE_WORDS // (H * ((end - s + INT16_ROWS - 1) // INT16_ROWS)) + 1
            _encode_rotated(
                scratch.queries, E // 2, scratch.query_scales, below(q, t), below(rope, t), queries, H
            )
            query_scales = keep_lanes(load(scratch.query_scales, 0, zero), 0, queries - 1, 0) * score_gain
            gains = splat(weight_peak, zero) / _mask(scratch, s, end, t, tokens, window)
            for h in range(H):
                top = h * G // H * most_tokens + s
                transpose_block(scratch.spare, beside(scratch.queries, h * E // 2), queries, E // 2)
                for key in range(0, end - s, INT16_ROWS):
                    coming = prefetch_lines(coming, share)
                    scores, codes = (
                        Rows(ahead(scratch.scores, key * BLOCK), BLOCK),
                        below(scratch.keys, top + key),
                    )
                    int16_tile(scores, codes, 1, Rows(scratch.spare, BLOCK), E // 2, BLOCK)
                shares = scratch.query_scales
                store(shares, 0, splat(1, zero) / _softmax(scratch, s, end - s, query_scales, gains))
                out, codes = rows_at(out_TC, first + t, h * E), below(scratch.values, top // 2)
                if WIDE_BLOCK > BLOCK and E % WIDE_BLOCK == 0:
                    _sum_values(out, scratch, codes, shares, queries, (end - s) // 2, WIDE_BLOCK)
                else:
                    _sum_values(out, scratch, codes, shares, queries, (end - s) // 2, BLOCK)


@inlined
def _encode_values(scratch: _Scratch, v: Rows, first: int, end: int, most_tokens: int, G: int) -> None:
    """`first` is even. An odd last token is its own partner."""
    E, scales, zero = scratch.values.stride, scratch.value_scales, zeros(np.float32, BLOCK)
    _find_scales(ahead(scales, first), below(v, first), end - first, G * E, _VALUE_PEAK)
    scales[end], scratch.key_scales[end] = scales[end - 1], 0
    for t in range(first, end, 2):
        even, odd = below(v, t).data, below(v, min(t + 1, end - 1)).data
        even_gain, odd_gain = (
            splat(np.float32(1) / scales[t], zero),
            splat(np.float32(1) / scales[t + 1], zero),
        )
        for g in range(G):
            codes = below(scratch.values, (g * most_tokens + t) // 2).data
            for step in range(E // BLOCK):
                no_unrolling()
                at = g * E + step * BLOCK
                pairs = round_to_pairs(load(even, at, zero), even_gain, load(odd, at, zero), odd_gain)
                store(codes, step * BLOCK, pairs)


@kernel
def _encode_rotated(
    codes: Rows, head_stride: int, scales: Pointer, x: Rows, rope: Rows, tokens: int, heads: int
) -> None:
    """Queries or keys. Rotation keeps a head's length, which is what bounds a score."""
    E = rope.stride
    _find_scales(scales, x, tokens, heads * E, math.sqrt(_LARGEST_SUM / E))
    for t in range(tokens):
        out, gain = Rows(below(codes, t).data, head_stride), np.float32(1) / scales[t]
        if E % (2 * BLOCK):
            _rotate_to_pairs(out, below(x, t).data, below(rope, t), gain, heads, _HALF_BLOCK)
        else:
            _rotate_to_pairs(out, below(x, t).data, below(rope, t), gain, heads, BLOCK)


@inlined
def _find_scales(scales: Pointer, x: Rows, tokens: int, width: int, largest_code: float) -> None:
    for t in range(tokens):
        scales[t] = max(largest(below(x, t).data, width, True), SMALLEST_PEAK) * np.float32(1 / largest_code)


@inlined
def _rotate_to_pairs(codes: Rows, x: Pointer, rope: Rows, gain: np.float32, heads: int, lanes: int) -> None:
    E, zero = rope.stride, zeros(np.float32, lanes)
    gains = splat(gain, zero)
    for step in range(E // 2 // lanes):
        r = step * lanes
        cos, sin = load(rope.data, r, zero), load(rope.data, r + E // 2, zero)
        for h in range(heads):
            no_unrolling()
            a, b = load(x, h * E + r, zero), load(x, h * E + r + E // 2, zero)
            pairs = round_to_pairs(fma(b, zero - sin, a * cos), gains, fma(a, sin, b * cos), gains)
            store(codes.data, h * codes.stride + r, pairs)


@inlined
def _mask(scratch: _Scratch, first: int, end: int, t: int, tokens: int, window: Window) -> Lanes:
    """Write the masks for the queries from t on, and return the largest scale of a value that each sees."""
    zero = zeros(np.float32, BLOCK)
    value_scale = splat(SMALLEST_PEAK / _VALUE_PEAK, zero)
    for key in range(first, end):
        no_unrolling()
        last = key - t + window.behind if key < tokens else -1
        mask = keep_lanes(zero, key - t - window.beyond, last, -np.inf)
        store(scratch.masks, (key - first) * BLOCK, mask)
        value_scale = maximum(value_scale, splat(scratch.value_scales[key], zero) + mask)
    return value_scale


@inlined
def _softmax(scratch: _Scratch, first: int, keys: int, query_scales: Lanes, gains: Lanes) -> Lanes:
    """Turn the scores into weights, times `gains` and their values' scales. Returns the softmax's divisor."""
    zero, integers = zeros(np.float32, BLOCK), zeros(np.int32, BLOCK)
    scores, key_scales = scratch.scores, ahead(scratch.key_scales, first)
    even_peak = odd_peak = splat(-1e38, zero)
    for pair in range(keys // 2):
        no_unrolling()
        at = 2 * pair * BLOCK
        even, odd = to_float(load(scores, at, integers)), to_float(load(scores, at + BLOCK, integers))
        even = fma(even, splat(key_scales[2 * pair], zero), load(scratch.masks, at, zero))
        odd = fma(odd, splat(key_scales[2 * pair + 1], zero), load(scratch.masks, at + BLOCK, zero))
        store(scores, at, even)
        store(scores, at + BLOCK, odd)
        even_peak, odd_peak = maximum(even_peak, even), maximum(odd_peak, odd)
    peak, total = maximum(even_peak, odd_peak), zero
    value_scales = ahead(scratch.value_scales, first)
    for pair in range(keys // 2):
        no_unrolling()
        even = rough_exp2((load(scores, 2 * pair * BLOCK, zero) - peak) * query_scales, gains)
        odd = rough_exp2((load(scores, (2 * pair + 1) * BLOCK, zero) - peak) * query_scales, gains)
        even_scale, odd_scale = splat(value_scales[2 * pair], zero), splat(value_scales[2 * pair + 1], zero)
        store(scores, pair * BLOCK, round_to_pairs(even, even_scale, odd, odd_scale))
        total = total + (even + odd)
    return total


@inlined
def _sum_values(
    out: Rows, scratch: _Scratch, values: Rows, shares: Pointer, queries: int, pairs: int, width: int
) -> None:
    sums, floats, integers = Rows(scratch.spare, width), zeros(np.float32, width), zeros(np.int32, width)
    for top in range(0, queries, INT16_ROWS):
        for e in range(0, values.stride, width):
            int16_tile(sums, Rows(ahead(scratch.scores, top), 1), BLOCK, beside(values, e), pairs, width)
            for t in range(min(INT16_ROWS, queries - top)):
                no_unrolling()
                y = to_float(load(sums.data, t * width, integers)) * splat(shares[top + t], floats)
                store(below(out, top + t).data, e, y)
