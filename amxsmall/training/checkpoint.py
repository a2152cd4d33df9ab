"""A training's state in one safetensors file, tied to the data and settings that it came from."""

import hashlib
import json
import logging
from pathlib import Path
from typing import Any

import numpy as np

from amxsmall.errors import ModelError, TrainingError
from amxsmall.files import replacing
from amxsmall.kernels import backend
from amxsmall.model.tensor_file import read_tensors, write_tensors
from amxsmall.model.weights import Arrays
from amxsmall.training.optimiser import AdamW

log = logging.getLogger(__name__)

FORMAT = 1
_VERSION = "amxsmall_format"


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def write_state(path: Path, state: Arrays) -> None:
    with replacing(path) as draft:
        write_tensors(draft, state | {_VERSION: np.array([FORMAT], np.int64)})


def read_state(path: Path) -> Arrays:
    """What `write_state` wrote: an optimiser's state, and the version of its format."""
    try:
        state = read_tensors(path)
    except ModelError as error:
        raise damaged(path) from error
    if _VERSION in state and (version := state[_VERSION].item()) > FORMAT:
        raise TrainingError(
            f"{path}: the checkpoint has format {version}, newer than {FORMAT}. Upgrade amxsmall."
        )
    if "steps_done" not in state:
        raise damaged(path)
    return state


def damaged(path: Path) -> TrainingError:
    return TrainingError(
        f"{path}: cut short, or not a checkpoint. Put back a copy, or move it away to go without."
    )


class Checkpoint:
    def __init__(self, path: Path, identity: dict[str, Any]) -> None:
        """`identity` names everything that shapes the result."""
        self._path = path
        self._identity = {name: digest(value) for name, value in identity.items()}

    def save(self, optimiser: AdamW) -> None:
        described = self._identity | {"backend": backend.current().name}
        identity = np.frombuffer(json.dumps(described).encode(), np.int8)
        write_state(self._path, optimiser.state() | {"identity": identity})

    def restore(self, optimiser: AdamW) -> None:
        """Leaves the optimiser as it is if nothing has been saved yet."""
        if not self._path.exists():
            return
        saved = read_state(self._path)
        try:
            identity = json.loads(saved["identity"].tobytes())
        except (KeyError, ValueError) as error:
            raise damaged(self._path) from error
        if changed := [name for name, value in self._identity.items() if identity.get(name) != value]:
            raise TrainingError(
                f"{self._path} is from a run with other {' and '.join(changed)}. "
                "Put that back to resume, or delete the file to start again."
            )
        # A long run must be free to move to another machine, so this is not refused.
        now = backend.current().name
        before = identity.get("backend", now)
        if before != now:
            log.warning(
                "The run moves from the %s kernels to %s, so its numbers will differ a little.", before, now
            )
        optimiser.restore(saved)
