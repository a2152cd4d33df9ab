"""What every peer offers, and how its settings are chosen."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import timing
from sets import NOT_ENGLISH, LabelledSet, Split, pick, score

Settings = dict[str, Any]


class Diverged(Exception):
    """A training whose settings were too bold."""


class Peer(ABC):
    """One system on one set, on one thread. Work that others can reuse goes in `shared`, the set's folder."""

    packages: ClassVar[tuple[str, ...]]  # Their versions go in the results.
    tuning_seconds: ClassVar[float]
    # Whether `bare_calls` leaves out work that a user could not: it is then timed from strings too.
    needs_preparing: ClassVar[bool] = False

    def __init__(self, labelled: LabelledSet, shared: Path) -> None:
        self.labelled, self.shared = labelled, shared

    @abstractmethod
    def recipe(self) -> Settings:
        """The settings that are tried first."""

    @abstractmethod
    def choices(self) -> Mapping[str, Sequence[Any]]:
        """Values to try for each setting, the most promising setting first."""

    def set_up(self) -> float:
        """Do what all its trainings share. Returns the seconds that count as training."""
        return 0.0

    @abstractmethod
    def fit(self, train: Split, settings: Settings) -> None: ...

    @abstractmethod
    def predict(self, texts: list[str]) -> list[Any]: ...

    def other_scores(self) -> dict[str, float]:
        """On the test rows, after `fit`."""
        return {}

    @abstractmethod
    def save(self, folder: Path) -> None: ...

    @abstractmethod
    def load(self, folder: Path) -> None: ...

    @abstractmethod
    def bare_calls(self, texts: list[str]) -> list[timing.Work]:
        """Ways to predict by the library's own calls, with ours done beforehand. The fastest counts."""


def teacher_of(labelled: LabelledSet) -> str:
    model = "paraphrase-multilingual-MiniLM-L12-v2" if labelled.name in NOT_ENGLISH else "all-MiniLM-L6-v2"
    return f"sentence-transformers/{model}"


def tune(peer: Peer, budget_seconds: float) -> tuple[Settings, list[dict[str, Any]], int]:
    """Vary one setting at a time, from the best so far, and score each on held-out training rows.

    No trial starts once the budget is spent, but the first always has a second to be compared with. Returns
    the best settings, the trials, and how many the budget left untried.
    """
    labelled, best = peer.labelled, peer.recipe()
    changes = [{name: x} for name, values in peer.choices().items() for x in values if x != best[name]]
    if not budget_seconds:
        return best, [], len(changes)
    train, held_out = (labelled.train, labelled.dev) if labelled.dev else _hold_out_a_tenth(labelled.train)

    def held_out_score(settings: Settings) -> float:
        try:
            peer.fit(train, settings)
        except Diverged:
            return -1.0
        return score(labelled.name, *held_out, peer.predict(held_out[0]))

    trials: list[dict[str, Any]] = []
    for change in [{}, *changes]:
        if len(trials) > 1 and sum(trial["seconds"] for trial in trials) > budget_seconds:
            break
        found, seconds = timing.timed(partial(held_out_score, best | change))
        trials.append({"settings": best | change, "score": found, "seconds": seconds})
        logging.warning("%s, %s: %s", labelled.name, type(peer).__name__, trials[-1])
        best = max(trials, key=lambda trial: trial["score"])["settings"]
    return best, trials, len(changes) + 1 - len(trials)


def _hold_out_a_tenth(split: Split) -> tuple[Split, Split]:
    order = np.random.default_rng(0).permutation(len(split[0]))
    return pick(split, order[len(order) // 10 :]), pick(split, order[: len(order) // 10])
