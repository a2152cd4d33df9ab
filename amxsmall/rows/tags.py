"""BIO (IOB) tags: from tokens and their tags to a text and its spans."""

import re
from collections.abc import Sequence
from itertools import pairwise

# IOB1 and IOB2 have B and I. BIOES adds E and S, which BILOU calls L and U, and BMES calls its I M.
TAG = re.compile(r"O|([BIESLUM])(?:[-_](\S.*))?")
# Scripts that put no blank between words: Thai, Lao, Tibetan, Burmese, Khmer, Chinese and Japanese.
UNSPACED_RANGES = (
    "\u0e00-\u109f\u1780-\u17ff\u2e80-\u312f\u3190-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"
)
UNSPACED = re.compile(f"[{UNSPACED_RANGES}]")


def joined(tokens: Sequence[str]) -> str:
    gaps = ["" if UNSPACED.search(left[-1:] + right[:1]) else " " for left, right in pairwise(tokens)]
    return "".join(token + gap for token, gap in zip(tokens, [*gaps, ""], strict=False))


def located(tokens: Sequence[str], text: str) -> list[tuple[int, int]] | None:
    """The edges of each token in the text. None unless the text is these tokens, with only blanks between."""
    edges, end = [], 0
    for token in map(str.strip, tokens):
        start = text.find(token, end)
        if start < 0 or text[end:start].strip():
            return None
        edges.append((start, end := start + len(token)))
    return edges


def tagged_spans(edges: Sequence[tuple[int, int]], tags: Sequence[str]) -> list[tuple[int, int, str]]:
    """In every scheme, a token joins the open span of its label, unless its tag begins another."""
    spans: list[tuple[int, int, str]] = []
    open_label = None
    for (start, end), tag in zip(edges, tags, strict=True):
        if tag == "O":
            open_label = None
            continue
        # A tag with no prefix, as in the IO scheme, is inside its label. A prefix alone has no label.
        place, label = match.groups("entity") if (match := TAG.fullmatch(tag)) else ("I", tag)
        if label == open_label and place in "IMEL":
            start = spans.pop()[0]
        spans.append((start, end, label))
        open_label = None if place in "ELSU" else label
    return spans
