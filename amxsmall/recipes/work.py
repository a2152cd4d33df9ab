"""The folder where a long job keeps what it needs to resume."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from amxsmall.errors import UsageError
from amxsmall.files import replacing
from amxsmall.model import folder

CHECKPOINT = "checkpoint.safetensors"


def work_beside(model: folder.Location) -> Path:
    return Path(f"{Path(model).resolve()}.work")


def check_places(output: Path, work: Path) -> None:
    folder.check_destination(output)
    if work.resolve().is_relative_to(output.resolve()) or output.resolve().is_relative_to(work.resolve()):
        raise UsageError(f"--work {work} and the model {output} must lie apart, neither inside the other.")


def once(path: Path, make: Callable[[], Any]) -> Any:
    """A value that is costly, or would differ next time: made on the first call, and then read as JSON."""
    if not path.exists():
        _write(path, json.dumps(make()))
    return json.loads(path.read_text(encoding="utf-8"))


class Log:
    """JSON Lines, one for each checkpoint. Lines past the step that a run resumes from are dropped."""

    def __init__(self, path: Path, steps_done: int) -> None:
        lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
        self._path = path
        self.entries = [entry for entry in map(json.loads, lines) if entry["step"] <= steps_done]

    def add(self, entry: dict[str, Any]) -> None:
        self.entries.append(entry)
        _write(self._path, "".join(json.dumps(one) + "\n" for one in self.entries))

    def total(self, key: str) -> float:
        return sum(entry[key] for entry in self.entries)


def _write(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
