"""What a task supplies to `fit`: its targets, loss, validation rows, validation score and calibration."""

import logging
import math
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import compress
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from amxsmall.model.chunks import Chunks
from amxsmall.model.folder import Location, Stored
from amxsmall.model.network import Network
from amxsmall.rows.fields import fold
from amxsmall.tasks.shared.budgets import TimeLimit
from amxsmall.tasks.shared.fine_tuning import Augmentation, Hyperparameters, TaskLoss
from amxsmall.tasks.shared.predictor import Predictor
from amxsmall.tasks.shared.row_weights import drawn_by_weight, weighted_rows
from amxsmall.tasks.shared.starting import Start

log = logging.getLogger(__name__)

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
    augmentation: Augmentation | None = None


class Objective(ABC, Generic[P]):
    """One training of one task. Its constructor checks the rows, and `fit` calls the rest in this order."""

    rows: Labelled
    weight_N: np.ndarray | None = None  # Of `rows`. None if they are all alike.
    # `split` sets these. `scored` and its weights give the reported scores. `validation` is resampled
    # from it by those weights, so that early stopping and calibration need not know of them.
    scored: Labelled
    scored_weight_N: np.ndarray | None
    validation: Labelled
    held_N: np.ndarray
    update: Any = None  # An Update, if the rows are for a trained model.
    has_first_tier = False
    first_tier_seconds = math.inf  # How long `fit_first_tier` may take.

    def weigh(self, weight_N: np.ndarray | None) -> None:
        """Take a weight for each of the rows that the constructor was given."""
        self.weight_N = weight_N

    def split(
        self,
        validation: tuple[Any, ...] | None,
        seed: int,
        held: np.ndarray | None = None,
        limit: TimeLimit | None = None,
    ) -> np.ndarray:
        """Choose the validation rows, or check the user's. Returns a mask of the rows that are held out.

        `held` has the numbers of those, for a training that resumes.
        """
        if validation is None:
            held_N = self.held_out(seed) if held is None else np.isin(range(len(self.rows.inputs)), held)
            self.scored = self.rows.where(held_N)
            self.scored_weight_N = None if self.weight_N is None else self.weight_N[held_N]
        else:
            held_N, (X, y, sample_weight) = np.zeros(len(self.rows.inputs), bool), (*validation, None)[:3]
            self.scored_weight_N, X, y = weighted_rows(sample_weight, X, y)
            self.scored = self.checked_validation(X, y)
            warn_of_overlap(self.rows.inputs, self.scored.inputs)
        if limit and (step := limit.validation_step(self.scored.inputs, self.rows.inputs)) > 1:
            self.scored = Labelled(*(column[::step] for column in self.scored))
            self.scored_weight_N = None if self.scored_weight_N is None else self.scored_weight_N[::step]
        self.held_N, self.validation = held_N, self.scored
        if self.scored_weight_N is not None and self.scored.inputs:
            drawn = drawn_by_weight(self.scored_weight_N, np.random.default_rng(seed))
            self.validation = Labelled(*([column[row] for row in drawn] for column in self.scored))
        return held_N

    def held_out(self, seed: int) -> np.ndarray:
        """A mask of the rows that stand in for validation rows, where the user gives none."""
        return hold_out(self.rows.inputs, [None] * len(self.rows.inputs), seed)

    @abstractmethod
    def checked_validation(self, X: Any, y: Any) -> Labelled:
        """The validation rows that the user gave."""

    @abstractmethod
    def set_up(self, start: Location | None, preset: str | None, seed: int) -> Setup:
        """What to train, on what, and how."""

    def drawing_weights(self) -> np.ndarray | None:
        """How often training draws each row, or None for once an epoch."""
        return self.weight_N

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
    """A stratified split: a mask of a random tenth of the rows of each kind, up to `most` texts.

    Repeats of a text stay together, whatever their case, blanks and punctuation, or they would flatter the
    score. A kind of under five texts gives none.
    """
    _, first_U, text_N = np.unique(text_keys(texts), return_index=True, return_inverse=True)
    last_U = np.zeros(len(first_U), int)
    np.maximum.at(last_U, text_N, np.arange(len(text_N)))
    rng = np.random.default_rng(seed)
    seen: Counter[Hashable] = Counter()
    tenth = []
    for text in np.argsort(first_U)[rng.permutation(len(first_U))]:
        kind = kinds[last_U[text]]
        seen[kind] += 1
        if seen[kind] % ONE_IN == ONE_IN // 2:
            tenth.append(text)
    return np.isin(text_N, [tenth[number] for number in rng.permutation(len(tenth))[:most]])


def warn_of_overlap(training: Iterable[Any], validation: Sequence[Any]) -> None:
    """Each row is a text, or a passage and a question."""
    if count := np.isin(text_keys(validation), text_keys(training)).sum():
        log.warning(
            "Validation rows that are also training rows, whatever their case, blanks and punctuation: "
            "%d of %d. They flatter the scores and the confidence.",
            count,
            len(validation),
        )


class _OnlyLetters(dict[int, int | None]):
    """A table for `str.translate`. Digits count, and so do marks, which are the vowels of many scripts."""

    def __missing__(self, code: int) -> int | None:
        self[code] = code if unicodedata.category(chr(code))[0] in "LMN" else None
        return self[code]


def text_keys(rows: Iterable[Any]) -> np.ndarray:
    """Equal for texts that differ only in case, blanks or punctuation. They hold within one process."""
    table = _OnlyLetters()

    def key(row: Any) -> int:
        return hash(fold(row).translate(table) or row if isinstance(row, str) else tuple(map(key, row)))

    return np.fromiter(map(key, rows), np.int64)
