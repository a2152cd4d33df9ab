"""Smooth inverse frequency (SIF): a weighted mean of a text's token embeddings, added to its vector.

A small student blurs the words that it has seldom seen, so texts that differ in them look too alike. The
mean tells them apart. The weights are those of Arora, Liang and Ma (2017).
"""

from collections.abc import Iterable

import numpy as np
from scipy.sparse import csr_array

from amxsmall.autograd import Tensor
from amxsmall.model.network import Network
from amxsmall.model.weights import Arrays
from amxsmall.text.tokens import Tokens

HEAD = "sif"  # It whitens the mean, and turns it to agree with the network's vector.
TOKEN_WEIGHTS, SHARE = f"{HEAD}.token_weights", f"{HEAD}.share"
HALVING_FREQUENCY = 4e-3  # A token as common as this counts half.
_LEAST_VARIANCE = 1e-3  # As a share of the largest. Whitening would blow up mere rounding.


def with_sif(network: Network, tokens: Tokens, vectors_ND: np.ndarray) -> np.ndarray:
    """`vectors_ND` are the network's own, of unit length, and so is the result."""
    weights = network.weights
    means_ND = _weighted_means(weights["embedding"], weights[TOKEN_WEIGHTS].data, tokens)
    sif_ND = unit_rows(network.head(Tensor(means_ND), HEAD).data)
    return unit_rows(vectors_ND + weights[SHARE].data * sif_ND)


def fit_sif(
    table_VD: np.ndarray, sources: Iterable[Tokens], sample: Tokens, vectors_ND: np.ndarray, share: float
) -> Arrays:
    """The weights that `with_sif` needs. `vectors_ND` are the network's for the texts of `sample`."""
    # Where a token is commonest: counted over all languages at once, no language's "the" would be common.
    frequency_V = np.zeros(len(table_VD))
    for tokens in sources:
        counts_V = np.bincount(tokens.ids, minlength=len(table_VD))
        frequency_V = np.maximum(frequency_V, counts_V / max(counts_V.sum(), 1))

    centre_D = table_VD.mean(axis=0)
    variance_D, axes_DD = np.linalg.eigh(np.cov(table_VD, rowvar=False))
    whitening_DD = axes_DD / np.sqrt(np.maximum(variance_D, _LEAST_VARIANCE * variance_D.max()))
    length_V = np.linalg.norm((table_VD - centre_D) @ whitening_DD, axis=1)
    weight_V = HALVING_FREQUENCY / (HALVING_FREQUENCY + frequency_V) / length_V.clip(min=1)

    # The rotation that brings the two kinds of vector closest (orthogonal Procrustes).
    white_ND = unit_rows((_weighted_means(table_VD, weight_V, sample) - centre_D) @ whitening_DD)
    left_DD, _, right_DD = np.linalg.svd(white_ND.T @ vectors_ND, full_matrices=False)
    matrix_DD = whitening_DD @ left_DD @ right_DD
    arrays = {f"{HEAD}.matrix": matrix_DD, f"{HEAD}.bias": -centre_D @ matrix_DD}
    arrays |= {TOKEN_WEIGHTS: weight_V, SHARE: np.array([share])}
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def unit_rows(x_ND: np.ndarray) -> np.ndarray:
    return x_ND / np.maximum(np.linalg.norm(x_ND, axis=1, keepdims=True), 1e-12)


def _weighted_means(table_VD: np.ndarray | Tensor, weight_V: np.ndarray, tokens: Tokens) -> np.ndarray:
    """A sparse product adds each text's tokens in their own order, whatever its batch mates are."""
    ids_U, column_T = np.unique(tokens.ids, return_inverse=True)
    shape = len(tokens.bounds) - 1, len(ids_U)
    weights_NU = csr_array((weight_V[tokens.ids], column_T, tokens.bounds), shape)
    rows_UD = (table_VD.data if isinstance(table_VD, Tensor) else table_VD)[ids_U]
    total_N1 = weights_NU @ np.ones((len(ids_U), 1), weight_V.dtype)
    return weights_NU @ rows_UD / np.maximum(total_N1, 1e-12)
