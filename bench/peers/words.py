"""Words for the peers that bring no tokenizer, and the BIO tags that the taggers give them."""

import re
from collections.abc import Iterable, Sequence

from sets import KANA_AND_HAN

# Vowel signs and accents, which `\w` lacks: without them a Hindi or Thai word would fall to pieces.
_MARKS = r"\u0300-\u036f\u064b-\u065f\u0900-\u0963\u0980-\u09e3\u0e31-\u0e4e"
WORD = re.compile(rf"(?:[^\W\d{KANA_AND_HAN}]+|[{_MARKS}])+|\d+|\S")

Offsets = Sequence[tuple[int, int]]
Span = tuple[int, int, str]


def to_tags(offsets: Offsets, spans: Iterable[Span]) -> list[str]:
    tags = ["O"] * len(offsets)
    for start, end, label in spans:
        inside = [n for n, (left, right) in enumerate(offsets) if left < end and start < right]
        for n in inside:
            tags[n] = ("B" if n == inside[0] else "I") + label
    return tags


def to_spans(offsets: Offsets, tags: Iterable[str]) -> list[Span]:
    spans: list[Span] = []
    before = "O"
    for (start, end), tag in zip(offsets, tags, strict=True):
        if tag[0] == "I" and tag[1:] == before[1:]:
            spans[-1] = (spans[-1][0], end, tag[1:])
        elif tag != "O":
            spans.append((start, end, tag[1:]))
        before = tag
    return spans
