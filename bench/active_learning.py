"""Accuracy on banking77 by the number of labelled rows, chosen at random or as `label --uncertain` does.

    python bench/active_learning.py DATA

DATA holds classify/banking77/train.csv and test.csv, from github.com/PolyAI-LDN/task-specific-datasets.
The true labels stand in for the teacher. Both ways begin with the same random rows, and each round
trains a new model on all the rows so far.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from amxsmall import Classifier
from amxsmall.tasks.examples import Examples, Fields, read_examples
from amxsmall.teacher.sampling import Candidate, draw_sample, least_certain
from amxsmall.text.rows.options import ReadOptions


def read(path: Path) -> Examples:
    return read_examples([str(path)], ReadOptions(), Fields("text", "category"), Fields())


def accuracies(train: Examples, test: Examples, args: argparse.Namespace, seed: int) -> Iterator[list[float]]:
    """For each size, of random rows and of uncertain ones."""
    truth = dict(zip(train.texts, train.answers, strict=True))
    shuffled = draw_sample((Candidate(text, "") for text in truth), len(truth), seed)

    def fit(rows: list[Candidate]) -> Classifier:
        model = Classifier(start=args.start, epochs=args.epochs, seed=seed)
        return model.fit([text for text, _ in rows], [truth[text] for text, _ in rows])

    chosen = shuffled[: args.sizes[0]]
    student = fit(chosen)
    yield [student.score(test.texts, test.answers)] * 2
    for size in args.sizes[1:]:
        labelled = set(chosen)
        chosen += least_certain([row for row in shuffled if row not in labelled], size - len(chosen), student)
        student = fit(chosen)
        yield [model.score(test.texts, test.answers) for model in (fit(shuffled[:size]), student)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[500, 1000, 1500, 2000])
    parser.add_argument("--seeds", type=int, default=1, help="runs to average")
    parser.add_argument("--from", dest="start", help="a model folder, or scratch (default: base)")
    parser.add_argument("--epochs", type=int, help="(default: as `train` chooses)")
    args = parser.parse_args()
    train, test = (read(args.data / "classify/banking77" / name) for name in ("train.csv", "test.csv"))

    runs = [list(accuracies(train, test, args, seed)) for seed in range(args.seeds)]
    print("| labelled rows | random | uncertain | gain in points, by seed |\n| --- | --- | --- | --- |")
    for size, (random, uncertain) in zip(args.sizes, np.transpose(runs, (1, 2, 0)), strict=True):
        gains = ", ".join(f"{100 * gain:+.1f}" for gain in uncertain - random)
        print(f"| {size:,} | {random.mean():.1%} | {uncertain.mean():.1%} | {gains} |")
    print(f"\n{time.process_time():.0f} s of CPU time.")


if __name__ == "__main__":
    main()
