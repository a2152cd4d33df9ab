"""One core's peak rates: GEMM, memory bandwidth and dispatch. Each is a best time, the least disturbed."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from amxsmall.autograd import Tensor
from amxsmall.autograd.layers import rms_norm
from amxsmall.kernels import backend
from amxsmall.kernels.jit import kernel
from amxsmall.kernels.memory import aligned_empty
from amxsmall.kernels.simd import load, pointer_to, store, zeros

_COPY_LANES = 32
_LEAST_COPIED = 1 << 22  # Bytes in one call, so that the call itself does not count.


@dataclass(frozen=True)
class Product:
    backend: str
    precision: str
    rows: int
    depth: int
    columns: int
    gflops: float


@dataclass(frozen=True)
class Copy:
    bytes: int  # The source and the target together.
    gigabytes_per_second: float  # Read and written together.


def best_seconds(work: Callable[[], object], patience: float) -> float:
    """The quickest of at least three calls, and of as many as fit in `patience` seconds."""
    work()  # It may have to compile.
    times: list[float] = []
    deadline = time.perf_counter() + patience
    while len(times) < 3 or time.perf_counter() < deadline:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def products(rows: int, depth: int, columns: int, patience: float) -> Iterator[Product]:
    """NumPy's own product, then ours with packed weights, in each precision that is not emulated."""
    rng = np.random.default_rng(0)
    a_MK, b_KN = rng.random((rows, depth), np.float32), rng.random((depth, columns), np.float32)
    ways: dict[tuple[str, str], Callable[[], object]] = {("numpy", "fp32"): partial(np.matmul, a_MK, b_KN)}
    for table in reversed(backend.available().values()):
        if table is not backend.NUMPY:
            for precision in table.training_precision, "int8":
                ways[table.name, precision] = partial(table.pack(b_KN, precision).multiply, a_MK)
    for (name, precision), multiply in ways.items():
        gflops = 2 * rows * depth * columns / best_seconds(multiply, patience) / 1e9
        yield Product(name, precision, rows, depth, columns, gflops)


def copy(size: int, patience: float) -> Copy:
    """`size` is a power of two, from 1 KiB."""
    halves, repeats = aligned_empty((2, size // 8)), math.ceil(_LEAST_COPIED / size)
    halves[:] = 1
    return Copy(
        size, size * repeats / best_seconds(partial(_copy_to_and_fro, halves, repeats), patience) / 1e9
    )


@kernel
def _copy_to_and_fro(halves: np.ndarray, repeats: int) -> None:
    for repeat in range(repeats):
        source, target = pointer_to(halves[repeat % 2]), pointer_to(halves[1 - repeat % 2])
        for at in range(0, halves.shape[1], _COPY_LANES):
            store(target, at, load(source, at, zeros(np.float32, _COPY_LANES)))


def op_seconds(patience: float) -> float:
    """The dispatch floor: what an op costs when it has nothing to compute."""
    return best_seconds(partial(rms_norm, Tensor([[1]]), Tensor([1])), patience)


def cache_bytes(folder: Path = Path("/sys/devices/system/cpu/cpu0/cache")) -> dict[str, int]:
    """The caches that hold data, as Linux lists them. Other systems give none."""
    found = {}
    for size in sorted(folder.glob("index*/size")):
        if size.with_name("type").read_text().strip() != "Instruction":
            level = size.with_name("level").read_text().strip()
            found[f"L{level}"] = 1024 * int(size.read_text().strip().removesuffix("K"))
    return found
