"""From the phrases that a teacher quotes to offsets, since language models cannot count characters."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from amxsmall.teacher.questions import BadReply


def locate_spans(text: str, mentions: Sequence[tuple[str, str]]) -> list[dict[str, Any]]:
    """`mentions` are pairs of phrase and label, in the text's order. The spans do not overlap."""
    labels_of = defaultdict(list)
    for phrase, label in mentions:
        labels_of[" ".join(phrase.split())].append(label)
    spans: list[dict[str, Any]] = []
    # Longest first, so that "York" is not sought inside "New York".
    for phrase in sorted(labels_of, key=len, reverse=True):
        if not (found := _occurrences(text, phrase)):
            raise BadReply(f"the span {phrase[:60]!r} is not in the text")
        free: list[tuple[int, int]] = []
        for a, b in found:
            is_clear = all(b <= span["start"] or span["end"] <= a for span in spans)
            if is_clear and (not free or free[-1][1] <= a):
                free.append((a, b))
        if not free:
            raise BadReply(f"the span {phrase[:60]!r} overlaps another")
        labels = labels_of[phrase]
        if len(set(labels)) == 1:
            labels = labels[:1] * len(free)  # Teachers tend to list a repeated name once.
        if len(labels) != len(free):
            raise BadReply(f"the span {phrase[:60]!r} has {len(labels)} labels for {len(free)} places")
        spans += [{"start": a, "end": b, "label": label} for (a, b), label in zip(free, labels, strict=True)]
    return sorted(spans, key=lambda span: span["start"])


def _occurrences(text: str, phrase: str) -> list[tuple[int, int]]:
    """As spelt if there are any, or else in any case and with accents composed either way.

    They may overlap, since a match that is no use, such as one inside a word, must not hide the next.
    """
    spellings = [phrase, *(unicodedata.normalize(form, phrase) for form in ("NFC", "NFD"))]
    patterns = [r"\s+".join(map(re.escape, spelling.split())) for spelling in spellings]
    for pattern in patterns[0], f"(?i:{'|'.join(patterns)})":
        matches = (match.span(1) for match in re.finditer(f"(?=({pattern}))", text))
        if found := [(a, b) for a, b in matches if a < b and not _in_word(text, a) and not _in_word(text, b)]:
            return found
    return []


def _in_word(text: str, offset: int) -> bool:
    """Only between two digits or two letters with case, since "7pm" and Chinese have no blanks to go by."""
    if not 0 < offset < len(text):
        return False
    before, after = text[offset - 1], text[offset]
    are_cased = all(letter.lower() != letter.upper() for letter in (before, after))
    return are_cased or (before + after).isdigit() or unicodedata.combining(after) > 0
