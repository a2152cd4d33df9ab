"""The bf16 product: on AMX tiles, and imitated where there are none."""

import numpy as np

from amxsmall.kernels import amx
from amxsmall.kernels.gemm import PanelMatrix, ReferenceMatrix, check_depth
from amxsmall.kernels.memory import aligned_empty
from amxsmall.kernels.quantise import round_to_bf16


class RoundedMatrix:
    """Rounds both operands as AMX does and multiplies in float32. It is for study: it saves no time."""

    def __init__(self, b_KN: np.ndarray, pack: type[PanelMatrix | ReferenceMatrix]) -> None:
        self._matrix = pack(round_to_bf16(b_KN))

    def multiply(self, a_MK: np.ndarray) -> np.ndarray:
        return self._matrix.multiply(round_to_bf16(a_MK))


class AmxBf16Matrix:
    def __init__(self, b_KN: np.ndarray) -> None:
        self.shape = b_KN.shape
        self._panels = amx.pack_bf16(b_KN)

    def multiply(self, a_MK: np.ndarray) -> np.ndarray:
        check_depth(a_MK, self.shape)
        out_MN = aligned_empty((len(a_MK), self.shape[1]))
        amx.matmul_bf16(a_MK, self._panels, out_MN)
        return out_MN
