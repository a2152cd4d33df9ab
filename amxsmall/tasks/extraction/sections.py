"""Reading a very long text in sections, so that memory does not grow with its length."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from amxsmall.tasks.extraction.spans import Span, without_blanks

SECTION = 1 << 18  # Characters.
CONTEXT = 512  # Those that are also read on each side.


class Section(NamedTuple):
    row: int
    start: int  # It answers for text[start:end].
    end: int


class Sections:
    """Nearly every text is one section."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts, self._sections = texts, []
        self.lengths, self.firsts = list(map(len, texts)), np.arange(len(texts))
        if max(self.lengths, default=0) > SECTION:
            self._sections = [one for row, text in enumerate(texts) for one in _cut(row, text)]
            self.lengths = [end - start for _, start, end in self._sections]
            self.firsts = np.flatnonzero([start == 0 for _, start, _ in self._sections])

    def texts(self, block: slice) -> Sequence[str]:
        if not self._sections:
            return self._texts[block]
        return [
            self._texts[row][max(start - CONTEXT, 0) : end + CONTEXT]
            for row, start, end in self._sections[block]
        ]

    def joined(self, found: Iterable[dict[Span, float]]) -> list[dict[Span, float]]:
        """From the spans of each section to those of each text. One that crosses a seam is made whole."""
        if not self._sections:
            return list(found)
        rows: list[dict[Span, float]] = [{} for _ in self._texts]
        unfinished: dict[str, Span] = {}
        for (row, start, end), spans in zip(self._sections, found, strict=True):
            offset, whole, before, unfinished = max(start - CONTEXT, 0), rows[row], unfinished, {}
            for (left, right, label), confidence in spans.items():
                left, right = left + offset, right + offset
                first, last = max(left, start), min(right, end)
                if first >= last or not (edges := without_blanks(self._texts[row], first, last)):
                    continue
                if left < start and label in before:
                    edges, confidence = (
                        (before[label][0], edges[1]),
                        min(confidence, whole.pop(before[label])),
                    )
                whole[*edges, label] = confidence
                if right > end:
                    unfinished[label] = (*edges, label)
        return rows


def _cut(row: int, text: str) -> list[Section]:
    sections, start = [], 0
    while len(text) - start > SECTION:
        end = start + SECTION
        end = text.rfind(" ", end - CONTEXT, end) + 1 or end
        sections.append(Section(row, start, end))
        start = end
    return [*sections, Section(row, start, len(text))]
