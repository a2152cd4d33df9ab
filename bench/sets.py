"""The public labelled sets, from a folder laid out as docs/benchmarks.md describes."""

import argparse
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from amxsmall.rows.options import NO_FLAGS
from amxsmall.rows.reader import strict_rows
from amxsmall.tasks.examples import Fields, read_examples
from amxsmall.tasks.extraction.scores import span_scores
from amxsmall.tasks.extraction.spans import trimmed_spans
from amxsmall.tasks.scoring.scores import pearson, spearman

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
NOT_ENGLISH = ("sib200_topic", "uner_zh", "wikineural_multi", "stsb_multi")
# Those compared with peers, and what each stands for.
SETS = {
    "banking77": "intents",
    "clinc150": "intents",
    "newsgroups20": "documents",
    "sst2": "sentiment",
    "sib200_topic": "22 languages",
    "cebab_stars": "scores",
    "restaurant8k": "slots",
    "wnut17": "rare entities",
    "uner_en": "entities",
    "uner_zh": "Chinese entities",
}
DOCUMENT_CHARACTERS = 500  # The mean length above which a set's rows are documents.
KANA_AND_HAN = r"\u3040-\u30ff\u3400-\u9fff"
_COUNTED_WORD = re.compile(rf"[{KANA_AND_HAN}]|[^\s{KANA_AND_HAN}]+")

Split = tuple[list[str], list]


@dataclass(frozen=True)
class LabelledSet:
    name: str
    train: Split
    dev: Split | None  # Where it is None, a system holds out some training rows.
    test: Split

    @property
    def has_documents(self) -> bool:
        return bool(np.mean(list(map(len, self.train[0]))) > DOCUMENT_CHARACTERS)


def add_set_arguments(parser: argparse.ArgumentParser, choices: tuple[str, ...]) -> None:
    parser.add_argument("--sets", nargs="+", choices=choices, default=list(SETS))
    parser.add_argument("--per-label", type=int, help="train a classifier on only this many rows a label")


def read_set(data: Path, name: str, per_label: int | None) -> LabelledSet:
    train = read_split(data, name, "train")
    if per_label and name in CLASSIFICATION:
        train = few_per_label(train, per_label, seed=0)[0]
    # wnut17's entities repeat within its training file, so a part of that would mislead.
    dev = read_split(data, name, "dev") if name == "wnut17" else None
    return LabelledSet(name, train, dev, read_split(data, name, "test"))


def set_folder(work: Path, name: str, per_label: int | None) -> Path:
    """It has a folder for each system, which is finished once it holds `figures.json`."""
    return work / (f"{name}-{per_label}-per-label" if per_label and name in CLASSIFICATION else name)


def score(name: str, texts: list[str], answers: list, predicted: list) -> float:
    """Accuracy, span F1, Pearson's r or, for the cosines of pairs, Spearman's rho."""
    if name in SCORING + SIMILARITY:
        return (pearson if name in SCORING else spearman)(np.array(answers), np.array(predicted)) or 0.0
    if name in CLASSIFICATION:
        return float(np.mean(np.array(predicted) == np.array(answers)))
    found = [dict.fromkeys(spans, 1.0) for spans in trimmed_spans(texts, predicted)]
    return span_scores(texts, trimmed_spans(texts, answers), found)["f1"]


def count_words(texts: list[str]) -> int:
    """Chinese and Japanese have no blanks, so each of their characters counts as a word."""
    return sum(len(_COUNTED_WORD.findall(text)) for text in texts)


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
