"""Where the network's time goes, kernel by kernel, in int8 inference and in training.

    python bench/profile_kernels.py DATA [--batch-tokens 256 512 1024 2048]

Shares come from cProfile, which goes by the clock and adds a little to Python's. Each is a median over the
rounds. --batch-tokens compares sizes of inference batch instead, by CPU time.
"""

import timing  # isort: split

import cProfile
import sys
from argparse import Namespace
from collections import Counter, defaultdict
from functools import partial

import numpy as np
import speed_setup as setup
from numba.core.dispatcher import Dispatcher
from speed import training

from amxsmall.autograd import no_grad
from amxsmall.model.chunks import Chunks, batch_by_size
from amxsmall.model.network import Network
from amxsmall.tasks.shared.predictor import BATCH_TOKENS

ROUND_OPERATIONS = 4e10
LEAST_SHARE = 0.01
REST = "Python, NumPy and small kernels"


def shares(work: timing.Work) -> dict[str, float]:
    with cProfile.Profile() as profile:
        work()
    names = {
        x.py_func.__code__: f"{x.__module__.rpartition('.')[2]}.{x.py_func.__name__}"
        for module in list(sys.modules.values())
        if module.__name__.startswith("amxsmall")
        for x in vars(module).values()
        if isinstance(x, Dispatcher)
    }
    seconds: dict[str, float] = defaultdict(float)
    for entry in profile.getstats():
        seconds[names.get(entry.code, REST)] += entry.inlinetime
    return {name: taken / sum(seconds.values()) for name, taken in seconds.items()}


def show(title: str, work: timing.Work, rounds: int) -> None:
    work()
    found = [shares(work) for _ in range(rounds)]
    medians = Counter(
        {name: np.median([one.get(name, 0) for one in found]) for name in found[0] if name != REST}
    )
    large = {name: share for name, share in medians.most_common() if share >= LEAST_SHARE}
    print(title)
    for name, share in (large | {REST: 1 - sum(large.values())}).items():
        print(f"  {share:4.0%}  {name}", flush=True)


def read(network: Network, chunks: Chunks, batch_tokens: int) -> None:
    with no_grad():
        for chosen in batch_by_size(chunks.rows, batch_tokens):
            network.states(chunks.read(chosen).batch)


def study(args: Namespace, preset: str, kind: str) -> None:
    model = setup.Model.untrained(preset)
    chunks = setup.chunked(setup.sample(args.data, kind, int(ROUND_OPERATIONS / model.operations)))
    infer = partial(read, Network.for_inference(model.config, model.weights, "int8"), chunks)
    if args.batch_tokens:
        seconds, _ = timing.race({str(size): partial(infer, size) for size in args.batch_tokens}, args.rounds)
        speeds = (f"{size}: {min(seconds.values()) / taken:.2f}" for size, taken in seconds.items())
        print(f"{preset}, {kind} rows, as a share of the best speed:", *speeds, sep="  ", flush=True)
    else:
        show(f"inference, {preset}, {kind} rows", partial(infer, BATCH_TOKENS), args.rounds)
        show(f"training, {preset}, {kind} rows", training(args, preset, kind)[2], args.rounds)


def main() -> None:
    parser = setup.parser(__doc__)
    parser.add_argument("--batch-tokens", type=int, nargs="+")
    args = parser.parse_args()
    for preset in args.presets:
        for kind in args.rows:
            study(args, preset, kind)


if __name__ == "__main__":
    main()
