"""Early exit: the network scores ever longer prefixes of a text, and stops once the answer is sure."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from amxsmall.model.chunks import Chunks
from amxsmall.model.network import Network
from amxsmall.tasks.shared.predictor import HEAD, blocks, mean_states
from amxsmall.text.tokens import Tokenizer

# Each prefix is read from the start, so a text that never exits gets exactly the scores of the whole text.
# Earlier prefixes cost at most two thirds as much again, since a text under twice the length is read whole.
FIRST_CHARACTERS, GROWTH = 64, 4
SHORT_CHARACTERS = 256  # A sentence may turn at its end, so no text this short is cut.
WORD_CHARACTERS = 24  # A prefix ends at a blank, if there is one so near.


class PrefixScores(NamedTuple):
    """The network's scores for one prefix each of some texts."""

    row_B: np.ndarray
    scores_BC: np.ndarray
    is_whole_B: np.ndarray
    characters_B: np.ndarray
    tokens_B: np.ndarray
    # A margin times this is how sure the answer is: chance moves a mean by one over the root of its length.
    steadiness: float


def network_scores(network: Network, chunks: Chunks) -> np.ndarray:
    """The head's outputs for the mean state of each text, (N, C)."""
    return network.head(mean_states(network, chunks), HEAD).data


def score_prefixes(
    network: Network,
    tokenizer: Tokenizer,
    texts: Sequence[str],
    row_R: np.ndarray,
    is_sure: Callable[[PrefixScores], np.ndarray] | None,
) -> Iterator[PrefixScores]:
    """Read those rows until each is sure or at its end. Without `is_sure` they are read whole, once."""
    length = FIRST_CHARACTERS
    while len(row_R):
        read = [texts[row] if is_sure is None else prefix_of(texts[row], length) for row in row_R.tolist()]
        characters_R, unsure = np.fromiter(map(len, read), int), []
        is_whole_R = characters_R == [len(texts[row]) for row in row_R.tolist()]
        for block in blocks(characters_R):
            chunks = Chunks(tokenizer.encode(read[block]), tokenizer.start_id)
            prefix = PrefixScores(
                row_R[block],
                network_scores(network, chunks),
                is_whole_R[block],
                characters_R[block],
                np.diff(chunks.tokens.bounds),
                (length / FIRST_CHARACTERS) ** 0.5,
            )
            yield prefix
            unsure.append(prefix.row_B[~(prefix.is_whole_B | (is_sure(prefix) if is_sure else True))])
        row_R, length = np.concatenate(unsure), length * GROWTH


def never_sure(prefix: PrefixScores) -> np.ndarray:
    """For fitting a threshold, which needs every prefix."""
    return np.zeros(len(prefix.row_B), bool)


def prefix_of(text: str, length: int) -> str:
    if len(text) <= max(2 * length, SHORT_CHARACTERS):
        return text
    blank = text.rfind(" ", length - WORD_CHARACTERS, length + 1)
    return text[: blank if blank > 0 else length]
