"""Activations and other general ops. Those behind Tensor's own operators are in tensor.py."""

import numpy as np
from scipy.special import expit

from amxsmall.autograd.tensor import Result, op
from amxsmall.kernels.backend import for_array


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
def concatenate(*parts: np.ndarray, axis: int = 0) -> Result:
    edges = np.cumsum([part.shape[axis] for part in parts[:-1]], dtype=int)
    return np.concatenate(parts, axis), lambda dy: np.split(dy, edges, axis)
