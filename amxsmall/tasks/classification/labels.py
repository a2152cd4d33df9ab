"""A classifier's labels: multi-class (one a row) or multi-label (any number). C counts them, and N rows."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress, pairwise
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, issparse
from scipy.special import expit

from amxsmall.errors import DataError
from amxsmall.kernels import backend
from amxsmall.tasks.shared.arguments import as_answers
from amxsmall.tasks.shared.spellings import respellings

_SPARSE_TYPES = "?fd" + np.typecodes["AllInteger"]
SMOOTHING = 0.1  # Label smoothing, where each row has one label.
NAMED_ROWS_A_LABEL = 50  # With fewer, each label's name is learnt as one more row.
_SEVERAL = (list, tuple, set, frozenset, np.ndarray)


@dataclass(frozen=True)
class Labels:
    names: list[Any]  # Sorted. All strings, or all numbers.
    multi_label: bool
    as_matrix: bool = False  # They came as scikit-learn's matrix of 0 and 1, and go back as one.

    @classmethod
    def of(cls, labels: Any, as_matrix: bool) -> Self:
        if issparse(labels):
            return cls(list(range(labels.shape[1])), True, True)
        if as_matrix or are_flags(labels):
            return cls(list(range(len(labels[0]))), True, True)
        multi_label = any(isinstance(row, _SEVERAL) for row in labels)
        names = {name for row in set(label_sets(labels)) for name in row}
        if len({isinstance(name, str) for name in names}) > 1:
            raise DataError("Some labels are strings and some are numbers. Make them all one or the other.")
        if len(names) < 2 - multi_label:
            found = f"Every row has the label {min(names)!r}" if names else "No row has a label"
            raise DataError(f"{found}. A classifier needs rows of at least two kinds.")
        return cls(sorted(names), multi_label)

    @cached_property
    def array(self) -> np.ndarray:
        array = np.array(self.names, object if isinstance(self.names[0], str) else None)
        return array if array.tolist() == self.names else np.array(self.names, object)  # Floats round ids.

    def sets(self, labels: Any, as_matrix: bool) -> list[frozenset[Any]]:
        """Each row's labels, spelt as `names` spells them. A matrix has a column for each name."""
        refusal = DataError(f"A matrix of labels must hold only 0 and 1, in {len(self.names)} columns.")
        if issparse(labels):
            if labels.shape[1] != len(self.names) or (labels.data != 1).any():
                raise refusal
            names = self.array[labels.indices].tolist()
            return _shared(frozenset(names[first:end]) for first, end in pairwise(labels.indptr.tolist()))
        if not (as_matrix or are_flags(labels) or (self.as_matrix and _are_rows_of_bits(labels))):
            sets = label_sets(labels)
            meant = respellings((name for row in sets for name in row), self.names)
            return (
                _shared(frozenset(meant.get(name, name) for name in row) for row in sets) if meant else sets
            )
        if not _are_rows_of_bits(labels) or len(labels[0]) != len(self.names):
            raise refusal
        return _shared(frozenset(compress(self.names, row)) for row in labels)

    def targets(self, sets: Sequence[frozenset[Any]]) -> np.ndarray:
        """(N, C) of bool. A label that training never saw has no column."""
        return self.sparse_targets(sets).toarray()

    def sparse_targets(self, sets: Sequence[frozenset[Any]]) -> csr_array:
        """`targets` as a CSR array."""
        column = {name: number for number, name in enumerate(self.names)}
        of_set = {names: sorted(column[name] for name in names if name in column) for names in set(sets)}
        rows = [of_set[names] for names in sets]
        columns, bounds = np.fromiter(chain.from_iterable(rows), np.int32), np.cumsum([0, *map(len, rows)])
        return csr_array((np.ones(len(columns), bool), columns, bounds), (len(sets), len(column)))

    def probabilities(self, logits_NC: np.ndarray) -> np.ndarray:
        if self.multi_label:
            return expit(logits_NC)
        return backend.for_array(logits_NC).softmax(logits_NC)[0]

    def chosen(self, p_NC: np.ndarray) -> np.ndarray:
        """(N, C) of bool."""
        return p_NC > 0.5 if self.multi_label else np.arange(len(self.names)) == p_NC.argmax(axis=1)[:, None]

    def named(self, p_NC: np.ndarray) -> list[list[Any]]:
        return [self.array[row_C].tolist() for row_C in self.chosen(p_NC)]

    def confidence(self, p_NC: np.ndarray) -> np.ndarray:
        """The chance that a row's whole answer is right."""
        return np.maximum(p_NC, 1 - p_NC).prod(axis=1) if self.multi_label else p_NC.max(axis=1)

    def margin(self, scores_NC: np.ndarray) -> np.ndarray:
        """How far the scores are from giving another answer."""
        if self.multi_label:
            return np.abs(scores_NC).min(axis=1)
        best_N, rest_NC = scores_NC.max(axis=1), scores_NC.copy()
        rest_NC[np.arange(len(rest_NC)), rest_NC.argmax(axis=1)] = -np.inf
        return best_N - rest_NC.max(axis=1)


def names_to_learn(names: Sequence[Any], rows: int) -> dict[Any, str]:
    """With few rows, each label's name as a text. `card_arrival` says what its rows have in common."""
    if rows >= NAMED_ROWS_A_LABEL * len(names):
        return {}
    return {name: words for name in names if (words := name_as_words(name))}


def name_as_words(name: Any) -> str:
    """`card_arrival` and `CardArrival` as text. A number, or a code such as `B12`, gives none."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name if isinstance(name, str) else "")
    words = re.split(r"[\s_./-]+", spaced.strip())
    return "" if any(map(str.isdigit, spaced)) or len(spaced) < 2 else " ".join(filter(None, words))


def label_rows(labels: Any, name: str, texts: Sequence[str]) -> Any:
    """A list with an item for each text, or from a matrix of numbers, a CSR array."""
    if not is_matrix(labels) or getattr(getattr(labels, "dtype", None), "char", "O") not in _SPARSE_TYPES:
        return as_answers(labels, name, texts)
    as_answers(range(labels.shape[0]), name, texts)
    return csr_array(labels) + csr_array(labels.shape, dtype=bool)  # A sum keeps no zeros.


def is_matrix(labels: Any) -> bool:
    return getattr(labels, "ndim", 1) == 2 and labels.shape[1] > 1


def are_flags(labels: Sequence[Any]) -> bool:
    """Whether plain lists are the rows of a matrix. Only [0, 1] could as well be a list of two labels."""
    return _are_rows_of_bits(labels) and any(list(row) != [0, 1] for row in labels)


def _are_rows_of_bits(labels: Sequence[Any]) -> bool:
    return all(
        isinstance(row, list | tuple | np.ndarray)
        and len(row) == len(labels[0]) > 1
        and all(isinstance(bit, int | float | np.number | np.bool_) and bit in (0, 1) for bit in row)
        for row in labels
    )


def label_sets(labels: Sequence[Any]) -> list[frozenset[Any]]:
    return _shared(
        frozenset(_checked(name, row) for name in (names if isinstance(names, _SEVERAL) else [names]))
        for row, names in enumerate(labels)
    )


def _shared(sets: Iterable[frozenset[Any]]) -> list[frozenset[Any]]:
    """Equal sets as one object, since each takes more memory than a short text."""
    first: dict[frozenset[Any], frozenset[Any]] = {}
    return [first.setdefault(names, names) for names in sets]


def _checked(name: Any, row: int) -> Any:
    name = name.item() if isinstance(name, np.generic) else name
    if isinstance(name, str | int) or (isinstance(name, float) and math.isfinite(name)):
        return name
    hint = "For spans, use Extractor" if isinstance(name, dict) else "Drop the row, or label it"
    raise DataError(f"labels[{row}] is {name!r:.40}, not a string or a number. {hint}.")
