import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from amxsmall.autograd import Tensor
from amxsmall.training.checkpoint import Checkpoint
from amxsmall.training.optimiser import AdamW, Schedule
from amxsmall.training.resumable import train_with_checkpoints
from tests.tiny import usual_examples

STEPS = 7


def lap_ends(path, every):
    """A new process's run: the step at which each checkpoint is saved."""
    weight, checkpoint = Tensor([1.0, 2.0], requires_grad=True), Checkpoint(path, {})
    optimiser, batches = AdamW({"w": weight}, Schedule(STEPS, 0.1)), [np.arange(1)] * STEPS
    checkpoint.restore(optimiser)
    for _ in train_with_checkpoints(
        optimiser, lambda *_: weight.sum(), batches, checkpoint, every=every, seed=0, threads=1
    ):
        yield optimiser.steps_done


@usual_examples(15)
@given(every=st.integers(1, 4), data=st.data())
def test_a_lap_that_is_killed_before_it_is_logged_comes_again(tmp_path_factory, every, data):
    path, ends = tmp_path_factory.mktemp("run") / "state", [*range(every, STEPS, every), STEPS]
    killed_at, logged = data.draw(st.sampled_from(ends)), []
    for end in lap_ends(path, every):
        if end == killed_at:
            break
        logged.append(end)
    assert [*logged, *lap_ends(path, every)] == ends
