"""The two kinds of attention, as fused ops. Each takes a token's projections side by side in one row.

Shapes: T tokens, H query heads, G key/value heads, E channels a head.
"""

import numpy as np
from scipy.special import expit

from amxsmall.autograd.layers import check_bounds
from amxsmall.autograd.tensor import Result, op
from amxsmall.kernels.backend import for_array


def split_heads(x_TC: np.ndarray, heads: tuple[int, ...], head_width: int) -> list[np.ndarray]:
    """Cut the first columns into one contiguous (T, count, E) array for each count in `heads`."""
    parts, first = [], 0
    for count in heads:
        columns_TC = x_TC[:, first : first + count * head_width]
        parts.append(np.ascontiguousarray(columns_TC).reshape(len(x_TC), count, head_width))
        first += count * head_width
    return parts


def join_heads(*parts: np.ndarray) -> np.ndarray:
    rows = [part.reshape(len(part), np.prod(part.shape[1:])) for part in parts]
    return rows[0] if len(rows) == 1 else np.hstack(rows)


@op
def window_attention(
    qkv_TC: np.ndarray, bounds: np.ndarray, turns_T2R: np.ndarray, *, heads: int, window: tuple[int, int]
) -> Result:
    """Softmax attention over `window`, (behind, beyond), with rotary positions. Returns (T, H * E)."""
    check_bounds(bounds, len(qkv_TC))
    backend, E = for_array(qkv_TC), 2 * turns_T2R.shape[2]
    G = (qkv_TC.shape[1] // E - heads) // 2
    q_THE, k_TGE, v_TGE = split_heads(qkv_TC, (heads, G, G), E)
    q_THE, k_TGE = backend.rotate(q_THE, turns_T2R, False), backend.rotate(k_TGE, turns_T2R, False)

    def backward(dy_TC: np.ndarray) -> tuple[np.ndarray]:
        dq, dk, dv = backend.attend_backward(dy_TC.reshape(q_THE.shape), q_THE, k_TGE, v_TGE, bounds, window)
        return (join_heads(backend.rotate(dq, turns_T2R, True), backend.rotate(dk, turns_T2R, True), dv),)

    return join_heads(backend.attend(q_THE, k_TGE, v_TGE, bounds, window)), backward


def forgetting(gates_TH: np.ndarray) -> np.ndarray:
    """Its softplus is the rate of decay. With gates at zero, heads remember from about 5 to 150 tokens."""
    return gates_TH + np.linspace(-1.5, -5, gates_TH.shape[1], dtype=gates_TH.dtype)


def log_decay(gates_TH: np.ndarray) -> np.ndarray:
    logits_TH = forgetting(gates_TH)
    return -np.maximum(logits_TH, 0) - np.log1p(np.exp(-np.abs(logits_TH)))


@op
def decay_attention(qkvg_TC: np.ndarray, bounds: np.ndarray, *, heads: int, both_ways: bool) -> Result:
    """Linear attention whose memory fades at a rate set by the last H columns. Returns (T, H * E)."""
    check_bounds(bounds, len(qkvg_TC))
    backend = for_array(qkvg_TC)
    q, k, v = split_heads(qkvg_TC, (heads,) * 3, qkvg_TC.shape[1] // heads // 3)
    gates_TH = qkvg_TC[:, -heads:]
    log_decay_TH = log_decay(gates_TH)

    def scan(q: np.ndarray, k: np.ndarray, v: np.ndarray, reverse: bool) -> np.ndarray:
        return backend.scan(q, k, v, log_decay_TH, bounds, reverse)

    def backward_one_way(dy: np.ndarray, reverse: bool) -> np.ndarray:
        # y is linear in each of q, k and v, so each gradient is another scan with the roles changed.
        dq, dk, dv = scan(dy, v, k, reverse), scan(v, dy, q, not reverse), scan(k, q, dy, not reverse)
        # A token's decay fades every pair that it lies between: those that open before it and close later.
        opened_TH = np.einsum("the,the->th", k, dk) - np.einsum("the,the->th", q, dq)
        open_TH = np.cumsum(opened_TH, axis=0, dtype=np.float64) - opened_TH
        dlog_decay_TH = (-open_TH if reverse else open_TH).astype(dy.dtype)
        return join_heads(dq, dk, dv, -dlog_decay_TH * expit(forgetting(gates_TH)))

    def backward(dy_TC: np.ndarray) -> tuple[np.ndarray]:
        dqkvg_TC = backward_one_way(dy_TC.reshape(v.shape), False)
        if both_ways:
            dqkvg_TC += backward_one_way(dy_TC.reshape(v.shape), True)
        return (dqkvg_TC,)

    y_THE = scan(q, k, v, False)
    if both_ways:
        y_THE += scan(q, k, v, True)
    return join_heads(y_THE), backward
