"""The public labelled sets, from a folder laid out as docs/benchmarks.md describes."""

from pathlib import Path

import numpy as np

from amxsmall.rows.options import NO_FLAGS
from amxsmall.rows.reader import strict_rows
from amxsmall.tasks.examples import Fields, read_examples

CLASSIFICATION = ("banking77", "clinc150", "newsgroups20", "sst2", "sib200_topic")
EXTRACTION = ("restaurant8k", "wnut17", "uner_en", "uner_zh", "wikineural_multi", "pii_presidio")
SCORING = ("cebab_stars", "clear_readability")
SIMILARITY = ("stsb_en", "stsb_multi")
FOLDERS = {
    "classify": (*CLASSIFICATION, "goemotions"),
    "extract": EXTRACTION,
    "score": SCORING,
    "similarity": SIMILARITY,
}
ALL_SETS = CLASSIFICATION + EXTRACTION + SCORING + SIMILARITY
SETS = ("banking77", "clinc150", "newsgroups20", "restaurant8k", "wnut17")  # Those compared with peers.

Split = tuple[list[str], list]


def read_split(data: Path, name: str, split: str) -> Split:
    """The texts and their answers."""
    examples = read_examples(_files(data, name, split), NO_FLAGS, Fields(), Fields())
    return examples.texts, examples.answers


def read_field(data: Path, name: str, split: str, field: str) -> list:
    """Another field of the same rows, such as `language`. It is None where they have none."""
    return [row.fields.get(field) for row in strict_rows(_files(data, name, split), NO_FLAGS)]


def _files(data: Path, name: str, split: str) -> list[str]:
    folder = data / next(kind for kind, names in FOLDERS.items() if name in names) / name
    if not (files := sorted(map(str, folder.glob(f"{split}.*")))):
        raise SystemExit(f"There is no {folder / split}.*. docs/benchmarks.md says where to get the data.")
    return files


def pick(split: Split, rows: np.ndarray) -> Split:
    return [split[0][row] for row in rows], [split[1][row] for row in rows]


def few_per_label(split: Split, count: int, seed: int) -> tuple[Split, Split]:
    """`count` rows of each label, and the rest."""
    rng, labels = np.random.default_rng(seed), np.array(split[1])
    few = np.concatenate([rng.permutation(np.flatnonzero(labels == x))[:count] for x in np.unique(labels)])
    return pick(split, few), pick(split, np.setdiff1d(np.arange(len(labels)), few))
