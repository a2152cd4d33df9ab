"""Checking a backward pass against finite differences."""

from collections.abc import Callable

import numpy as np

from amxsmall.autograd.tensor import Tensor, gradients, no_grad

_STEP = 1e-6


def gradcheck(
    function: Callable[..., Tensor], *inputs: np.ndarray, tolerance: float = 1e-5, seed: int = 0
) -> None:
    """Raise AssertionError unless `function`, from Tensors to a Tensor, has the right gradient at `inputs`.

    It works in float64 and moves each input along one random direction, which a wrong gradient almost
    never gets right. That takes two calls an input, however large.
    """
    rng = np.random.default_rng(seed)
    tensors = [Tensor(np.array(x, np.float64), requires_grad=True) for x in inputs]
    output = function(*tensors)
    mixture = rng.standard_normal(output.shape)
    found = gradients((output * mixture).sum())
    for position, tensor in enumerate(tensors):
        centre, direction = tensor.data, rng.standard_normal(tensor.shape)
        values = []
        for step in (_STEP, -_STEP):
            tensor.data = np.asarray(centre + step * direction)
            with no_grad():
                values.append(np.sum(function(*tensors).data * mixture))
        tensor.data = centre
        measured = (values[0] - values[1]) / (2 * _STEP)
        claimed = np.sum(np.asarray(found.get(tensor, 0.0)) * direction)
        if not abs(measured - claimed) <= tolerance * (1 + abs(measured)):
            raise AssertionError(
                f"input {position}: backward gives a slope of {claimed}, but it is {measured}"
            )
