"""The time, memory and disk that a `fit` has, and how it keeps within them."""

import logging
import math
import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from amxsmall.errors import TrainingError
from amxsmall.limits import free_memory, in_words
from amxsmall.text.token_store import MOST_CHARACTERS_IN_MEMORY, TOKEN_BYTES

log = logging.getLogger(__name__)

FIRST_TIER_SHARE = 0.4  # The most of the time that it may take.
REFIT_SHARE = 0.3  # Of the first tier's time: what learning the held-out rows takes.
# Choosing, calibrating and scoring take as long as so many passes of training over the validation rows.
FINISHING_PASSES = 2.0
# So does describing a sample of the training rows, for novelty.
SAMPLE_PASSES, SAMPLE_CHARACTERS = 0.5, 1 << 19
FINISHING_SECONDS, FINISHING_SHARE = 1.5, 0.02
VALIDATION_CHARACTERS_A_SECOND, LEAST_VALIDATION_ROWS = 8000, 200
WARM_UP_STEPS = 2  # They load the kernels, and say nothing of the pace.

# Beyond the rows themselves. These are a little under what is measured, so that nothing that fits is refused.
NETWORK_BYTES, ROW_BYTES = 100e6, 100
WORD_TIER_ROW_BYTES, WORD_TIER_CHARACTER_BYTES = 200, 1.0
CHARACTERS_A_TOKEN = 5


class TimeLimit:
    """By the wall clock. Without `minutes` it never binds."""

    def __init__(self, minutes: float | None = None, began: float = 0.0) -> None:
        """`began` is from `time.perf_counter`."""
        self._made, self._cpu_made = time.perf_counter(), time.process_time()
        self.seconds = math.inf if minutes is None else 60 * float(minutes)
        self.is_set = minutes is not None
        self._end = began + (1 - FINISHING_SHARE) * self.seconds
        self.finishing_epochs = 0.0  # What follows the network's training, in passes over all the rows.

    def left(self) -> float:
        """The seconds that training may still take."""
        return self._end - time.perf_counter() - FINISHING_SECONDS / self._core_share()

    def set_aside(self, seconds: float) -> None:
        self._end -= seconds

    def validation_step(self, validation: Sequence[Any], training: Sequence[Any]) -> int:
        """Every how many validation rows there is time to read. The time for them is set aside."""
        if not self.is_set or not validation:
            return 1
        wanted = characters(validation)
        allowed = VALIDATION_CHARACTERS_A_SECOND * self.seconds * self._core_share()
        step = max(min(math.ceil(wanted / allowed), len(validation) // LEAST_VALIDATION_ROWS), 1)
        if step > 1:
            log.info("To keep to the time, one in %d of the validation rows is used.", step)
        epoch = max(characters(training), 1)
        finishing = FINISHING_PASSES * wanted / step + SAMPLE_PASSES * min(epoch, SAMPLE_CHARACTERS)
        self.finishing_epochs = finishing / epoch
        return step

    def _core_share(self) -> float:
        """The share of a core that this process has had so far. Other work may be sharing it."""
        return min((time.process_time() - self._cpu_made + 0.1) / (time.perf_counter() - self._made + 0.1), 1)


class Pace:
    """How many more steps there is time for."""

    def __init__(self, limit: TimeLimit) -> None:
        self._limit, self._steps, self._since = limit, -WARM_UP_STEPS, 0.0

    def after_step(self) -> float | None:
        """None until it can tell."""
        self._steps += 1
        if (left := self._limit.left()) <= 0:
            return 0
        if self._steps <= 0:
            self._since = time.perf_counter()
            return None
        return left * self._steps / max(time.perf_counter() - self._since, 1e-9)


def check_room(inputs: Sequence[Any], has_first_tier: bool) -> None:
    """Refuse now what would run out of memory, or of disk for its tokens, after a long wait."""
    rows, length = len(inputs), characters(inputs)
    growing = ROW_BYTES * rows + has_first_tier * (
        WORD_TIER_ROW_BYTES * rows + WORD_TIER_CHARACTER_BYTES * length
    )
    if NETWORK_BYTES + growing > (free := free_memory()):
        fitting = int(rows * (free - NETWORK_BYTES) / growing)
        fewer = f"Train on a random {fitting:,} of them, or allow" if fitting > 0 else "Allow"
        raise TrainingError(
            f"{rows:,} rows need at least {in_words(NETWORK_BYTES + growing)} more memory, "
            f"and {in_words(free)} is free. {fewer} more memory."
        )
    if length > MOST_CHARACTERS_IN_MEMORY:
        size, advice = TOKEN_BYTES * length / CHARACTERS_A_TOKEN, "set TMPDIR to a folder on a larger disk"
        check_disk(Path(tempfile.gettempdir()), size, "the tokens need", advice)


def check_disk(place: Path, size: float, what: str, advice: str) -> None:
    there = next(path for path in [place.resolve(), *place.resolve().parents] if path.exists())
    if size > (free := shutil.disk_usage(there).free):
        raise TrainingError(
            f"{there}: {what} at least {in_words(size)} of disk, and {in_words(free)} is free. "
            f"Make room, or {advice}."
        )


def characters(inputs: Sequence[Any]) -> int:
    """Of texts, or of pairs of them."""
    return sum(len(x) if isinstance(x, str) else sum(map(len, x)) for x in inputs)
