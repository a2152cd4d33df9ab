"""Fine-tuning a body and a task's head: epochs, learning rates, batches and early stopping."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from tqdm import tqdm

from amxsmall.autograd import Tensor
from amxsmall.kernels import backend
from amxsmall.model.chunks import ChunkBatch, Chunks, batch_by_size, positions_within
from amxsmall.model.folder import Stored, as_stored
from amxsmall.model.int8_table import Int8Table
from amxsmall.model.network import Dropout, Network
from amxsmall.model.routing import Route, balanced
from amxsmall.model.weights import Arrays, heads_as_matrices
from amxsmall.tasks.shared.budgets import Pace, TimeLimit
from amxsmall.tasks.shared.predictor import HEAD
from amxsmall.tasks.shared.resuming import FitCheckpoint, Progress
from amxsmall.tasks.shared.row_weights import drawn_by_weight
from amxsmall.tasks.shared.starting import Start
from amxsmall.tasks.shared.synonyms import Synonyms
from amxsmall.tasks.shared.uncertainty import margin_of_error
from amxsmall.text.token_store import release
from amxsmall.training.loop import train
from amxsmall.training.optimiser import AdamW, Schedule

log = logging.getLogger(__name__)

BATCH_TOKENS, BATCH_EXAMPLES = 4096, 32
EXAMPLE_CHUNKS = 8  # A longer text is several examples, so that a step's memory is bounded.
LEAST_EPOCHS, MOST_EPOCHS = 2, 40  # Unless the user says how many.
MOST_TOKENS = 6_000_000  # Read in all, unless the user gives epochs or minutes.
EPOCH_TOKENS, LEAST_CROP = 1_000_000, 96  # Crops bring an epoch down to so many tokens, if they can.
MOST_STEPS = 8000  # Rather than take more, batches of short rows grow.
TOKENS_A_SECOND = 40_000  # About what a core trains on. It only sizes the batches for a time limit.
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
    most_tokens: int = MOST_TOKENS
    int8: bool = False  # Whether the products are in int8, where that is faster and the user does not choose.
    crops: bool = False  # Whether a part of a text tells its answer, so training may crop it at random.
    head_rate: float = 1  # As a multiple of `rate`.
    synonym_share: float = 0  # Of the tokens.
    most_body_rate: float = math.inf  # It does not hold back the head, nor a rate that the user gives.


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
    update: dict[str, Any] | None = None  # What changed, if it updated that model.

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The first release's pickles have no `efforts`, and a default factory does not fill them in."""
        vars(self).update({"efforts": {}} | state)


# From the states of K chunks, the text of each example and the example of each chunk, to a mean loss.
TaskLoss = Callable[[Network, Tensor, ChunkBatch, np.ndarray, np.ndarray], Tensor]
# From a batch as it was read to the one that is learnt.
Augmentation = Callable[[ChunkBatch, np.random.Generator], ChunkBatch]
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
        augmentation: Augmentation | None,
        settings: FitSettings,
        weight_N: np.ndarray | None = None,
        limit: TimeLimit | None = None,
    ) -> None:
        self._start, self._chunks, self._task_loss, self._augmentation = start, chunks, loss, augmentation
        self._hyperparameters, self._settings, self._weight_N = hyperparameters, settings, weight_N
        self._limit = limit or TimeLimit()
        self._weights, self._table = dict(start.weights), start.weights["embedding"]
        self._synonyms = (
            Synonyms.of(self._table, chunks.tokens.ids) if hyperparameters.synonym_share else None
        )
        if isinstance(self._table, Int8Table):  # It is long, so only the rows that occur become floats.
            self._ids_U = np.union1d(chunks.used_ids(), [start.tokenizer.unknown_id])
            if self._synonyms:
                self._ids_U = np.union1d(self._ids_U, self._synonyms.synonyms_UK)
            self._weights["embedding"] = self._table[self._ids_U]
        usual_precision = "int8" if hyperparameters.int8 and backend.current().has_fast_int8 else None
        self._network = Network.for_training(
            start.config, self._weights, settings.precision or usual_precision
        )
        self._network.weights["embedding"].requires_grad = hyperparameters.embedding_rate > 0
        self._rng = np.random.default_rng(settings.seed)
        self._crop = crop_length(chunks.rows) if hyperparameters.crops and not settings.epochs else None
        rows_K = chunks.rows.clip(max=self._crop) if self._crop else chunks.rows
        # These five have an item for each example.
        self._first_chunk = np.flatnonzero(chunks.number % EXAMPLE_CHUNKS == 0)
        self._end_chunk = np.append(self._first_chunk[1:], len(chunks.text))
        self._text = chunks.text[self._first_chunk]
        self._rows = np.add.reduceat(rows_K, self._first_chunk)
        self._counted = np.add.reduceat(np.minimum(chunks.counted, rows_K - 1), self._first_chunk)
        self.epochs = self.tokens = 0  # So far.
        self._has_read_all = True

    def frozen(self) -> Network:
        """The network as it would run once saved."""
        return Network.for_inference(self._start.config, self._as_stored(), "int8")

    def stored(self, task: str) -> Stored:
        """The network as it would be saved, without the task's own details."""
        return Stored(task, self._start.config, self._start.tokenizer, self._as_stored())

    def learn(
        self, wanted_N: np.ndarray, validate: Validator | None, checkpoint: FitCheckpoint | None = None
    ) -> None:
        """Train on the wanted texts. Ends with the latest weights that scored as well as any."""
        examples = np.flatnonzero(wanted_N[self._text])
        # It is planned on resuming too, since `learn_last` draws the random numbers that follow.
        progress = Progress(self._planned_epochs(examples))
        saved = checkpoint.restore(self._network.weights) if checkpoint else None
        optimiser, progress = saved or (self._optimiser(sum(map(len, progress.epochs)), 1), progress)
        self._limit.set_aside(progress.seconds)
        began, ends = time.perf_counter() - progress.seconds, np.cumsum(list(map(len, progress.epochs)))
        batches, losses = [batch for epoch in progress.epochs for batch in epoch], []
        self.tokens, pass_steps = (
            progress.tokens,
            ends[0] * len(examples) / sum(map(len, progress.epochs[0])),
        )

        def affordable(steps: float) -> float:
            """The `steps` that there is time for, less the time to validate and then learn those rows."""
            steps -= self._limit.finishing_epochs * pass_steps * len(self._text) / len(examples)
            last = 2 * LAST_PASSES * (len(self._text) / len(examples) - 1) * pass_steps
            return max(min(steps, pass_steps - 1), steps - last)

        with tqdm(
            total=len(batches), initial=optimiser.steps_done, desc="training", unit="step", disable=None
        ) as bar:
            for loss in () if progress.is_finished else self._steps(optimiser, batches, bar, affordable):
                losses.append(loss)
                progress.is_finished = optimiser.steps_done >= optimiser.schedule.steps
                if progress.is_finished or optimiser.steps_done == ends[progress.epochs_done]:
                    progress.epochs_done += 1
                    if validate:
                        self._validate(validate, progress, optimiser.steps_done, float(np.mean(losses)), bar)
                    losses.clear()
                progress.tokens, progress.seconds = self.tokens, time.perf_counter() - began
                if checkpoint:
                    checkpoint.save_if_due(optimiser, progress)
                if progress.is_finished:
                    break
        for name, array in progress.kept.items():
            self._weights[name][...] = array
        self.epochs, self._has_read_all = progress.epochs_done, optimiser.steps_done >= pass_steps
        if optimiser.schedule.steps < len(batches):
            log.info("There was time for %d of %d steps.", optimiser.schedule.steps, len(batches))

    def learn_last(self, new_N: np.ndarray) -> None:
        """Briefly and gently learn the texts that were held out, among as many of the others.

        Where training left other texts unread, these are no more worth reading.
        """
        if not self._has_read_all or self._limit.left() <= 0:
            return
        new, old = np.flatnonzero(new_N[self._text]), np.flatnonzero(~new_N[self._text])
        batches = []
        for _ in range(LAST_PASSES):
            batches += self._batches(np.append(new, self._rng.permutation(old)[: len(new)]))
        with tqdm(total=len(batches), desc="held-out rows", unit="step", disable=None, leave=False) as bar:
            for _ in self._steps(self._optimiser(len(batches), LAST_RATE), batches, bar):
                pass

    def _planned_epochs(self, examples: np.ndarray) -> list[list[np.ndarray]]:
        """The batches of each. Past the most tokens, the last is a random part of an epoch."""
        if self._settings.epochs:
            return [self._batches(examples) for _ in range(self._settings.epochs)]
        tokens, most = self._rows[examples].sum(), float(self._hyperparameters.most_tokens)
        passes = round(min(max(self._hyperparameters.budget / math.sqrt(tokens), LEAST_EPOCHS), MOST_EPOCHS))
        if self._limit.is_set:
            most = TOKENS_A_SECOND * self._settings.threads * self._limit.seconds
        likely, size = min(passes, most / tokens), self._hyperparameters.batch_examples
        while likely * len(examples) > MOST_STEPS * size:
            size *= 2
        passes = passes if self._limit.is_set else likely
        if passes < 1:
            log.info(
                "The network reads a random %.0f%% of the text; --epochs or --minutes gives it more.",
                100 * passes,
            )
        epochs = [self._batches(examples, size) for _ in range(math.ceil(passes))]
        del epochs[-1][math.ceil(len(epochs[-1]) * (passes % 1 or 1)) :]
        return epochs

    def _validate(self, validate: Validator, progress: Progress, step: int, loss: float, bar: tqdm) -> None:
        """Early stopping: keep an epoch's weights if they are good, and stop if patience runs out."""
        (score, count), epoch = validate(self.frozen()), progress.epochs_done
        bar.set_postfix_str(f"validation {score:.3f}")
        if bar.disable:
            log.info("epoch %d of %d: loss %.3f, validation %.3f", epoch, len(progress.epochs), loss, score)
        if score > progress.best:
            progress.best, progress.best_epoch, progress.best_step = score, epoch, step
        if score >= progress.best - margin_of_error(progress.best, count):  # Later weights have settled more.
            progress.kept = {name: array.copy() for name, array in self._weights.items()}
        if epoch - progress.best_epoch >= PATIENCE_EPOCHS and step - progress.best_step >= PATIENCE_STEPS:
            progress.is_finished = True

    def _as_stored(self) -> Arrays:
        weights: dict[str, Any] = dict(self._weights)
        if isinstance(self._table, Int8Table):
            weights["embedding"] = self._table.with_rows(self._ids_U, weights["embedding"])
        return as_stored(heads_as_matrices(weights))

    def _optimiser(self, steps: int, share: float) -> AdamW:
        rate = self._hyperparameters.rate
        if self._start.pretrained:  # Few rows cannot replace what large steps would make it forget.
            rate *= np.clip(math.sqrt(len(self._text) / FULL_RATE_EXAMPLES), LEAST_RATE, 1)
        rate = share * (self._settings.rate or rate)
        rates = {"embedding": rate * self._hyperparameters.embedding_rate}
        rates |= {
            name: rate * self._hyperparameters.head_rate
            for name in self._weights
            if name.startswith(f"{HEAD}.")
        }
        rate = rate if self._settings.rate else min(rate, share * self._hyperparameters.most_body_rate)
        return AdamW(self._network.weights, Schedule(steps, rate, rates, muon=self._hyperparameters.muon))

    def _batches(self, examples: np.ndarray, size: int | None = None) -> list[np.ndarray]:
        if self._weight_N is not None:  # Clipping would undo a large weight in the loss.
            examples = examples[drawn_by_weight(self._weight_N[self._text[examples]], self._rng)]
        order, size = self._rng.permutation(examples), size or self._hyperparameters.batch_examples
        return [order[run] for run in batch_by_size(self._rows[order], BATCH_TOKENS, size)]

    def _steps(
        self,
        optimiser: AdamW,
        batches: Sequence[np.ndarray],
        bar: tqdm,
        affordable: Callable[[float], float] = float,
    ) -> Iterator[float]:
        """Go on from the optimiser's step, and yield each loss.

        Under a time limit the schedule ends where the pace so far says that it must, so the rate still cools.
        """
        rest, pace, settings = batches[optimiser.steps_done :], Pace(self._limit), self._settings
        losses = train(optimiser, self._loss, rest, seed=settings.seed, threads=settings.threads)
        for batch, loss in zip(rest, losses, strict=True):
            self.tokens += int(self._counted[batch].sum())
            release(self._chunks.tokens)
            if self._limit.is_set and (more := pace.after_step()) is not None:
                done = optimiser.steps_done
                bar.total = int(np.clip(affordable(done + more), done, len(batches)))
                optimiser.schedule = replace(optimiser.schedule, steps=bar.total)
            bar.update()
            yield loss
            if optimiser.steps_done >= optimiser.schedule.steps:
                return

    def _loss(self, examples: np.ndarray, rng: np.random.Generator) -> Tensor:
        first, counts = self._first_chunk[examples], self._end_chunk[examples] - self._first_chunk[examples]
        example_K = np.repeat(np.arange(len(examples)), counts)
        chosen = first[example_K] + positions_within(counts)
        chunked = (
            self._chunks.read_cropped(chosen, self._crop, rng) if self._crop else self._chunks.read(chosen)
        )
        if self._augmentation:
            chunked = self._augmentation(chunked, rng)
        if self._synonyms:
            chosen_T = rng.random(len(chunked.owned_T)) < self._hyperparameters.synonym_share
            self._synonyms.replace(chunked.batch.ids_T, chunked.owned_T & chosen_T, rng)
        # Token dropout: the network must also be able to tell a token from its context and its shape.
        hidden_T = chunked.owned_T & (rng.random(len(chunked.owned_T)) < self._hyperparameters.token_dropout)
        chunked.batch.ids_T[hidden_T] = self._start.tokenizer.unknown_id
        if isinstance(self._table, Int8Table):
            chunked.batch.ids_T = self._ids_U.searchsorted(chunked.batch.ids_T)
        routes: list[Route] = []
        states_TD = self._network.states(
            chunked.batch, Dropout(self._hyperparameters.channel_dropout, rng), routes
        )
        loss = self._task_loss(self._network, states_TD, chunked, self._text[examples], example_K)
        return balanced(loss, routes)


def crop_length(rows_K: np.ndarray) -> int | None:
    """The most rows of each chunk that an epoch has room for, or None if it can read them all."""
    longer = len(rows_K) - np.cumsum(np.bincount(rows_K))  # For each length, the chunks that exceed it.
    crop = max(int(np.cumsum(longer).searchsorted(EPOCH_TOKENS, "right")), LEAST_CROP)
    return crop if crop < rows_K.max() else None
