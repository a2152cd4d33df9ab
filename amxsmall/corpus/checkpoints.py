"""A run's manifest and checkpoints on disk, and the lock that keeps other runs out.

checkpoint.json     a Manifest: which run this is, and once it has finished, its totals
written.json        the files that finished runs, or discarded ones, have left in the output
units-RUN/N/        for each unit that has begun: its UnitCheckpoint, its written.json and its part files
"""

import errno
import fcntl
import json
import logging
import os
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Self, TypeVar

from amxsmall.corpus import storage
from amxsmall.corpus.job import Totals
from amxsmall.errors import AmxsmallError
from amxsmall.stages.stage import Tally

log = logging.getLogger(__name__)
T = TypeVar("T")

FORMAT_VERSION = 2  # Also covers where blocks are cut, since a position counts blocks.
CHECKPOINT, WRITTEN, LOCK = "checkpoint.json", "written.json", "lock"
REJECTS_PART, DROPPED_PART = "rejects.part", "dropped.part"
NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL)
FORMAT_1_DEFAULTS = {"--encoding": "utf-8", "--precision": "int8", "--no-cascade": False, "--prefix": ""}


def new_token() -> str:
    return uuid.uuid4().hex[:12]


@dataclass
class UnitCheckpoint:
    """How far one unit has come."""

    backend: str | None = None  # Known from the first result on.
    position: tuple[int, int] = (0, 0)  # An input, and how many of its pieces are done.
    output: int = 0  # The output being written. Those before it are complete.
    sizes: dict[str, int] = field(default_factory=dict)  # Of the part files, by name.
    is_finished: bool = False  # Every output has its final name.
    bytes_read: int = 0
    seconds: float = 0.0  # Of the whole run.
    first_reject: str | None = None
    totals: Totals = field(default_factory=Totals)

    def save(self, folder: str) -> None:
        _save(folder, CHECKPOINT, vars(self))

    @classmethod
    def load(cls, folder: str) -> Self | None:
        return _load(folder, CHECKPOINT, cls.from_json)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        totals = Totals.from_json(stored["totals"])
        return replace(cls(**stored), position=tuple(stored["position"]), totals=totals)


@dataclass
class Manifest:
    identity: dict[str, Any]  # All that shapes the output.
    unit_bytes: int | None  # None puts every output in one unit.
    run: str = field(default_factory=new_token)
    attempt: str | None = None  # Whose workers may write.
    began_in_format: int = FORMAT_VERSION
    done: UnitCheckpoint | None = None  # The sum of the units, once the run has finished.
    undivided: UnitCheckpoint | None = None  # Format 1 had one unit, whose parts lay beside this file.

    def save(self, folder: str) -> None:
        _save(folder, CHECKPOINT, {"format_version": FORMAT_VERSION, **vars(self)})

    @classmethod
    def load(cls, folder: str) -> "Manifest | None":
        def from_json(stored: dict[str, Any]) -> Manifest:
            refuse_newer(
                os.path.join(folder, CHECKPOINT), version := stored.pop("format_version"), FORMAT_VERSION
            )
            if version == 1:
                return cls._from_format_1(stored)
            return replace(cls(**stored), done=stored["done"] and UnitCheckpoint.from_json(stored["done"]))

        return _load(folder, CHECKPOINT, from_json)

    @classmethod
    def _from_format_1(cls, stored: dict[str, Any]) -> Self:
        identity = {
            name: value
            for name, value in stored["identity"].items()
            if value is not None and value != FORMAT_1_DEFAULTS.get(name)
        }
        if "--no-cascade" in identity:
            identity["--no-cascade"] = False  # Now the value of the option, and not of the flag.
        counts = stored["totals"]
        rows, rejected = counts.pop("rows"), counts.pop("rejected")
        tally = Tally.from_json(
            counts | {"rows_in": rows, "rows_out": rows, "rows_read": rows, "histograms": {}}
        )
        unit = UnitCheckpoint(stored["backend"], tuple(stored["position"]), stored["output"])
        unit.sizes = {f"{unit.output}.part": stored["output_bytes"], REJECTS_PART: stored["rejects_bytes"]}
        unit.seconds, unit.totals = stored["seconds"], Totals(rows, rejected, tallies=[tally])
        return cls(identity, None, "undivided", began_in_format=1, undivided=unit)

    def differences(self, identity: dict[str, Any]) -> list[str]:
        return [name for name in self.identity | identity if identity.get(name) != self.identity.get(name)]

    def units_in(self, folder: str) -> str:
        return os.path.join(folder, f"units-{self.run}")


def load_written(folder: str) -> list[str]:
    """Each name is relative to the output's folder, or else a whole path."""
    return _load(folder, WRITTEN, lambda names: [name for name in names if isinstance(name, str)]) or []


def save_written(folder: str, names: Iterable[str]) -> None:
    _save(folder, WRITTEN, sorted(set(names)))


def refuse_newer(path: str | Path, version: int, known: int) -> None:
    if version > known:
        raise AmxsmallError(
            f"{path} has format {version}, newer than {known}. Upgrade amxsmall, or write somewhere else."
        )


def lock(folder: Path, what: str, *, wait: bool = False) -> IO[bytes]:
    """Held until the file is closed. The system releases it however the process ends."""
    path = folder / LOCK
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        file = path.open("ab")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            file.close()
            raise AmxsmallError(f"Another run is writing to {what}. Wait, or write elsewhere.") from None
        except OSError as error:
            if error.errno not in NO_LOCKS:
                file.close()
                raise
            if not wait:
                log.warning(
                    "%s: this file system has no locks, so see to it that no other run writes there.", what
                )
        # A run that was just finishing may have deleted the file between our opening and locking it.
        if path.exists() and os.path.samestat(path.stat(), os.fstat(file.fileno())):
            return file
        file.close()


def _save(folder: str, name: str, content: Any) -> None:
    storage.write(os.path.join(folder, name), json.dumps(content, default=vars).encode())


def _load(folder: str, name: str, convert: Callable[[Any], T]) -> T | None:
    """None if it is missing or damaged, since starting again is always safe."""
    content = storage.read(os.path.join(folder, name))
    try:
        return None if content is None else convert(json.loads(content))
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
