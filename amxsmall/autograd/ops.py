"""General ops, each with its backward beside it. `dx` is the gradient of `x`, and `y` is the output."""

from typing import Any

import numpy as np
from scipy.special import expit

from amxsmall.autograd.tensor import Result, Tensor, op
from amxsmall.kernels.backend import for_array

Axis = int | tuple[int, ...] | None


@op
def add(a: np.ndarray, b: np.ndarray) -> Result:
    return a + b, lambda dy: (dy, dy)


@op
def subtract(a: np.ndarray, b: np.ndarray) -> Result:
    return a - b, lambda dy: (dy, -dy)


@op
def multiply(a: np.ndarray, b: np.ndarray) -> Result:
    return a * b, lambda dy: (dy * b, dy * a)


@op
def divide(a: np.ndarray, b: np.ndarray) -> Result:
    y = a / b
    return y, lambda dy: (dy / b, -dy * y / b)


@op
def negative(x: np.ndarray) -> Result:
    return -x, lambda dy: (-dy,)


@op
def power(x: np.ndarray, exponent: float) -> Result:
    return x**exponent, lambda dy: (dy * exponent * x ** (exponent - 1 if exponent else 0),)


@op
def exp(x: np.ndarray) -> Result:
    y = np.exp(x)
    return y, lambda dy: (dy * y,)


@op
def log(x: np.ndarray) -> Result:
    return np.log(x), lambda dy: (dy / x,)


@op
def tanh(x: np.ndarray) -> Result:
    y = np.tanh(x)
    return y, lambda dy: (dy * (1 - y * y),)


@op
def sigmoid(x: np.ndarray) -> Result:
    y = expit(x)
    return y, lambda dy: (dy * y * (1 - y),)


@op
def relu(x: np.ndarray) -> Result:
    return np.maximum(x, 0), lambda dy: (dy * (x > 0),)


@op
def softmax(x: np.ndarray) -> Result:
    """Along the last axis."""
    y = for_array(x).softmax(x.reshape(-1, x.shape[-1]))[0].reshape(x.shape)
    return y, lambda dy: (y * (dy - np.sum(dy * y, axis=-1, keepdims=True)),)


@op
def matmul(a: np.ndarray, b: np.ndarray, *, precision: str | None = None) -> Result:
    """Two matrices go through the backend's GEMM, in its training precision. Stacks of them use NumPy's."""
    if min(a.ndim, b.ndim) < 2:
        raise ValueError(f"matmul takes matrices, not shapes {a.shape} and {b.shape}; reshape a vector first")

    if a.ndim > 2 or b.ndim > 2 or a.dtype != b.dtype:
        return a @ b, lambda dy: (dy @ b.swapaxes(-1, -2), a.swapaxes(-1, -2) @ dy)
    backend = for_array(a)
    precision = precision or backend.training_precision

    def backward(dy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return backend.multiply(dy, b.T, precision), backend.multiply(a.T, dy, precision)

    return backend.multiply(a, b, precision), backward


@op
def total(x: np.ndarray, axis: Axis = None, keepdims: bool = False) -> Result:
    kept = x.sum(axis, keepdims=True)
    y = kept if keepdims else kept.squeeze(axis)
    return y, lambda dy: (np.broadcast_to(dy.reshape(kept.shape), x.shape),)


def mean(x: Tensor, axis: Axis = None, keepdims: bool = False) -> Tensor:
    summed = total(x, axis, keepdims)
    return summed * (summed.data.size / max(x.data.size, 1))


@op
def reshape(x: np.ndarray, *shape: Any) -> Result:
    return x.reshape(*shape), lambda dy: (dy.reshape(x.shape),)


@op
def transpose(x: np.ndarray, *axes: int) -> Result:
    """Without axes, it reverses them."""
    order = np.array(axes or range(x.ndim)[::-1], int) % max(x.ndim, 1)
    return x.transpose(order), lambda dy: (dy.transpose(np.argsort(order)),)


@op
def index(x: np.ndarray, key: Any) -> Result:
    def backward(dy: np.ndarray) -> tuple[np.ndarray]:
        dx = np.zeros_like(x)
        np.add.at(dx, key, dy)  # `dx[key] += dy` would count a repeated index once.
        return (dx,)

    return x[key], backward


@op
def concatenate(*parts: np.ndarray, axis: int = 0) -> Result:
    edges = np.cumsum([part.shape[axis] for part in parts[:-1]], dtype=int)
    return np.concatenate(parts, axis), lambda dy: np.split(dy, edges, axis)
