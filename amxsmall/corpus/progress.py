"""The progress bar, and the warning about the first rejected row."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tqdm import tqdm

from amxsmall.corpus.checkpoints import UnitCheckpoint
from amxsmall.corpus.sinks import CHECKPOINT_SECONDS, Attempt
from amxsmall.corpus.storage import children
from amxsmall.corpus.units import Unit

log = logging.getLogger(__name__)


class ProgressBar:
    def __init__(
        self, total_bytes: int | None, earlier: Sequence[UnitCheckpoint], tells_rejects: bool
    ) -> None:
        self._seen = [_counts(done) for done in earlier]  # For each unit, its bytes and rows.
        self._rows, self._started = 0, time.monotonic()  # Earlier attempts are no part of the rate.
        self._tells_rejects = tells_rejects and not any(done.totals.rejected for done in earlier)
        self._updating = threading.Lock()
        initial = sum(done.bytes_read for done in earlier)
        self._bar = tqdm(
            total=total_bytes, initial=initial, unit="B", unit_scale=True, smoothing=0.05, disable=None
        )

    def update(self, number: int, done: UnitCheckpoint) -> None:
        with self._updating:
            if done.first_reject and self._tells_rejects:
                self._tells_rejects = False
                self._bar.clear()
                log.warning("First rejected row: %s.", done.first_reject)
            before = self._seen[number]
            now = self._seen[number] = max(before, _counts(done))
            self._rows += now[1] - before[1]
            self._bar.set_postfix_str(
                f"{self._rows / (time.monotonic() - self._started):,.0f} rows/s", refresh=False
            )
            self._bar.update(now[0] - before[0])

    @contextmanager
    def following(self, units: Sequence[Unit], attempt: Attempt) -> Iterator[None]:
        """Workers that write whole units report only at the end, so read their checkpoints meanwhile."""
        stop = threading.Event()

        def follow() -> None:
            waiting, folder = {str(unit.number) for unit in units}, attempt.work_of(units[0]).parent
            while not stop.wait(2 * CHECKPOINT_SECONDS):
                for name in waiting.intersection(children(str(folder))):
                    if done := UnitCheckpoint.load(str(folder / name)):
                        self.update(int(name), done)
                        if done.is_finished:
                            waiting.remove(name)

        if not self._bar.disable:
            threading.Thread(target=follow, daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def close(self) -> None:
        self._bar.close()


def _counts(done: UnitCheckpoint) -> tuple[int, int]:
    return done.bytes_read, done.totals.rows + done.totals.dropped
