"""The data mixture: a recipe's weighted sources, the order of their batches, and what a run will read."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from amxsmall.errors import DataError
from amxsmall.lab.probe_tasks import ProbeTasks, sums_in
from amxsmall.model.config import Config
from amxsmall.recipes.mix.prepared import ProbeSource, TokenisedSource
from amxsmall.recipes.mix.token_files import ANSWER, TEXT, Document
from amxsmall.recipes.mix.weighted_source import WeightedSource
from amxsmall.text.bpe import BytePairTokenizer

_SAMPLE_TOKENS = 4_000_000  # Of each source, for the frequencies that the probe tasks draw by.


class DocumentSource(Protocol):
    def order(self, rng: np.random.Generator) -> Iterator[tuple[int, int]]:
        """Numbers of documents with their lengths, without end."""


@dataclass(frozen=True)
class PhaseSteps:
    """A number of steps, and the weight in them of each source, by its number."""

    steps: int
    weights: dict[int, float]


@dataclass(frozen=True)
class Census:
    """Taken before training starts, from the very documents that it will read."""

    token_counts: np.ndarray  # Of the tokens that the loss asks for.
    source_tokens: dict[str, int]
    first_block_tokens: int
    sums_seen: list[str]

    @property
    def tokens(self) -> int:
        return sum(self.source_tokens.values())

    def added_to(self, history: dict[str, Any]) -> dict[str, Any]:
        """A model's history, after one more stage of training."""
        return history | {
            "tokens": history.get("tokens", 0) + self.tokens,
            "source_tokens": dict(Counter(history.get("source_tokens", {})) + Counter(self.source_tokens)),
            "sums_seen": sorted({*history.get("sums_seen", ()), *self.sums_seen}),
        }


class Mixture:
    """Sources that differ only in weight are one source, whose reading goes on from phase to phase."""

    def __init__(
        self,
        sources: Iterable[WeightedSource],
        data: Path,
        tokenizer: BytePairTokenizer,
        length: int,
        cache: Path,
        *,
        seed: int,
        known_counts_V: np.ndarray | None = None,
    ) -> None:
        self.sources = list(dict.fromkeys(replace(one, weight=1.0) for one in sources))
        self._tokenizer, self._known_counts_V = tokenizer, known_counts_V
        self._files = {
            one: TokenisedSource(one, data, tokenizer, length, cache) for one in self.sources if one.path
        }
        self.prepared: list[ProbeSource | TokenisedSource] = [
            ProbeSource(self._tasks, one.probe, seed) if one.probe else self._files[one]
            for one in self.sources
        ]

    def phase_steps(self, steps: int, sources: Sequence[WeightedSource]) -> PhaseSteps:
        weights: dict[int, float] = {}
        for one in sources:
            number = self.sources.index(replace(one, weight=1.0))
            weights[number] = weights.get(number, 0) + one.weight
        return PhaseSteps(steps, weights)

    def read(self, rows_N2: np.ndarray) -> list[Document]:
        return [self.prepared[source][document] for source, document in rows_N2.tolist()]

    def census(self, batches: Iterable[np.ndarray], config: Config) -> Census:
        counts_V, first_blocks = np.zeros(config.vocabulary_size, np.int64), 0
        tokens, sums = dict.fromkeys((one.name for one in self.sources), 0), set[str]()
        block = config.experts.block if config.experts else 0
        for rows_N2 in batches:
            documents = self.read(rows_N2)
            ids_T, role_T = map(np.concatenate, zip(*documents, strict=True))
            counts_V += np.bincount(ids_T[np.isin(role_T, (TEXT, ANSWER))], minlength=len(counts_V))
            lengths_N = [len(document.ids_T) for document in documents]
            sources = [self.sources[number] for number in rows_N2[:, 0]]
            for source, length in zip(sources, lengths_N, strict=True):
                tokens[source.name] += length
                first_blocks += min(length, block)
            is_text_T = np.repeat([bool(source.path) for source in sources], lengths_N)
            sums.update(sums_in(ids_T[is_text_T], self._tokenizer))
        return Census(counts_V, tokens, first_blocks, sorted(sums))

    @cached_property
    def _tasks(self) -> ProbeTasks:
        if self._known_counts_V is not None:
            return ProbeTasks(self._tokenizer, self._known_counts_V)
        if not self._files:
            raise DataError(
                "Probe tasks draw their tokens from text, so the recipe needs a source with a path."
            )
        samples = [source.training.ids_T[:_SAMPLE_TOKENS] for source in self._files.values()]
        counts_V = np.bincount(np.concatenate(samples), minlength=self._tokenizer.vocabulary_size)
        return ProbeTasks(self._tokenizer, counts_V)


def batches(
    sources: Sequence[DocumentSource], phases: Sequence[PhaseSteps], batch_tokens: int, seed: int
) -> Iterator[np.ndarray]:
    """For each step, rows of (source, document). Weights are shares of the tokens, not of the documents.

    The next document comes from the source that is furthest behind its share. One that does not fit
    waits for the next step, and its room goes with it, so a run never passes its budget. The order follows
    from the seed alone, so a checkpoint need not save it.
    """
    orders = [source.order(np.random.default_rng([seed, n])) for n, source in enumerate(sources)]
    waiting, room = [next(order) for order in orders], 0
    for phase in phases:
        behind = [(0.0, source) for source in sorted(phase.weights)]
        for _ in range(phase.steps):
            rows: list[tuple[int, int]] = []
            room += batch_tokens
            while waiting[source := behind[0][1]][1] <= room or not rows:
                (document, length), waiting[source] = waiting[source], next(orders[source])
                rows.append((source, document))
                room -= length
                heapq.heapreplace(behind, (behind[0][0] + length / phase.weights[source], source))
            yield np.array(rows)
