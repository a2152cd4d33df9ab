"""CPU time and peak memory of `train` and `run --top-k 3` with very many labels, each in a new process.

    python bench/many_labels.py DATA [--labels 10000] [--rows 50000] [--epochs 1]

A row is a banking77 query and a made-up word. Its label is the query's intent together with that word.
"""

import timing  # isort: split

import argparse
import json
import os
import string
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from sets import read_split

TEST_ROWS = 2000


def write_rows(path: Path, data: Path, split: str, labels: int, rows: int) -> list[str]:
    """Returns their labels, which take turns."""
    texts, intents = map(np.array, read_split(data, "banking77", split))
    of_intent, rng = (
        [np.flatnonzero(intents == name) for name in np.unique(intents)],
        np.random.default_rng(0),
    )
    words = ["".join(letters) for letters in rng.choice(list(string.ascii_lowercase), (labels, 6))]
    given = []
    with path.open("w") as file:
        for label in np.resize(rng.permutation(labels), rows).tolist():
            word, row = words[label // len(of_intent)], rng.choice(of_intent[label % len(of_intent)])
            given.append(f"{intents[row]}/{word}")
            print(json.dumps({"text": f"{texts[row]} {word}", "label": given[-1]}), file=file)
    return given


def measure(*words: object) -> str:
    command = [sys.executable, "-m", "amxsmall", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | timing.ONE_THREAD) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{words[0]} failed.")
    return f"{usage.ru_utime + usage.ru_stime:.0f} s, {usage.ru_maxrss / 1024:,.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--labels", type=int, default=10_000)
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--epochs", type=int, default=1, help="more take longer, but no more memory")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        train, test, model, out = (Path(scratch, x) for x in ("train.jsonl", "test.jsonl", "m", "out.jsonl"))
        write_rows(train, args.data, "train", args.labels, args.rows)
        true = write_rows(test, args.data, "test", args.labels, TEST_ROWS)
        print("train:", measure("train", train, "-o", model, "--epochs", args.epochs), flush=True)
        print("run --top-k 3:", measure("run", model, test, "-o", out, "--top-k", 3, "--workers", 1))
        found = [json.loads(line)["predicted_label"] for line in out.read_text().splitlines()]
        print(f"accuracy: {np.mean(np.array(found) == true):.3f}")


if __name__ == "__main__":
    main()
