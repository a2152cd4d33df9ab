"""CPU time of `amxsmall train` with default settings, in several checkouts, and the test score of each model.

    git worktree add ../older COMMIT
    python bench/training_time.py DATA ../older . [--sets banking77 newsgroups20] [--seed 0]

Each checkout first trains on a few rows, which compiles its kernels. Then all train at once, a process each,
so that whatever else the machine does slows them alike. Times are given as shares of the first checkout's.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from sets import CLASSIFICATION, SCORING, read_split

from amxsmall.corpus.cores import ONE_THREAD

WARM_UP_ROWS, WARM_UP_CHARACTERS = 400, 700


def command(checkout: Path, folder: str, *arguments: str) -> tuple[str, float]:
    """What the command printed, and its CPU seconds."""
    with tempfile.TemporaryFile("w+") as output:
        environment = os.environ | ONE_THREAD | {"PYTHONPATH": str(checkout.resolve())}
        line = [sys.executable, "-m", "amxsmall", *arguments]
        process = subprocess.Popen(line, cwd=folder, env=environment, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"In {checkout}, amxsmall {' '.join(arguments)} failed.")
        output.seek(0)
        return output.read(), usage.ru_utime + usage.ru_stime


def measure(checkout: Path, data: Path, name: str, seed: int) -> tuple[float, float]:
    """The CPU seconds of the training, and the model's accuracy or Pearson correlation."""
    field, score = ("score", "pearson") if name in SCORING else ("label", "accuracy")
    files = {split: list(zip(*read_split(data, name, split), strict=True)) for split in ("train", "test")}
    few, two = files["train"][:WARM_UP_ROWS], sorted({answer for _, answer in files["train"]})[:2]
    files["few"] = [(text[:WARM_UP_CHARACTERS], two[row % 2]) for row, (text, _) in enumerate(few)]
    with tempfile.TemporaryDirectory() as folder:
        for stem, rows in files.items():
            lines = (json.dumps({"text": text, field: answer}) + "\n" for text, answer in rows)
            Path(folder, f"{stem}.jsonl").write_text("".join(lines))
        run = partial(command, checkout, folder)
        run("train", "few.jsonl", "-o", "warm", "--epochs", "1")
        _, seconds = run("train", "train.jsonl", "-o", "model", "--seed", str(seed))
        return seconds, json.loads(run("eval", "model", "test.jsonl", "--json")[0])[score]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("checkouts", type=Path, nargs="+")
    parser.add_argument(
        "--sets", nargs="+", choices=CLASSIFICATION + SCORING, default=["banking77", "newsgroups20"]
    )
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for name in args.sets:
        with ThreadPoolExecutor(len(args.checkouts)) as pool:
            found = list(
                pool.map(partial(measure, data=args.data, name=name, seed=args.seed), args.checkouts)
            )
        for checkout, (seconds, score) in zip(args.checkouts, found, strict=True):
            share = seconds / found[0][0]
            print(f"{name}, {checkout}: {seconds:.1f} s, {share:.2f} of the first; {score:.4f}", flush=True)


if __name__ == "__main__":
    main()
