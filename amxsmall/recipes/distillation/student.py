"""The distillation loss: a student's states, mapped by linear heads, should point as the teacher's do."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from amxsmall.autograd import Tensor, no_grad
from amxsmall.autograd.layers import embed, pool
from amxsmall.autograd.losses import cosine_distance
from amxsmall.autograd.ops import concatenate
from amxsmall.autograd.tensor import matmul
from amxsmall.model.chunks import Chunks
from amxsmall.model.config import Config
from amxsmall.model.folder import Stored
from amxsmall.model.network import Batch, Network
from amxsmall.model.routing import Route, balanced
from amxsmall.model.weights import Arrays, initial_weights, new_head, shapes
from amxsmall.recipes.distil_recipe import EMBEDDING_MAP, Method
from amxsmall.recipes.distillation.embeddings import principal_map
from amxsmall.recipes.distillation.readings import SHARD_PASSAGES
from amxsmall.tasks.embedding.sif import unit_rows
from amxsmall.teacher.encoder import TeacherStates

TOKEN_HEAD, SENTENCE_HEAD, MIDDLE_HEAD = "teacher", "sentence", "middle"
_RIDGE = 1e-3  # As a share of the inputs' mean variance.


def first_weights(
    config: Config,
    method: Method,
    knowledge_VK: np.ndarray,
    sample: TeacherStates,
    rng: np.random.Generator,
    *,
    is_mean_pooled: bool,
) -> Arrays:
    weights = initial_weights(config, rng) | new_head(
        TOKEN_HEAD, config.width, sample.states_TE.shape[1], rng
    )
    # Centred sentence vectors are no longer the means of the centred states, so one head cannot give both.
    if method.keep_projection or method.centre_targets or not is_mean_pooled:
        weights |= new_head(SENTENCE_HEAD, config.width, sample.sentences_NE.shape[1], rng)
    if sample.middle_TE is not None:
        weights |= new_head(MIDDLE_HEAD, config.width, sample.middle_TE.shape[1], rng)
    map_KD = principal_map(knowledge_VK, config.width)
    if method.factorised_embeddings:
        weights[EMBEDDING_MAP], weights["embedding"][:] = map_KD, 0
    else:
        weights["embedding"] = knowledge_VK @ map_KD
    if config.token_features:
        weights["features"][:] = 0
    return weights


def with_earlier_body(weights: Arrays, earlier: Stored) -> Arrays:
    """The shared map starts at zero, so that the earlier table is all of each embedding."""
    body = {name: np.array(earlier.weights[name], np.float32) for name in shapes(earlier.config)}
    if EMBEDDING_MAP in weights:
        body[EMBEDDING_MAP] = np.zeros_like(weights[EMBEDDING_MAP])
    return weights | body


def last_weights(config: Config, method: Method, knowledge_VK: np.ndarray, trained: Arrays) -> Arrays:
    """What is worth keeping: the body, with an ordinary table, and perhaps the projection for embeddings."""
    kept = {name: array for name, array in trained.items() if name in shapes(config)}
    if method.factorised_embeddings:
        kept["embedding"] = kept["embedding"] + knowledge_VK @ trained[EMBEDDING_MAP]
    if method.keep_projection:
        # The head's outputs span about the student's width. Turning them into that span keeps their cosines.
        head_DE = np.vstack([trained[f"{SENTENCE_HEAD}.matrix"], trained[f"{SENTENCE_HEAD}.bias"]])
        turned_DD = head_DE @ np.linalg.svd(head_DE, full_matrices=False)[2][: config.width].T
        kept |= {"projection.matrix": turned_DD[:-1], "projection.bias": turned_DD[-1]}
    return kept


class DistillationLoss:
    def __init__(
        self,
        network: Network,
        chunks: Chunks,
        shards: Sequence[TeacherStates],
        method: Method,
        knowledge_VK: np.ndarray,
    ) -> None:
        self._network, self._chunks, self._shards = network, chunks, shards
        self._method, self._knowledge_VK = method, knowledge_VK
        self._sentence_head = SENTENCE_HEAD if f"{SENTENCE_HEAD}.bias" in network.weights else TOKEN_HEAD
        self._heads = {"token": TOKEN_HEAD, "sentence": self._sentence_head, "middle": MIDDLE_HEAD}

    def __call__(self, chosen: np.ndarray, rng: np.random.Generator) -> Tensor:
        routes: list[Route] = []
        distances = self.distances(chosen, routes, rng)
        loss = distances["token"] + distances["sentence"] * self._method.sentence_weight
        return balanced(loss + distances["middle"] if "middle" in distances else loss, routes)

    def distances(
        self, chosen: np.ndarray, routes: list[Route] | None = None, rng: np.random.Generator | None = None
    ) -> dict[str, Tensor]:
        """One minus each mean cosine. Only with `rng` are tokens masked."""
        inputs, targets = self._inputs_and_targets(chosen, routes, rng)
        outputs = {name: self._head(x_ND, self._heads[name]) for name, x_ND in inputs.items()}
        return {name: cosine_distance(output, targets[name]) for name, output in outputs.items()}

    def fit_heads(self, chosen: np.ndarray) -> None:
        """Ridge regression, for a trained body, which the gradients of random heads would spoil."""
        with no_grad():
            inputs, targets = self._inputs_and_targets(chosen, None, None)
        for name in reversed(inputs):  # Where two share a head, the tokens settle it.
            x_ND, y_NE = inputs[name].data.astype(np.float64), unit_rows(targets[name])
            y_NE *= np.sqrt(y_NE.shape[1])  # With outputs near 1, a step of the optimiser is a small change.
            centre_D = x_ND.mean(axis=0)
            gram_DD = (x_ND - centre_D).T @ (x_ND - centre_D)
            gram_DD += np.eye(len(gram_DD)) * (_RIDGE * gram_DD.diagonal().mean() + 1e-12)
            matrix_DE = np.linalg.solve(gram_DD, (x_ND - centre_D).T @ y_NE)
            weights, head = self._network.weights, self._heads[name]
            weights[f"{head}.matrix"].data[:] = matrix_DE
            weights[f"{head}.bias"].data[:] = y_NE.mean(axis=0) - centre_D @ matrix_DE

    def _inputs_and_targets(
        self, chosen: np.ndarray, routes: list[Route] | None, rng: np.random.Generator | None
    ) -> tuple[dict[str, Tensor], Arrays]:
        """What each head reads, and what it should give."""
        read, weights = self._chunks.read(chosen), self._network.weights
        states_TD = self._states(read.batch, routes, rng)
        share_N1 = (1 / self._chunks.rows[chosen, None]).astype(np.float32)
        inputs = {"token": states_TD, "sentence": pool(states_TD, read.chunk_T, len(chosen)) * share_N1}
        if self._method.middle_layer:
            inputs["middle"] = states_TD
        targets = {
            name: np.empty((x_ND.shape[0], *weights[f"{self._heads[name]}.bias"].shape), np.float32)
            for name, x_ND in inputs.items()
        }
        self._fill(targets, chosen, read.token_T, read.batch.bounds)
        return inputs, targets

    def _head(self, x_ND: Tensor, name: str) -> Tensor:
        """These heads decide nothing, so unlike a task's they may multiply in int8."""
        weights, precision = self._network.weights, self._network.precision
        return matmul(x_ND, weights[f"{name}.matrix"], precision=precision) + weights[f"{name}.bias"]

    def _states(self, batch: Batch, routes: list[Route] | None, rng: np.random.Generator | None) -> Tensor:
        """The network reads from a table of the batch's own tokens, whose last row is the mask: all zeros."""
        weights, method = self._network.weights, self._method
        if not (method.factorised_embeddings or method.masked_share):
            return self._network.states(batch, routes=routes)
        ids_U, ids_T = np.unique(batch.ids_T, return_inverse=True)
        table_UD = embed(weights["embedding"], ids_U)
        if method.factorised_embeddings:
            table_UD = table_UD + matmul(Tensor(self._knowledge_VK[ids_U]), weights[EMBEDDING_MAP])
        if rng:
            ids_T[(rng.random(len(ids_T)) < method.masked_share) & (batch.position_T > 0)] = len(ids_U)
        table_UD = concatenate(table_UD, Tensor(np.zeros((1, table_UD.shape[1]), np.float32)))
        network = replace(self._network, weights={**weights, "embedding": table_UD})
        return network.states(replace(batch, ids_T=ids_T), routes=routes)

    def _fill(self, targets: Arrays, chosen: np.ndarray, token_T: np.ndarray, bounds: np.ndarray) -> None:
        """A token's target is the sum of the teacher's tokens that spell it. A start marker's is the mean."""
        starts_T, ends_T = self._chunks.tokens.starts[token_T], self._chunks.tokens.ends[token_T]
        passages = self._chunks.text[chosen]
        for row, (passage, first, end) in enumerate(zip(passages, bounds[:-1], bounds[1:], strict=True)):
            shard, number = divmod(passage, SHARD_PASSAGES)
            states = self._shards[shard]
            start, stop = states.bounds[number : number + 2]
            edges = states.ends_T[start : stop - 1]
            firsts = edges.searchsorted(starts_T[first + 1 : end], "right")
            stop = start + max(edges.searchsorted(ends_T[end - 1]), firsts[-1]) + 1  # A chunk may end early.
            targets["sentence"][row] = states.sentences_NE[number]
            for name, stored_TE in (("token", states.states_TE), ("middle", states.middle_TE)):
                if stored_TE is not None:
                    targets[name][first + 1 : end] = _sums(stored_TE[start:stop], firsts)
        lengths_N, markers_N = np.diff(bounds), bounds[:-1]
        for name in targets.keys() - {"sentence"}:
            targets[name][markers_N] = 0
            sums_NE = pool(targets[name], np.repeat(np.arange(len(chosen)), lengths_N), len(chosen)).data
            targets[name][markers_N] = sums_NE / (lengths_N[:, None] - 1)
        if self._sentence_head == TOKEN_HEAD:  # The teacher's own mean, which counts its markers too.
            targets["token"][markers_N] = targets["sentence"]


def _sums(states_TE: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """From each of `firsts` up to the next, or that row alone if the next is the same."""
    sums_TE = states_TE[firsts].astype(np.float32)
    stops = np.append(firsts[1:], len(states_TE))
    for token in np.flatnonzero(stops - firsts > 1):  # They are few, and np.add.reduceat is slow across rows.
        sums_TE[token] = states_TE[firsts[token] : stops[token]].sum(axis=0, dtype=np.float32)
    return sums_TE
