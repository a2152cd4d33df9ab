"""Choosing `base` or `multilingual` for some rows, by the fertility (tokens a word) of their vocabularies.

A vocabulary holds whole the words of the text that it was made for. Typos, names and jargon are cut up
by `base` and `multilingual` alike, so only another language makes `base` much the longer.
"""

import logging
import re
import string
import unicodedata
from collections.abc import Sequence

import numpy as np

from amxsmall.model import folder
from amxsmall.text.token_store import token_blocks
from amxsmall.text.tokens import Tokenizer, Tokens
from amxsmall.text.unigram import UnigramTokenizer

log = logging.getLogger(__name__)

BASE, MULTILINGUAL = "base", "multilingual"
SAMPLE_ROWS, SAMPLE_CHARACTERS = 1000, 500
# A row is foreign if `base` takes so many tokens a word, and `multilingual` saves so many of them.
LEAST_TOKENS_A_WORD, LEAST_SAVED_SHARE, LEAST_SAVED = 1.4, 0.1, 2
# English loses little by `multilingual`, and another language loses much by `base`.
LEAST_FOREIGN_SHARE = 0.125
UNKNOWN_COST = 2  # In tokens, for each character that a vocabulary cannot spell.
MOST_SPELT_OUT = 0.15
_PLAIN_WORD = re.compile(r"[a-z'-]+")


def default_start(texts: Sequence[str]) -> str:
    """The name of a shipped model. The reason is logged."""
    foreign = foreign_share(texts)
    if foreign < LEAST_FOREIGN_SHARE:
        log.info("Starting from `base`, since the rows look English; --from chooses another model.")
        return BASE
    log.info(
        "Starting from `multilingual`, since %.0f%% of the rows do not look English; "
        "--from chooses another model.",
        100 * foreign,
    )
    return MULTILINGUAL


def foreign_share(texts: Sequence[str]) -> float:
    """Of a sample of the rows with words. It is 0 where it cannot reach LEAST_FOREIGN_SHARE."""
    sample = np.random.default_rng(0).permutation(len(texts))[:SAMPLE_ROWS]
    rows = [words for row in sample.tolist() if (words := _words(texts[row][:SAMPLE_CHARACTERS]))]
    if not rows:
        return 0.0
    words_N, base_N = np.array(list(map(len, rows))), _costs(BASE, rows)
    is_cut_up_N = base_N >= np.maximum(LEAST_TOKENS_A_WORD * words_N, words_N + LEAST_SAVED)
    if is_cut_up_N.mean() < LEAST_FOREIGN_SHARE:  # Plain English need not wait for the long vocabulary.
        return 0.0
    saved_N = base_N - _costs(MULTILINGUAL, rows)
    return float(np.mean(is_cut_up_N & (saved_N >= np.maximum(LEAST_SAVED_SHARE * base_N, LEAST_SAVED))))


def warn_of_spelling(tokenizer: Tokenizer, tokens: Tokens, model: str) -> None:
    """A model makes little of a script that its vocabulary was not made for, and nothing else shows it."""
    spelt_out = sum(tokenizer.spelt_out_share(block) * len(block.ids) for *_, block in token_blocks(tokens))
    if (share := spelt_out / max(len(tokens.ids), 1)) > MOST_SPELT_OUT:
        advice = "The shipped `multilingual`, or a model trained from it, may do better."
        if isinstance(tokenizer, UnigramTokenizer):
            advice = "A model trained with --from scratch may do better."
        message = "%.0f%% of the text is unknown to %s, or spelt out letter by letter. %s"
        log.warning(message, 100 * share, model, advice)


def _words(text: str) -> list[str]:
    """In small letters, as `base` reads them. Addresses, handles, numbers and emoji belong to no language."""
    runs = (run.strip(string.punctuation) for run in text.lower().split() if run[0] not in "@#")
    kept = " ".join(run for run in runs if not run.isascii() or _PLAIN_WORD.fullmatch(run))
    return "".join(c if unicodedata.category(c)[0] in "LM" else " " for c in kept).split()


def _costs(name: str, rows: Sequence[list[str]]) -> np.ndarray:
    """Each row's length in the tokens of a shipped model."""
    tokenizer = folder.load_tokenizer(folder.SHIPPED / name)
    tokens = tokenizer.encode([" ".join(words) for words in rows])
    cost_T = np.where(tokens.ids == tokenizer.unknown_id, UNKNOWN_COST * (tokens.ends - tokens.starts), 1)
    return np.diff(np.append(0, np.cumsum(cost_T))[tokens.bounds])
