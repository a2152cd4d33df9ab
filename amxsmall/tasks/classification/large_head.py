"""Extreme classification: weight imprinting and a sampled softmax, for thousands of labels with few rows.

A label that a step seldom meets learns too slowly from random weights. So it starts as the mean state of its
rows, and with one label a row a step touches only the batch's labels and a sample of the rest.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from amxsmall.autograd import Tensor
from amxsmall.autograd.sampled_softmax import sampled_softmax
from amxsmall.model.chunks import ChunkBatch, Chunks, positions_within
from amxsmall.model.negatives import Proposal
from amxsmall.model.network import Network
from amxsmall.model.weights import HEAD_ROWS, heads_as_matrices
from amxsmall.tasks.shared.fine_tuning import TaskLoss
from amxsmall.tasks.shared.objective import Setup
from amxsmall.tasks.shared.predictor import HEAD, blocks, example_means, mean_states
from amxsmall.tasks.shared.starting import Start

LEAST_LABELS = 1000
NEGATIVES = 1024
HEAD_RATE = 3  # As a multiple of the body's.
FULL_RATE_ROWS, LEAST_RATE = 80, 0.25  # The first counts rows a label.
ROWS_A_LABEL, CHARACTERS_A_ROW = 8, 400  # The most that its mean is taken from.
LEVEL_ROWS = 128
SHRINKAGE = 0.1  # Of the covariance, towards a sphere.
SHARPNESS = 15  # The logit of a text that lies in just the direction of a label's mean.


def with_large_head(
    setup: Setup,
    texts: Sequence[str],
    targets_NC: csr_array,
    weight_N: np.ndarray | None,
    held_N: np.ndarray,
    is_trained: bool = False,
) -> Setup:
    """`held_N` marks the rows not to learn from. An update goes on from the head that it has.

    `weight_N` weighs the rows' losses. It is None with several labels a row, which keep their own loss.
    """
    start, matrix, bias = setup.start, f"{HEAD}.matrix", f"{HEAD}.bias"
    weights = dict(start.weights)
    head_CD = np.column_stack([weights.pop(matrix).T, weights.pop(bias)])
    if not is_trained:
        rows = _some_of_each(targets_NC, np.flatnonzero(~held_N))
        means_RD = _means(start, [texts[row][:CHARACTERS_A_ROW] for row in rows.tolist()])
        prior_C, head_CD = head_CD[:, -1], imprinted(means_RD, targets_NC[rows])
        if weight_N is None:  # A sigmoid has no total to divide by, so the labels' frequencies set the level.
            logits_BC = means_RD[:: -(-len(rows) // LEVEL_ROWS)] @ head_CD[:, :-1].T + head_CD[:, -1]
            head_CD[:, -1] += prior_C - logits_BC.var() / 2  # The log of the mean odds, were they normal.
    weights[HEAD + HEAD_ROWS] = np.ascontiguousarray(head_CD)
    rate, (N, C) = setup.hyperparameters.rate, targets_NC.shape
    if start.pretrained:  # Large steps would lose more of what the means tell than few rows could teach.
        rate *= float(np.clip(np.sqrt(N / C / FULL_RATE_ROWS), LEAST_RATE, 1))
    hyperparameters = replace(setup.hyperparameters, rate=rate, head_rate=HEAD_RATE)
    if weight_N is None:
        return Setup(
            replace(start, weights=heads_as_matrices(weights)), setup.chunks, setup.loss, hyperparameters
        )
    return Setup(
        replace(start, weights=weights), setup.chunks, sampled_loss(targets_NC, weight_N), hyperparameters
    )


def sampled_loss(targets_NC: csr_array, weight_N: np.ndarray) -> TaskLoss:
    proposal = Proposal(targets_NC.sum(axis=0), NEGATIVES, steps=1, least_draws=1)

    def loss(
        network: Network, states_TD: Tensor, chunked: ChunkBatch, text_B: np.ndarray, example_K: np.ndarray
    ) -> Tensor:
        targets, D = targets_NC[text_B].tocoo(), states_TD.shape[1]  # A teacher gives a row several.
        drawn_K, correction_K = proposal.draw(np.random.default_rng(text_B))
        # The batch's own labels are always there, so each stands only for itself.
        negatives_K, first_K = np.unique(np.append(targets.col, drawn_K), return_index=True)
        correction_K = np.append(np.zeros(targets.nnz), correction_K)[first_K]
        eye_DD = np.eye(D + 1, dtype=np.float32)  # It appends a 1 to each state, for the bias.
        x_BD = example_means(states_TD, chunked, example_K) @ eye_DD[:D] + eye_DD[D]
        share_E = targets.data * weight_N[text_B][targets.row] / len(text_B)
        table_CD = network.weights[HEAD + HEAD_ROWS]
        return sampled_softmax(
            x_BD[targets.row],
            table_CD,
            targets.col,
            share_E,
            negatives_K,
            correction_K,
            precision=network.precision,
        )

    return loss


def imprinted(means_ND: np.ndarray, targets_NC: csr_array) -> np.ndarray:
    """A row for each label, (C, D + 1), with its bias last: the cosine with its mean, in whitened space."""
    centre_D = means_ND.mean(axis=0)
    centred_ND = means_ND - centre_D
    variance_D, axes_DD = np.linalg.eigh(centred_ND.T @ centred_ND / len(centred_ND))
    whitening_DD = axes_DD / np.sqrt(variance_D.clip(0) + SHRINKAGE * variance_D.mean() + 1e-12)
    white_ND = centred_ND @ whitening_DD
    length_N1 = np.linalg.norm(white_ND, axis=1, keepdims=True).clip(1e-6)
    sums_CD = targets_NC.T @ (white_ND / length_N1)
    directions_CD = sums_CD / np.linalg.norm(sums_CD, axis=1, keepdims=True).clip(1e-6)
    rows_CD = directions_CD @ whitening_DD.T * (SHARPNESS / length_N1.mean())
    return np.column_stack([rows_CD, -rows_CD @ centre_D]).astype(np.float32)


def _some_of_each(targets_NC: csr_array, rows: np.ndarray) -> np.ndarray:
    """Each label's likeliest few of these rows."""
    targets = targets_NC[rows].tocoo()
    order = np.lexsort((-targets.data.astype(np.float32), targets.col))
    chosen = order[positions_within(np.bincount(targets.col)) < ROWS_A_LABEL]
    return rows[np.unique(targets.row[chosen])]


def _means(start: Start, texts: Sequence[str]) -> np.ndarray:
    network, tokenizer = Network.for_inference(start.config, start.weights, "int8"), start.tokenizer
    chunks = (Chunks(tokenizer.encode(texts[block]), tokenizer.start_id) for block in blocks(map(len, texts)))
    return np.concatenate([mean_states(network, some).data for some in chunks])
