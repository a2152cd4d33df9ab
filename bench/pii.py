"""How much of the marked personal data the shipped `pii` removes whole, and how much else.

python bench/pii.py DATA
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import median

from sets import read_split
from timing import timed

import amxsmall
from amxsmall.tasks.extraction.patterns.matching import BUILT_IN
from amxsmall.tasks.extraction.scores import removal_scores
from amxsmall.tasks.extraction.spans import trimmed_spans

SETS = ("pii_presidio", "uner_en", "wnut17")
ROUNDS = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="pii")
    parser.add_argument("--sets", nargs="+", default=SETS)
    args = parser.parse_args()
    model = amxsmall.load(args.model)
    for name in args.sets:
        texts, marked = read_split(args.data, name, "test")
        found = [
            [(span["start"], span["end"], span["label"]) for span in row] for row in model.predict(texts)
        ]
        whole, outside = removal_scores(texts, trimmed_spans(texts, marked), found)
        print(f"{name}: {outside:.2%} of the characters outside any span are removed.")
        for label, outcomes in sorted(whole.items()):
            print(
                f"  {label:<18} {sum(outcomes):>5} of {len(outcomes):<5} {sum(outcomes) / len(outcomes):.3f}"
            )

    words = sum(len(text.split()) for text in texts)
    ways = {"every label": None, "the patterns' labels": [x for x in model.classes_ if x in BUILT_IN] or None}
    for way, labels in ways.items():
        work = partial(model.set_params(labels=labels).predict, texts)
        print(f"{name}, {way}: {words / median(timed(work)[1] for _ in range(ROUNDS)):,.0f} words/s")


if __name__ == "__main__":
    main()
