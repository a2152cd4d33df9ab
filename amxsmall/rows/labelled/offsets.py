"""Offset conventions of spans: characters, UTF-16 or bytes. A wrong one gives spans that cut words."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate
from numbers import Real
from typing import Any, NamedTuple

from amxsmall.errors import DataError
from amxsmall.rows.options import ReadOptions
from amxsmall.rows.tags import UNSPACED

LEAST_MENDED = 3  # Spans that a convention must mend, unless one is impossible without it.
MOST_UNMENDED = 0.2  # Faults that it may leave for each that it mends: people too mark parts of words.

DESCRIPTIONS = {
    "inclusive": "to have inclusive ends",
    "utf16": "to count UTF-16 units, as JavaScript and Java do",
    "utf8": "to count UTF-8 bytes",
    "crlf": "to count each CRLF as one character",
}
_UNITS: dict[str, Callable[[str], list[int]]] = {  # How many each character of a text takes.
    "utf16": lambda text: [1 + (character > "\uffff") for character in text],
    "utf8": lambda text: [len(character.encode(errors="surrogatepass")) for character in text],
    "crlf": lambda text: [int(text[index - 1 : index + 1] != "\r\n") for index in range(len(text))],
}
_CHANGES = {"utf16": "[\U00010000-\U0010ffff]", "utf8": "[^\0-\x7f]", "crlf": "\r\n"}

SOUND, CUT, IMPOSSIBLE = range(3)


class _MarkedSpan(NamedTuple):
    text: str
    start: int
    end: int
    quoted: Any  # What the span itself says that it covers, if it does.
    place: str

    def fault(self, edges: tuple[int, int]) -> int:
        (start, end), text = edges, self.text
        if not 0 <= start <= end <= len(text):
            return IMPOSSIBLE
        if isinstance(self.quoted, str):
            return SOUND if self.quoted.strip() == text[start:end].strip() else IMPOSSIBLE
        is_padded = start == end or text[start].isspace() or text[end - 1].isspace()
        return CUT if is_padded or _cuts_word(text, start) or _cuts_word(text, end) else SOUND

    def edges(self, convention: str) -> tuple[int, int]:
        return _in_characters(self.text, self.start, self.end, convention)


def in_characters(
    texts: Sequence[str], rows: list[Any], places: Sequence[str], options: ReadOptions
) -> list[Any]:
    """Each row's spans, with offsets as Python counts them. Whatever is not a span is left for its check."""
    if options.offsets is None:
        marked = [
            _MarkedSpan(text, *edges, span.get("text") if isinstance(span, dict) else None, place)
            for text, spans, place in zip(texts, rows, places, strict=True)
            for span in (spans if isinstance(spans, list) else [])
            if (edges := _edges(span))
        ]
        _refuse_other_convention(marked, options)
    if options.offsets in (None, "characters"):
        return rows
    return [
        [_converted(text, span, options.offsets) for span in spans] if isinstance(spans, list) else spans
        for text, spans in zip(texts, rows, strict=True)
    ]


def _refuse_other_convention(marked: list[_MarkedSpan], options: ReadOptions) -> None:
    faults = [span.fault((span.start, span.end)) for span in marked]
    if not any(faults):
        return
    fitting: dict[str, list[_MarkedSpan]] = {}
    for name in DESCRIPTIONS:
        # Only the spans that a convention moves can speak for it, and an emoji may be in few rows.
        moved = [
            (span, before, span.fault(edges))
            for span, before in zip(marked, faults, strict=True)
            if (edges := span.edges(name)) != (span.start, span.end)
        ]
        mended = [(span, before) for span, before, after in moved if before and not after]
        is_clear = len(mended) >= LEAST_MENDED or any(before == IMPOSSIBLE for _, before in mended)
        if is_clear and sum(after != SOUND for *_, after in moved) <= MOST_UNMENDED * len(mended):
            fitting[name] = [span for span, _ in mended]
    if fitting:
        name = max(fitting, key=lambda name: len(fitting[name]))
        span, (start, end) = fitting[name][0], fitting[name][0].edges(name)
        flags = f"Read them with --offsets {name}, or as they stand with --offsets characters"
        raise DataError(
            f"{span.place}: the offsets seem {DESCRIPTIONS[name]}. That mends {len(fitting[name])} of "
            f"{len(marked)} spans, such as {span.text[span.start : span.end]!r:.40}, which becomes "
            f"{span.text[start:end]!r:.40}. {flags if options.has_flags else 'Convert them to characters'}."
        )


def _edges(span: Any) -> tuple[int, int] | None:
    match span:
        case {"start": Real() as start, "end": Real() as end} | [Real() as start, Real() as end, _]:
            return (int(float(start)), int(float(end))) if start % 1 == end % 1 == 0 else None
    return None


def _converted(text: str, span: Any, convention: str) -> Any:
    if (edges := _edges(span)) is None:
        return span
    start, end = _in_characters(text, *edges, convention)
    return span | {"start": start, "end": end} if isinstance(span, dict) else [start, end, span[2]]


def _in_characters(text: str, start: int, end: int, convention: str) -> tuple[int, int]:
    """An offset that falls inside a character, or past the text, becomes -1."""
    if convention == "inclusive":
        return start, end + 1
    if (characters := _characters_before(text, convention)) is None:
        return start, end
    return characters.get(start, -1), characters.get(end, -1)


@lru_cache(maxsize=1)  # The spans of a text come together.
def _characters_before(text: str, convention: str) -> dict[int, int] | None:
    """For each offset. None if they are the same."""
    if not re.search(_CHANGES[convention], text):
        return None
    return {offset: index for index, offset in enumerate(accumulate(_UNITS[convention](text), initial=0))}


def _cuts_word(text: str, edge: int) -> bool:
    pair = text[max(edge - 1, 0) : edge + 1]
    return (
        len(pair) == 2
        and not UNSPACED.search(pair)
        and all(unicodedata.category(x)[0] in "LMN" for x in pair)
    )
