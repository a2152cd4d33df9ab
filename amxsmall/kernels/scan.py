"""Linear attention with decay: out[t] is the sum over s of fade(s, t) (q[t] . k[s]) v[s].

s runs over the document up to and including t and, if `bidirectional`, also from t on, so that t counts
twice. fade(s, t) is the exponential of the log decays summed over the steps between the two; a running
sum of them is a `level`. Shapes are as in attention.py, but each row ends in H columns that are not read.
Their gradient's place takes that of the log decays.

Within a chunk the kernels work like attention without a softmax. Everything before the chunk, or after
it, is one E x E state, so time is linear in length. Chunks start at the document's start.
"""

from itertools import pairwise

import numpy as np

from amxsmall.kernels.exponential import exp
from amxsmall.kernels.heads import join_heads, split_heads
from amxsmall.kernels.jit import inlined, kernel
from amxsmall.kernels.memory import LINE_WORDS, aligned_empty
from amxsmall.kernels.reductions import dot, row
from amxsmall.kernels.simd import (
    Lanes,
    Pointer,
    absolute,
    ahead,
    keep_lanes,
    lane_sum,
    load,
    no_unrolling,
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
    dot_with_block,
    prefetch_lines,
    product,
    rows_at,
    transposed_product,
)

# Up to this length, all the pairs of a document cost less than states that run both ways.
LONGEST_CHUNK = 4 * BLOCK
_WORK_ROWS = 4


def _document_reference(
    qkv_TC: np.ndarray, log_decay_TH: np.ndarray, bidirectional: bool
) -> tuple[np.ndarray, ...]:
    """One document's queries, keys and values, and the fade of each pair."""
    T, H = log_decay_TH.shape
    level_HT = np.cumsum(log_decay_TH, axis=0, dtype=np.float64).T
    fade_HTS = np.exp(-np.abs(level_HT[:, :, None] - level_HT[:, None, :]))
    counts_TS = np.tri(T) + bidirectional * np.tri(T).T
    return *split_heads(qkv_TC, (H, H, H), qkv_TC.shape[1] // H // 3), fade_HTS * counts_TS


def scan_reference(
    qkv_TC: np.ndarray, log_decay_TH: np.ndarray, bounds: np.ndarray, bidirectional: bool
) -> np.ndarray:
    out_TC = np.empty((len(qkv_TC), (qkv_TC.shape[1] - log_decay_TH.shape[1]) // 3), qkv_TC.dtype)
    for span in (slice(*edges) for edges in pairwise(bounds)):
        q_THE, k_THE, v_THE, fade_HTS = _document_reference(qkv_TC[span], log_decay_TH[span], bidirectional)
        weights_HTS = fade_HTS * np.einsum("the,she->hts", q_THE, k_THE)
        out_TC[span] = join_heads(np.einsum("hts,she->the", weights_HTS, v_THE))
    return out_TC


def scan_backward_reference(
    dout_TC: np.ndarray, qkv_TC: np.ndarray, log_decay_TH: np.ndarray, bounds: np.ndarray, bidirectional: bool
) -> np.ndarray:
    dqkv_TC = np.empty_like(qkv_TC)
    for span in (slice(*edges) for edges in pairwise(bounds)):
        q_THE, k_THE, v_THE, fade_HTS = _document_reference(qkv_TC[span], log_decay_TH[span], bidirectional)
        dout_THE = dout_TC[span].reshape(v_THE.shape)
        scores_HTS = np.einsum("the,she->hts", q_THE, k_THE)
        dscores_HTS = fade_HTS * np.einsum("the,she->hts", dout_THE, v_THE)
        # Raising the level of a pair's later token strengthens the pair, and of its earlier one weakens it.
        earlier_TS = np.tri(len(q_THE), k=-1)
        pull_HTS = scores_HTS * dscores_HTS * (earlier_TS - earlier_TS.T)
        dlevel_TH = (pull_HTS.sum(axis=2) - pull_HTS.sum(axis=1)).T
        dqkv_TC[span] = join_heads(
            np.einsum("hts,she->the", dscores_HTS, k_THE),
            np.einsum("hts,the->she", dscores_HTS, q_THE),
            np.einsum("hts,the->she", fade_HTS * scores_HTS, dout_THE),
            np.cumsum(dlevel_TH[::-1], axis=0)[::-1],
        )
    return dqkv_TC


def scan(qkv_TC: np.ndarray, log_decay_TH: np.ndarray, bounds: np.ndarray, bidirectional: bool) -> np.ndarray:
    H = log_decay_TH.shape[1]
    E = qkv_TC.shape[1] // H // 3
    out_TC = aligned_empty((len(qkv_TC), H * E))
    _scan(out_TC, qkv_TC, log_decay_TH, bounds, bidirectional, _scratch(E, H))
    return out_TC


def scan_backward(
    dout_TC: np.ndarray, qkv_TC: np.ndarray, log_decay_TH: np.ndarray, bounds: np.ndarray, bidirectional: bool
) -> np.ndarray:
    dqkv_TC, scratch = aligned_empty(qkv_TC.shape), _scratch(dout_TC.shape[1] // log_decay_TH.shape[1], 1)
    dlevel_T = np.empty(len(qkv_TC) + BLOCK, np.float32)
    _scan_backward(dqkv_TC, dout_TC, qkv_TC, log_decay_TH, bounds, bidirectional, scratch, dlevel_T)
    return dqkv_TC


def _scratch(E: int, states: int) -> np.ndarray:
    """Rows to work in and then the states. Each has room for a state or for a chunk's weights."""
    return aligned_empty((_WORK_ROWS + states, max(E * E, LONGEST_CHUNK * BLOCK)))


@inlined
def _head(qkv_TC: np.ndarray, first: int, h: int, H: int, E: int) -> tuple[Rows, Rows, Rows]:
    return (
        rows_at(qkv_TC, first, h * E),
        rows_at(qkv_TC, first, (H + h) * E),
        rows_at(qkv_TC, first, (2 * H + h) * E),
    )


@inlined
def _chunk_length(tokens: int, bidirectional: bool) -> int:
    return LONGEST_CHUNK if bidirectional and tokens <= LONGEST_CHUNK else BLOCK


@kernel
def _scan(
    out_TC: np.ndarray,
    qkv_TC: np.ndarray,
    log_decay_TH: np.ndarray,
    bounds: np.ndarray,
    bidirectional: bool,
    scratch: np.ndarray,
) -> None:
    H, zero = log_decay_TH.shape[1], zeros(np.float32, BLOCK)
    E, level, spare, weights = out_TC.shape[1] // H, row(scratch, 0), row(scratch, 1), row(scratch, 2)
    # The heads take turns on each chunk, so that a direction passes through memory only once.
    for document in range(len(bounds) - 1):
        first, length = bounds[document], bounds[document + 1] - bounds[document]
        chunk = _chunk_length(length, bidirectional)
        chunks = (length + chunk - 1) // chunk
        for reverse in range(2 if bidirectional and chunks > 1 else 1):
            for step in range(chunks):
                start = first + chunk * (chunks - 1 - step if reverse else step)
                tokens = min(chunk, first + length - start)
                coming = rows_at(qkv_TC, start - chunk if reverse else start + tokens, 0).data
                for h in range(H):
                    coming = prefetch_lines(coming, BLOCK * qkv_TC.shape[1] // LINE_WORDS // H)
                    (q, k, v), out = _head(qkv_TC, start, h, H, E), rows_at(out_TC, start, h * E)
                    _levels(level, rows_at(log_decay_TH, start, h), tokens)
                    for t in range(0, 0 if reverse else tokens, BLOCK):
                        queries = min(BLOCK, tokens - t)
                        dot_with_block(weights, k, below(q, t), (tokens, queries, E), spare)
                        for s in range(tokens):
                            no_unrolling()
                            faded = load(weights, s * BLOCK, zero) * _fade(level, s, t, bidirectional)
                            store(weights, s * BLOCK, faded)
                        transposed_product(
                            below(out, t), Rows(weights, BLOCK), v, (queries, tokens, E), False
                        )
                    if chunks > 1:
                        state = Rows(row(scratch, _WORK_ROWS + h), E)
                        _cross_chunk(out, (q, k, v), state, tokens, step, chunks, reverse == 1, scratch)


@kernel
def _scan_backward(
    dqkv_TC: np.ndarray,
    dout_TC: np.ndarray,
    qkv_TC: np.ndarray,
    log_decay_TH: np.ndarray,
    bounds: np.ndarray,
    bidirectional: bool,
    scratch: np.ndarray,
    dlevel_T: np.ndarray,
) -> None:
    H = log_decay_TH.shape[1]
    E, dlevel = dout_TC.shape[1] // H, pointer_to(dlevel_T)
    for document in range(len(bounds) - 1):
        first, tokens = bounds[document], bounds[document + 1] - bounds[document]
        chunk = _chunk_length(tokens, bidirectional)
        for h in range(H):
            (q, k, v), (dq, dk, dv) = _head(qkv_TC, first, h, H, E), _head(dqkv_TC, first, h, H, E)
            dout, decays = rows_at(dout_TC, first, h * E), rows_at(log_decay_TH, first, h)
            for gradient in (dq, dk, dv):
                clear(gradient, tokens, E)
            dlevel_T[: tokens + BLOCK] = 0
            for way in range(1 + bidirectional if tokens > chunk else 0):
                # The output is linear in q, k and v, so each gradient is a scan with the roles changed.
                _add_across_chunks(dq, (dout, v, k), decays, (tokens, E), way == 1, scratch)
                _add_across_chunks(dk, (v, dout, q), decays, (tokens, E), way == 0, scratch)
                _add_across_chunks(dv, (k, q, dout), decays, (tokens, E), way == 0, scratch)
                for t in range(tokens):
                    pull = dot(below(q, t).data, below(dq, t).data, E) - dot(
                        below(k, t).data, below(dk, t).data, E
                    )
                    # The second way pulls against the first, and dq and dk now hold the sum of both.
                    dlevel[t] = pull if way == 0 else dlevel[t] - (pull - dlevel[t])
            for t in range(0, tokens, chunk):
                _add_within_chunk(
                    _head(dqkv_TC, first + t, h, H, E),
                    ahead(dlevel, t),
                    below(dout, t),
                    _head(qkv_TC, first + t, h, H, E),
                    below(decays, t),
                    (min(chunk, tokens - t), E),
                    bidirectional,
                    scratch,
                )
            later = 0.0
            for t in range(tokens - 1, -1, -1):
                later += dlevel[t]
                dqkv_TC[first + t, 3 * H * E + h] = later


@inlined
def _add_within_chunk(
    dqkv: tuple,
    dlevel: Pointer,
    dout: Rows,
    qkv: tuple,
    decays: Rows,
    shape: tuple,
    bidirectional: bool,
    scratch: np.ndarray,
) -> None:
    """Add the gradients that come from the pairs inside one chunk."""
    (dq, dk, dv), (q, k, v), (tokens, E), zero = dqkv, qkv, shape, zeros(np.float32, BLOCK)
    level, spare, weights, dscores = row(scratch, 0), row(scratch, 1), row(scratch, 2), row(scratch, 3)
    _levels(level, decays, tokens)
    for t in range(0, tokens, BLOCK):
        queries, pulled = min(BLOCK, tokens - t), zero
        dot_with_block(weights, k, below(q, t), (tokens, queries, E), spare)
        dot_with_block(dscores, v, below(dout, t), (tokens, queries, E), spare)
        for s in range(tokens):
            fade, score = _fade(level, s, t, bidirectional), load(weights, s * BLOCK, zero)
            dscore = load(dscores, s * BLOCK, zero) * fade
            store(weights, s * BLOCK, score * fade)
            store(dscores, s * BLOCK, dscore)
            pull = keep_lanes(score * dscore, s - t + 1, queries - 1, 0)
            pull = pull - keep_lanes(score * dscore, 0, min(s - t, queries) - 1, 0)
            pulled = pulled + pull
            dlevel[s] -= lane_sum(pull)
        store(dlevel, t, load(dlevel, t, zero) + pulled)
        transposed_product(below(dq, t), Rows(dscores, BLOCK), k, (queries, tokens, E), True)
        product(dk, Rows(dscores, BLOCK), below(q, t), (tokens, queries, E), True)
        product(dv, Rows(weights, BLOCK), below(dout, t), (tokens, queries, E), True)


@kernel
def _add_across_chunks(
    out: Rows, qkv: tuple, decays: Rows, shape: tuple, reverse: bool, scratch: np.ndarray
) -> None:
    """Add what each token takes from the chunks before its own or, in `reverse`, from those after."""
    (q, k, v), (length, E) = qkv, shape
    chunks, state = (length + BLOCK - 1) // BLOCK, Rows(row(scratch, _WORK_ROWS), E)
    for step in range(chunks):
        t = BLOCK * (chunks - 1 - step if reverse else step)
        tokens, chunk = min(BLOCK, length - t), (below(q, t), below(k, t), below(v, t))
        _levels(row(scratch, 0), below(decays, t), tokens)
        _cross_chunk(below(out, t), chunk, state, tokens, step, chunks, reverse, scratch)


@kernel
def _cross_chunk(
    out: Rows,
    qkv: tuple,
    state: Rows,
    tokens: int,
    step: int,
    chunks: int,
    reverse: bool,
    scratch: np.ndarray,
) -> None:
    """Let a chunk read the state, and move the state to its far edge. Its levels are the scratch's row 0."""
    (q, k, v), E = qkv, state.stride
    level, spare = row(scratch, 0), Rows(row(scratch, 1), E)
    if step > 0:
        _fade_to_edge(spare.data, q, level, (tokens, E), reverse)
        product(out, spare, state, (tokens, E, E), True)
    if step < chunks - 1:
        if step > 0:
            _scale(state.data, state.data, exp(level[BLOCK - 1]), E * E)
        _fade_to_edge(spare.data, k, level, (tokens, E), not reverse)
        transposed_product(state, spare, v, (E, tokens, E), step > 0)


@inlined
def _levels(level: Pointer, decays: Rows, tokens: int) -> None:
    """The running sums of a chunk's log decays. The last is repeated to the end of its block."""
    total = np.float32(0)
    for t in range(tokens):
        total += decays.data[t * decays.stride]
        level[t] = total
    store(level, tokens, splat(total, zeros(np.float32, BLOCK)))


@inlined
def _fade(level: Pointer, s: int, t: int, bidirectional: bool) -> Lanes:
    """fade(s, t) for the block of tokens from t on."""
    zero = zeros(np.float32, BLOCK)
    fade = exp(zero - absolute(load(level, t, zero) - splat(level[s], zero)))
    return fade + keep_lanes(fade, s - t, s - t, 0) if bidirectional else keep_lanes(fade, s - t, BLOCK, 0)


@inlined
def _fade_to_edge(out: Pointer, x: Rows, level: Pointer, shape: tuple, to_end: bool) -> None:
    """Copy a chunk's rows, each faded over the steps between it and the chunk's start or end."""
    tokens, width = shape
    zero, fades = zeros(np.float32, BLOCK), ahead(level, BLOCK)
    levels = load(level, 0, zero)
    store(fades, 0, exp(splat(level[BLOCK - 1], zero) - levels if to_end else levels))
    for t in range(tokens):
        _scale(ahead(out, t * width), below(x, t).data, fades[t], width)


@inlined
def _scale(out: Pointer, x: Pointer, factor: float, length: int) -> None:
    factors = splat(factor, zeros(np.float32, BLOCK))
    for at in range(0, length, BLOCK):
        no_unrolling()
        store(out, at, load(x, at, factors) * factors)
