"""Data augmentation by synonym replacement: a token gives way to one whose pretrained embedding is near it.

A few rows show only some of the ways to say a thing, and this shows the network others.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from amxsmall.model.chunks import positions_within
from amxsmall.model.int8_table import Int8Table

NEIGHBOURS = 16
MOST_COSINES = 1 << 28  # They take a few seconds. Past that, the rarer tokens get no synonyms.
COSINES_AT_ONCE = 1 << 22
# Whole numbers multiply exactly, so a training resumed on another processor has the same synonyms.
WHOLE_LENGTH = 2048


@dataclass(frozen=True)
class Synonyms:
    ids_U: np.ndarray  # Sorted.
    synonyms_UK: np.ndarray

    @classmethod
    def of(cls, table_VD: np.ndarray | Int8Table, ids_T: np.ndarray) -> Self:
        """For the commonest of these tokens, the nearest others in the whole table."""
        unit_VD = np.array(table_VD, np.float32)
        unit_VD -= unit_VD.mean(axis=0)
        unit_VD *= WHOLE_LENGTH / np.linalg.norm(unit_VD, axis=1, keepdims=True).clip(1e-12)
        np.rint(unit_VD, out=unit_VD)
        V, (ids_U, count_U) = len(unit_VD), np.unique(ids_T, return_counts=True)
        ids_U = np.sort(ids_U[np.argsort(-count_U, kind="stable")[: MOST_COSINES // V]])
        K, step = min(NEIGHBOURS, V - 1), -(-COSINES_AT_ONCE // V)
        synonyms_UK = np.empty((len(ids_U), K), np.int64)
        for first in range(0, len(ids_U), step):
            ids_B = ids_U[first : first + step]
            cosines_BV = unit_VD[ids_B] @ unit_VD.T
            cosines_BV[np.arange(len(ids_B)), ids_B] = -np.inf
            row_E, near_E = np.nonzero(cosines_BV >= np.partition(cosines_BV, -K, axis=1)[:, -K, None])
            is_kept_E = positions_within(np.bincount(row_E)) < K  # Ties may give a row more.
            synonyms_UK[first : first + step] = near_E[is_kept_E].reshape(-1, K)
        return cls(ids_U, synonyms_UK)

    def replace(self, ids_T: np.ndarray, chosen_T: np.ndarray, rng: np.random.Generator) -> None:
        """In place, each chosen token that has synonyms."""
        at_S = np.flatnonzero(chosen_T & np.isin(ids_T, self.ids_U))
        which_S = rng.integers(self.synonyms_UK.shape[1], size=len(at_S))
        ids_T[at_S] = self.synonyms_UK[self.ids_U.searchsorted(ids_T[at_S]), which_S]
