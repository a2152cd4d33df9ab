"""A training's state in one safetensors file, tied to the data and settings that it came from."""

import hashlib
import json
import logging
from contextlib import suppress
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


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def read_state(path: Path) -> Arrays:
    """An optimiser's state, as `AdamW.state` gave it."""
    with suppress(ModelError):
        if "steps_done" in (state := read_tensors(path)):
            return state
    raise TrainingError(
        f"{path}: cut short, or not a checkpoint. Put back a copy, or move it away to go without."
    )


class Checkpoint:
    def __init__(self, path: Path, identity: dict[str, Any]) -> None:
        """`identity` names everything that shapes the result."""
        self._path = path
        self._identity = {name: digest(value) for name, value in (identity | {"format": FORMAT}).items()}

    def save(self, optimiser: AdamW) -> None:
        described = self._identity | {"backend": backend.current().name}
        identity = np.frombuffer(json.dumps(described).encode(), np.int8)
        with replacing(self._path) as draft:
            write_tensors(draft, optimiser.state() | {"identity": identity})

    def restore(self, optimiser: AdamW) -> None:
        """Leaves the optimiser as it is if nothing has been saved yet."""
        if not self._path.exists():
            return
        saved = read_state(self._path)
        identity = json.loads(saved["identity"].tobytes()) if "identity" in saved else {}
        if changed := [name for name, value in self._identity.items() if identity.get(name) != value]:
            raise TrainingError(
                f"{self._path} is from a run with other {' and '.join(changed)}. "
                "Put that back to resume, or delete the file to start again."
            )
        # A long run must be free to move to another machine, so this is not refused.
        if (before := identity.get("backend")) not in (None, now := backend.current().name):
            log.warning(
                "The run moves from the %s kernels to %s, so its numbers will differ a little.", before, now
            )
        optimiser.restore(saved)
