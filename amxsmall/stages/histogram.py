"""A mergeable histogram: quantiles of any number of scores, in fixed memory."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Self

BINS = 1024
FINEST = -40  # The exponent of the narrowest bin.
PERCENTILES = (1, 10, 25, 50, 75, 90, 99)
BARS = 10


@dataclass
class Histogram:
    """The bins' width is the least power of two at which BINS of them span the scores.

    Wider bins are whole sums of narrower ones, so the counts do not depend on the order of the scores.
    """

    low: float = 0.0
    high: float = 0.0
    counts: list[int] = field(default_factory=list)  # From the bin that holds `low`.

    @classmethod
    def of(cls, scores: Iterable[float | None]) -> Self:
        finite = [score for score in scores if score is not None and math.isfinite(score)]
        if not finite:
            return cls()
        histogram = cls(min(finite), max(finite))
        histogram._fill((score, 1) for score in finite)
        return histogram

    def add(self, other: "Histogram") -> None:
        if parts := [part for part in (self, other) if part.counts]:
            bins = [pair for part in parts for pair in part._bins()]
            self.low, self.high = min(part.low for part in parts), max(part.high for part in parts)
            self._fill(bins)

    def figures(self) -> dict[str, Any]:
        """A quantile is within a thousandth of the range. Each bar counts the scores from its `start` on."""
        bins, totals = self._bins(), list(accumulate(self.counts))
        quantiles = {}
        for percent in PERCENTILES:
            middle = bins[bisect_left(totals, totals[-1] * percent / 100)][0] + self._width / 2
            quantiles[str(percent / 100)] = min(max(middle, self.low), self.high)
        step = max(_power_above((self.high - self.low) / BARS), self._width)
        bars: dict[float, int] = {}
        for start, count in bins:
            bars[start // step * step] = bars.get(start // step * step, 0) + count
        histogram = [{"start": start, "rows": count} for start, count in bars.items()]
        return {"min": self.low, "max": self.high, "quantiles": quantiles, "histogram": histogram}

    @property
    def _width(self) -> float:
        return _power_above((self.high - self.low) / BINS)

    def _bins(self) -> list[tuple[float, int]]:
        """The start and the count of each."""
        width = self._width
        return [((self.low // width + n) * width, count) for n, count in enumerate(self.counts)]

    def _fill(self, weighted: Iterable[tuple[float, int]]) -> None:
        width = self._width
        first = int(self.low // width)
        self.counts = [0] * (int(self.high // width) - first + 1)
        for score, count in weighted:
            self.counts[int(score // width) - first] += count


def _power_above(size: float) -> float:
    return 2.0 ** max(math.frexp(size)[1] if size else FINEST, FINEST)
