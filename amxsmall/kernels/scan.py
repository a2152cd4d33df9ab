"""Linear attention with decay: out[t] is the sum over s of fade(s, t) (q[t] . k[s]) v[s].

s runs over the document up to and including t or, in `reverse`, from t on. fade(s, t) is the
exponential of the log decays summed over the steps between the two, so each direction is the
other's transpose. Shapes are as in attention.py.

Within a chunk the kernel works like attention without a softmax. Everything before the chunk is
one E x E state, so time is linear in length. Chunks start at the document's start.
"""

from itertools import pairwise

import numpy as np

from amxsmall.kernels.exponential import exp
from amxsmall.kernels.jit import inlined, kernel
from amxsmall.kernels.memory import aligned_empty
from amxsmall.kernels.simd import Pointer, absolute, ahead, keep_lanes, load, pointer_to, splat, store, zeros
from amxsmall.kernels.tile import BLOCK, add_product, clear, dot_with_block


def scan_reference(
    q_THE: np.ndarray,
    k_THE: np.ndarray,
    v_THE: np.ndarray,
    log_decay_TH: np.ndarray,
    bounds: np.ndarray,
    reverse: bool,
) -> np.ndarray:
    out_THE = np.empty_like(v_THE)
    for span in (slice(*edges) for edges in pairwise(bounds)):
        level_HT = np.cumsum(log_decay_TH[span], axis=0, dtype=np.float64).T
        fade_HTS = np.exp(-np.abs(level_HT[:, :, None] - level_HT[:, None, :]))
        weights_HTS = (np.triu if reverse else np.tril)(fade_HTS) * np.einsum(
            "the,she->hts", q_THE[span], k_THE[span]
        )
        out_THE[span] = np.einsum("hts,she->the", weights_HTS, v_THE[span])
    return out_THE


def scan(
    q_THE: np.ndarray,
    k_THE: np.ndarray,
    v_THE: np.ndarray,
    log_decay_TH: np.ndarray,
    bounds: np.ndarray,
    reverse: bool,
) -> np.ndarray:
    E = q_THE.shape[2]
    scratch = aligned_empty((4, E * E))
    return _scan(q_THE, k_THE, v_THE, log_decay_TH, bounds, reverse, scratch)


@kernel
def _scan(
    q_THE: np.ndarray,
    k_THE: np.ndarray,
    v_THE: np.ndarray,
    log_decay_TH: np.ndarray,
    bounds: np.ndarray,
    reverse: bool,
    scratch: np.ndarray,
) -> np.ndarray:
    _, H, E = q_THE.shape
    out_THE = np.zeros_like(v_THE)
    state, weights = pointer_to(scratch[0]), pointer_to(scratch[1])
    spare, level = pointer_to(scratch[2]), pointer_to(scratch[3])
    for document in range(len(bounds) - 1):
        chunks = (bounds[document + 1] - bounds[document] + BLOCK - 1) // BLOCK
        for h in range(H):
            if chunks > 1:
                clear(state, E * E // BLOCK)
            for step in range(chunks):
                t = bounds[document] + BLOCK * (chunks - 1 - step if reverse else step)
                tokens, at = min(BLOCK, bounds[document + 1] - t), (t * H + h) * E
                q, k = ahead(pointer_to(q_THE), at), ahead(pointer_to(k_THE), at)
                v, out = ahead(pointer_to(v_THE), at), ahead(pointer_to(out_THE), at)
                total = np.float32(0)
                for i in range(BLOCK):
                    total += log_decay_TH[t + i, h] if i < tokens else np.float32(0)
                    level[i] = total
                dot_with_block(weights, k, H * E, q, H * E, (tokens, tokens, E), spare)
                _fade_within(weights, level, tokens, reverse)
                add_product(out, H * E, weights, 1, BLOCK, v, H * E, (tokens, tokens, E))
                # The state stands at the edge by which the scan entered, and moves to the other one.
                if step > 0:
                    _fade_to_edge(spare, q, H * E, level, (tokens, E), reverse)
                    add_product(out, H * E, spare, E, 1, state, E, (tokens, E, E))
                if step < chunks - 1:
                    _scale(state, state, exp(total), E * E)
                    _fade_to_edge(spare, k, H * E, level, (tokens, E), not reverse)
                    add_product(state, E, spare, 1, E, v, H * E, (E, tokens, E))
    return out_THE


@inlined
def _fade_within(weights: Pointer, level: Pointer, tokens: int, reverse: bool) -> None:
    zero = zeros(np.float32, BLOCK)
    for s in range(tokens):
        fade = exp(zero - absolute(load(level, 0, zero) - splat(level[s], zero)))
        faded = load(weights, s * BLOCK, zero) * fade
        store(weights, s * BLOCK, keep_lanes(faded, 0 if reverse else s, s if reverse else BLOCK, 0))


@inlined
def _fade_to_edge(out: Pointer, x: Pointer, x_step: int, level: Pointer, shape: tuple, to_end: bool) -> None:
    """Copy a chunk's rows, each faded over the steps between it and the chunk's start or end."""
    tokens, width = shape
    zero, fades = zeros(np.float32, BLOCK), ahead(level, BLOCK)
    levels = load(level, 0, zero)
    store(fades, 0, exp(splat(level[BLOCK - 1], zero) - levels if to_end else levels))
    for i in range(tokens):
        _scale(ahead(out, i * width), ahead(x, i * x_step), fades[i], width)


@inlined
def _scale(out: Pointer, x: Pointer, factor: float, length: int) -> None:
    factors = splat(factor, zeros(np.float32, BLOCK))
    for at in range(0, length, BLOCK):
        store(out, at, load(x, at, factors) * factors)
