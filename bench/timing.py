"""The ways of timing, and the yardstick G. Importing this before NumPy keeps a script to one thread."""

import os
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from amxsmall.corpus.cores import ONE_THREAD
from amxsmall.process import keep_freed_memory

os.environ.update(ONE_THREAD, RAYON_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")
# These two slow OpenBLAS.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import numpy as np

keep_freed_memory()  # As the commands do.

YARDSTICK = (2048, 256, 1280)

T = TypeVar("T")
Work = Callable[[], object]
Clock = Callable[[], float]


def timed(work: Callable[[], T], clock: Clock = time.process_time) -> tuple[T, float]:
    """Its result, and the seconds that it took."""
    began = clock()
    return work(), clock() - began


def fastest(ways: Mapping[str, Work], rounds: int, clock: Clock = time.process_time) -> dict[str, float]:
    """The least seconds of each way. They take turns, so drift in the machine's speed falls on all alike."""
    turns = [{name: timed(work, clock)[1] for name, work in ways.items()} for _ in range(rounds)]
    return {name: min(turn[name] for turn in turns) for name in ways}


def race(
    ways: Mapping[str, Work], rounds: int, clock: Clock = time.process_time
) -> tuple[dict[str, float], float]:
    """The median seconds of each way after a warm-up, and G, which is taken between their turns."""
    M, K, N = YARDSTICK
    rng = np.random.default_rng(0)
    a, b, out = (rng.random(shape, np.float32) for shape in [(M, K), (K, N), (M, N)])
    times: dict[str, list[float]] = {name: [] for name in ways}
    products = []
    for _ in range(1 + rounds):
        for name, work in ways.items():
            times[name].append(timed(work, clock)[1])
            products.append(fastest({"G": lambda: np.matmul(a, b, out=out)}, 3, clock)["G"])
    medians = {name: float(np.median(seconds[1:])) for name, seconds in times.items()}
    return medians, 2 * M * K * N / float(np.median(products))
