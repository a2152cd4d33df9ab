"""What a task supplies to `fit`: its targets, loss, validation rows, validation score and calibration."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import compress
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from amxsmall.model.chunks import Chunks
from amxsmall.model.folder import Location, Stored
from amxsmall.model.network import Network
from amxsmall.rows.fields import fold
from amxsmall.tasks.shared.fine_tuning import Hyperparameters, TaskLoss
from amxsmall.tasks.shared.predictor import Predictor
from amxsmall.tasks.shared.starting import Start

P = TypeVar("P", bound=Predictor)

ONE_IN = 10
MOST_TEXTS = 3000


class Labelled(NamedTuple):
    """Checked rows, as the task's predictor evaluates them."""

    inputs: list[Any]
    answers: list[Any]

    def where(self, wanted_N: np.ndarray) -> "Labelled":
        return Labelled(list(compress(self.inputs, wanted_N)), list(compress(self.answers, wanted_N)))


class Setup(NamedTuple):
    start: Start  # With the task's head among its weights.
    chunks: Chunks  # Of all the rows.
    loss: TaskLoss
    hyperparameters: Hyperparameters


class Objective(ABC, Generic[P]):
    """One training of one task. Its constructor checks the rows, and `fit` calls the rest in this order."""

    rows: Labelled
    validation: Labelled  # `fit` sets it before `set_up`.

    def held_out(self, seed: int) -> np.ndarray:
        """A mask of the rows that stand in for validation rows, where the user gives none."""
        return hold_out(self.rows.inputs, [None] * len(self.rows.inputs), seed)

    @abstractmethod
    def checked_validation(self, X: Any, y: Any) -> Labelled:
        """The validation rows that the user gave."""

    @abstractmethod
    def set_up(self, start: Location | None, preset: str | None, seed: int) -> Setup:
        """What to train, on what, and how."""

    def can_validate(self) -> bool:
        """Whether the validation rows can tell a good model from a bad one."""
        return bool(self.validation.inputs)

    @abstractmethod
    def validate(self, network: Network) -> tuple[float, int]:
        """Its score on the validation rows, between 0 and 1, and the number of things scored."""

    def fit_first_tier(self, wanted_N: np.ndarray, seed: int) -> None:
        """Fit whatever stands beside the network, on the wanted rows. Held-out rows bring a second call."""

    def calibrate(self, network: Network) -> None:
        """Fit confidences and thresholds to the validation rows. It is called only if `can_validate`."""

    @abstractmethod
    def predictor(self, network: Stored) -> P:
        """The network, with all that has been fitted so far."""


def hold_out(
    texts: Sequence[str], kinds: Sequence[Hashable], seed: int, most: int = MOST_TEXTS
) -> np.ndarray:
    """A mask of a tenth of the rows of each kind, at random, or of `most` of their texts.

    Repeats of a text stay together, whatever their case, blanks and punctuation, or they would flatter the
    score. A kind of under five texts gives none.
    """
    texts = [" ".join(re.findall(r"\w+", fold(text))) or text for text in texts]
    kind_of = dict(zip(texts, kinds, strict=True))
    different = list(kind_of)
    rng = np.random.default_rng(seed)
    seen: Counter[Hashable] = Counter()
    tenth = []
    for number in rng.permutation(len(different)):
        text = different[number]
        seen[kind_of[text]] += 1
        if seen[kind_of[text]] % ONE_IN == ONE_IN // 2:
            tenth.append(text)
    held = {tenth[number] for number in rng.permutation(len(tenth))[:most]}
    return np.array([text in held for text in texts])
