"""The training loop with checkpoints and a progress bar, for jobs that are too long to start again."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from tqdm import tqdm

from amxsmall.training.checkpoint import Checkpoint
from amxsmall.training.loop import Loss, train
from amxsmall.training.optimiser import AdamW


@dataclass(frozen=True)
class CheckpointInterval:
    """The steps between two checkpoints."""

    loss: float
    seconds: float
    cpu_seconds: float


def train_with_checkpoints(
    optimiser: AdamW,
    loss: Loss,
    batches: Iterable[np.ndarray],
    checkpoint: Checkpoint,
    *,
    every: int,
    seed: int,
    threads: int,
) -> Iterator[CheckpointInterval]:
    """Go on from the optimiser's step; `batches` start from the first. Yield, and then save.

    So whatever the caller logs is on disk before the checkpoint is, and a kill cannot leave a gap in it.
    """
    done, total = optimiser.steps_done, optimiser.schedule.steps
    steps = train(optimiser, loss, islice(batches, done, total), seed=seed, threads=threads)
    with tqdm(desc="training", total=total, initial=done, unit="step", disable=None) as bar:
        while optimiser.steps_done < total:
            began, cpu_began, losses = time.perf_counter(), time.process_time(), []
            for value in islice(steps, every - optimiser.steps_done % every):
                losses.append(value)
                bar.update()
            seconds, cpu_seconds = time.perf_counter() - began, time.process_time() - cpu_began
            with tqdm.external_write_mode():
                yield CheckpointInterval(sum(losses) / len(losses), seconds, cpu_seconds)
            checkpoint.save(optimiser)
