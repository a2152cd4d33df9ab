"""A training's state in one safetensors file, tied to the data and settings that it came from."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from amxsmall.errors import TrainingError
from amxsmall.files import replacing
from amxsmall.model.tensor_file import read_tensors, write_tensors
from amxsmall.training.optimiser import AdamW

FORMAT = 1


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


class Checkpoint:
    def __init__(self, path: Path, identity: dict[str, Any]) -> None:
        """`identity` names everything that shapes the result."""
        self._path = path
        self._identity = {name: digest(value) for name, value in (identity | {"format": FORMAT}).items()}

    def save(self, optimiser: AdamW) -> None:
        identity = np.frombuffer(json.dumps(self._identity).encode(), np.int8)
        with replacing(self._path) as draft:
            write_tensors(draft, optimiser.state() | {"identity": identity})

    def restore(self, optimiser: AdamW) -> None:
        """Leaves the optimiser as it is if nothing has been saved yet."""
        if not self._path.exists():
            return
        saved = read_tensors(self._path)
        identity = json.loads(saved["identity"].tobytes())
        if changed := [name for name, value in self._identity.items() if identity.get(name) != value]:
            raise TrainingError(
                f"{self._path} is from a run with other {' and '.join(changed)}. "
                "Put that back to resume, or delete the file to start again."
            )
        optimiser.restore(saved)
