"""Where results go: to standard output as they come, or to files that take their names once whole."""

import logging
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from io import BufferedWriter
from pathlib import Path

from amxsmall.corpus import storage
from amxsmall.corpus.checkpoints import (
    CHECKPOINT,
    DROPPED_PART,
    LOCK,
    REJECTS_PART,
    WRITTEN,
    Manifest,
    UnitCheckpoint,
    load_written,
    lock,
    save_written,
)
from amxsmall.corpus.job import Job, Result
from amxsmall.corpus.outputs import Destination, Target
from amxsmall.corpus.publishing import publish, publish_split, reject_line
from amxsmall.corpus.units import Unit
from amxsmall.corpus.workers import Workers
from amxsmall.errors import AmxsmallError
from amxsmall.files import naming_a_full_disk
from amxsmall.rows.locations import is_url

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 1.0
ATTEMPT_CHECK_SECONDS = 5.0  # How often a writer asks whether its attempt is still the current one.


@dataclass
class Attempt:
    """What the writer of any unit must know of the run."""

    state: str
    manifest: Manifest
    started: float  # By the clock, set back by the time that earlier attempts took.
    backend: str | None = None
    is_resumable: bool = True

    def record_of(self, unit: Unit) -> str:
        return os.path.join(self.manifest.units_in(self.state), str(unit.number))

    def work_of(self, unit: Unit) -> Path:
        """Where its part files grow. A store cannot append, so it gets a unit's record only at the end."""
        return Path(self.manifest.units_in(str(local_folder(self.state))), str(unit.number))

    @property
    def is_current(self) -> bool:
        stored = Manifest.load(self.state)
        return stored is not None and stored.attempt == self.manifest.attempt

    def check(self) -> None:
        """Locks are not enough: an object store has none, and a cluster's task outlives its client."""
        if not self.is_current:
            raise AmxsmallError(f"{self.state} has been deleted, or another run has taken it over.")


def local_folder(state: str) -> Path:
    return storage.scratch_for(state) if is_url(state) else Path(state)


def check_backend(began_on: str | None, found: str | None) -> str | None:
    if began_on and found and began_on != found:
        raise AmxsmallError(
            f"This run began on the {began_on} backend, and a worker has {found}, whose results differ "
            "slightly. Use one kind of machine, or start again with --restart."
        )
    return began_on or found


def warn_if_stale(rejects: str | None) -> None:
    """We do not delete a file of rejects that the user named, so say that it is from an earlier run."""
    if rejects and (storage.exists(rejects) and (is_url(rejects) or os.path.getsize(rejects))):
        log.warning("No row was rejected. %s is older than this run, and is left as it was.", rejects)


def _add(done: UnitCheckpoint, result: Result) -> None:
    done.backend = check_backend(done.backend, result.backend)
    done.totals.add(result.totals)
    done.position, done.bytes_read = result.position, result.bytes_read
    if result.rejects and not done.first_reject:
        done.first_reject = f"{result.rejects[0].place}: {result.rejects[0].reason}"


class StreamSink:
    def __init__(self, job: Job, destination: Destination) -> None:
        self.done, self._job, self._destination = UnitCheckpoint(), job, destination
        # Opened now, so that a bad path shows at once, but not emptied until there is something to list.
        self._rejects = open(destination.rejects, "ab") if destination.rejects else None  # noqa: SIM115
        self._scratch = tempfile.TemporaryDirectory() if destination.dropped_file else None
        self._part = Path(self._scratch.name if self._scratch else "", DROPPED_PART)

    def begin(self) -> None:
        sys.stdout.buffer.write(self._destination.outputs[0].kept.header(self._job.chain.added))
        if dropped := self._destination.dropped_file:
            self._part.write_bytes(dropped.header(self._job.chain.added))

    def write(self, result: Result) -> None:
        check_backend(self.done.backend, result.backend)
        sys.stdout.buffer.writelines(kept for _, kept, _ in result.encoded)
        sys.stdout.buffer.flush()
        if self._destination.dropped_file:
            with naming_a_full_disk(self._part), self._part.open("ab") as file:
                file.writelines(dropped for _, _, dropped in result.encoded)
        if self._rejects and result.rejects and not self.done.totals.rejected:
            self._rejects.truncate(0)
        for reject in result.rejects:
            if self._rejects:
                self._rejects.write(reject_line(reject))
            else:
                log.warning("Rejected %s: %s.", reject.place, reject.reason)
        _add(self.done, result)

    def finish(self) -> None:
        sys.stdout.buffer.flush()
        if dropped := self._destination.dropped_file:
            publish(self._part, dropped, self._job.chain.added)
        if not self.done.totals.rejected:
            warn_if_stale(self._destination.rejects)

    def close(self) -> None:
        if self._rejects:
            self._rejects.close()
        if self._scratch:
            self._scratch.cleanup()


class FileSink:
    """Appends one unit's rows to its part files.

    A checkpoint records their lengths together with the position in the input. Resuming cuts them back to
    those lengths, so whatever was written after the checkpoint is simply written again.
    """

    def __init__(self, job: Job, unit: Unit, attempt: Attempt) -> None:
        self.unit, self._added, self._attempt = unit, job.chain.added, attempt
        self._record, self._work = attempt.record_of(unit), attempt.work_of(unit)
        self._open: dict[str, BufferedWriter] = {}
        self._lock = lock(self._work, self._record, wait=True)
        try:
            attempt.check()
            self._written = load_written(self._record)
            self.done = self._recover()
        except BaseException:
            self.close()
            raise
        self._saved_at = self._checked_at = time.monotonic()
        self._published = 0

    def write(self, result: Result) -> None:
        check_backend(self.done.backend or self._attempt.backend, result.backend)
        with naming_a_full_disk(self._work):
            for index, *encoded in result.encoded:
                self._advance_to(index)
                for (name, target), rows in zip(self._parts(index), encoded, strict=False):
                    self._part(name, target).write(rows)
            if result.rejects:
                self._part(REJECTS_PART).writelines(map(reject_line, result.rejects))
            _add(self.done, result)
            if self._attempt.is_resumable and time.monotonic() - self._saved_at >= CHECKPOINT_SECONDS:
                self._save()
                self._publish()

    def finish(self) -> None:
        with naming_a_full_disk(self._work):
            self._advance_to(len(self.unit.outputs))
            self._save()
            self._publish()
            self.done.is_finished = True
            if is_url(self._record):
                for name in self.done.sizes:
                    storage.upload(self._work / name, os.path.join(self._record, name))
            self.done.save(self._record)
        if is_url(self._record):
            shutil.rmtree(self._work)

    def close(self) -> None:
        for opened in self._open.values():
            with suppress(OSError):  # A full disk has been reported already.
                opened.close()
        self._lock.close()

    def _recover(self) -> UnitCheckpoint:
        found = (UnitCheckpoint.load(folder) for folder in dict.fromkeys([self._record, str(self._work)]))
        done = next((one for one in found if one and self._is_intact(one)), None)
        if done is None:
            storage.remove(os.path.join(self._record, CHECKPOINT))
            (self._work / CHECKPOINT).unlink(missing_ok=True)
            done = UnitCheckpoint()
        for path in self._work.iterdir():
            if path.name in done.sizes:
                os.truncate(path, done.sizes[path.name])
            elif path.name not in (CHECKPOINT, WRITTEN, LOCK):
                storage.remove(str(path))
        return done

    def _is_intact(self, done: UnitCheckpoint) -> bool:
        """Whether every file that the checkpoint counts on exists, as a part or under its final name."""
        complete = (part for index in range(done.output) for part in self._parts(index))
        gone = {
            name: target
            for name, target in complete
            if not (target.is_gathered or (self._work / name).exists())
        }
        files = [target.path for target in gone.values() if not target.split_by]
        if split := {target.name: target.folder for target in gone.values() if target.split_by}:
            for name in self._written:
                if folder := split.get(name.partition("/")[2]):
                    files.append(os.path.join(folder, name))
        held = {name: size for name, size in done.sizes.items() if name not in gone}
        if done.is_finished and is_url(self._record):
            files += [os.path.join(self._record, name) for name in held]
        elif not all(
            (part := self._work / name).exists() and part.stat().st_size >= held[name] for name in held
        ):
            return False
        return all(map(storage.exists, files))

    def _parts(self, index: int) -> Iterator[tuple[str, Target]]:
        output = self.unit.outputs[index]
        yield f"{index}.part", output.kept
        if output.dropped:
            yield DROPPED_PART if output.dropped.is_gathered else f"{index}.{DROPPED_PART}", output.dropped

    def _part(self, name: str, target: Target | None = None) -> BufferedWriter:
        if name not in self._open:
            file = self._open[name] = (self._work / name).open("ab")
            if target and not (file.tell() or target.split_by or target.is_gathered):
                file.write(target.header(self._added))
        return self._open[name]

    def _advance_to(self, index: int) -> None:
        while self.done.output < index:
            for name, target in self._parts(self.done.output):
                self.done.sizes[name] = _sync(self._part(name, target))
                self._open.pop(name).close()
            self.done.output += 1

    def _save(self) -> None:
        if time.monotonic() - self._checked_at >= ATTEMPT_CHECK_SECONDS:
            self._check_attempt()
        self.done.sizes |= {name: _sync(file) for name, file in self._open.items()}
        self.done.seconds = time.time() - self._attempt.started
        self.done.save(str(self._work))
        self._saved_at = time.monotonic()

    def _check_attempt(self) -> None:
        self._attempt.check()
        self._checked_at = time.monotonic()

    def _publish(self) -> None:
        """Only after a checkpoint has called them complete."""
        indices, self._published = range(self._published, self.done.output), self.done.output
        parts = {
            name: target for index in indices for name, target in self._parts(index) if not target.is_gathered
        }
        if not parts:
            return
        self._check_attempt()
        kept = {self.unit.outputs[index].kept for index in indices}
        self._announce([one.name if one in kept else one.path for one in parts.values() if not one.split_by])
        for name, target in parts.items():
            if (part := self._work / name).exists():
                if target.split_by:
                    publish_split(part, target, self._added, self._announce)
                else:
                    publish(part, target, self._added)
            self.done.sizes.pop(name, None)

    def _announce(self, names: list[str]) -> None:
        """Before they appear, so that however the run ends, --restart knows what to remove."""
        if names:
            self._written += names
            save_written(self._record, self._written)


def write_unit(job: Job, task: tuple[Unit, Attempt, dict[str, int]]) -> UnitCheckpoint | None:
    """A worker reads, annotates and writes a whole unit. None if it cannot reach the files.

    The task gives the inode of each output folder, since on another machine its path may be another folder.
    """
    unit, attempt, inodes = task
    try:
        sees_folders = all(
            os.stat(name).st_ino == inodes[name] and os.access(name, os.W_OK) for name in inodes
        )
        if not (sees_folders and attempt.is_current and all(input.is_unchanged for input in unit.inputs)):
            return None
    except (AmxsmallError, OSError):
        return None
    alone = Workers(job)
    with closing(FileSink(job, unit, attempt)) as sink:
        if not sink.done.is_finished:
            unit.settle_headers(alone)
            for steps in unit.tasks(sink.done.position, alone):
                sink.write(job.run(steps))
            sink.finish()
    return sink.done


def _sync(file: BufferedWriter) -> int:
    file.flush()
    os.fsync(file.fileno())
    return file.tell()
