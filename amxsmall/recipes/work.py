"""The folder where a long job keeps what it needs to resume."""

import json
from collections.abc import Callable, Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

from amxsmall.errors import TrainingError, UsageError
from amxsmall.files import replacing
from amxsmall.model import folder
from amxsmall.recipes.sources import Source

CHECKPOINT = "checkpoint.safetensors"


def work_beside(model: folder.Location) -> Path:
    return Path(f"{Path(model).resolve()}.work")


def check_job(
    output: Path, work: Path, sources: Iterable[Source], data: Path, start: folder.Location | None = None
) -> None:
    """What would otherwise go wrong only after hours: a missing source, or one folder inside another."""
    folder.check_destination(output)
    if _is_inside(work, output) or _is_inside(output, work):
        raise UsageError(f"--work {work} and the model {output} must lie apart, neither inside the other.")
    for source in (source for source in sources if source.path):
        source.files(data)
        for place in (output, work):
            if _is_inside(place, data / source.path):
                raise UsageError(
                    f"{place} lies inside the source {source.path!r}, and would be read as part of it. "
                    "Choose a place outside."
                )
    if start:
        check_apart(start, output)


def check_apart(start: folder.Location, output: Path) -> None:
    """Refuse to overwrite the starting model: a repeat of the command would start from its own result."""
    if output.resolve() == folder.locate(start).resolve():
        raise UsageError(f"{output} is the model to start from. Give the new one a folder of its own.")


def damaged(path: Path) -> TrainingError:
    return TrainingError(f"{path}: damaged, or not of this job. Move it away, and run the command again.")


def cached_json(path: Path, make: Callable[[], Any]) -> Any:
    """A value that is costly, or would differ next time: made on the first call, and then read as JSON."""
    if not path.exists():
        _write(path, json.dumps(make()))
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except ValueError:
        raise damaged(path) from None


class TrainingLog:
    """JSON Lines, one for each checkpoint. Lines past the step that a run resumes from are dropped."""

    KEYS = ("step", "tokens", "training_loss", "validation", "seconds", "cpu_seconds")

    def __init__(self, path: Path, steps_done: int) -> None:
        self._path = path
        try:
            lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
            entries = [{key: entry[key] for key in self.KEYS} for entry in map(json.loads, lines)]
            self.entries = [entry for entry in entries if entry["step"] <= steps_done]
        except (ValueError, LookupError, TypeError):
            raise damaged(path) from None

    @property
    def last_step(self) -> int:
        return self.entries[-1]["step"] if self.entries else 0

    def add(self, entry: dict[str, Any]) -> None:
        self.entries.append(entry)
        _write(self._path, "".join(json.dumps(one) + "\n" for one in self.entries))

    def total(self, key: str) -> float:
        return sum(entry[key] for entry in self.entries)

    def tokens_per_second(self) -> float:
        """An entry that stands for lost ones has no time, so its tokens are left out."""
        spans = pairwise([{"tokens": 0}, *self.entries])
        timed = sum(entry["tokens"] - before["tokens"] for before, entry in spans if entry["seconds"])
        return timed / self.total("seconds") if timed else 0.0


def _is_inside(inner: Path, outer: Path) -> bool:
    return inner.resolve().is_relative_to(outer.resolve())


def _write(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
