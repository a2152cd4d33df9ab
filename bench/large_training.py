"""CPU time, peak memory and test score of `train` on large sets, with each command in a new process.

    python bench/large_training.py DATA WORK KIND [--rows N ...] [--labels 10000] [-- FLAGS OF TRAIN]

KIND is sentences or documents, labelled by topic; teacher, which adds 50 probabilities to each sentence;
labels, where a sentence is labelled by its article; scores; or spans. large_sets.py says how they are made.
WORK keeps the sets and the models. For labels, `run --top-k 3` is measured too.
"""

import timing  # isort: split

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from large_sets import Articles, write_rows

ROWS = {
    "sentences": [100_000, 1_000_000],
    "documents": [100_000],
    "teacher": [1_000_000],
    "labels": [50_000],
    "scores": [1_000_000],
    "spans": [1_000_000],
}
MAIN_SCORES = ("accuracy", "pearson", "f1")


def make_set(data: Path, kind: str, rows: int, labels: int, train: Path, test: Path) -> None:
    for path, split in zip((train, test), Articles(data).split(kind, rows, labels), strict=True):
        write_rows(path, split)


def measure(*words: object) -> tuple[str, dict[str, Any]]:
    """What a command cost, and what it reported."""
    command = [sys.executable, "-m", "amxsmall", *map(str, words), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | timing.ONE_THREAD) as child:
        printed = child.stdout.read() if child.stdout else b""
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{words[0]} failed.")
    cost = f"{usage.ru_utime + usage.ru_stime:,.0f} s, {usage.ru_maxrss * 1024 / 1e6:,.0f} MB"
    return cost, json.loads(printed.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("kind", choices=ROWS)
    parser.add_argument("--rows", type=int, nargs="+")
    parser.add_argument("--labels", type=int, default=10_000)
    ours = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args, flags = parser.parse_args(sys.argv[1:ours]), sys.argv[ours + 1 :]
    args.work.mkdir(parents=True, exist_ok=True)
    for rows in args.rows or ROWS[args.kind]:
        name = f"{args.kind}-{rows}" + f"-{args.labels}" * (args.kind == "labels")
        train, test, model, out = (
            args.work / f"{name}{x}" for x in (".jsonl", ".test.jsonl", "", ".out.jsonl")
        )
        if not test.exists():
            with ProcessPoolExecutor(1) as apart:  # A command's peak would start from this process's.
                apart.submit(make_set, args.data, args.kind, rows, args.labels, train, test).result()
        cost, training = measure("train", train, "-o", model, *flags)
        print(f"{name}: train {cost}, {training['tokens']:,} tokens. {training['efforts']}", flush=True)
        if args.kind == "labels":
            cost, _ = measure("run", model, test, "-o", out, "--top-k", 3, "--workers", 1, "--restart")
            print(f"{name}: run --top-k 3 {cost}", flush=True)
        _, scores = measure("eval", model, test)
        print(
            f"{name}: test", *(f"{key} {scores[key]:.3f}" for key in MAIN_SCORES if key in scores), flush=True
        )


if __name__ == "__main__":
    main()
