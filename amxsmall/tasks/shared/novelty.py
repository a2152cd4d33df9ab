"""Novelty (out-of-distribution detection): the share of validation rows nearer the training rows.

A text is a vector, the training rows are a few centroids, and a text's distance is Mahalanobis's to the
nearest. No label takes part, so one method serves labels and scores, however many there are.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from amxsmall.kernels import backend
from amxsmall.kernels.backend import PackedMatrix
from amxsmall.model.chunks import Chunks
from amxsmall.model.folder import Stored
from amxsmall.model.network import Network
from amxsmall.model.weights import Arrays
from amxsmall.tasks.shared.annotation import Effort
from amxsmall.tasks.shared.predictor import blocks, mean_states

PREFIX = "novelty."
OPENING_CHARACTERS = 1024  # The network reads so much of a text. The embeddings are those of all of it.
SURELY_NOVEL = 0.99  # In the cascade, a text that its embeddings put above this skips the network.
MOST_ROWS, MOST_CHARACTERS = 4096, 1 << 20  # Sampled from the training rows, and from the validation rows.
CHARACTERS_A_SECOND, LEAST_CHARACTERS = 2000, 1 << 15  # Of a time limit, of which it then takes about 1%.
LEAST_VALIDATION_ROWS = 5
ROWS_PER_CENTROID, MOST_CENTROIDS, K_MEANS_STEPS = 8, 256, 6
LEAST_CLUSTER = 3  # So that a centroid is no one text's vector, and a stray row makes nothing familiar.
SHRINKAGE, LEAST_VARIANCE = 0.5, 1e-6  # The first is a share of the mean variance, added in every direction.
UPDATE_FOLDS = 10
BLOCK_ROWS = 512
_ARRAYS = ("centroids", "whitening", "lengths", "distances")


class TextVectors(NamedTuple):
    vectors_ND: np.ndarray
    tokens_N: np.ndarray  # Each text's length.

    def at(self, rows: np.ndarray | slice) -> "TextVectors":
        return TextVectors(self.vectors_ND[rows], self.tokens_N[rows])


@dataclass
class Clusters:
    """Some rows in one space of vectors."""

    centroids_KD: np.ndarray
    whitening_DD: np.ndarray
    # The mean of few tokens strays further, whatever their subject. So a distance is multiplied by a power of
    # the text's length, taken within the rows' usual range. These are the least, the most and the power.
    lengths_3: np.ndarray
    distances_V: np.ndarray  # Those of the validation rows, sorted.
    _packed: dict[str, tuple[PackedMatrix, PackedMatrix, np.ndarray]] = field(
        default_factory=dict, init=False
    )

    @classmethod
    def fit(cls, rows: TextVectors) -> Self:
        """Not yet calibrated."""
        centroids_KD, cluster_N = k_means(rows.vectors_ND)
        offsets_ND = (rows.vectors_ND - centroids_KD[cluster_N]).astype(float)
        covariance_DD = offsets_ND.T @ offsets_ND / len(offsets_ND)
        added = max(SHRINKAGE * np.diag(covariance_DD).mean(), LEAST_VARIANCE)
        whitening_DD = np.linalg.inv(np.linalg.cholesky(covariance_DD + added * np.eye(len(covariance_DD)))).T
        length_N, distance_N = rows.tokens_N + 1, np.square(offsets_ND @ whitening_DD).sum(axis=1) + 1
        (variance, covariance), _ = np.cov(np.log([length_N, distance_N]))
        lengths_3 = np.append(
            np.quantile(length_N, [0.1, 0.9]), np.clip(-covariance / (variance + 0.01), 0, 1)
        )
        return cls(
            centroids_KD.astype(np.float16),
            whitening_DD.astype(np.float16, order="C"),
            lengths_3.astype(np.float32),
            np.empty(0, np.float32),
        )

    @classmethod
    def cross_validated(cls, rows: TextVectors) -> Self:
        """Calibrated on the same rows, each left out in turn. The network must not have learnt them."""
        fold_N = np.arange(len(rows.tokens_N)) % UPDATE_FOLDS
        found = [cls.fit(rows.at(fold_N != n)).distances(rows.at(fold_N == n)) for n in np.unique(fold_N)]
        return replace(cls.fit(rows), distances_V=np.sort(np.concatenate(found)))

    @classmethod
    def read(cls, extras: Arrays, prefix: str, D: int) -> Self:
        arrays = centroids_KD, _, lengths_3, distances_V = [extras[prefix + name] for name in _ARRAYS]
        K, V = max(centroids_KD.size // D, 1), max(distances_V.size, LEAST_VALIDATION_ROWS)
        if [array.shape for array in arrays] != [(K, D), (D, D), (3,), (V,)] or not (
            0 < lengths_3[0] <= lengths_3[1] and (np.diff(distances_V, prepend=0) >= 0).all()
        ):
            raise ValueError("the arrays for novelty do not fit the network")
        return cls(*arrays)

    def arrays(self, prefix: str) -> Arrays:
        arrays = self.centroids_KD, self.whitening_DD, self.lengths_3, self.distances_V
        return {prefix + name: array for name, array in zip(_ARRAYS, arrays, strict=True)}

    def distances(self, rows: TextVectors) -> np.ndarray:
        """Squared, to the nearest centroid. Unlike BLAS, packed products round alike in any batch."""
        kernels = backend.current()
        if kernels.name not in self._packed:
            whitening = kernels.pack(self.whitening_DD.astype(np.float32), "fp32")
            white_KD = whitening.multiply(self.centroids_KD.astype(np.float32))
            centroids = kernels.pack(np.ascontiguousarray(white_KD.T), "fp32")
            self._packed[kernels.name] = whitening, centroids, np.square(white_KD).sum(axis=1)
        whitening, centroids, squares_K = self._packed[kernels.name]
        distance_N = np.empty(len(rows.tokens_N), np.float32)
        for first in range(0, len(distance_N), BLOCK_ROWS):
            white_BD = whitening.multiply(rows.vectors_ND[first : first + BLOCK_ROWS])
            nearest_B = (squares_K - 2 * centroids.multiply(white_BD)).min(axis=1)
            distance_N[first : first + BLOCK_ROWS] = nearest_B + np.square(white_BD).sum(axis=1)
        least, most, power = self.lengths_3.tolist()
        return (distance_N.clip(0) * ((rows.tokens_N + 1.0).clip(least, most) / least) ** power).astype(
            np.float32
        )


@dataclass(frozen=True)
class Novelty:
    """A model's clusters in two spaces: those of its training, then of each update that brought a subject."""

    embeddings: list[Clusters]  # A text is the sum of its tokens' embeddings, which needs no network.
    network: list[Clusters]  # A text is that, beside the network's mean state.

    @classmethod
    def read(cls, stored: Stored) -> Self | None:
        """None if the model has none. A ValueError or a KeyError says that its arrays do not fit."""
        count = len({name.split(".")[1] for name in stored.extras if name.startswith(PREFIX)})

        def space(name: str, D: int) -> list[Clusters]:
            return [Clusters.read(stored.extras, f"{PREFIX}{n}.{name}.", D) for n in range(count)]

        width = stored.config.width
        return cls(space("embeddings", width), space("network", 2 * width)) if count else None

    def added_to(self, stored: Stored) -> Stored:
        extras = {name: array for name, array in stored.extras.items() if not name.startswith(PREFIX)}
        for name, space in vars(self).items():
            for n, clusters in enumerate(space):
                extras |= clusters.arrays(f"{PREFIX}{n}.{name}.")
        return replace(stored, extras=extras)

    def of_texts(
        self, texts: Sequence[str], stored: Stored, network: Network, effort: Effort
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each text's novelty, and how many of its tokens the network read, or -1 if it skipped it."""
        novelty_N, tokens_N = np.empty(len(texts)), np.full(len(texts), -1)
        for block in blocks(map(len, texts)):
            sums = _embedding_sums(texts[block], stored)
            novelty_N[block] = novelty_B = _least_rank(self.embeddings, sums)
            read_R = np.flatnonzero(novelty_B <= {"low": -1, "default": SURELY_NOVEL, "high": np.inf}[effort])
            if len(row_R := block.start + read_R):
                both, tokens_N[row_R] = _with_states(
                    sums.at(read_R), [texts[row] for row in row_R], stored, network
                )
                novelty_N[row_R] = _least_rank(self.network, both)
        return novelty_N, tokens_N


def with_novelty(
    final: Stored,
    validated: Stored,
    texts: Sequence[str],
    held_N: np.ndarray,
    validation: Sequence[str],
    seconds: float,
) -> Stored:
    """`final` learnt all the `texts`. `validated` is that model before it learnt those that were held out.

    Rows that a network has learnt lie nearer than new ones, so the distances must be those of `validated`.
    `seconds` is the limit on the whole training.
    """
    most = int(np.clip(CHARACTERS_A_SECOND * seconds, LEAST_CHARACTERS, MOST_CHARACTERS))
    learnt, validation = _sample(texts, most, ~held_N), _sample(validation, most)
    if len(validation) < LEAST_VALIDATION_ROWS or len(learnt) < LEAST_CLUSTER:
        return final
    spaces = list(map(Clusters.fit, _in_each_space(learnt, validated)))
    distances = list(map(Clusters.distances, spaces, _in_each_space(validation, validated)))
    if held_N.any():
        spaces = list(map(Clusters.fit, _in_each_space(_sample(texts, most), final)))
    calibrated = ([replace(one, distances_V=np.sort(x))] for one, x in zip(spaces, distances, strict=True))
    return Novelty(*calibrated).added_to(final)


def with_familiar(stored: Stored, texts: Sequence[str]) -> Stored:
    """After an update that left the body as it was. If its texts are novel, they get their own clusters."""
    texts = _sample(texts, MOST_CHARACTERS)
    if (old := Novelty.read(stored)) is None or len(texts) < LEAST_VALIDATION_ROWS:
        return stored
    sums, both = _in_each_space(texts, stored)
    by_chance = 0.05 * len(texts)
    if np.sum(_least_rank(old.network, both) > 0.95) <= by_chance + 3 * np.sqrt(by_chance):
        return stored
    embeddings, network = Clusters.cross_validated(sums), Clusters.cross_validated(both)
    return Novelty([*old.embeddings, embeddings], [*old.network, network]).added_to(stored)


def ranks(distance_N: np.ndarray, known_V: np.ndarray) -> np.ndarray:
    """From 0 to 1. The i-th of the sorted `known_V` has i / (V + 1), the share of new rows that is nearer.

    Past the farthest, the tail is taken to be exponential, so that texts out there still have an order.
    """
    distance_N, known_V, V = distance_N.astype(float), known_V.astype(float), len(known_V)
    tail = max(V // 10, LEAST_VALIDATION_ROWS - 1)
    scale = max(known_V[-tail:].mean() - known_V[-tail - 1], 1e-3)
    within_N = np.interp(distance_N, np.append(0, known_V), np.arange(V + 1) / (V + 1))
    return within_N - np.expm1((known_V[-1] - distance_N).clip(max=0) / scale) / (V + 1)


def k_means(vectors_ND: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centroids, and each row's cluster. It starts from the first rows, so they must be shuffled."""
    N = len(vectors_ND)
    centroids_KD = vectors_ND[: min(-(-N // ROWS_PER_CENTROID), MOST_CENTROIDS)]
    for _ in range(K_MEANS_STEPS):
        nearness_NK = vectors_ND @ centroids_KD.T - np.square(centroids_KD).sum(axis=1) / 2
        size_K = np.bincount(nearness_NK.argmax(axis=1), minlength=len(centroids_KD))
        nearness_NK[:, size_K < min(LEAST_CLUSTER, N)] = -np.inf
        _, cluster_N, size_K = np.unique(nearness_NK.argmax(axis=1), return_inverse=True, return_counts=True)
        members_KN = csr_array((np.ones(N, np.float32), (cluster_N, np.arange(N))))
        centroids_KD = members_KN @ vectors_ND / size_K[:, None].astype(np.float32)
    return centroids_KD, cluster_N


def _least_rank(space: Sequence[Clusters], rows: TextVectors) -> np.ndarray:
    return np.min([ranks(clusters.distances(rows), clusters.distances_V) for clusters in space], axis=0)


def _embedding_sums(texts: Sequence[str], stored: Stored) -> TextVectors:
    """Of unit length. A token counts by the logarithm of its repeats, or the commonest would rule."""
    tokens = stored.tokenizer.encode(texts)
    is_used_V = np.zeros(stored.config.vocabulary_size, bool)
    is_used_V[tokens.ids] = True
    used_U, column_T = np.flatnonzero(is_used_V), (np.cumsum(is_used_V) - 1)[tokens.ids]
    tokens_N = np.diff(tokens.bounds)  # Merging the repeats may overwrite the bounds.
    counts = np.ones(len(column_T), np.float32), column_T, tokens.bounds
    counts_NU = csr_array(counts, (len(texts), len(used_U)))
    counts_NU.sum_duplicates()
    counts_NU.data = 1 + np.log(counts_NU.data)
    return TextVectors(_unit(counts_NU @ stored.weights["embedding"][used_U]), tokens_N)


def _with_states(
    sums: TextVectors, texts: Sequence[str], stored: Stored, network: Network
) -> tuple[TextVectors, np.ndarray]:
    """The sums beside the mean state of each text's opening, and the tokens of that opening."""
    tokens = stored.tokenizer.encode([text[:OPENING_CHARACTERS] for text in texts])
    states_ND = _unit(mean_states(network, Chunks(tokens, stored.tokenizer.start_id)).data)
    return sums._replace(vectors_ND=np.hstack([sums.vectors_ND, states_ND])), np.diff(tokens.bounds)


def _in_each_space(texts: Sequence[str], stored: Stored) -> tuple[TextVectors, TextVectors]:
    parts = [_embedding_sums(texts[block], stored) for block in blocks(map(len, texts))]
    sums = TextVectors(*map(np.concatenate, zip(*parts, strict=True)))
    network = Network.for_inference(stored.config, stored.weights, "int8")
    return sums, _with_states(sums, texts, stored, network)[0]


def _sample(texts: Sequence[str], most_characters: int, wanted_N: np.ndarray | None = None) -> list[str]:
    """Different texts, shuffled, and few enough to cost a few seconds at most."""
    rows = np.arange(len(texts)) if wanted_N is None else np.flatnonzero(wanted_N)
    drawn = list(dict.fromkeys(texts[row] for row in np.random.default_rng(0).permutation(rows)[:MOST_ROWS]))
    read_N = np.cumsum([min(len(text), OPENING_CHARACTERS) for text in drawn])
    return drawn[: read_N.searchsorted(most_characters, "right")]


def _unit(vectors_ND: np.ndarray) -> np.ndarray:
    return vectors_ND / np.sqrt(np.square(vectors_ND).sum(axis=1, keepdims=True)).clip(1e-12)
