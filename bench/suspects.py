"""How many rows with a swapped label or score are among as many top suspects, and what that costs.

    python bench/suspects.py DATA [--sets banking77 ...] [--draws 3]

A swapped row gets another of the set's labels, each as likely. Lists of labels and scores come from a random
row that has another.
"""

import argparse
import logging
import time
from pathlib import Path

import numpy as np
from sets import SCORING, read_split

import amxsmall

SWAPPED_SHARE = 0.05


def swapped(answers: list, rng: np.random.Generator) -> tuple[list, np.ndarray]:
    """The answers with some of them wrong, and the rows of those."""
    rows, wrong = rng.permutation(len(answers))[: round(SWAPPED_SHARE * len(answers))], list(answers)
    choices = sorted(set(answers)) if isinstance(answers[0], str) else answers
    for row in rows:
        while wrong[row] == answers[row]:
            wrong[row] = choices[rng.integers(len(choices))]
    return wrong, rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", default=["banking77"])
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--from", dest="start")
    args = parser.parse_args()
    logging.getLogger("amxsmall").setLevel(logging.ERROR)
    print(
        "| Set | Rows | Swapped rows in the top | Worst draw | Anywhere in the list | Rows listed | CPU s |"
    )
    print("| --- " * 7 + "|")
    for name in args.sets:
        (texts, answers), figures = read_split(args.data, name, "train"), []
        model = (amxsmall.Scorer if name in SCORING else amxsmall.Classifier)(start=args.start)
        for draw in range(args.draws):
            wrong, rows = swapped(answers, np.random.default_rng(draw))
            began = time.process_time()
            listed = [suspect["row"] for suspect in model.suspects(texts, wrong)]
            found = np.isin(rows, listed[: len(rows)]).mean(), np.isin(rows, listed).mean()
            figures.append((*found, len(listed) / len(texts), time.process_time() - began))
        (top, anywhere, share, seconds), worst = np.mean(figures, axis=0), min(figures)[0]
        cells = f"{top:.3f} | {worst:.3f} | {anywhere:.3f} | {share:.0%} | {seconds:.0f}"
        print(f"| {name} | {len(texts):,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
