"""A mixture-of-experts layer's weights, packed for inference."""

from collections.abc import Callable

import numpy as np

from amxsmall.autograd import Tensor
from amxsmall.kernels import backend
from amxsmall.kernels.backend import PackedMatrix


class PackedExperts:
    """Each expert is packed once, when it is first chosen, and takes all its tokens in one product.

    Training joins a block's experts into one MLP, since it repacks its weights at every step anyway. Here
    that packing would cost more than the block's product.
    """

    def __init__(self, bank_E3FD: np.ndarray, precision: str) -> None:
        self._bank_E3FD, self._precision, self._backend = bank_E3FD, precision, backend.current()
        self._packed: dict[int, tuple[PackedMatrix, PackedMatrix]] = {}

    def apply(
        self, x_TD: np.ndarray, gates_TK: np.ndarray, chosen_TK: np.ndarray, linear: Callable[..., Tensor]
    ) -> np.ndarray:
        """A token's experts are added in the order of their numbers, whatever its batch mates chose."""
        y_TD = np.zeros_like(x_TD)
        for expert in np.unique(chosen_TK).tolist():
            rows_N, place_N = np.nonzero(chosen_TK == expert)
            rows = slice(None) if len(rows_N) == len(x_TD) else rows_N
            in_DG, out_FD = self._matrices(expert)
            hidden_NF = linear(Tensor(x_TD[rows]), in_DG, gated=True).data
            hidden_NF *= gates_TK[rows_N, place_N, None]
            y_TD[rows] = linear(Tensor(hidden_NF), out_FD, onto=Tensor(y_TD[rows])).data
        return y_TD

    def _matrices(self, expert: int) -> tuple[PackedMatrix, PackedMatrix]:
        if expert not in self._packed:
            rows_3FD, pack = self._bank_E3FD[expert], self._backend.pack
            in_DG = np.ascontiguousarray(np.concatenate(rows_3FD[:2]).T)
            self._packed[expert] = pack(in_DG, self._precision), pack(rows_3FD[2], self._precision)
        return self._packed[expert]
