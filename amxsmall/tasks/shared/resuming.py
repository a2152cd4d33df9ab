"""The checkpoints of `fit`. docs/training.md describes the file.

It holds the held-out rows, the batches and the schedule too, so a release with other defaults can resume it.
"""

import hashlib
import json
import logging
import time
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from amxsmall.errors import TrainingError
from amxsmall.kernels import backend
from amxsmall.model import folder
from amxsmall.model.weights import Arrays
from amxsmall.rows.labelled.compact import PackedProbabilities
from amxsmall.tasks.shared.starting import SCRATCH, Start
from amxsmall.training.checkpoint import damaged, digest, read_state, write_state
from amxsmall.training.optimiser import AdamW, Schedule

log = logging.getLogger(__name__)

EVERY_SECONDS = 20
MOST_SAVING_SHARE = 0.02  # Of the time. On a slow disk, checkpoints are rarer.
_DIGESTED_ROWS = 1000


@dataclass
class Progress:
    """A fine-tuning's batches and how far it has come. The optimiser has the rest."""

    epochs: list[list[np.ndarray]]  # The examples of each batch.
    kept: Arrays = field(default_factory=dict)  # The weights to end with.
    epochs_done: int = 0
    tokens: int = 0
    seconds: float = 0.0
    best: float = -1.0
    best_epoch: int = 0
    best_step: int = 0
    is_finished: bool = False


class FitCheckpoint:
    """The file of one training, in a folder that may hold those of others. It never touches theirs."""

    def __init__(self, place: folder.Location, identity: dict[str, Any], threads: int) -> None:
        """`identity` names the rows and settings that shape the result. None is the same as left out."""
        self.folder, self._saved = Path(place), Arrays()
        self._identity = {name: _digest(value) for name, value in identity.items() if value is not None}
        self._machine = f"the {backend.current().name} kernels and --threads {threads}"
        self.path = self.folder / f"train-{digest(self._identity)}.safetensors"
        self._due = time.perf_counter() + EVERY_SECONDS
        self._others = []
        for path in sorted(self.folder.glob("train-*.safetensors")):
            state = read_state(path)
            theirs = _notes(state, path)["identity"]
            if changed := [
                name for name in theirs | self._identity if theirs.get(name) != self._identity.get(name)
            ]:
                self._others.append((path, changed))
            else:
                self.path, self._saved = path, state

    def held_out(self) -> np.ndarray | None:
        """The numbers of the rows that the training held out, if it has begun."""
        return self._saved.get("held_out")

    def attach(self, start: Start, held_N: np.ndarray) -> None:
        """Say what is being trained, before `restore` or `save`."""
        self._held_out, self._tokenizer = np.flatnonzero(held_N), digest(start.tokenizer.to_json())

    def restore(self, weights: Mapping[str, Any]) -> tuple[AdamW, Progress] | None:
        """Into the network's weights, if anything has been saved."""
        saved, self._saved = self._saved, {}
        if not saved:
            for path, changed in self._others:
                log.warning(
                    "%s is from a training with other %s, so this one starts afresh. "
                    "Put that back to resume it, or delete the file.",
                    *(path, " and ".join(changed)),
                )
            return None
        notes, shapes = (
            _notes(saved, self.path),
            {name: x.shape for name, x in _part(saved, "weight").items()},
        )
        if notes["tokenizer"] != self._tokenizer or shapes != {name: x.shape for name, x in weights.items()}:
            raise TrainingError(
                f"{self.path} began from another release's shipped model. "
                "Finish it with that release, or delete the file to start again."
            )
        optimiser = AdamW(weights, Schedule(**notes["schedule"]))
        optimiser.restore(saved)
        batches = np.split(saved["examples"].astype(np.int64), saved["batch_ends"][:-1])
        epochs = [batches[first:end] for first, end in pairwise([0, *saved["epoch_ends"]])]
        kept = {name: array.copy() for name, array in _part(saved, "kept").items()}
        log.info(
            "Resuming from %s, at step %d of %d.", self.path, optimiser.steps_done, optimiser.schedule.steps
        )
        if notes["machine"] != self._machine:
            log.warning(
                "It ran with %s, and now has %s, so its numbers will differ a little.",
                notes["machine"],
                self._machine,
            )
        return optimiser, Progress(epochs, kept, **notes["progress"])

    def save_if_due(self, optimiser: AdamW, progress: Progress) -> None:
        """The last step is saved at once if any was, since what follows it may be long too."""
        began = time.perf_counter()
        if began < self._due and not (progress.is_finished and self.path.exists()):
            return
        try:
            write_state(self.path, self._state(optimiser, progress))
        except OSError as error:
            log.warning("%s: %s. Training goes on without a new checkpoint.", self.path, error.strerror)
        now = time.perf_counter()
        self._due = now + max(EVERY_SECONDS, min((now - began) / MOST_SAVING_SHARE, 30 * EVERY_SECONDS))

    def remove(self) -> None:
        """Also the drafts that a kill has left, and the folder if that leaves it empty."""
        for path in [self.path, *self.folder.glob(f".{self.path.name}.*.partial")]:
            path.unlink(missing_ok=True)
        with suppress(OSError):
            self.folder.rmdir()

    def _state(self, optimiser: AdamW, progress: Progress) -> Arrays:
        batches = [batch for epoch in progress.epochs for batch in epoch]
        notes = {
            "identity": self._identity,
            "tokenizer": self._tokenizer,
            "machine": self._machine,
            "schedule": asdict(optimiser.schedule),
            "progress": {name: x for name, x in vars(progress).items() if name not in ("epochs", "kept")},
        }
        return optimiser.state() | {
            "notes": np.frombuffer(json.dumps(notes, default=float).encode(), np.uint8),
            "held_out": self._held_out,
            "examples": np.concatenate(batches, dtype=np.int32),
            "batch_ends": np.cumsum(list(map(len, batches))),
            "epoch_ends": np.cumsum(list(map(len, progress.epochs))),
            **{f"kept.{name}": array for name, array in progress.kept.items()},
        }


@dataclass
class FitJob:
    """What a command gives `fit` as its `checkpoint`, since it reads the rows before, and saves after."""

    place: folder.Location | None
    began: float = field(default_factory=time.perf_counter)  # `minutes` count from here.
    spent: list[list[Any]] = field(default_factory=list)  # Columns to empty once `fit` has its own form.
    checkpoint: FitCheckpoint | None = None  # `fit` sets it.

    def finish(self) -> None:
        if self.checkpoint:
            self.checkpoint.remove()


def start_identity(start: folder.Location | None) -> str | None:
    """A user's model is known by its files, wherever they lie, and a shipped one by its name."""
    if start is None or start == SCRATCH:
        return start and SCRATCH
    path = folder.locate(start)
    return path.name if path.parent == folder.SHIPPED else folder.fingerprint(path)


def _notes(state: Arrays, path: Path) -> dict[str, Any]:
    try:
        return json.loads(state["notes"].tobytes())
    except (KeyError, ValueError) as error:
        raise damaged(path) from error


def _part(state: Arrays, part: str) -> Arrays:
    return {name.removeprefix(f"{part}."): x for name, x in state.items() if name.startswith(f"{part}.")}


def _digest(value: Any) -> str:
    """Of a setting, or of a column of any kind, a few rows at a time."""
    value, total = (
        _plain(value) if hasattr(value, "__array__") or issparse(value) else value,
        hashlib.sha256(),
    )
    rows = value if isinstance(value, list | tuple) else [value]
    for first in range(0, len(rows), _DIGESTED_ROWS):
        total.update(json.dumps(rows[first : first + _DIGESTED_ROWS], default=_plain).encode())
    return total.hexdigest()[:16]


def _plain(value: Any) -> Any:
    """What JSON has no form for. The order of a set would differ from one process to the next."""
    if isinstance(value, PackedProbabilities):
        return value.names, value.packed.hex()
    if issparse(value):
        matrix = csr_array(value)
        return [matrix.indptr, matrix.indices, matrix.data]
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return list(array) if array.ndim > 1 else array.tolist()
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, Set):
        return sorted(value, key=repr)
    return list(value) if isinstance(value, Iterable) else str(value)
