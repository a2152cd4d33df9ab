"""Fine-tuning a body and a task's head: epochs, learning rates, batches and early stopping."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tqdm import tqdm

from amxsmall.autograd import Tensor
from amxsmall.model.chunks import ChunkBatch, Chunks, batch_by_size, positions_within
from amxsmall.model.folder import Stored, as_stored
from amxsmall.model.int8_table import Int8Table
from amxsmall.model.network import Dropout, Network
from amxsmall.model.routing import Route, balanced
from amxsmall.model.weights import Arrays
from amxsmall.tasks.shared.row_weights import drawn_by_weight
from amxsmall.tasks.shared.starting import Start
from amxsmall.tasks.shared.uncertainty import margin_of_error
from amxsmall.training.loop import train
from amxsmall.training.optimiser import AdamW, Schedule

log = logging.getLogger(__name__)

BATCH_TOKENS, BATCH_EXAMPLES = 4096, 32
EXAMPLE_CHUNKS = 8  # A longer text is several examples, so that a step's memory is bounded.
LEAST_EPOCHS, MOST_EPOCHS = 2, 40  # Unless the user says how many.
PATIENCE_EPOCHS, PATIENCE_STEPS = 5, 500  # Training stops when both pass with no better score.
FULL_RATE_EXAMPLES, LEAST_RATE = 6000, 1 / 3
LAST_PASSES, LAST_RATE = 2, 0.25


@dataclass(frozen=True)
class FitSettings:
    """What the user chose. None leaves the choice to the task."""

    epochs: int | None
    rate: float | None
    seed: int
    threads: int
    precision: str | None


@dataclass(frozen=True)
class Hyperparameters:
    """A task's own defaults."""

    rate: float
    embedding_rate: float  # As a multiple of `rate`. At 0 the table is frozen.
    token_dropout: float
    channel_dropout: float
    budget: float  # Epochs times the square root of the tokens in one: more data needs fewer passes.
    muon: bool = False
    batch_examples: int = BATCH_EXAMPLES


@dataclass
class Training:
    """How a `fit` went. The validation rows were scored before the model had seen them.

    A pickled model holds one as `training_`, so this class keeps its name and module.
    """

    rows: int
    epochs: int
    tokens: int
    seconds: float
    validation: dict[str, Any]  # As `evaluate` gives it; empty without rows.
    efforts: dict[str, Any] = field(default_factory=dict)  # The validation score and speed of each.
    start: str = ""  # The model that it started from.


# From the states of K chunks, the text of each example and the example of each chunk, to a mean loss.
TaskLoss = Callable[[Network, Tensor, ChunkBatch, np.ndarray, np.ndarray], Tensor]
# From a network to its score on the validation rows, between 0 and 1, and the number of things scored.
Validator = Callable[[Network], tuple[float, int]]


class FineTuning:
    """Changes `start.weights`, which include the task's head, in place, but for an int8 table."""

    def __init__(
        self,
        start: Start,
        chunks: Chunks,
        loss: TaskLoss,
        hyperparameters: Hyperparameters,
        settings: FitSettings,
        weight_N: np.ndarray | None = None,
    ) -> None:
        self._start, self._chunks, self._task_loss = start, chunks, loss
        self._hyperparameters, self._settings, self._weight_N = hyperparameters, settings, weight_N
        self._weights, self._table = dict(start.weights), start.weights["embedding"]
        if isinstance(self._table, Int8Table):  # It is long, so only the rows that occur become floats.
            self._ids_U = np.union1d(chunks.used_ids(), [start.tokenizer.unknown_id])
            self._weights["embedding"] = self._table[self._ids_U]
        self._network = Network.for_training(start.config, self._weights, settings.precision)
        self._network.weights["embedding"].requires_grad = hyperparameters.embedding_rate > 0
        self._rng = np.random.default_rng(settings.seed)
        # These five have an item for each example.
        self._first_chunk = np.flatnonzero(chunks.number % EXAMPLE_CHUNKS == 0)
        self._end_chunk = np.append(self._first_chunk[1:], len(chunks.text))
        self._text = chunks.text[self._first_chunk]
        self._rows = np.add.reduceat(chunks.rows, self._first_chunk)
        self._counted = np.add.reduceat(chunks.counted, self._first_chunk)
        self._epochs = self._tokens = 0

    def frozen(self) -> Network:
        """The network as it would run once saved."""
        return Network.for_inference(self._start.config, self._as_stored(), "int8")

    def stored(self, task: str) -> Stored:
        """The network as it would be saved, without the task's own details."""
        return Stored(task, self._start.config, self._start.tokenizer, self._as_stored())

    def summary(self, began: float, validation: dict[str, Any]) -> Training:
        """`began` is from `time.perf_counter`."""
        rows = len(self._chunks.tokens.bounds) - 1
        seconds = time.perf_counter() - began
        return Training(rows, self._epochs, self._tokens, seconds, validation, start=self._start.name)

    def learn(self, wanted_N: np.ndarray, validate: Validator | None) -> None:
        """Train on the wanted texts. Ends with the latest weights that scored as well as any."""
        examples = np.flatnonzero(wanted_N[self._text])
        passes = self._hyperparameters.budget / math.sqrt(self._rows[examples].sum())
        usual = round(min(max(passes, LEAST_EPOCHS), MOST_EPOCHS))
        epochs = [self._batches(examples) for _ in range(self._settings.epochs or usual)]
        optimiser = self._optimiser(sum(map(len, epochs)), 1)
        best, best_epoch, best_step, kept = -1.0, 0, 0, {}
        with tqdm(total=optimiser.schedule.steps, desc="training", unit="step", disable=None) as bar:
            for epoch, batches in enumerate(epochs, 1):
                loss = self._run(optimiser, batches, bar)
                self._epochs = epoch
                if validate is None:
                    continue
                score, count = validate(self.frozen())
                bar.set_postfix_str(f"validation {score:.3f}")
                if bar.disable:
                    log.info("epoch %d of %d: loss %.3f, validation %.3f", epoch, len(epochs), loss, score)
                if score > best:
                    best, best_epoch, best_step = score, epoch, optimiser.steps_done
                if score >= best - margin_of_error(best, count):  # Later weights have settled more.
                    kept = {name: array.copy() for name, array in self._weights.items()}
                stale_steps = optimiser.steps_done - best_step
                if epoch - best_epoch >= PATIENCE_EPOCHS and stale_steps >= PATIENCE_STEPS:
                    break
        for name, array in kept.items():
            self._weights[name][...] = array

    def learn_last(self, new_N: np.ndarray) -> None:
        """Briefly and gently learn the texts that were held out, among as many of the others."""
        new, old = np.flatnonzero(new_N[self._text]), np.flatnonzero(~new_N[self._text])
        batches = []
        for _ in range(LAST_PASSES):
            batches += self._batches(np.append(new, self._rng.permutation(old)[: len(new)]))
        with tqdm(total=len(batches), desc="held-out rows", unit="step", disable=None, leave=False) as bar:
            self._run(self._optimiser(len(batches), LAST_RATE), batches, bar)

    def _as_stored(self) -> Arrays:
        weights: dict[str, Any] = dict(self._weights)
        if isinstance(self._table, Int8Table):
            weights["embedding"] = self._table.with_rows(self._ids_U, weights["embedding"])
        return as_stored(weights)

    def _optimiser(self, steps: int, share: float) -> AdamW:
        rate = self._hyperparameters.rate
        if self._start.pretrained:  # Few rows cannot replace what large steps would make it forget.
            rate *= np.clip(math.sqrt(len(self._text) / FULL_RATE_EXAMPLES), LEAST_RATE, 1)
        rate = share * (self._settings.rate or rate)
        rates = {"embedding": rate * self._hyperparameters.embedding_rate}
        return AdamW(self._network.weights, Schedule(steps, rate, rates, muon=self._hyperparameters.muon))

    def _batches(self, examples: np.ndarray) -> list[np.ndarray]:
        if self._weight_N is not None:  # Clipping would undo a large weight in the loss.
            examples = examples[drawn_by_weight(self._weight_N[self._text[examples]], self._rng)]
        order = self._rng.permutation(examples)
        return [
            order[run]
            for run in batch_by_size(self._rows[order], BATCH_TOKENS, self._hyperparameters.batch_examples)
        ]

    def _run(self, optimiser: AdamW, batches: Sequence[np.ndarray], bar: tqdm) -> float:
        total = 0.0
        steps = train(
            optimiser, self._loss, batches, seed=self._settings.seed, threads=self._settings.threads
        )
        for batch, loss in zip(batches, steps, strict=True):
            total += loss
            self._tokens += int(self._counted[batch].sum())
            bar.update()
        return total / len(batches)

    def _loss(self, examples: np.ndarray, rng: np.random.Generator) -> Tensor:
        first, counts = self._first_chunk[examples], self._end_chunk[examples] - self._first_chunk[examples]
        example_K = np.repeat(np.arange(len(examples)), counts)
        read = self._chunks.read(first[example_K] + positions_within(counts))
        # A token that is sometimes hidden must also be told from its context and its shape.
        hidden_T = read.owned_T & (rng.random(len(read.owned_T)) < self._hyperparameters.token_dropout)
        read.batch.ids_T[hidden_T] = self._start.tokenizer.unknown_id
        if isinstance(self._table, Int8Table):
            read.batch.ids_T = self._ids_U.searchsorted(read.batch.ids_T)
        routes: list[Route] = []
        states_TD = self._network.states(
            read.batch, Dropout(self._hyperparameters.channel_dropout, rng), routes
        )
        loss = self._task_loss(self._network, states_TD, read, self._text[examples], example_K)
        return balanced(loss, routes)
