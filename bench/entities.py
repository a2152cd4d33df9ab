"""The shipped `entities` on uner_en's test split, and its speed beside its teacher's in PyTorch.

python bench/entities.py DATA
"""

import timing  # isort: split

import argparse
from functools import partial
from pathlib import Path

from sets import read_split
from teachers import torch_passes

import amxsmall

TEACHER = "dslim/bert-base-NER"
LABELS = {"PER": "person", "ORG": "organization", "LOC": "location"}
TEACHER_TEXTS = 192


def words(texts: list[str]) -> int:
    return sum(len(text.split()) for text in texts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    texts, answers = read_split(parser.parse_args().data, "uner_en", "test")
    spans = [[{"start": a, "end": b, "label": LABELS[label]} for a, b, label in row] for row in answers]
    model = amxsmall.load("entities")
    lower, upper = list(map(str.lower, texts)), list(map(str.upper, texts))
    for name, cased in {"as written": texts, "lower case": lower, "capitals": upper}.items():
        scores = model.evaluate(cased, spans)
        by_label = ", ".join("{label} {f1:.3f}".format_map(label) for label in scores["labels"])
        print(f"{name}: F1 {scores['f1']:.3f} ({by_label})")

    few = sorted(texts[:: len(texts) // TEACHER_TEXTS], key=len)
    ways: dict[str, timing.Work] = {"entities": partial(model.predict, texts), **torch_passes(TEACHER, few)}
    for way, seconds in timing.race(ways, 1)[0].items():
        print(f"{way}: {words(texts if way == 'entities' else few) / seconds:,.0f} words/s")


if __name__ == "__main__":
    main()
