import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from amxsmall.autograd import RowGradient, Tensor
from amxsmall.kernels.adamw import EPSILON
from amxsmall.training.optimiser import AdamW, Schedule
from tests.tiny import seeds

ROWS = 6
touches = st.lists(st.sets(st.integers(0, ROWS - 1)), min_size=1, max_size=25)
kinds = st.sampled_from([("embedding", (ROWS, 4), 0.3), ("layers.0.experts", (ROWS, 3, 2, 2), 0.7)])


@given(kinds, touches, seeds)
def test_lazy_decay_is_the_decay_of_every_row_at_every_step(kind, touches, seed):
    (name, shape, decay), rng = kind, np.random.default_rng(seed)
    schedule = Schedule(len(touches), 0.2, warm_up=0.2, weight_decay=0.7, table_decay=0.3, clip=1e9)
    weight = Tensor(rng.standard_normal(shape, np.float32), True)
    lazy, dense = AdamW({name: weight}, schedule), weight.data.astype(float).reshape(ROWS, -1)
    (beta1, beta2), mean, square = schedule.betas, np.zeros_like(dense), np.zeros_like(dense)
    for step, touched in enumerate(touches, 1):
        rows, before = np.array(sorted(touched), np.int64), weight.data.copy()
        gradient = rng.standard_normal((len(rows), dense.shape[1]), np.float32)
        lazy.step({weight: RowGradient(rows, gradient, shape)} if touched else {})

        rate = schedule.rate * schedule.factor(step - 1)
        dense *= 1 - rate * decay
        mean[rows] += (1 - beta1) * (gradient - mean[rows])
        square[rows] += (1 - beta2) * (gradient**2 - square[rows])
        size = np.sqrt(square[rows] / (1 - beta2**step)) + EPSILON
        dense[rows] -= rate * mean[rows] / (1 - beta1**step) / size

        assert_allclose(lazy.settled()[name].reshape(ROWS, -1), dense, atol=1e-4)
        assert_array_equal(np.delete(weight.data, rows, 0), np.delete(before, rows, 0))


def test_gains_do_not_decay_and_matrices_do_under_either_optimiser():
    for muon in False, True:
        weights = {"norm": Tensor(np.ones(3, np.float32), True), "mlp_in": Tensor(np.eye(3, dtype="f"), True)}
        optimiser = AdamW(weights, Schedule(1, 0.5, weight_decay=0.5, muon=muon))
        optimiser.step({weight: np.zeros_like(weight.data) for weight in weights.values()})
        assert_array_equal(weights["norm"].data, 1)
        assert_allclose(weights["mlp_in"].data, 0.75 * np.eye(3))
