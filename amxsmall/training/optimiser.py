"""AdamW with gradient clipping and a schedule. Updates are sparse: rows with no gradient are left alone.

Weight decay would touch every row, so it is lazy. A weight's `clock` is the logarithm of the product of its
decay factors so far, and a row's `paid` is the clock at its last update. Its next applies the difference.
"""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from amxsmall.autograd.tensor import Gradient, RowGradient, Tensor
from amxsmall.errors import TrainingError
from amxsmall.kernels import backend
from amxsmall.kernels.adamw import AdamStep
from amxsmall.model.weights import LAYER_MATRICES, TABLES, Arrays
from amxsmall.training.muon import muon_update

_LEAST_KEPT = 1e-6  # Keeps the logarithm defined, so that an absurd rate is reported as divergence.


@dataclass(frozen=True)
class Schedule:
    """A learning-rate schedule: a linear rise over `warm_up` of the steps, and a fall over `cool_down`."""

    steps: int
    rate: float
    rates: Mapping[str, float] = field(default_factory=dict)  # For the weights that have their own, by name.
    _: KW_ONLY
    warm_up: float = 0.05
    cool_down: float = 0.95
    weight_decay: float = 0.01  # On the matrices that are multiplied: not on gains or biases.
    table_decay: float = 0.0  # On the tables that are looked up.
    betas: tuple[float, float] = (0.9, 0.98)
    clip: float = 1.0
    muon: bool = False  # The layers' matrices take Muon's update in the place of Adam's.

    def factor(self, done: int) -> float:
        rising = (done + 1) / max(self.warm_up * self.steps, 1)
        return max(0, min(1, rising, (self.steps - done) / max(self.cool_down * self.steps, 1)))


class AdamW:
    """Changes the weights' arrays in place, and leaves alone those that do not require a gradient."""

    def __init__(self, weights: Mapping[str, Tensor], schedule: Schedule) -> None:
        self.weights, self.schedule = weights, schedule
        self.steps_done = 0
        self._age = np.zeros(1, np.int64)  # The steps behind the moments: more, if they were inherited.
        self._means = {name: np.zeros(weight.shape, np.float32) for name, weight in weights.items()}
        self._squares = {name: np.zeros(weight.shape, np.float32) for name, weight in weights.items()}
        self._clocks = {name: np.zeros(1) for name in weights}
        self._paid = {name: np.zeros(len(_rows(weight.data))) for name, weight in weights.items()}

    def step(self, gradients: Mapping[Tensor, Gradient]) -> None:
        schedule, kernels = self.schedule, backend.current()
        touched = {name: _by_row(gradients[w]) for name, w in self.weights.items() if w in gradients}
        norm = math.sqrt(sum(kernels.sum_of_squares(dw_RD) for _, dw_RD in touched.values()))
        if not math.isfinite(norm):
            raise diverged("the gradient", self.steps_done)
        factor, scale = schedule.factor(self.steps_done), schedule.clip / max(norm, schedule.clip)
        self.steps_done += 1
        self._age += 1
        for name, weight in self.weights.items():
            rate = float(factor * schedule.rates.get(name, schedule.rate))
            clock, paid_V = self._clocks[name], self._paid[name]
            clock[0] += math.log(max(1 - rate * self._decay(name), _LEAST_KEPT))
            if name not in touched:
                continue
            rows_R, dw_RD = touched[name]
            kept_R = np.exp(clock - paid_V[rows_R])
            paid_V[rows_R] = clock
            if self._takes_muon(name):
                weight.data *= float(kept_R[0])
                weight.data -= rate * muon_update(self._means[name], scale * dw_RD)
            else:
                arrays = map(_rows, (weight.data, self._means[name], self._squares[name]))
                step = AdamStep(rate, *schedule.betas, scale, int(self._age[0]))
                kernels.adamw(*arrays, rows_R, dw_RD, kept_R, step)

    def settled(self) -> Arrays:
        """Copies of the weights with all their pending decay applied. The run is not changed."""
        return settled_weights(self.state())

    def state(self) -> Arrays:
        """All that the next step depends on: the arrays themselves, not copies."""
        parts = {"weight": {name: weight.data for name, weight in self.weights.items()}}
        parts |= {"mean": self._means, "square": self._squares, "clock": self._clocks, "paid": self._paid}
        arrays = {f"{part}.{name}": array for part, named in parts.items() for name, array in named.items()}
        return arrays | {"age": self._age, "steps_done": np.array([self.steps_done], np.int64)}

    def restore(self, saved: Arrays) -> None:
        for name, array in self.state().items():
            array[...] = saved[name]
        self.steps_done = int(saved["steps_done"][0])

    def inherit(self, saved: Arrays) -> None:
        """Take over another run's weights, moments and clocks, at the start of this run's schedule."""
        self.restore(saved)
        self.steps_done = 0
        for name, squares in self._squares.items():
            # Only Adam keeps squares. Muon's mean is many times Adam's, so neither can use the other's.
            was_muon = not squares.any()
            if self._takes_muon(name) != was_muon:
                self._means[name][...] = squares[...] = 0

    def _takes_muon(self, name: str) -> bool:
        return self.schedule.muon and name.endswith(LAYER_MATRICES)

    def _decay(self, name: str) -> float:
        if not self.weights[name].requires_grad:
            return 0.0
        if name in TABLES:
            return self.schedule.table_decay
        return self.schedule.weight_decay if self.weights[name].data.ndim > 1 else 0.0


def settled_weights(state: Arrays) -> Arrays:
    """From an optimiser's state."""
    settled = {}
    for name in (key.removeprefix("weight.") for key in state if key.startswith("weight.")):
        weight, kept_R = state[f"weight.{name}"], np.exp(state[f"clock.{name}"] - state[f"paid.{name}"])
        settled[name] = (_rows(weight) * kept_R[:, None].astype(np.float32)).reshape(weight.shape)
    return settled


def diverged(what: str, steps_done: int) -> TrainingError:
    return TrainingError(
        f"{what} became NaN or infinite at step {steps_done + 1}, so no model was written. "
        "Lower the learning rate."
    )


def _by_row(gradient: Gradient) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(gradient, RowGradient):
        return gradient.rows_R, gradient.values_RD
    dw_RD = _rows(np.ascontiguousarray(gradient))
    return np.arange(len(dw_RD)), dw_RD


def _rows(array: np.ndarray) -> np.ndarray:
    """A view with one row for each of a table's rows or a bank's experts. A vector is a single row."""
    return array if array.ndim == 2 else array.reshape(len(array) if array.ndim > 1 else 1, -1)
