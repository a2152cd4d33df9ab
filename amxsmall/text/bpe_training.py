"""Training a byte-pair encoding (BPE): merge the commonest pair of adjacent tokens, again and again."""

import heapq
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice, pairwise

import numpy as np

from amxsmall.checks import COUNT, check
from amxsmall.errors import DataError, UsageError
from amxsmall.kernels.jit import kernel
from amxsmall.text.bpe import FIRST_MERGED_ID, BytePairTokenizer, character_table, lowercased, piece_end
from amxsmall.text.characters import code_points

Pair = tuple[int, int]
# Stands between pieces, and in the place of a token that has been merged into the one before it.
_GAP = -1


def train_bpe(texts: Iterable[str], vocabulary_size: int, *, fold_case: bool = False) -> BytePairTokenizer:
    """The vocabulary is smaller than asked if a point comes where no pair occurs twice."""
    # Iterating over a string gives its letters, and over a data frame the names of its columns.
    if isinstance(texts, str) or hasattr(texts, "columns") or not isinstance(texts, Iterable):
        raise DataError(f"texts must be a list or a column of strings, not a {type(texts).__name__}.")
    check("vocabulary_size", vocabulary_size, COUNT)
    if vocabulary_size < FIRST_MERGED_ID:
        raise UsageError(
            f"The vocabulary size is {vocabulary_size}; bytes and special tokens need {FIRST_MERGED_ID}."
        )
    return _tokenizer(learn_merges(count_pieces(texts, fold_case)), vocabulary_size, fold_case)


def train_bpe_between(
    texts: Sequence[str],
    boundaries: Sequence[Collection[int]],
    vocabulary_size: int,
    *,
    fold_case: bool = False,
) -> BytePairTokenizer:
    """As `train_bpe`, but no token of these texts crosses one of its text's `boundaries` (offsets)."""
    inside: defaultdict[bytes, set[int]] = defaultdict(set)
    for text, offsets in zip(texts, boundaries, strict=True):
        text, cuts = _cut(text, fold_case) if offsets else (text, [])
        for offset in offsets:
            after = bisect_left(cuts, offset)
            if after < len(cuts) and cuts[after] != offset:
                piece = text[cuts[after - 1] : cuts[after]]
                # A token's offsets leave out the space that leads it, unless it is all blanks.
                if (before := piece[: offset - cuts[after - 1]]) != " " or piece.isspace():
                    inside[_bytes(piece)].add(len(_bytes(before)))
    return _tokenizer(learn_merges(count_pieces(texts, fold_case), inside), vocabulary_size, fold_case)


def _tokenizer(merges: Iterator[Pair], vocabulary_size: int, fold_case: bool) -> BytePairTokenizer:
    return BytePairTokenizer(list(islice(merges, vocabulary_size - FIRST_MERGED_ID)), fold_case)


def count_pieces(texts: Iterable[str], fold_case: bool) -> Counter[bytes]:
    counts: Counter[str] = Counter()
    for row, text in enumerate(texts):
        if not isinstance(text, str):
            raise DataError(f"texts[{row}] is {text!r:.40}, not a string.")
        text, cuts = _cut(text, fold_case)
        counts.update(text[start:end] for start, end in pairwise(cuts))
    return Counter({_bytes(piece): count for piece, count in counts.items()})


def _cut(text: str, fold_case: bool) -> tuple[str, list[int]]:
    """The text as the tokenizer reads it, and the edges of its pieces."""
    text = lowercased(text) if fold_case else text
    codes, _ = code_points([text])
    return text, _piece_edges(codes, character_table(fold_case).covering(codes)).tolist()


def _bytes(piece: str) -> bytes:
    return piece.encode("utf-8", "surrogatepass")


@kernel
def _piece_edges(codes: np.ndarray, characters: np.ndarray) -> np.ndarray:
    edges = np.zeros(len(codes) + 1, np.int64)
    count = 0
    while edges[count] < len(codes):
        edges[count + 1] = piece_end(codes, characters, edges[count], len(codes))
        count += 1
    return edges[: count + 1]


def learn_merges(
    pieces: Counter[bytes], boundaries: Mapping[bytes, set[int]] | None = None
) -> Iterator[Pair]:
    """Yield merges, commonest first, with ties going to the lower ids.

    Each distinct piece lies once in a linked list of tokens, and each pair knows its places in it,
    so a merge costs only as much as it changes. A pair that lies across one of the `boundaries`, the byte
    offsets given for some pieces, is merged nowhere: encoding would not know where to hold back.
    """
    tokens, weights = [_GAP], [0]
    after_boundary: set[int] = set()
    for piece, count in pieces.items():
        after_boundary.update(len(tokens) + offset for offset in (boundaries or {}).get(piece, ()))
        tokens += [*piece, _GAP]
        weights += [count] * (len(piece) + 1)
    before, after = list(range(-1, len(tokens) - 1)), list(range(1, len(tokens) + 1))
    counts: defaultdict[Pair, int] = defaultdict(int)
    places: defaultdict[Pair, list[int]] = defaultdict(list)
    new_pairs: set[Pair] = set()
    banned: set[Pair] = set()

    def add_pair_at(place: int) -> None:
        pair = tokens[place], tokens[after[place]]
        if _GAP not in pair:
            counts[pair] += weights[place]
            places[pair].append(place)
            new_pairs.add(pair)
            if after[place] in after_boundary:
                banned.add(pair)

    for place in range(len(tokens) - 1):
        add_pair_at(place)

    queue: list[tuple[int, Pair]] = []
    merged = FIRST_MERGED_ID
    while new_pairs or queue:
        while new_pairs:
            pair = new_pairs.pop()
            if counts[pair] >= 2 and pair not in banned:
                heapq.heappush(queue, (-counts[pair], pair))
        if not queue:
            return
        # Once queued, a count can only fall, so an entry is corrected when it reaches the front.
        negated_count, pair = heapq.heappop(queue)
        if -negated_count != counts[pair]:
            new_pairs.add(pair)
            continue
        yield pair
        for left in sorted(places.pop(pair)):
            right = after[left]
            if (tokens[left], tokens[right]) != pair:
                continue
            counts[tokens[before[left]], tokens[left]] -= weights[left]
            counts[tokens[right], tokens[after[right]]] -= weights[left]
            tokens[left], tokens[right] = merged, _GAP
            after[left], before[after[right]] = after[right], left
            add_pair_at(before[left])
            add_pair_at(left)
        merged += 1
