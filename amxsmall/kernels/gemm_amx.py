"""Packed matrices whose products run on AMX tiles, and bf16 imitated where there are none."""

import numpy as np

from amxsmall.kernels import amx
from amxsmall.kernels.gemm import PanelMatrix, ReferenceMatrix, check_depth
from amxsmall.kernels.memory import aligned_empty
from amxsmall.kernels.quantise import quantise_rows, quantise_weights, round_to_bf16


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


class AmxInt8Matrix:
    def __init__(self, b_KN: np.ndarray) -> None:
        self.shape = b_KN.shape
        codes_KN, self._scale_N, self._offset_N = quantise_weights(b_KN)
        self._panels = amx.pack_int8(codes_KN)

    def multiply(self, a_MK: np.ndarray) -> np.ndarray:
        check_depth(a_MK, self.shape)
        codes_MK, scale_M = quantise_rows(np.ascontiguousarray(a_MK, np.float32))
        out_MN = aligned_empty((len(a_MK), self.shape[1]))
        amx.matmul_int8(codes_MK, scale_M, self._panels, self._scale_N, self._offset_N, out_MN)
        return out_MN
