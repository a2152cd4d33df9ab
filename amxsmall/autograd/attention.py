"""Sliding-window attention and linear attention with decay, as fused ops. A row holds a token's Q, K and V.

Shapes: T tokens, H query heads, G key/value heads, E channels a head.
"""

from functools import cache

import numpy as np

from amxsmall.autograd.layers import check_bounds
from amxsmall.autograd.tensor import Result, op
from amxsmall.kernels.backend import for_array
from amxsmall.kernels.rotary import rope_table
from amxsmall.kernels.tile import BLOCK


@op
def window_attention(
    qkv_TC: np.ndarray,
    bounds: np.ndarray,
    *,
    heads: int,
    head_width: int,
    window: tuple[int, int],
    int16: bool = False,
) -> Result:
    """Softmax attention over `window`, (behind, beyond), with RoPE. Returns (T, H * E).

    With `int16`, the backend may round the operands of the forward pass to that type.
    """
    longest = check_bounds(bounds, len(qkv_TC))
    G, rest = divmod(qkv_TC.shape[1] - heads * head_width, 2 * head_width)
    if rest or G < 1 or heads % G or head_width % BLOCK or min(window) < 0:
        raise ValueError(
            f"{qkv_TC.shape[1]} columns are not the queries, keys and values of {heads} heads of width "
            f"{head_width}, a multiple of {BLOCK}, or the window {window} is negative"
        )
    backend = for_array(qkv_TC)
    arguments = qkv_TC, rope_table(longest, head_width, qkv_TC.dtype), bounds, heads, window
    attend = backend.attend_int16 if int16 else backend.attend
    return attend(*arguments), lambda dy_TC: (backend.attend_backward(dy_TC, *arguments),)


@cache
def _resting_logits(heads: int, dtype: np.dtype) -> np.ndarray:
    """With gates at zero, heads remember from about 5 to 150 tokens."""
    return np.linspace(-1.5, -5, heads, dtype=dtype)


def log_decay(gates_TH: np.ndarray) -> np.ndarray:
    """Minus the softplus of each gate's logit."""
    logits_TH = gates_TH + _resting_logits(gates_TH.shape[1], gates_TH.dtype)
    return -np.maximum(logits_TH, 0) - np.log1p(np.exp(-np.abs(logits_TH)))


@op
def decay_attention(qkvg_TC: np.ndarray, bounds: np.ndarray, *, heads: int, bidirectional: bool) -> Result:
    """Linear attention whose memory fades at a rate set by the last H columns. Returns (T, H * E)."""
    check_bounds(bounds, len(qkvg_TC))
    if qkvg_TC.shape[1] <= heads or (qkvg_TC.shape[1] - heads) % (3 * heads * BLOCK):
        raise ValueError(
            f"{qkvg_TC.shape[1]} columns are not the queries, keys, values and gates of {heads} heads "
            f"whose width is a multiple of {BLOCK}"
        )
    backend, log_decay_TH = for_array(qkvg_TC), log_decay(qkvg_TC[:, -heads:])

    def backward(dy_TC: np.ndarray) -> tuple[np.ndarray]:
        dqkvg_TC = backend.scan_backward(dy_TC, qkvg_TC, log_decay_TH, bounds, bidirectional)
        dqkvg_TC[:, -heads:] *= np.expm1(log_decay_TH)  # Minus the sigmoid of the logit.
        return (dqkvg_TC,)

    return backend.scan(qkvg_TC, log_decay_TH, bounds, bidirectional), backward
