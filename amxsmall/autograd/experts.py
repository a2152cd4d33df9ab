"""The MLP of a few experts out of many, as one op.

Shapes: T tokens, D width, B blocks of tokens, E experts, K of them for each block, F hidden units in one.
"""

import numpy as np

from amxsmall.autograd.tensor import Result, RowGradient, op
from amxsmall.kernels.backend import for_array


@op
def expert_mlp(
    x_TD: np.ndarray,
    bank_E3FD: np.ndarray,
    gates_BK: np.ndarray,
    chosen_BK: np.ndarray,
    block_T: np.ndarray,
    *,
    precision: str | None = None,
) -> Result:
    """For each token, the sum of its block's experts, each times its gate. Returns (T, D).

    An expert is a gated MLP: F rows each of gate, value and output weights. A sum of K of them is one MLP
    with K F hidden units, so a block costs two large products instead of 2 K small ones.
    """
    backend, (_, _, F, D), K = for_array(x_TD), bank_E3FD.shape, chosen_BK.shape[1]

    def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return backend.multiply(left, right, precision or backend.training_precision)

    y_TD, tape = np.empty_like(x_TD), []
    for team_K, rows_N in _teams(chosen_BK, block_T):
        joined_3KFD = np.stack([bank_E3FD[expert] for expert in team_K], axis=1)
        in_GD, out_HD = joined_3KFD[:2].reshape(-1, D), joined_3KFD[2].reshape(-1, D)
        x_ND, gates_NK1 = x_TD[rows_N], gates_BK[block_T[rows_N], :, None]
        both_NG = product(x_ND, in_GD.T)
        hidden_NKF = backend.gate(both_NG).reshape(-1, K, F)
        gated_NH = (hidden_NKF * gates_NK1).reshape(-1, K * F)
        y_TD[rows_N] = product(gated_NH, out_HD)
        tape.append((team_K, rows_N, in_GD, out_HD, x_ND, gates_NK1, both_NG, hidden_NKF, gated_NH))

    def backward(dy_TD: np.ndarray) -> tuple[np.ndarray, RowGradient, np.ndarray]:
        dx_TD, dgates_TK = np.empty_like(x_TD), np.empty((len(x_TD), K), x_TD.dtype)
        used_R = np.unique(chosen_BK[block_T]).astype(np.int64)
        dbank_R3FD = np.zeros((len(used_R), 3, F, D), x_TD.dtype)
        for team_K, rows_N, in_GD, out_HD, x_ND, gates_NK1, both_NG, hidden_NKF, gated_NH in tape:
            dy_ND = dy_TD[rows_N]
            dgated_NKF = product(dy_ND, out_HD.T).reshape(-1, K, F)
            dgates_TK[rows_N] = np.einsum("nkf,nkf->nk", dgated_NKF, hidden_NKF)
            dgated_NKF *= gates_NK1
            dboth_NG = backend.gate_backward(dgated_NKF.reshape(-1, K * F), both_NG)
            dx_TD[rows_N] = product(dboth_NG, in_GD)
            din_2KFD = product(dboth_NG.T, x_ND).reshape(2, K, F, D)
            dout_KFD = product(gated_NH.T, dy_ND).reshape(K, F, D)
            for k, slot in enumerate(np.searchsorted(used_R, team_K)):
                dbank_R3FD[slot, :2] += din_2KFD[:, k]
                dbank_R3FD[slot, 2] += dout_KFD[k]
        dbank = RowGradient(used_R, dbank_R3FD.reshape(len(used_R), 3 * F * D), bank_E3FD.shape)
        return dx_TD, dbank, backend.sum_by_slot(dgates_TK, block_T, len(gates_BK))

    return y_TD, backward


def _teams(chosen_BK: np.ndarray, block_T: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each set of experts with its tokens. Blocks that chose alike, as first blocks do, share products."""
    teams_CK, team_B = np.unique(chosen_BK, axis=0, return_inverse=True)
    team_T = team_B.reshape(-1)[block_T]
    return [(teams_CK[team], np.flatnonzero(team_T == team)) for team in np.unique(team_T)]
