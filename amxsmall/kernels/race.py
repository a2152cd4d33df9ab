"""A race of a few milliseconds between AMX tiles and vector registers, for the int8 product.

Both give the same bits, so the outcome changes only the speed. It is kept beside the compiled kernels.
"""

import time
from functools import cache

import numpy as np

from amxsmall.kernels import amx_detection
from amxsmall.kernels.gemm_int8 import PanelInt8Matrix, multiply_fused
from amxsmall.kernels.internals import numba_internals

SHAPE = (128, 512)  # The largest weights of `small`. Larger ones favour the tiles more.
ROWS = (8, 16, 32, 96, 384)
TURNS = 5


def pack_for_winner(b_KN: np.ndarray) -> PanelInt8Matrix:
    return PanelInt8Matrix(b_KN, amx_rows())


@cache
def amx_rows() -> int | None:
    """The fewest rows from which the tiles win on this kind of processor, or None if they never do."""
    with numba_internals():
        from amxsmall.kernels.cache import KernelCache

        key = SHAPE, ROWS, amx_detection.LIBRARY_PATH.read_bytes()
        return KernelCache(multiply_fused).remembered(key, run_race)
    return run_race()


def run_race() -> int | None:
    rng = np.random.default_rng(0)
    b_KN, a_MK = (
        rng.standard_normal(SHAPE, np.float32),
        rng.standard_normal((max(ROWS), SHAPE[0]), np.float32),
    )
    on_tiles, on_vectors, fewest = PanelInt8Matrix(b_KN, amx_rows=0), PanelInt8Matrix(b_KN), None
    for rows in reversed(ROWS):
        # The best turn of each, since other work on the machine can only slow one.
        turns = [[_seconds(matrix, a_MK[:rows]) for matrix in (on_tiles, on_vectors)] for _ in range(TURNS)]
        tile_seconds, vector_seconds = np.min(turns, axis=0)
        if tile_seconds >= vector_seconds:
            break
        fewest = rows
    return fewest


def _seconds(matrix: PanelInt8Matrix, a_MK: np.ndarray) -> float:
    began = time.perf_counter()
    matrix.multiply(a_MK)
    return time.perf_counter() - began
