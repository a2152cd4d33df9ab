"""The state of a whole run: whether earlier work may be resumed, and what is done once every unit is."""

import glob
import logging
import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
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
    new_token,
    save_written,
)
from amxsmall.corpus.job import Totals
from amxsmall.corpus.outputs import file_behind, file_identity
from amxsmall.corpus.plan import DROPPED, LIMIT, SHARD_COUNT, SHARD_INDEX, RunPlan
from amxsmall.corpus.publishing import gathered, publish
from amxsmall.corpus.sinks import Attempt, FileSink, check_backend, local_folder, warn_if_stale
from amxsmall.corpus.units import UNIT_BYTES, into_units
from amxsmall.errors import AmxsmallError, UsageError
from amxsmall.files import naming_a_full_disk
from amxsmall.rows.locations import is_url
from amxsmall.rows.paths import FileName

log = logging.getLogger(__name__)


class RunState:
    def __init__(self, plan: RunPlan, folder: str, out: str) -> None:
        self.plan, self.destination, self.folder, self._out = plan, plan.destination, folder, out
        self._local = local_folder(folder)
        self._lock = lock(self._local, out)
        self._finished = Totals()
        self._has_begun = self._is_restart = False

    def begin(self, restart: bool) -> None:
        """Take up the earlier run's work, or else discard it."""
        self._is_restart = restart
        self._refuse_other_shards(restart)
        earlier = None if restart else Manifest.load(self.folder)
        manifest = self._resumable(earlier) or self._start_again(may_discard=restart or earlier is not None)
        self.units = into_units(
            self.destination.outputs, math.inf if manifest.unit_bytes is None else manifest.unit_bytes
        )
        manifest.attempt = new_token()
        self.attempt = Attempt(self.folder, manifest, time.time(), is_resumable=self.plan.is_resumable)
        self.checkpoints = [UnitCheckpoint() for _ in self.units]
        if manifest.done:
            return self._remove_units()
        manifest.save(self.folder)
        self._has_begun = True
        self._refuse_shared_dropped_file()
        folders = {manifest.units_in(self.folder), manifest.units_in(str(self._local))}
        begun = {name for folder in folders for name in storage.children(folder)}
        for unit in self.units:
            if str(unit.number) in begun:
                with closing(FileSink(self.plan.job, unit, self.attempt)) as sink:
                    self.note(unit.number, sink.done)
        self.attempt.started -= max((done.seconds for done in self.checkpoints), default=0)

    def note(self, number: int, done: UnitCheckpoint) -> None:
        """How far a unit has come. That it has finished is noted once."""
        self.attempt.backend = check_backend(self.attempt.backend, done.backend)
        if done.is_finished:
            # Its histograms and counts are added up now, since there may be very many units.
            self._finished.add(Totals(tallies=done.totals.tallies))
            done = replace(done, totals=replace(done.totals, tallies=[]))
        self.checkpoints[number] = done

    def total(self) -> UnitCheckpoint:
        if self.attempt.manifest.done:
            return self.attempt.manifest.done
        total = UnitCheckpoint(self.attempt.backend, seconds=time.time() - self.attempt.started)
        for totals in self._finished, *(done.totals for done in self.checkpoints):
            total.totals.add(totals)
        return total

    def finish(self) -> None:
        """Every step but the last can be repeated."""
        manifest = self.attempt.manifest
        self.attempt.check()
        written = {name for unit in self.units for name in load_written(self.attempt.record_of(unit))}
        with naming_a_full_disk(self._local):
            if (dropped := self.destination.dropped_file) and dropped.is_gathered:
                added = self.plan.job.chain.added
                publish(self._gathered(DROPPED_PART, dropped.header(added)), dropped, added)
                written.add(dropped.path)
            self._publish_rejects()
        self._remove_stale(set(load_written(self.folder)) - written)
        if self._is_restart and self.destination.is_folder and self.plan.identity[SHARD_COUNT] == 1:
            self._warn_of_foreign_files(written)
        # A folder or a shard is one part of something larger, so it remembers how it was made.
        if is_part := self.destination.is_folder or self.plan.identity[SHARD_COUNT] > 1:
            save_written(self.folder, written)
        manifest.done = self.total()
        if is_part and self.plan.is_resumable:
            manifest.save(self.folder)
        else:
            storage.remove(os.path.join(self.folder, CHECKPOINT))
        self._remove_units()

    def cancel_workers(self) -> None:
        with suppress(AmxsmallError, OSError):  # The failure that ended the run matters more.
            if self.attempt.is_current:
                self.attempt.manifest.attempt = None
                self.attempt.manifest.save(self.folder)

    def close(self) -> None:
        with self._lock:
            if self._has_begun and not is_url(self.folder) and not self._is_worth_keeping():
                self._clear()
            if os.listdir(self._local) == [LOCK]:
                (self._local / LOCK).unlink()  # Last, since it keeps the next run out.
                with suppress(OSError):  # The next run may have moved in.
                    self._local.rmdir()

    def _remove_units(self) -> None:
        for folder in {self.folder, str(self._local)}:
            storage.remove(self.attempt.manifest.units_in(folder))

    def _is_worth_keeping(self) -> bool:
        if (stored := Manifest.load(self.folder)) is None:
            return False
        is_anothers = stored.attempt not in (None, self.attempt.manifest.attempt)
        has_begun = _has_work(self.folder, stored) or bool(load_written(self.folder))
        return is_anothers or (self.plan.is_resumable and has_begun)

    def _resumable(self, earlier: Manifest | None) -> Manifest | None:
        if earlier is None:
            return None
        if changed := earlier.differences(self.plan.identity):
            is_trial = earlier.done and LIMIT in earlier.identity
            if is_trial or not _has_work(self.folder, earlier):
                return None
            raise UsageError(
                f"{self._out} holds the work of a run with a different {' and '.join(changed)}. "
                "Repeat that run's command, write somewhere else, or discard its work with --restart."
            )
        if not self.plan.is_resumable:
            return None
        if earlier.undivided:
            self._migrate(earlier, earlier.undivided)
        if earlier.done and not all(storage.exists(self._path(name)) for name in load_written(self.folder)):
            return None
        return earlier

    def _migrate(self, manifest: Manifest, done: UnitCheckpoint) -> None:
        """From format 1. It counts once the manifest is saved, and can be repeated until then."""
        outputs, unit = self.destination.outputs, Path(manifest.units_in(self.folder), "0")
        manifest.undivided, names = None, [output.kept.name for output in outputs[: done.output]]
        for part in self._local.glob("*.part"):
            unit.mkdir(parents=True, exist_ok=True)
            part.replace(unit / part.name)
        if done.output == len(outputs):
            done.sizes = {}
            if not unit.exists():
                manifest.done = done
                return save_written(self.folder, names)
        done.sizes = {part.name: part.stat().st_size for part in unit.glob("*.part")} | done.sizes
        for part in unit.glob("[0-9]*.part"):
            if int(part.stem) > done.output:  # Begun after the checkpoint.
                del done.sizes[part.name]
        save_written(str(unit), names)
        done.save(str(unit))

    def _start_again(self, may_discard: bool) -> Manifest:
        self._clear()
        if not may_discard and (written := load_written(self.folder)):
            # A run from a pipe left these. Only a split output of the same name is replaced.
            names = {output.kept.name for output in self.destination.outputs if output.kept.split_by}
            save_written(self.folder, [name for name in written if name.partition("/")[2] in names])
        # In a store each file is a unit, so that any machine can resume from the last that was finished.
        manifest = Manifest(self.plan.identity, 0 if is_url(self.folder) else UNIT_BYTES)
        return replace(manifest, began_in_format=1) if self.plan.format_1 else manifest

    def _clear(self) -> None:
        """Forget all but which files were written. They go at the end, unless they are written again."""
        if self.destination.is_folder and (written := _written_by_units(self.folder)):
            save_written(self.folder, [*load_written(self.folder), *written])
        for folder in {self.folder, str(self._local)}:
            for name in sorted(storage.children(folder), key=lambda name: name != CHECKPOINT):
                if name not in (LOCK, WRITTEN):
                    storage.remove(os.path.join(folder, name))

    def _other_shards(self) -> Iterator[tuple[str, Manifest]]:
        for name in storage.children(self.destination.folder) if self.destination.is_folder else ():
            other = os.path.join(self.destination.folder, name)
            if name.startswith(".run") and other != self.folder and (manifest := Manifest.load(other)):
                yield other, manifest

    def _differences_from(self, other: Manifest) -> list[str]:
        """Each shard may have a file of its own for its dropped rows."""
        own = (
            {SHARD_INDEX, DROPPED}
            if DROPPED in other.identity and DROPPED in self.plan.identity
            else {SHARD_INDEX}
        )
        return [name for name in other.differences(self.plan.identity) if name not in own]

    def _refuse_other_shards(self, restart: bool) -> None:
        """The shards that share a folder must agree. With --restart, all are taken to be starting again."""
        for folder, other in self._other_shards():
            changed = self._differences_from(other)
            if (SHARD_COUNT in changed or (changed and not restart)) and _has_work(folder, other):
                what = " and ".join(changed)
                raise UsageError(
                    f"{self._out} holds shards made with a different {what}. Use an empty folder."
                )

    def _refuse_shared_dropped_file(self) -> None:
        """After this shard has made itself known, so that of two that start at once, one sees the other."""
        name = self.plan.identity.get(DROPPED)
        if self.destination.dropped_file and any(
            other.identity.get(DROPPED) == name for _, other in self._other_shards()
        ):
            raise UsageError(
                f"Another shard writes {name}. Give --dropped a folder, or a file for each shard."
            )

    def _gathered(self, name: str, header: bytes = b"") -> Path:
        units = (unit for unit in self.units if self.checkpoints[unit.number].sizes.get(name))
        parts = (os.path.join(self.attempt.record_of(unit), name) for unit in units)
        return gathered(parts, self._local / "gathered", header)

    def _publish_rejects(self) -> None:
        target = self.destination.rejects
        assert target
        if any(done.totals.rejected for done in self.checkpoints):
            storage.move_into_place(
                self._gathered(REJECTS_PART), target if is_url(target) else str(file_behind(target))
            )
        elif self.destination.owns_rejects:
            storage.remove(target)  # They were the rejects of an output that is now replaced.
        else:
            warn_if_stale(target)

    def _remove_stale(self, names: set[str]) -> None:
        """What earlier runs wrote here. Left in place, their rows would be read along with this run's."""
        if not names:
            return
        for folder, other in self._other_shards():
            if not self._differences_from(other):  # A file may have passed from this shard to that.
                names -= set(load_written(folder) if other.done else _written_by_units(folder))
        read, dropped = set(map(file_identity, self.plan.files)), self.destination.dropped_folder
        removed = 0
        for name in sorted(names):
            root = dropped if self._path(name) == name else self.destination.folder
            path = self._path(name)
            is_ours = (
                root and path.startswith(os.path.join(root, "")) and ".." not in path[len(root) :].split("/")
            )
            if root and is_ours and file_identity(path) not in read and not os.path.isdir(path):
                storage.remove(path)
                _remove_empty_folders(path, root)
                removed += 1
        if removed:
            log.info("Removed %d of an earlier run's files from %s.", removed, self._out)

    def _warn_of_foreign_files(self, written: set[str]) -> None:
        """Format 1 kept no list of its files, and what is on no list may be the user's own."""
        known = {
            *map(self._path, written),
            *map(storage.absolute, [*self.plan.files, *self.destination.files]),
        }
        found = glob.iglob("**", root_dir=self.destination.folder, recursive=True)
        if foreign := [x for x in found if FileName.of(x).format and self._path(x) not in known]:
            log.warning(
                "%s also holds files that this run did not write, such as %s.", self._out, min(foreign)
            )

    def _path(self, name: str) -> str:
        return name if is_url(name) else os.path.join(self.destination.folder, name)


def _has_work(folder: str, manifest: Manifest) -> bool:
    if manifest.done or manifest.undivided:
        return True
    units = manifest.units_in(folder)
    return any(storage.exists(os.path.join(units, name, CHECKPOINT)) for name in storage.children(units))


def _written_by_units(folder: str) -> Sequence[str]:
    runs = [os.path.join(folder, name) for name in storage.children(folder) if name.startswith("units-")]
    return [
        name
        for run in runs
        for unit in storage.children(run)
        for name in load_written(os.path.join(run, unit))
    ]


def _remove_empty_folders(file: str, root: str) -> None:
    with suppress(OSError):
        for folder in Path(file).relative_to(root).parents[:-1] if not is_url(file) else ():
            Path(root, folder).rmdir()
