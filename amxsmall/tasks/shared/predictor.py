"""Inference with a trained model. `amxsmall run` calls a Predictor directly, and an Estimator holds one."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from amxsmall.autograd import Tensor, no_grad
from amxsmall.autograd.layers import pool
from amxsmall.kernels import backend
from amxsmall.model.chunks import ChunkBatch, Chunks, batch_by_size
from amxsmall.model.folder import Stored
from amxsmall.model.network import Network
from amxsmall.pausing import pause_point
from amxsmall.tasks.shared.annotation import Annotations, FieldKind, PredictionOptions
from amxsmall.tasks.shared.inputs import TEXT, Role, as_names
from amxsmall.tasks.shared.languages import SAMPLE_CHARACTERS, warn_of_spelling
from amxsmall.tasks.shared.metrics import Scores

BATCH_TOKENS = 1536  # Enough to hide the cost of the calls, and few enough to stay in cache.
BLOCK_CHARACTERS = 1 << 18
HEAD = "head"


class Predictor(ABC):
    """An Annotator. All its state comes from the model folder, so it pickles as that.

    A ValueError says that the folder's parts do not fit together.
    """

    reads: ClassVar[tuple[Role, ...]] = (TEXT,)
    takes: ClassVar[tuple[str, ...]] = ("precision",)  # The fields of PredictionOptions that it heeds.

    def __init__(self, stored: Stored) -> None:
        self.stored = stored
        self._networks: dict[tuple[str, str], Network] = {}
        self._has_previewed = False
        self.roles = tuple(replace(role, trained_on=self._saved_fields(role)) for role in self.reads)
        settings = stored.details.get("settings", {})
        saved = {name: settings[name] for name in self.takes if settings.get(name) is not None}
        if saved.get("cascade") in (0, 1):
            saved["cascade"] = bool(saved["cascade"])
        self.defaults = PredictionOptions(**saved)
        self.defaults.check()
        self._unpack(stored)

    def __reduce__(self) -> tuple[Any, ...]:
        """Packed weights suit one processor, so whoever unpickles packs their own."""
        return type(self), (self.stored,)

    def network(self, precision: str) -> Network:
        key = backend.current().name, precision
        if key not in self._networks:
            self._networks[key] = Network.for_inference(self.stored.config, self.stored.weights, precision)
        return self._networks[key]

    def preview(self, inputs: Sequence[Any], name: str = "the model") -> None:
        """Warn if the first texts that it is shown are in a script that it cannot read."""
        if self.stored.has_network and not self._has_previewed:
            self._has_previewed, tokenizer = True, self.stored.tokenizer
            texts = [(x if isinstance(x, str) else x[0])[:SAMPLE_CHARACTERS] for x in inputs]
            if not all(map(str.isascii, texts)):
                warn_of_spelling(tokenizer, tokenizer.encode(texts), name)

    def option_names(self, given: Collection[str]) -> Collection[str]:
        return self.takes

    def possible_labels(self, options: PredictionOptions) -> Collection[str] | None:
        """All that its answers can hold, or None if they are not from a fixed list."""
        return None

    def figures(self) -> dict[str, Any]:
        """What `amxsmall info` shows of the task's own details."""
        return {}

    def evaluate(
        self,
        texts: Sequence[Any],
        true: Sequence[Any],
        options: PredictionOptions,
        weight_N: np.ndarray | None = None,
    ) -> Scores:
        """Its scores against the true answers."""
        raise NotImplementedError

    def efforts(
        self,
        texts: Sequence[Any],
        true: Sequence[Any],
        options: PredictionOptions,
        weight_N: np.ndarray | None = None,
    ) -> dict[str, Scores]:
        """The main score and the speed at each effort, if it has a choice of them."""
        return {}

    @abstractmethod
    def output_fields(self, options: PredictionOptions) -> dict[str, FieldKind]:
        """See Annotator."""

    @abstractmethod
    def annotate(self, texts: Sequence[Any], options: PredictionOptions) -> Annotations:
        """See Annotator."""

    @abstractmethod
    def _unpack(self, stored: Stored) -> None:
        """Read and check the task's own details."""

    def _check_head(self, outputs: int, name: str = HEAD) -> None:
        weights = self.stored.weights
        found = weights[f"{name}.matrix"].shape, weights[f"{name}.bias"].shape
        if found != ((self.stored.config.width, outputs), (outputs,)):
            raise ValueError(f"the labels do not fit the weights of {name!r}")

    def _saved_fields(self, role: Role) -> tuple[str, ...]:
        saved = self.stored.details.get(f"{role.name}_field")
        if not isinstance(saved, str | list | None) or not all(isinstance(x, str) for x in as_names(saved)):
            raise ValueError(f"{role.name}_field must name a field, not be {saved!r:.40}")
        return as_names(saved)


def blocks(characters: Iterable[int]) -> Iterator[slice]:
    """Runs of texts, from the length of each, that are few enough to tokenize at once."""
    for rows in batch_by_size(np.fromiter(characters, int), BLOCK_CHARACTERS):
        yield slice(rows[0], rows[-1] + 1)


def read_all(network: Network, chunks: Chunks) -> Iterator[tuple[np.ndarray, ChunkBatch, Tensor]]:
    """Every chunk's states, a batch at a time, so that no text is too long for memory."""
    for chosen in batch_by_size(chunks.rows, BATCH_TOKENS):
        pause_point()
        chunked = chunks.read(chosen)
        with no_grad():
            states_TD = network.states(chunked.batch)
        yield chosen, chunked, states_TD


def example_means(states_TD: Tensor, chunked: ChunkBatch, example_K: np.ndarray) -> Tensor:
    """In training, the mean state of each of a batch's examples, (B, D)."""
    example_T = example_K[chunked.chunk_T]
    tokens_B1 = np.bincount(example_T)[:, None].astype(np.float32)
    return pool(states_TD, example_T, len(tokens_B1)) / tokens_B1


def mean_states(network: Network, chunks: Chunks) -> Tensor:
    """The mean state of each text, (N, D)."""
    sums_KD = np.empty((len(chunks.text), network.config.width), np.float32)
    for chosen, chunked, states_TD in read_all(network, chunks):
        sums_KD[chosen] = pool(states_TD, chunked.chunk_T, len(chosen)).data
    N = len(chunks.tokens.bounds) - 1
    rows_N1 = np.bincount(chunks.text, chunks.rows, N).astype(np.float32)[:, None]
    return pool(sums_KD, chunks.text, N) / rows_N1
