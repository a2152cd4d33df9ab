"""Transfer learning: the pretrained body that a task starts from, or a new one with its own vocabulary."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from amxsmall.errors import UsageError
from amxsmall.model import folder
from amxsmall.model.chunks import Chunks
from amxsmall.model.config import Config, preset_named
from amxsmall.model.int8_table import Int8Table
from amxsmall.model.weights import LINE_BREAK, Arrays, initial_weights, shapes
from amxsmall.tasks.shared.languages import default_start, warn_of_spelling
from amxsmall.text.bpe_training import train_bpe_between
from amxsmall.text.token_store import stored_tokens
from amxsmall.text.tokens import LINE_BREAKS, Tokenizer, Tokens
from amxsmall.text.unigram import UnigramTokenizer

SCRATCH = "scratch"
VOCABULARY_CHARACTERS = 1 << 24  # A vocabulary is fitted to an even sample of about so many, at most.


@dataclass(frozen=True)
class Start:
    config: Config
    tokenizer: Tokenizer
    weights: Arrays
    pretrained: bool
    name: str = SCRATCH  # As `--from` would give it.

    @property
    def is_multilingual(self) -> bool:
        """Only a vocabulary for many languages is so long that it is kept in int8."""
        return self.pretrained and isinstance(self.weights["embedding"], Int8Table)

    def chunks(self, texts: Sequence[str]) -> Chunks:
        tokens = stored_tokens(self.tokenizer, texts)
        self.warn_of_unknown(tokens)
        return Chunks(tokens, self.tokenizer.start_id)

    def warn_of_unknown(self, tokens: Tokens) -> None:
        warn_of_spelling(self.tokenizer, tokens, "the starting model")


def choose_start(
    start: folder.Location | None,
    preset: str | None,
    texts: Sequence[str],
    seed: int,
    task: str | None = None,
    *,
    span_edges: Sequence[Collection[int]] | None = None,
) -> Start:
    """Without `start`, the shipped model that suits the texts, where the preset allows.

    A model of `task` keeps its head. `span_edges` has the offsets where each text's spans begin or end.
    """
    config = preset_named(preset or "small")
    some = slice(None, None, 1 + sum(map(len, texts)) // VOCABULARY_CHARACTERS)
    if start == SCRATCH or (start is None and preset not in (None, "small")):
        boundaries = span_edges or [()] * len(texts)
        learnt = train_bpe_between(
            texts[some], boundaries[some], config.vocabulary_size, fold_case=config.token_features
        )
        config = replace(config, vocabulary_size=learnt.vocabulary_size)
        return Start(config, learnt, initial_weights(config, np.random.default_rng(seed)), False)
    start = folder.SHIPPED / default_start(texts) if start is None else start
    stored = folder.load_network(start)
    name = Path(start).name if Path(start).parent == folder.SHIPPED else os.fspath(start)
    if preset and stored.config != replace(config, vocabulary_size=stored.config.vocabulary_size):
        raise UsageError(f"{name} does not have the shape of the preset {preset!r}. Name only one of them.")
    if stored.config.causal:
        stored = _bidirectional(stored)
    kept = stored.weights if stored.task == task else shapes(stored.config)
    weights = {key: stored.weights[key] for key in kept}
    if LINE_BREAK in stored.weights or any(mark in text for text in texts for mark in LINE_BREAKS):
        weights[LINE_BREAK] = stored.weights.get(LINE_BREAK, np.zeros(stored.config.width, np.float32))
    tokenizer = stored.tokenizer
    if span_edges and isinstance(tokenizer, UnigramTokenizer):  # Its pieces can hold a name and a particle.
        tokenizer = tokenizer.between(texts[some], span_edges[some])
    return Start(stored.config, tokenizer, weights, True, name)


def _bidirectional(stored: folder.Stored) -> folder.Stored:
    """A task has the whole text, so a language model may see as far ahead as it saw behind."""
    config = replace(stored.config, causal=False, window=2 * stored.config.window)
    new = {
        name: np.zeros(shape, np.float32) for name, shape in shapes(config).items() if name.endswith(".after")
    }
    return replace(stored, config=config, weights=stored.weights | new)
