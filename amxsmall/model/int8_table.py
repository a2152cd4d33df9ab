"""An embedding table quantised to int8 by rows: half its size in fp16, and a quarter in memory."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from amxsmall.kernels.jit import kernel

_SMALLEST_PEAK = np.float32(1e-20)


@dataclass(frozen=True, eq=False)
class Int8Table:
    """Indexing by rows gives floats, and `np.asarray` gives them all."""

    codes_VD: np.ndarray
    scale_V: np.ndarray

    @classmethod
    def of(cls, table_VD: np.ndarray) -> Self:
        """Quantising the result again changes no bit. A row with NaN or infinity gets such a scale."""
        table_VD = np.ascontiguousarray(table_VD, np.float32)
        peak_V = np.maximum(_peak_bits(table_VD.view(np.int32)).view(np.float32), _SMALLEST_PEAK)
        # With 16 significant bits, a scale times 127 is exact, and so gives the same scale again.
        scale_V = ((peak_V / np.float32(127)).view(np.int32) & ~0xFF).view(np.float32)
        return cls(_rounded(table_VD, scale_V), scale_V)

    def with_rows(self, ids_U: np.ndarray, rows_UD: np.ndarray) -> Self:
        """A copy in which these rows are replaced."""
        new, codes_VD, scale_V = self.of(rows_UD), self.codes_VD.copy(), self.scale_V.copy()
        codes_VD[ids_U], scale_V[ids_U] = new.codes_VD, new.scale_V
        return type(self)(codes_VD, scale_V)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes_VD.shape

    @property
    def size(self) -> int:
        return self.codes_VD.size

    def __len__(self) -> int:
        return len(self.codes_VD)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.codes_VD[rows] * self.scale_V[rows, None]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def row_directions(table: Any) -> np.ndarray:
    """A table's rows up to their lengths, which is enough for cosines. It may be a Tensor or an array too."""
    if isinstance(table, Int8Table):
        return table.codes_VD
    return table if isinstance(table, np.ndarray) else table.data


@kernel
def _peak_bits(bits_VD: np.ndarray) -> np.ndarray:
    """Without their signs, floats are ordered as their bits are, with NaN above them all."""
    peak_V = np.empty(len(bits_VD), np.int32)
    for v in range(len(bits_VD)):
        peak = np.int32(0)
        for d in range(bits_VD.shape[1]):
            peak = max(peak, np.int32(bits_VD[v, d] & 0x7FFFFFFF))
        peak_V[v] = peak
    return peak_V


@kernel
def _rounded(table_VD: np.ndarray, scale_V: np.ndarray) -> np.ndarray:
    codes_VD = np.empty(table_VD.shape, np.int8)
    for v in range(len(table_VD)):
        gain = np.float32(1) / scale_V[v]
        for d in range(table_VD.shape[1]):
            codes_VD[v, d] = np.int32(np.rint(table_VD[v, d] * gain))
    return codes_VD
