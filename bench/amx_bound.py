"""An upper bound on what AMX can gain in int8 inference, taken without the hardware.

    python bench/amx_bound.py

The C library is built with tile instructions that cost nothing, and so compute nothing. The network then
runs on it and on the Numba int8 path in turn. The ratio is a bound, and no measure of AMX's speed.
The last two columns are the cycles that Intel's manual gives for the instructions that were skipped: for the
products alone, as if all else overlapped with them, and for every instruction in turn, as if nothing did.
"""

import timing  # isort: split

import argparse
import ctypes
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import speed_setup as setup

from amxsmall.autograd import no_grad
from amxsmall.kernels import amx, amx_detection, backend
from amxsmall.model.network import Batch, Network

BENCH = Path(__file__).parent
# A preset, its rows in a batch, and the tokens in a row.
CASES = [("small", 96, 16), ("small", 3, 512), ("paper", 96, 16), ("paper", 3, 512), ("small", 1, 16)]
# On Sapphire Rapids, by table 20-2 of the Optimization Reference Manual, in the order of free_tiles.h.
CYCLES = {"zero": 1, "load": 8, "store": 16, "product": 16, "configuration": 204, "release": 13}


def free_library(folder: str) -> ctypes.CDLL:
    built, sources = Path(folder, "libamx.so"), sorted((BENCH.parent / "kernels").glob("*.c"))
    flags = ["-std=gnu11", "-O3", "-fvisibility=hidden", "-shared", "-fPIC", "-D_GNU_SOURCE="]
    subprocess.run(["cc", *flags, "-include", BENCH / "free_tiles.h", *sources, "-o", built], check=True)
    with patch.object(amx_detection, "LIBRARY_PATH", built):
        return amx_detection.load_library()


def read(name: str, network: Network, batch: Batch) -> None:
    with backend.using(name), no_grad():
        network.states(batch)


def compare(library: ctypes.CDLL, preset: str, rows: int, length: int, turns: int) -> str:
    model, ways = setup.Model.untrained(preset), {}
    batch = Batch.from_ids(list(np.random.default_rng(0).integers(0, 1000, (rows, length))))
    for name in "numba", "amx":
        with backend.using(name):
            ways[name] = partial(
                read, name, Network.for_inference(model.config, model.weights, "int8"), batch
            )
    seconds = timing.fastest(ways, turns if rows > 1 else 10 * turns)

    counts = np.ctypeslib.as_array((ctypes.c_int64 * len(CYCLES)).in_dll(library, "tile_counts"))
    counts[:] = 0
    ways["amx"]()
    cycles = dict(zip(CYCLES, counts * list(CYCLES.values()) / (rows * length), strict=True))
    numba, free = (1e6 * seconds[name] / (rows * length) for name in ("numba", "amx"))
    return (
        f"| `{preset}`, {rows} x {length} | {numba:.2f} | {free:.2f} | {numba / free:.2f} "
        f"| {cycles['product']:,.0f} | {sum(cycles.values()):,.0f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--turns", type=int, default=15)
    args = parser.parse_args()
    print(f"For each token. The Numba path is {backend.NUMBA.name}.\n")
    print("| rows x tokens | Numba, µs | free tiles, µs | bound | cycles of products | of all instructions |")
    print("| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        library = free_library(folder)
        with patch.object(amx, "_detected", lambda: (library, "usable")):
            for case in CASES:
                print(compare(library, *case, args.turns), flush=True)


if __name__ == "__main__":
    main()
