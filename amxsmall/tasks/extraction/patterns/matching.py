"""Applying patterns to a text, and settling where they overlap each other or the network's spans."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache

from amxsmall.tasks.extraction.patterns.addresses import street_addresses
from amxsmall.tasks.extraction.patterns.identifiers import (
    Edges,
    cards,
    emails,
    ibans,
    ip_addresses,
    social_security_numbers,
)
from amxsmall.tasks.extraction.patterns.phones import phone_numbers
from amxsmall.tasks.extraction.spans import Span, without_blanks

# The surest first. Each sees only what those before it left, so that no card is also a phone number.
BUILT_IN: dict[str, Callable[[str], Iterator[Edges]]] = {
    "email": emails,
    "iban": ibans,
    "ip_address": ip_addresses,
    "card": cards,
    "ssn": social_security_numbers,
    "phone": phone_numbers,
    "address": street_addresses,
}
# Full-width ASCII, the dashes and blanks of typesetting, and the digits of other scripts.
_LOOKALIKE = re.compile(r"[\uff01-\uff5e\u2010-\u2013\u2212\xa0\u2007\u2009\u202f\u3000]|[^\D0-9]")
# In a log, the letter or digit that ends an escape would seem to be joined to the number after it.
_ESCAPE = re.compile(r"\\[nrt]|\\u00[0-3][0-9A-Fa-f]|(?<![0-9])%(?:0[9AD]|2[02CF]|3[ABD])", re.I)
_ESCAPED_BREAKS = re.compile(r"(?:\\[nrt])++(?![a-z])")  # Not CORP\tom.
_DIGIT = re.compile("[0-9]")
_UNCLAIMED = re.compile(b"\0+")
_WORDS = re.compile(r"\w(?:.*\w)?", re.S)


def built_in_spans(text: str, labels: Collection[str]) -> list[Span]:
    """The spans with these labels. None overlap."""
    if not labels:
        return []
    if not text.isascii():
        text = _LOOKALIKE.sub(lambda match: _as_ascii(match[0]), text)
    spans: list[Span] = []
    for label in _kinds_to_seek(frozenset(labels), _DIGIT.search(text) is not None):
        if found := list(BUILT_IN[label](text)):
            spans += [(start, end, label) for start, end in found if label in labels]
            text = _masked(text, found)
        if label == "email":  # Not sooner, or CORP\tom@example.com would keep its t.
            text = _ESCAPE.sub(lambda match: "\0" * len(match[0]), text)
    return spans


def with_line_breaks(text: str) -> str:
    """Of the same length, with real breaks for a log's escaped ones, which would hide the name after them."""
    return _ESCAPED_BREAKS.sub(lambda match: "\n".rjust(len(match[0])), text) if "\\" in text else text


def expression_spans(text: str, expressions: Iterable[tuple[str, re.Pattern[str]]]) -> list[Span]:
    return [
        (*edges, label)
        for label, expression in expressions
        for match in expression.finditer(text)
        if (edges := without_blanks(text, *match.span()))
    ]


def settled(text: str, matched: Iterable[Span], predicted: Mapping[Span, float]) -> dict[Span, float]:
    """A longer match comes before a shorter, and any match before the network.

    A span that loses keeps the words that the winner does not cover, so none that was found is left bare.
    """
    claimed = bytearray(len(text))
    spans: dict[Span, float] = {}
    for span in sorted(matched, key=lambda span: span[0] - span[1]):
        spans |= dict.fromkeys(_remains(text, claimed, span), 1.0)
        claimed[span[0] : span[1]] = b"\1" * (span[1] - span[0])
    for span, confidence in predicted.items():
        spans |= dict.fromkeys(_remains(text, claimed, span), confidence)
    return spans


@cache
def _kinds_to_seek(labels: frozenset[str], has_digit: bool) -> list[str]:
    kinds = list(BUILT_IN)
    return kinds[: 1 + max(map(kinds.index, labels))] if has_digit else ["email"]


def _remains(text: str, claimed: bytearray, span: Span) -> list[Span]:
    start, end, label = span
    if claimed.find(1, start, end) < 0:
        return [span]
    parts = (_WORDS.search(text, *free.span()) for free in _UNCLAIMED.finditer(claimed, start, end))
    return [(*words.span(), label) for words in parts if words]


def _as_ascii(character: str) -> str:
    if character.isdecimal():
        return str(int(character))
    plain = unicodedata.normalize("NFKC", character)
    return plain if plain.isascii() else "-"


def _masked(text: str, found: Iterable[Edges]) -> str:
    pieces: list[str] = []
    at = 0
    for start, end in found:
        pieces += text[at:start], "\0" * (end - start)
        at = end
    return "".join([*pieces, text[at:]])
