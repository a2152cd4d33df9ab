"""Fused ops for the layers of a network. T counts tokens, and document i is bounds[i]:bounds[i + 1]."""

import numpy as np

from amxsmall.autograd.tensor import Result, RowGradient, op
from amxsmall.kernels.backend import for_array
from amxsmall.kernels.mixing import longest_document


@op
def embed(table_VD: np.ndarray, ids_T: np.ndarray) -> Result:
    """Look up rows. The gradient names only those rows, so that an update costs what it touches."""
    return table_VD.take(ids_T, axis=0), lambda dy_TD: (RowGradient.summing(ids_T, dy_TD, table_VD.shape),)


@op
def pool(x_TD: np.ndarray, slot_T: np.ndarray, slots: int) -> Result:
    """Add up the tokens of each slot. Returns (S, D)."""
    check_slots(slot_T, len(x_TD), slots)
    return for_array(x_TD).sum_by_slot(x_TD, slot_T, slots), lambda dy_SD: (dy_SD.take(slot_T, axis=0),)


@op
def rms_norm(x_TD: np.ndarray, gain_D: np.ndarray) -> Result:
    """Bring each row to unit root mean square, then apply the gain."""
    if gain_D.shape != x_TD.shape[1:]:
        raise ValueError(f"a gain of shape {gain_D.shape} does not fit rows of shape {x_TD.shape[1:]}")
    backend = for_array(x_TD)
    y_TD, scale_T = backend.rms_norm(x_TD, gain_D)
    return y_TD, lambda dy_TD: backend.rms_norm_backward(dy_TD, x_TD, gain_D, scale_T)


@op
def reglu(both_TG: np.ndarray) -> Result:
    """relu(left half) * right half: the middle of a gated MLP."""
    if both_TG.shape[1] % 2:
        raise ValueError(f"ReGLU needs an even number of columns, not {both_TG.shape[1]}")
    backend = for_array(both_TG)
    return backend.reglu(both_TG), lambda dy_TF: (backend.reglu_backward(dy_TF, both_TG),)


@op
def mix_neighbours(x_TD: np.ndarray, before_D: np.ndarray, after_D: np.ndarray, bounds: np.ndarray) -> Result:
    """Add to each token a share, by channel, of the tokens on either side."""
    check_bounds(bounds, len(x_TD))
    if not before_D.shape == after_D.shape == x_TD.shape[1:]:
        raise ValueError(f"rows of shape {x_TD.shape[1:]} need shares of that shape")
    backend = for_array(x_TD)

    def backward(dy_TD: np.ndarray) -> tuple[np.ndarray, ...]:
        # What a token took from the one before it, it pays back to that one: the shares swap.
        dx_TD = backend.mix_neighbours(dy_TD, after_D, before_D, bounds)
        return (
            dx_TD,
            backend.lagged_products(dy_TD, x_TD, bounds),
            backend.lagged_products(x_TD, dy_TD, bounds),
        )

    return backend.mix_neighbours(x_TD, before_D, after_D, bounds), backward


@op
def dropout(x: np.ndarray, share: float, rng: np.random.Generator) -> Result:
    """Zero a share of the values, rounded to 256ths, and scale up the rest to keep the mean."""
    dropped, drop = round(256 * share), for_array(x).dropout
    if not 0 <= dropped < 256:
        raise ValueError(f"the share to drop must be from 0 to under 1, not {share}")
    draws = rng.bit_generator.random_raw(-(-x.size // 8)).view(np.uint8)[: x.size]

    def mask(values: np.ndarray) -> np.ndarray:
        return drop(values.reshape(-1), draws, dropped).reshape(x.shape)

    return mask(x), lambda dy: (mask(dy),)


def check_slots(slot_T: np.ndarray, tokens: int, slots: int) -> None:
    """The kernel that sums by slot trusts them, and would write outside its array."""
    if len(slot_T) != tokens or slot_T.min(initial=0) < 0 or slot_T.max(initial=-1) >= slots:
        raise ValueError(f"each of the {tokens} rows needs a slot from 0 to {slots - 1}")


def check_bounds(bounds: np.ndarray, tokens: int) -> int:
    """Kernels trust the bounds, and would read outside their arrays. Returns the longest length."""
    longest = longest_document(bounds, tokens)
    if longest < 0:
        raise ValueError(f"the bounds of the documents must rise from 0 to {tokens}, the number of tokens")
    return longest
