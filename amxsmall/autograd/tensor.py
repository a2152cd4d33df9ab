"""The Tensor, the tape that ops leave behind them, the backward pass over it, and the Tensor's own ops."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np

from amxsmall.kernels.backend import for_array

# From the gradient of an op's output to those of its arguments, in their order.
Backward = Callable[[np.ndarray], Sequence[Any]]
Result = tuple[np.ndarray, Backward]
Axis = int | tuple[int, ...] | None

_recording = ContextVar("recording", default=True)
_ARRAYS, _SINGLE, _DOUBLE = (np.ndarray, np.generic), np.dtype(np.float32), np.dtype(np.float64)


@dataclass(frozen=True)
class RowGradient:
    """A gradient that is zero outside a few rows, as an embedding table's is."""

    rows_R: np.ndarray  # Sorted, and all different.
    values_RD: np.ndarray  # A row with several axes, such as an expert, is flat here.
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        # NumPy reads row -1 as the last, but the optimiser's kernel would write before the table.
        if self.rows_R.min(initial=0) < 0 or self.rows_R.max(initial=-1) >= self.shape[0]:
            raise ValueError(
                f"a table has rows 0 to {self.shape[0] - 1}, "
                f"but a gradient names rows {self.rows_R.min()} to {self.rows_R.max()}"
            )

    @classmethod
    def summing(cls, row_T: np.ndarray, values_TD: np.ndarray, shape: tuple[int, ...]) -> "RowGradient":
        rows_R, slot_T = np.unique(row_T, return_inverse=True)
        values_RD = for_array(values_TD).sum_by_slot(values_TD, slot_T, len(rows_R))
        return cls(rows_R.astype(np.int64), values_RD, shape)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        dense = np.zeros(self.shape, dtype or self.values_RD.dtype)
        dense[self.rows_R] = self.values_RD.reshape(-1, *self.shape[1:])
        return dense

    def __add__(self, other: "Gradient") -> "Gradient":
        if not isinstance(other, RowGradient):
            return np.asarray(self) + other
        row_T = np.concatenate([self.rows_R, other.rows_R])
        return self.summing(row_T, np.concatenate([self.values_RD, other.values_RD]), self.shape)


Gradient = np.ndarray | RowGradient


class Tensor:
    """An array that remembers the op that made it. float32 is fast; float64 is for checking gradients."""

    __slots__ = ("__weakref__", "_arguments", "_backward", "data", "grad", "requires_grad")
    __array_ufunc__ = None  # So that `array + tensor` comes here, instead of going element by element.

    def __init__(self, data: Any, requires_grad: bool = False) -> None:
        is_double = isinstance(data, _ARRAYS) and data.dtype == _DOUBLE
        self.data: np.ndarray = np.asarray(data, _DOUBLE if is_double else _SINGLE, "C")
        self.requires_grad = requires_grad
        self.grad: np.ndarray | None = None
        self._arguments: Sequence[Any] = ()
        self._backward: Backward | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    def backward(self) -> None:
        """Add this scalar's gradient to the `grad` of every weight that it depends on."""
        for weight, gradient in gradients(self).items():
            weight.grad = np.array(gradient) if weight.grad is None else weight.grad + gradient

    def __repr__(self) -> str:
        return f"Tensor({self.data!r}{', requires_grad=True' * self.requires_grad})"

    def __add__(self, other: Any) -> "Tensor":
        return add(self, other)

    def __radd__(self, other: Any) -> "Tensor":
        return add(other, self)

    def __sub__(self, other: Any) -> "Tensor":
        return subtract(self, other)

    def __rsub__(self, other: Any) -> "Tensor":
        return subtract(other, self)

    def __mul__(self, other: Any) -> "Tensor":
        return multiply(self, other)

    def __rmul__(self, other: Any) -> "Tensor":
        return multiply(other, self)

    def __truediv__(self, other: Any) -> "Tensor":
        return divide(self, other)

    def __rtruediv__(self, other: Any) -> "Tensor":
        return divide(other, self)

    def __matmul__(self, other: Any) -> "Tensor":
        return matmul(self, other)

    def __rmatmul__(self, other: Any) -> "Tensor":
        return matmul(other, self)

    def __neg__(self) -> "Tensor":
        return negative(self)

    def __pow__(self, exponent: Any) -> "Tensor":
        return power(self, exponent)

    def __getitem__(self, key: Any) -> "Tensor":
        return index(self, key)

    def sum(self, axis: Axis = None, keepdims: bool = False) -> "Tensor":
        return total(self, axis, keepdims)

    def mean(self, axis: Axis = None, keepdims: bool = False) -> "Tensor":
        summed = total(self, axis, keepdims)
        return summed * (summed.data.size / max(self.data.size, 1))

    def reshape(self, *shape: Any) -> "Tensor":
        return reshape(self, *shape)

    def transpose(self, *axes: int) -> "Tensor":
        return transpose(self, *axes)


def op(forward: Callable[..., Result]) -> Callable[..., Tensor]:
    """Turn a function on arrays that returns (output, backward) into a function on Tensors.

    `backward` returns a gradient for each positional argument, up to the last that can have one. It
    must not change the array that it is given, which other ops may share. The engine undoes broadcasting.
    """

    @wraps(forward)
    def apply(*arguments: Any, **settings: Any) -> Tensor:
        output, backward = forward(*map(_unwrapped, arguments), **settings)
        result = Tensor(output)
        if _recording.get() and any(map(_needs_gradient, arguments)):
            result.requires_grad, result._arguments, result._backward = True, arguments, backward
        return result

    return apply


@contextmanager
def no_grad() -> Iterator[None]:
    """Keep no tape in this thread, so that each activation is freed as soon as it has been used."""
    before = _recording.set(False)
    try:
        yield
    finally:
        _recording.reset(before)


def gradients(loss: Tensor) -> dict[Tensor, Gradient]:
    """The gradient of a scalar for each weight behind it. It uses up the tape.

    Weights are only read, so threads may do this at once for losses that share them.
    """
    if loss.data.size != 1:
        raise ValueError(f"backward starts from one number, not from shape {loss.shape}; try .sum()")
    if not loss.requires_grad:
        raise ValueError("the loss depends on no Tensor with requires_grad, or was made under no_grad")
    order = _arguments_first(loss)
    found: dict[Tensor, Gradient] = {loss: np.ones_like(loss.data)}
    while order:
        tensor = order.pop()
        if tensor._backward is None:
            continue
        # Everything that used this tensor has had its turn, so its gradient is complete.
        passed = tensor._backward(np.asarray(found.pop(tensor), order="C"))
        for position, argument in enumerate(tensor._arguments):
            if _needs_gradient(argument):
                if position >= len(passed):
                    raise TypeError(
                        f"{tensor._backward.__qualname__} gives no gradient for argument {position}"
                    )
                accumulate(found, argument, _shaped_like(argument.data, passed[position]))
        tensor._arguments, tensor._backward = (), _used_up
    return found


def accumulate(found: dict[Tensor, Gradient], tensor: Tensor, gradient: Gradient) -> None:
    found[tensor] = found[tensor] + gradient if tensor in found else gradient


def _unwrapped(argument: Any) -> Any:
    """Kernels read arrays row by row, so a constant that is a strided view is copied."""
    if isinstance(argument, Tensor):
        return argument.data
    return np.asarray(argument, order="C") if isinstance(argument, np.ndarray) else argument


def _needs_gradient(argument: Any) -> bool:
    return isinstance(argument, Tensor) and argument.requires_grad


def _arguments_first(loss: Tensor) -> list[Tensor]:
    """A topological order. The stack is our own, because a deep graph would overflow Python's."""
    order, seen = [], {loss}
    stack = [(loss, iter(loss._arguments))]
    while stack:
        tensor, arguments = stack[-1]
        for argument in arguments:
            if _needs_gradient(argument) and argument not in seen:
                seen.add(argument)
                stack.append((argument, iter(argument._arguments)))
                break
        else:
            order.append(tensor)
            stack.pop()
    return order


def _shaped_like(data: np.ndarray, gradient: Gradient) -> Gradient:
    """A value that broadcasting used many times gets the sum of their gradients."""
    if isinstance(gradient, RowGradient):
        return gradient
    if gradient.shape != data.shape:
        padded = (1,) * (gradient.ndim - data.ndim) + data.shape
        stretched = tuple(axis for axis, size in enumerate(padded) if size == 1)
        gradient = gradient.sum(axis=stretched).reshape(data.shape)
    return np.asarray(gradient, data.dtype)


def _used_up(gradient: np.ndarray) -> Sequence[Any]:
    raise RuntimeError("backward has already run through this graph and freed it; compute the loss again")


# The ops behind Tensor's operators. `dx` is the gradient of `x`, and `y` is the output.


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
