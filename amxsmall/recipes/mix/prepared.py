"""Sources that are ready to be read in any order: files once tokenised, and probe tasks."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np

from amxsmall.errors import DataError
from amxsmall.lab.probe_tasks import Probe, ProbeTasks
from amxsmall.recipes.mix.documents import documents_of
from amxsmall.recipes.mix.token_files import ANSWER, GIVEN, Document, TokenFile, write_token_file
from amxsmall.recipes.mix.weighted_source import HELD_OUT_ONE_IN, WeightedSource
from amxsmall.text.bpe import BytePairTokenizer
from amxsmall.training.checkpoint import digest

MOST_HELD_OUT = 0.25  # Of a source's tokens. Past it, pieces are held out in the place of whole texts.


class TokenisedSource:
    """A source's files as two token files, one to train on and one held out."""

    def __init__(
        self, source: WeightedSource, data: Path, tokenizer: BytePairTokenizer, length: int, cache: Path
    ) -> None:
        made_from: list[Any] = [source.fingerprint(data), source.text, source.use, tokenizer.merges, length]
        if source.is_chat:
            made_from += [source.unanswerable, source.answer_characters]
        self.fingerprint = digest(made_from)
        folder, V = cache / self.fingerprint, tokenizer.vocabulary_size
        training, held_out = _split(folder, documents_of(source, data, tokenizer, length), V)
        if not source.is_chat and held_out.tokens > MOST_HELD_OUT * (held_out.tokens + training.tokens):
            # A few long texts, such as books: to hold out one of them would waste much of the source.
            pieces = enumerate(chain(held_out, training))
            sides = ((number % HELD_OUT_ONE_IN == 0, piece) for number, piece in pieces)
            training, held_out = _split(folder / "by_piece", sides, V)
        if not len(training):
            advice = "Questions need English sentences." if source.use == "cloze" else "Add rows."
            raise DataError(
                f"{source.name}: nothing is left to train on, after what is held out or unusable. {advice}"
            )
        self.training, self.held_out = training, held_out

    def __getitem__(self, number: int) -> Document:
        return self.training[number]

    def order(self, rng: np.random.Generator) -> Iterator[tuple[int, int]]:
        while True:
            for number in rng.permutation(len(self.training)):
                yield int(number), int(self.training.lengths[number])

    def validation(self, tokens: int) -> list[Document]:
        """About so many tokens, spread evenly over what was held out."""
        stride = max(1, math.ceil(self.held_out.tokens / tokens))
        return [self.held_out[number] for number in range(0, len(self.held_out), stride)]


class ProbeSource:
    """A probe task as a source. Each document is made from its number, so none is stored or repeated."""

    def __init__(self, tasks: ProbeTasks, probe: Probe, seed: int) -> None:
        self._tasks, self._probe, self._seed, self.fingerprint = tasks, probe, seed, probe

    def __getitem__(self, number: int) -> Document:
        ids_T, is_answer_T = self._tasks.lesson(self._probe, np.random.default_rng([self._seed, number]))
        return Document(ids_T, np.where(is_answer_T, ANSWER, GIVEN))

    def order(self, rng: np.random.Generator) -> Iterator[tuple[int, int]]:
        for number in count(int(rng.integers(1, 2**40)) << 20):
            yield number, len(self[number].ids_T)

    def validation(self, tokens: int) -> list[Document]:
        return [self[number] for number in range(max(1, tokens // len(self[0].ids_T)))]


def _split(
    folder: Path, documents: Iterable[tuple[bool, Document]], vocabulary_size: int
) -> tuple[TokenFile, TokenFile]:
    """To train on, and held out. `documents` is read only if the files are not there yet."""
    held_out: list[Document] = []

    def training() -> Iterator[Document]:
        for is_held, document in documents:
            if is_held:
                held_out.append(document)
            else:
                yield document
        write_token_file(folder / "held_out", held_out, vocabulary_size)

    if not ((folder / "training").exists() and (folder / "held_out").exists()):
        write_token_file(folder / "training", training(), vocabulary_size)
    return TokenFile(folder / "training", vocabulary_size), TokenFile(folder / "held_out", vocabulary_size)
