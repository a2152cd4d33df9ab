"""Reverse-mode differentiation on NumPy arrays."""

from amxsmall.autograd.gradcheck import gradcheck
from amxsmall.autograd.tensor import RowGradient, Tensor, gradients, no_grad, op

__all__ = ["RowGradient", "Tensor", "gradcheck", "gradients", "no_grad", "op"]
