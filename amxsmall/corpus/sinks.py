"""Where results go: to standard output as they come, or to files that take their names once whole."""

import logging
import os
import shutil
import sys
import time
from contextlib import suppress
from io import BufferedWriter
from pathlib import Path

from amxsmall.corpus.job import Result
from amxsmall.corpus.plan import SHARD_COUNT, SHARD_INDEX, Plan
from amxsmall.corpus.state import CHECKPOINT, LOCK, Checkpoint, lock
from amxsmall.errors import UsageError
from amxsmall.files import replacing
from amxsmall.rows.row import Reject, split_place
from amxsmall.rows.writer import as_json

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 1.0
REJECTS_PART = "rejects.part"


class StreamSink:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.done, self.is_finished = plan, Checkpoint(plan.identity), False
        path = plan.destination.rejects
        # Opened now, so that a bad path shows at once, but not emptied until there is something to list.
        self._rejects = path.open("ab") if path else None

    def begin(self) -> None:
        sys.stdout.buffer.write(self.plan.header(0))

    def write(self, result: Result) -> None:
        sys.stdout.buffer.writelines(data for _, data in result.encoded)
        sys.stdout.buffer.flush()
        if self._rejects and result.rejects and not self.done.totals.rejected:
            self._rejects.truncate(0)
        for reject in result.rejects:
            if self._rejects:
                self._rejects.write(_reject_line(reject))
            else:
                log.warning("Rejected %s: %s.", reject.place, reject.reason)
        self.done.totals.add(result.totals)

    def finish(self) -> None:
        sys.stdout.buffer.flush()
        if not self.done.totals.rejected:
            _warn_if_stale(self.plan.destination.rejects)

    def close(self) -> None:
        if self._rejects:
            self._rejects.close()


class FileSink:
    """Appends to part files in the state folder.

    A checkpoint records their lengths together with the position in the input. Resuming cuts them back to
    those lengths, so whatever was written after the checkpoint is simply written again.
    """

    def __init__(self, plan: Plan, folder: Path, out: str, restart: bool) -> None:
        self.plan, self.folder, self.outputs = plan, folder, plan.destination.outputs
        self._resumable = not any(input.is_pipe for input in plan.inputs)
        self._open: list[BufferedWriter] = []
        self._lock = lock(folder, out)
        try:
            if plan.destination.is_folder:
                self._refuse_other_shards(out, restart)
            self.done = self._recall(out, restart)
        except BaseException:
            self.close()
            raise
        self._saved_at = time.monotonic()
        self._published = 0

    @property
    def is_finished(self) -> bool:
        return self.done.output == len(self.outputs)

    def begin(self) -> None:
        self._rejects = _append_at(self.folder / REJECTS_PART, self.done.rejects_bytes)
        self._open_output()

    def write(self, result: Result) -> None:
        for output, data in result.encoded:
            self._advance_to(output)
            self._part.write(data)
        self._rejects.writelines(map(_reject_line, result.rejects))
        self.done.totals.add(result.totals)
        self.done.position = result.position
        if self._resumable and time.monotonic() - self._saved_at >= CHECKPOINT_SECONDS:
            self._save()
            self._publish_outputs()

    def finish(self) -> None:
        if not self.is_finished:
            self._advance_to(len(self.outputs))
            _sync(self._rejects)
        self._save()
        self._publish_outputs()
        self._publish_rejects()
        # A folder or a shard is one part of something larger, so it remembers how it was made.
        is_part = self.plan.destination.is_folder or self.plan.identity[SHARD_COUNT] > 1
        if not (is_part and self._resumable):
            (self.folder / CHECKPOINT).unlink()

    def close(self) -> None:
        for opened in self._open:
            with suppress(OSError):  # A full disk has been reported already.
                opened.close()
        if not (self.folder / CHECKPOINT).exists():
            # The lock goes last, since it keeps the next run out.
            for file in sorted(self.folder.iterdir(), key=lambda file: file.name == LOCK):
                file.unlink()
            with suppress(OSError):  # The next run may have moved in.
                self.folder.rmdir()
        self._lock.close()

    def _recall(self, out: str, restart: bool) -> Checkpoint:
        earlier = None if restart else Checkpoint.load(self.folder)
        if earlier and (changed := earlier.differences(self.plan.identity)):
            raise UsageError(
                f"{out} holds the work of a run with a different {' and '.join(changed)}. "
                "Repeat that run's command, write somewhere else, or discard its work with --restart."
            )
        if earlier and self._resumable and self._is_intact(earlier):
            return earlier
        (self.folder / CHECKPOINT).unlink(missing_ok=True)
        return Checkpoint(self.plan.identity)

    def _refuse_other_shards(self, out: str, restart: bool) -> None:
        """The shards that share a folder must agree. With --restart, all are taken to be starting again."""
        for other in self.folder.parent.glob(".run*"):
            if other != self.folder and other.is_dir() and (checkpoint := Checkpoint.load(other)):
                changed = [name for name in checkpoint.differences(self.plan.identity) if name != SHARD_INDEX]
                if SHARD_COUNT in changed or (changed and not restart):
                    what = " and ".join(changed)
                    raise UsageError(f"{out} holds shards made with a different {what}. Use an empty folder.")

    def _is_intact(self, earlier: Checkpoint) -> bool:
        def holds(path: Path, size: int) -> bool:
            return path.exists() and path.stat().st_size >= size

        complete = enumerate(self.outputs[: earlier.output])
        if not all(
            self._part_path(i).exists() or (output.path and output.path.exists()) for i, output in complete
        ):
            return False
        return earlier.output == len(self.outputs) or (
            holds(self._part_path(earlier.output), earlier.output_bytes)
            and holds(self.folder / REJECTS_PART, earlier.rejects_bytes)
        )

    def _part_path(self, index: int) -> Path:
        return self.folder / f"{index}.part"

    def _open_output(self) -> None:
        self._part = _append_at(self._part_path(self.done.output), self.done.output_bytes)
        self._open = [self._part, self._rejects]
        if self.done.output_bytes == 0:
            self._part.write(self.plan.header(self.done.output))

    def _advance_to(self, index: int) -> None:
        while self.done.output < index:
            _sync(self._part)
            self._part.close()
            self.done.output, self.done.output_bytes = self.done.output + 1, 0
            if not self.is_finished:
                self._open_output()

    def _save(self) -> None:
        if not self.is_finished:
            self.done.output_bytes, self.done.rejects_bytes = _sync(self._part), _sync(self._rejects)
        self.done.save(self.folder)
        self._saved_at = time.monotonic()

    def _publish_outputs(self) -> None:
        """Only after a checkpoint has called them complete. Safe to repeat, so safe to interrupt."""
        for index in range(self._published, self.done.output):
            part, output = self._part_path(index), self.outputs[index]
            if output.path and part.exists():
                output.path.parent.mkdir(parents=True, exist_ok=True)
                if output.format.name == "parquet":
                    self._publish_parquet(part, output.path)
                else:
                    part.replace(output.path)
        self._published = self.done.output

    def _publish_parquet(self, spool: Path, target: Path) -> None:
        from amxsmall.rows.parquet_writer import convert_spool

        whole = self.folder / "whole.parquet"  # Here, so that a kill leaves no draft among the outputs.
        with replacing(whole) as draft:
            convert_spool(spool, draft, self.plan.job.added)
        whole.replace(target)
        spool.unlink()

    def _publish_rejects(self) -> None:
        part, target = self.folder / REJECTS_PART, self.plan.destination.rejects
        assert target
        if not self.done.totals.rejected and self.plan.destination.owns_rejects:
            target.unlink(missing_ok=True)  # They were the rejects of an output that is now replaced.
        elif not self.done.totals.rejected:
            _warn_if_stale(target)
        elif part.exists():
            with replacing(target) as draft:  # A copy, since --rejects may be on another disk.
                shutil.copyfile(part, draft)
        part.unlink(missing_ok=True)


def _warn_if_stale(rejects: Path | None) -> None:
    """A file that the user named is theirs to delete."""
    if rejects and rejects.exists() and rejects.stat().st_size:
        log.warning("No row was rejected. %s is older than this run, and is left as it was.", rejects)


def _reject_line(reject: Reject) -> bytes:
    file, line = split_place(reject.place)
    record = as_json({"file": file, "line": line, "reason": reject.reason})
    return f"{record}\n".encode(errors="backslashreplace")


def _append_at(path: Path, size: int) -> BufferedWriter:
    file = path.open("ab")
    file.truncate(size)
    file.seek(size)
    return file


def _sync(file: BufferedWriter) -> int:
    file.flush()
    os.fsync(file.fileno())
    return file.tell()
