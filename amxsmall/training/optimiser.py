"""AdamW with clipping, a warm-up and a decay. Rows that a step did not touch are left alone."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from amxsmall.autograd.tensor import Gradient, RowGradient, Tensor
from amxsmall.errors import TrainingError
from amxsmall.kernels import backend
from amxsmall.kernels.adamw import AdamStep
from amxsmall.model.weights import Arrays
from amxsmall.training.muon import muon_update


@dataclass(frozen=True)
class Schedule:
    """The rate rises in a line over `warm_up`, a share of the steps, and falls in a line over `decay`."""

    steps: int
    rate: float
    rates: Mapping[str, float] = field(default_factory=dict)  # For the weights that have their own, by name.
    warm_up: float = 0.05
    decay: float = 0.95
    weight_decay: float = 0.01  # On the matrices that are multiplied: not on tables, gains or biases.
    betas: tuple[float, float] = (0.9, 0.98)
    clip: float = 1.0
    muon: bool = False  # The layers' matrices take Muon's update in the place of Adam's.

    def factor(self, done: int) -> float:
        rising = (done + 1) / max(self.warm_up * self.steps, 1)
        return max(0, min(1, rising, (self.steps - done) / max(self.decay * self.steps, 1)))


class AdamW:
    def __init__(self, weights: Mapping[str, Tensor], schedule: Schedule) -> None:
        self.weights, self.schedule = weights, schedule
        self.steps_done = 0
        self._means = {name: np.zeros(weight.shape, np.float32) for name, weight in weights.items()}
        self._squares = {name: np.zeros(weight.shape, np.float32) for name, weight in weights.items()}

    def step(self, gradients: Mapping[Tensor, Gradient]) -> None:
        schedule = self.schedule
        touched = {name: _by_row(gradients[w]) for name, w in self.weights.items() if w in gradients}
        # Not np.vdot, which would wake the threads of NumPy's BLAS.
        norm = math.sqrt(sum(float(np.einsum("rd,rd->", dw_RD, dw_RD)) for _, dw_RD in touched.values()))
        if not math.isfinite(norm):
            raise diverged("the gradient", self.steps_done)
        factor, scale = schedule.factor(self.steps_done), schedule.clip / max(norm, schedule.clip)
        self.steps_done += 1
        for name, (rows_R, dw_RD) in touched.items():
            weight = self.weights[name]
            decays = weight.data.ndim > 1 and not isinstance(gradients[weight], RowGradient)
            rate = float(factor * schedule.rates.get(name, schedule.rate))
            if schedule.muon and name.endswith(("_in", "_out")):
                weight.data *= 1 - rate * schedule.weight_decay
                weight.data -= rate * muon_update(self._means[name], scale * dw_RD.reshape(weight.shape))
                continue
            step = AdamStep(
                rate, *schedule.betas, float(schedule.weight_decay * decays), scale, self.steps_done
            )
            arrays = (
                x.reshape(-1, dw_RD.shape[1]) for x in (weight.data, self._means[name], self._squares[name])
            )
            backend.current().adamw(*arrays, rows_R, dw_RD, step)

    def state(self) -> Arrays:
        """All that the next step depends on: the arrays themselves, not copies."""
        arrays = {f"weight.{name}": weight.data for name, weight in self.weights.items()}
        arrays |= {f"mean.{name}": mean for name, mean in self._means.items()}
        arrays |= {f"square.{name}": square for name, square in self._squares.items()}
        return arrays | {"steps_done": np.array([self.steps_done], np.int64)}

    def restore(self, saved: Arrays) -> None:
        for name, array in self.state().items():
            array[...] = saved[name]
        self.steps_done = int(saved["steps_done"][0])


def diverged(what: str, steps_done: int) -> TrainingError:
    return TrainingError(
        f"{what} became NaN or infinite at step {steps_done + 1}, so no model was written. "
        "Lower the learning rate."
    )


def _by_row(gradient: Gradient) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(gradient, RowGradient):
        return gradient.rows_R, gradient.values_RD
    return np.zeros(1, np.int64), np.ascontiguousarray(gradient).reshape(1, -1)
