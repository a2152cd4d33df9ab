"""A mixture-of-experts (MoE) MLP, as one op.

Shapes: T tokens, D width, B blocks of tokens, E experts, K of them for each block, F hidden units in one.
"""

from functools import partial

import numpy as np

from amxsmall.autograd.layers import check_slots
from amxsmall.autograd.tensor import Result, RowGradient, op
from amxsmall.kernels.backend import for_array

_IN, _OUT = slice(0, 2), slice(2, 3)  # Of an expert's three parts.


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
    check_slots(block_T, len(x_TD), len(gates_BK))
    backend, (_, _, F, D), K = for_array(x_TD), bank_E3FD.shape, chosen_BK.shape[1]
    product = partial(backend.multiply, precision=precision or backend.training_precision)

    def joined(team_K: np.ndarray, parts: slice) -> np.ndarray:
        return np.stack([bank_E3FD[expert, parts] for expert in team_K], axis=1).reshape(-1, D)

    # Only `both` is kept for backward. Making the rest again, in cache, is quicker than storing it.
    y_TD, tape = np.empty_like(x_TD), []
    for team_K, rows_N in _teams(chosen_BK, block_T):
        both_NG = product(x_TD[rows_N], joined(team_K, _IN).T)
        gated_NKF = backend.reglu(both_NG).reshape(-1, K, F)
        gated_NKF *= gates_BK[block_T[rows_N], :, None]
        y_TD[rows_N] = product(gated_NKF.reshape(-1, K * F), joined(team_K, _OUT))
        tape.append((team_K, rows_N, both_NG))

    def backward(dy_TD: np.ndarray) -> tuple[np.ndarray, RowGradient, np.ndarray]:
        dx_TD, dgates_TK = np.empty_like(x_TD), np.empty((len(x_TD), K), x_TD.dtype)
        used_R = np.unique(chosen_BK[block_T]).astype(np.int64)
        dbank_R3FD, written = np.empty((len(used_R), 3, F, D), x_TD.dtype), set()
        for team_K, rows_N, both_NG in tape:
            dy_ND, gates_NK1 = dy_TD[rows_N], gates_BK[block_T[rows_N], :, None]
            hidden_NKF = backend.reglu(both_NG).reshape(-1, K, F)
            dhidden_NKF = product(dy_ND, joined(team_K, _OUT).T).reshape(-1, K, F)
            dgates_TK[rows_N] = np.einsum("nkf,nkf->nk", dhidden_NKF, hidden_NKF)
            hidden_NKF *= gates_NK1
            dhidden_NKF *= gates_NK1
            dboth_NG = backend.reglu_backward(dhidden_NKF.reshape(-1, K * F), both_NG)
            dout_1KFD = product(hidden_NKF.reshape(-1, K * F).T, dy_ND).reshape(1, K, F, D)
            dx_TD[rows_N] = product(dboth_NG, joined(team_K, _IN))
            din_2KFD = product(dboth_NG.T, x_TD[rows_N]).reshape(2, K, F, D)
            for k, slot in enumerate(np.searchsorted(used_R, team_K).tolist()):
                if slot in written:
                    dbank_R3FD[slot, _IN] += din_2KFD[:, k]
                    dbank_R3FD[slot, _OUT] += dout_1KFD[:, k]
                else:  # Most experts are used once in a step, so zeroing first would double their traffic.
                    dbank_R3FD[slot, _IN], dbank_R3FD[slot, _OUT] = din_2KFD[:, k], dout_1KFD[:, k]
                    written.add(slot)
        dbank = RowGradient(used_R, dbank_R3FD.reshape(len(used_R), 3 * F * D), bank_E3FD.shape)
        return dx_TD, dbank, backend.sum_by_slot(dgates_TK, block_T, len(gates_BK))

    return y_TD, backward


def _teams(chosen_BK: np.ndarray, block_T: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each set of experts with its tokens. Blocks that chose alike, as first blocks do, share products."""
    teams_CK, team_B = np.unique(chosen_BK, axis=0, return_inverse=True)
    team_T = team_B.reshape(-1)[block_T]
    return [(teams_CK[team], np.flatnonzero(team_T == team)) for team in np.unique(team_T)]
