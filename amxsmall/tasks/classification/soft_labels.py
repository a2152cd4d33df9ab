"""Soft labels for knowledge distillation: a teacher's probabilities, which also say which labels are alike.

They are sparse throughout. E counts the entries: the probabilities that some rows list.
"""

import logging
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice, pairwise
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

from amxsmall.errors import DataError
from amxsmall.rows.labelled.compact import PackedProbabilities
from amxsmall.tasks.classification.labels import Labels
from amxsmall.tasks.shared.arguments import as_answers, as_list

log = logging.getLogger(__name__)

ROUNDING = 0.01  # How far written probabilities may seem to contradict the label that was chosen by them.
# Each row keeps its own labels and its likeliest: its share of so many entries, and at least so many.
MOST_ENTRIES, LEAST_KEPT = 4_000_000, 4
BLOCK_ROWS = 1024

Entries = tuple[np.ndarray, np.ndarray]  # The columns that a row lists, and their probabilities.


def soft_targets(labels: Labels, given_NC: csr_array, probabilities: Any) -> csr_array:
    """(N, C) of float32. A label that contradicts them is taken for a correction, and overrides them."""
    N, parts, used, corrected = given_NC.shape[0], [], 0, 0
    rows, kept = _entries(labels, probabilities, N), max(MOST_ENTRIES // N, LEAST_KEPT)
    for first in range(0, N, BLOCK_ROWS):
        block = list(islice(rows, BLOCK_ROWS))
        part, corrected_B = _targets(given_NC[first : first + BLOCK_ROWS], block, kept, labels.multi_label)
        parts.append(part)
        used += sum(len(columns) > 0 for columns, _ in block) - corrected_B.sum()
        corrected += corrected_B.sum()
    log.info("Rows with a teacher's probabilities to learn from: %d.", used)
    if corrected:
        log.info("Rows whose label is learnt though their probabilities contradict it: %d.", corrected)
    return csr_array(vstack(parts, "csr"))


def checked_probabilities(chances: Any, place: str) -> Mapping[Any, float]:
    if not isinstance(chances, Mapping):
        raise DataError(f"{place}: expected a probability for each label, not {chances!r:.40}.")
    for name, p in chances.items():
        if not (isinstance(p, float | Real) and 0 <= float(p) <= 1):
            raise DataError(
                f"{place}: the probability of {name!r:.40} is {p!r:.40}, not a number from 0 to 1."
            )
    return chances


def _targets(
    given_BC: csr_array, rows: list[Entries], kept: int, multi_label: bool
) -> tuple[csr_array, np.ndarray]:
    """Also returns which rows were corrected."""
    B, count_B = len(rows), np.array([len(columns) for columns, _ in rows])
    row_E, (label_E, p_E) = np.repeat(np.arange(B), count_B), map(np.concatenate, zip(*rows, strict=True))
    if not len(row_E):
        return given_BC.astype(np.float32), np.zeros(B, bool)
    given_E = given_BC[row_E, label_E]

    def shares(p_E: np.ndarray) -> np.ndarray:
        """Only the likeliest labels may be listed."""
        return p_E if multi_label else p_E / np.bincount(row_E, p_E, B).clip(1e-12)[row_E]

    if multi_label:
        wrong_E = np.abs(p_E - given_E) > 0.5 + ROUNDING
        corrected_B = np.bincount(row_E, wrong_E, B) > 0
    else:
        own_E = np.bincount(row_E, shares(p_E) * given_E, B)[row_E]
        corrected_B = np.bincount(row_E, (own_E == 0) | (own_E < shares(p_E) - ROUNDING), B) > 0
        wrong_E = corrected_B[row_E]
    rank_E = np.empty(len(row_E), int)
    rank_E[np.lexsort((-p_E, row_E))] = np.arange(len(row_E)) - np.repeat(
        np.cumsum(count_B) - count_B, count_B
    )
    taken_E = ~wrong_E & (given_E | (rank_E < kept))

    def matrix(values_E: np.ndarray) -> csr_array:
        return csr_array((values_E.astype(np.float32), (row_E, label_E)), given_BC.shape)

    # A sum of sparse arrays keeps no zeros.
    return given_BC - matrix(taken_E & given_E) + matrix(shares(p_E * taken_E)), corrected_B


def _entries(labels: Labels, probabilities: Any, N: int) -> Iterator[Entries]:
    """A label that no row has is left out. A matrix has a column for each label, in sorted order."""
    C, column = len(labels.names), {name: number for number, name in enumerate(labels.names)}

    @lru_cache(1024)
    def columns(names: tuple[Any, ...]) -> np.ndarray:
        return np.array([column.get(name, -1) for name in names], np.int32)

    if issparse(probabilities) and probabilities.shape == (N, C):
        p_NC = csr_array(probabilities)
        spans = (slice(*pair) for pair in pairwise(p_NC.indptr))
        rows: Any = (dict(zip(labels.array[p_NC.indices[x]], p_NC.data[x], strict=True)) for x in spans)
    elif getattr(probabilities, "shape", None) == (N, C):
        rows = np.asarray(probabilities)
    else:
        rows = as_answers(probabilities, "probabilities", range(N))
    for row, chances in enumerate(rows):
        if isinstance(chances, PackedProbabilities):
            label_K, p_K = columns(chances.names), np.frombuffer(chances.packed, np.float32)
        else:
            if isinstance(chances, list | tuple | np.ndarray) and len(chances) == C:
                chances = dict(zip(labels.names, as_list(chances, "probabilities"), strict=True))
            chances = checked_probabilities({} if chances is None else chances, f"probabilities[{row}]")
            label_K, p_K = columns(tuple(chances)), np.fromiter(chances.values(), np.float32, len(chances))
        yield label_K[label_K >= 0], p_K[label_K >= 0]
