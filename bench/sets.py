"""The public labelled sets, from a folder laid out as docs/benchmarks.md describes."""

from pathlib import Path

import numpy as np

from amxsmall.rows.options import NO_FLAGS
from amxsmall.tasks.examples import Fields, read_examples

CLASSIFICATION = ("banking77", "clinc150", "newsgroups20")
EXTRACTION = ("restaurant8k", "wnut17")
SETS = CLASSIFICATION + EXTRACTION

Split = tuple[list[str], list]


def read_split(data: Path, name: str, split: str) -> Split:
    """The texts and their answers."""
    folder = data / ("classify" if name in CLASSIFICATION else "extract") / name
    files = sorted(map(str, folder.glob(f"{split}.*")))
    if not files:
        raise SystemExit(f"There is no {folder / split}.*. docs/benchmarks.md says where to get the data.")
    examples = read_examples(files, NO_FLAGS, Fields(), Fields())
    return examples.texts, examples.answers


def pick(split: Split, rows: np.ndarray) -> Split:
    return [split[0][row] for row in rows], [split[1][row] for row in rows]


def few_per_label(split: Split, count: int, seed: int) -> tuple[Split, Split]:
    """`count` rows of each label, and the rest."""
    rng, labels = np.random.default_rng(seed), np.array(split[1])
    few = np.concatenate([rng.permutation(np.flatnonzero(labels == x))[:count] for x in np.unique(labels)])
    return pick(split, few), pick(split, np.setdiff1d(np.arange(len(labels)), few))
