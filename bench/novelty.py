"""How much unfamiliar text `novelty` catches, for classifiers of a few labels drawn at random.

    python bench/novelty.py DATA [--cases banking77:2 banking77:10 newsgroups20:4] [--draws 5]

Familiar texts are the test rows of the model's labels, and near ones those of the set's other labels. Far
ones are clinc150's out-of-scope test rows, or for documents, articles of Wikipedia.
"""

import argparse
import logging
from collections import defaultdict
from itertools import islice
from pathlib import Path

import numpy as np
from sets import pick, read_split

import amxsmall
from amxsmall.rows.reader import strict_rows

THRESHOLD = 0.95
MOST_TEXTS = 1000  # Near ones, and articles.
EFFORTS = ("low", "default")
HEADER = (
    "Labels", "`--effort`", "False alarms", "Far caught", "The same at exactly 5%", "Near caught",
    "Far with confidence over 0.9",
)  # fmt: skip


def far_texts(data: Path, name: str) -> list[str]:
    if name != "newsgroups20":
        return read_split(data, "clinc150", "oos_test")[0]
    rows = strict_rows([str(data / "pretrain" / "wikipedia_recent")])
    return [row.fields["text"] for row in islice(rows, MOST_TEXTS)]


def measure(args: argparse.Namespace, name: str, count: int) -> None:
    train, test, far = (
        read_split(args.data, name, "train"),
        read_split(args.data, name, "test"),
        far_texts(args.data, name),
    )
    figures = defaultdict(list)
    for draw in range(args.draws):
        rng = np.random.default_rng(draw)
        labels = rng.choice(np.unique(train[1]), count, replace=False)
        model = amxsmall.Classifier(start=args.start, epochs=args.epochs, seed=draw)
        model.fit(*pick(train, np.flatnonzero(np.isin(train[1], labels))))
        is_familiar_N = np.isin(test[1], labels)
        familiar = pick(test, np.flatnonzero(is_familiar_N))[0]
        near = pick(test, rng.permutation(np.flatnonzero(~is_familiar_N))[:MOST_TEXTS])[0]
        for effort in EFFORTS:
            familiar_N, far_N, near_N = map(model.set_params(effort=effort).novelty, (familiar, far, near))
            flags = (
                familiar_N > THRESHOLD,
                far_N > THRESHOLD,
                far_N > np.quantile(familiar_N, THRESHOLD),
                near_N > THRESHOLD,
                model.predict_proba(far).max(axis=1) > 0.9,
            )
            figures[effort].append(list(map(np.mean, flags)))
    for effort, draws in figures.items():
        cells = [f"{np.mean(x):.3f} ({min(x):.2f} to {max(x):.2f})" for x in zip(*draws, strict=True)]
        print(f"| {count} of {name} | {effort} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cases", nargs="+", default=["banking77:2", "banking77:10"], metavar="SET:LABELS")
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--from", dest="start")
    args = parser.parse_args()
    logging.getLogger("amxsmall").setLevel(logging.ERROR)
    print(f"| {' | '.join(HEADER)} |\n{'| --- ' * len(HEADER)}|")
    for case in args.cases:
        name, _, count = case.partition(":")
        measure(args, name, int(count))


if __name__ == "__main__":
    main()
