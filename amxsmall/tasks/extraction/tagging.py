"""BIO tagging: from spans to tags on tokens, and back by constrained Viterbi decoding.

Tag 0 is O, outside every span. For label l, tag 2l + 1 is B, which begins a span, and 2l + 2 is I, inside it.
One row of tags cannot hold spans that overlap, so labels that often do are put in separate layers.
"""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

from amxsmall.kernels.jit import kernel
from amxsmall.tasks.extraction.spans import Span
from amxsmall.text.characters import KIND, CharacterTable, code_points
from amxsmall.text.token_store import token_blocks
from amxsmall.text.tokens import Tokens

log = logging.getLogger(__name__)

# Labels in separate layers no longer compete for a token. That pays only if they overlap this many times,
# and in this share of the rarer one's spans.
LEAST_OVERLAPS, LEAST_OVERLAP_SHARE = 5, 0.05
MOST_CUT_WORDS = 0.01  # With a smaller share of spans that cut a word, the model may not cut any.

# One of these joins the parts of a compound, such as an e-mail address, if spans hold it between letters or
# digits so many times, and stop at it in so small a share of cases.
JOINERS, LEAST_JOINS, MOST_CUT_JOINS = "&'+-./:@_", 5, 0.05

_LETTER, _DIGIT, _OTHER = 1, 2, 3
_KINDS = CharacterTable(lambda c: (_LETTER if c.isalpha() else _DIGIT if c.isdigit() else _OTHER, ()))
_JOIN = re.compile(rf"(?<=[^\W_])[{re.escape(JOINERS)}](?=[^\W_])")


@dataclass(frozen=True)
class Tagging:
    layers: list[list[str]]
    whole_words: bool
    joiners: str = ""  # Letters and digits that these join are all in one span, or all outside.

    def __post_init__(self) -> None:
        if not isinstance(self.joiners, str) or not self.joiners.isascii():
            raise ValueError("joiners must be a string of ASCII characters")

    @classmethod
    def of(cls, texts: Sequence[str], rows: Sequence[frozenset[Span]]) -> Self:
        overlaps: Counter[frozenset[str]] = Counter()
        cutting = 0
        for text, spans in zip(texts, rows, strict=True):
            open_spans: list[Span] = []
            for start, end, label in sorted(spans):
                open_spans = [span for span in open_spans if span[1] > start]
                overlaps.update(frozenset([label, other]) for *_, other in open_spans)
                open_spans.append((start, end, label))
                cutting += any(0 < at < len(text) and text[at - 1 : at + 1].isalpha() for at in (start, end))
        counts = Counter(label for spans in rows for *_, label in spans)

        def often_overlap(a: str, b: str) -> bool:
            least = max(LEAST_OVERLAPS, LEAST_OVERLAP_SHARE * min(counts[a], counts[b]))
            return overlaps[frozenset([a, b])] >= least

        layers: list[list[str]] = []
        for label in sorted(counts):
            for layer in layers:
                if not any(often_overlap(label, other) for other in layer):
                    layer.append(label)
                    break
            else:
                layers.append([label])
        whole_words = cutting < MOST_CUT_WORDS * counts.total()
        return cls(layers, whole_words, _joiners(texts, rows) if whole_words else "")

    def as_json(self) -> dict[str, Any]:
        """Without joiners, it is what the first release wrote and can read."""
        return {name: value for name, value in asdict(self).items() if value != ""}

    @property
    def labels(self) -> list[str]:
        return sorted(label for layer in self.layers for label in layer)

    @property
    def tag_count(self) -> int:
        return self.columns[-1].stop

    @property
    def columns(self) -> list[slice]:
        """Each layer's tags among the head's outputs."""
        edges = np.cumsum([0, *(1 + 2 * len(layer) for layer in self.layers)]).tolist()
        return [slice(*pair) for pair in pairwise(edges)]

    def tags(self, texts: Sequence[str], tokens: Tokens, rows: Sequence[frozenset[Span]]) -> np.ndarray:
        """(layers, T). Warns of every span that the tags cannot give back exactly."""
        tags_LT = np.zeros((len(self.layers), len(tokens.ids)), np.min_scalar_type(self.tag_count))
        losses: Counter[str] = Counter()
        for some, own, block in token_blocks(tokens):
            self._write_tags(texts[some], block, rows[some], tags_LT[:, own], losses)
        for what, count in losses.items():
            log.warning("Spans that %s: %d.", what, count)
        return tags_LT

    def _write_tags(
        self,
        texts: Sequence[str],
        tokens: Tokens,
        rows: Sequence[frozenset[Span]],
        tags_LT: np.ndarray,
        losses: Counter[str],
    ) -> None:
        place = {
            label: (n, 2 * at + 1) for n, layer in enumerate(self.layers) for at, label in enumerate(layer)
        }
        tied_T = np.append(self.tied(texts, tokens), False)
        for spans, first, last in zip(rows, tokens.bounds[:-1], tokens.bounds[1:], strict=True):
            for start, end, label in sorted(spans, key=lambda span: (span[0] - span[1], span)):
                layer, begin = place[label]
                left = first + tokens.ends[first:last].searchsorted(start, "right")
                right = first + tokens.starts[first:last].searchsorted(end)
                if left >= right:
                    losses["hold no token, which are left out"] += 1
                    continue
                while tied_T[left]:
                    left -= 1
                while tied_T[right]:
                    right += 1
                if tags_LT[layer, left:right].any():
                    losses["overlap a longer one, which are left out"] += 1
                else:
                    tags_LT[layer, left], tags_LT[layer, left + 1 : right] = begin, begin + 1
                    if tokens.starts[left] < start or tokens.ends[right - 1] > end:
                        losses["begin or end inside a word, which are widened"] += 1

    def tied(self, texts: Sequence[str], tokens: Tokens) -> np.ndarray:
        """Which tokens must be in the same span as the one before, or with it outside all."""
        codes, edges = code_points(texts)
        joins = np.zeros(128, bool)
        joins[list(self.joiners.encode())] = True
        kinds = _KINDS.covering(codes)
        return _tied(codes, edges, kinds, tokens.starts, tokens.ends, tokens.bounds, self.whole_words, joins)


def _joiners(texts: Sequence[str], rows: Sequence[frozenset[Span]]) -> str:
    """Those of JOINERS that spans keep inside. Empty if spans often stop within a run, as in 4|pm."""
    held: Counter[str] = Counter()
    cut: Counter[str] = Counter()
    for text, spans in zip(texts, rows, strict=True):
        for start, end, _ in spans:
            held.update(_JOIN.findall(text, start, end))
            cut.update(
                text[at] for at in {start - 1, start, end - 1, end} if at > 0 and _JOIN.match(text, at)
            )
            cut[""] += any(0 < at < len(text) and text[at - 1 : at + 1].isalnum() for at in (start, end))
    if cut[""] >= MOST_CUT_WORDS * sum(map(len, rows)):
        return ""
    return "".join(one for one in JOINERS if held[one] >= max(LEAST_JOINS, cut[one] / MOST_CUT_JOINS))


@kernel
def _tied(
    codes: np.ndarray,
    edges: np.ndarray,
    kinds: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    bounds: np.ndarray,
    whole_words: bool,
    joins: np.ndarray,
) -> np.ndarray:
    tied_T, has_joiners = np.zeros(len(starts), np.bool_), joins.any()
    for text in range(len(edges) - 1):
        for t in range(bounds[text] + 1, bounds[text + 1]):
            at = edges[text] + starts[t]
            # Several tokens can come from one character, as the bytes of an emoji do.
            tied_T[t] = starts[t] < ends[t - 1]
            if tied_T[t] or not whole_words:
                continue
            before, here = kinds[codes[at - 1], KIND], kinds[codes[at], KIND]
            if not has_joiners:
                tied_T[t] = before == _LETTER and here == _LETTER
            elif (before == _OTHER) == (here == _OTHER):
                tied_T[t] = here != _OTHER
            else:
                middle, beyond = (at, at + 1) if here == _OTHER else (at - 1, at - 2)
                if (
                    codes[middle] < len(joins)
                    and joins[codes[middle]]
                    and edges[text] <= beyond < edges[text + 1]
                ):
                    tied_T[t] = kinds[codes[beyond], KIND] != _OTHER
    return tied_T


@kernel
def viterbi(scores_TC: np.ndarray, tied_T: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Each text's tags of highest total score, where I follows its own B or I, and tied tokens agree."""
    T, C = scores_TC.shape
    tags_T, came_from_TC = np.zeros(T, np.int64), np.zeros((T, C), np.int32)
    totals_C, next_C = np.empty(C), np.empty(C)
    for text in range(len(bounds) - 1):
        totals_C[:] = -np.inf
        totals_C[0] = 0
        for t in range(bounds[text], bounds[text + 1]):
            leader, tied = int(totals_C.argmax()), tied_T[t]
            for tag in range(C):
                if tag > 0 and tag % 2 == 0:
                    before = tag if totals_C[tag] > totals_C[tag - 1] else tag - 1
                else:
                    before = 0 if tied else leader
                came_from_TC[t, tag] = before
                next_C[tag] = -np.inf if tied and tag % 2 else totals_C[before] + scores_TC[t, tag]
            totals_C, next_C = next_C, totals_C
        tag = int(totals_C.argmax())
        for t in range(bounds[text + 1] - 1, bounds[text] - 1, -1):
            tags_T[t] = tag
            tag = came_from_TC[t, tag]
    return tags_T


@kernel
def spans_from_tags(
    tags_T: np.ndarray, p_TC: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each span's (text, first token, last token, label), and the least chance among its decisions."""
    spans_S4, chance_S, count = np.empty((len(tags_T), 4), np.int64), np.empty(len(tags_T)), 0
    for text in range(len(bounds) - 1):
        for first in range(bounds[text], bounds[text + 1]):
            begin = tags_T[first]
            if begin % 2:
                end, chance = first + 1, p_TC[first, begin]
                while end < bounds[text + 1] and tags_T[end] == begin + 1:
                    chance = min(chance, p_TC[end, begin + 1])
                    end += 1
                if end < bounds[text + 1]:  # Stopping was a decision too.
                    chance = min(chance, 1 - p_TC[end, begin + 1])
                spans_S4[count, 0], spans_S4[count, 1], spans_S4[count, 2] = text, first, end - 1
                spans_S4[count, 3], chance_S[count] = begin // 2, chance
                count += 1
    return spans_S4[:count], chance_S[:count]
