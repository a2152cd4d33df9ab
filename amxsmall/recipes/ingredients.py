"""The sources of a language model's recipe, and the training documents that each kind becomes."""

import logging
import math
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, chain, count, pairwise
from pathlib import Path
from random import Random
from typing import Any, Literal

import numpy as np

from amxsmall.errors import DataError
from amxsmall.lab.probe_tasks import PROBES, Probe, ProbeTasks
from amxsmall.recipes.cloze import clozes
from amxsmall.recipes.conversations import Turn, turns_of
from amxsmall.recipes.passages import sentences
from amxsmall.recipes.sources import Source
from amxsmall.recipes.token_files import ANSWER, GIVEN, TEXT, Document, TokenFile, write_token_file
from amxsmall.text.bpe import BytePairTokenizer
from amxsmall.text.chat import Exchange, conversation_ids, with_passage
from amxsmall.training.checkpoint import digest

log = logging.getLogger(__name__)

HELD_OUT_ONE_IN = 64
MOST_HELD_OUT = 0.25  # Of a source's tokens. Past it, pieces are held out in the place of whole texts.


@dataclass(frozen=True, kw_only=True)
class Ingredient(Source):
    """Either files or a probe task."""

    path: str = ""
    probe: Probe | None = None
    use: Literal["text", "cloze", "chat"] = "text"
    weight: float = 1.0  # Its share of the tokens, against the weights of the others.
    answer_weight: float = 1.0  # In the loss, an answer's token counts as so many tokens of text.
    # These two apply to chat rows.
    unanswerable: bool = True  # False leaves out the questions that have no answer.
    answer_characters: int | None = None  # Longer answers end after the last whole sentence that fits.

    def __post_init__(self) -> None:
        if bool(self.path) == bool(self.probe):
            raise ValueError("a source needs either path or probe")
        if not self.is_chat and (self.answer_characters or not self.unanswerable):
            raise ValueError('unanswerable and answer_characters apply only with use = "chat"')
        if self.probe and (self.text or self.use == "cloze"):
            raise ValueError("text and use describe a path, and a probe has none")
        if self.is_chat and self.text:
            raise ValueError('text applies only with use = "text" or "cloze"')

    @property
    def is_chat(self) -> bool:
        return bool(self.path) and self.use == "chat"

    @property
    def name(self) -> str:
        """Logs and histories go by it, so it tells apart the ways to read one path."""
        ways = {
            self.use: self.use == "cloze" or self.path in PROBES,
            f"field {self.text}": self.text,
            "answerable": not self.unanswerable,
            f"{self.answer_characters} characters": self.answer_characters,
        }
        shown = ", ".join(way for way, applies in ways.items() if applies)
        return self.probe or (f"{self.path} ({shown})" if shown else self.path)

    def texts(self, data: Path) -> Iterator[str]:
        """What a vocabulary is learnt from."""
        if not self.is_chat:
            return self.documents(data)
        turns = (turn for _, conversation in self.conversations(data) for turn in conversation)
        return (" ".join([with_passage(turn.prompt, turn.passage), *turn.answers[:1]]) for turn in turns)

    def conversations(self, data: Path) -> Iterator[tuple[bool, list[Turn]]]:
        """Each with whether it is held out, which goes by its passage, since many questions share one."""
        for turns in map(turns_of, self.rows(data)):
            if self.unanswerable or turns[0].answers:
                yield is_held_out(turns[0].passage or turns[0].prompt), turns

    def held_out_turns(self, data: Path) -> Iterator[Turn]:
        return (turns[0] for held_out, turns in self.conversations(data) if held_out)


def is_held_out(text: str) -> bool:
    """By its content, so that a text which occurs twice, or in two sources, is on one side."""
    return zlib.crc32(text.encode()) % HELD_OUT_ONE_IN == 0


class Tokenised:
    """A source's files as two token files, one to train on and one held out."""

    def __init__(
        self, source: Ingredient, data: Path, tokenizer: BytePairTokenizer, length: int, cache: Path
    ) -> None:
        made_from: list[Any] = [source.fingerprint(data), source.text, source.use, tokenizer.merges, length]
        if source.is_chat:
            made_from += [source.unanswerable, source.answer_characters]
        self.fingerprint = digest(made_from)
        folder, V = cache / self.fingerprint, tokenizer.vocabulary_size
        training, held_out = _two_sides(folder, _documents(source, data, tokenizer, length), V)
        if not source.is_chat and held_out.tokens > MOST_HELD_OUT * (held_out.tokens + training.tokens):
            # A few long texts, such as books: to hold out one of them would waste much of the source.
            pieces = enumerate(chain(held_out, training))
            sides = ((number % HELD_OUT_ONE_IN == 0, piece) for number, piece in pieces)
            training, held_out = _two_sides(folder / "by_piece", sides, V)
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


class Lessons:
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


def _two_sides(
    folder: Path, documents: Iterable[tuple[bool, Document]], vocabulary_size: int
) -> tuple[TokenFile, TokenFile]:
    """To train on, and held out. `documents` is read only if the files are not there yet."""
    held_out: list[Document] = []

    def training() -> Iterator[Document]:
        for is_kept_back, document in documents:
            if is_kept_back:
                held_out.append(document)
            else:
                yield document
        write_token_file(folder / "held_out", held_out, vocabulary_size)

    if not ((folder / "training").exists() and (folder / "held_out").exists()):
        write_token_file(folder / "training", training(), vocabulary_size)
    return TokenFile(folder / "training", vocabulary_size), TokenFile(folder / "held_out", vocabulary_size)


def _documents(
    source: Ingredient, data: Path, tokenizer: BytePairTokenizer, length: int
) -> Iterator[tuple[bool, Document]]:
    """Each with whether it is held out. The first text always is, so that a small source has one."""
    log.info("Tokenising %s", source.name)
    if source.is_chat:
        yield from _chats(source, data, tokenizer, length)
        return
    is_break_V = np.array([b"\n" in tokenizer.spelling([n]) for n in range(tokenizer.vocabulary_size)])
    texts = filter(str.strip, source.documents(data))
    if (first := next(texts, None)) is None:
        raise DataError(
            f"{source.name}: every row's text is empty. The source's key `text` names another field."
        )
    for number, text in enumerate(chain([first], texts)):
        if source.use == "cloze":
            made = _clozes(text, tokenizer, is_break_V)
        else:
            made = _pieces(text, tokenizer, length)
        held_out = number == 0 or is_held_out(text)
        yield from ((held_out, document) for document in made)


def _pieces(text: str, tokenizer: BytePairTokenizer, length: int) -> Iterator[Document]:
    """A long text is cut into pieces, each read as a document of its own. Only the last has an end."""
    ids_T = np.append(tokenizer.encode([text]).ids, tokenizer.end_id)
    for first, end in pairwise([*range(0, len(ids_T), length - 1), len(ids_T)]):
        yield Document(
            np.append(tokenizer.start_id, ids_T[first:end]), np.repeat([GIVEN, TEXT], [1, end - first])
        )


def _clozes(text: str, tokenizer: BytePairTokenizer, is_break_V: np.ndarray) -> Iterator[Document]:
    """The passage is learnt as any text is. The question is not, since its grammar is broken."""
    for cloze in clozes(text, Random(text)):
        exchange = Exchange(with_passage(cloze.question, cloze.passage), cloze.answer)
        ids_T, is_answer_T = conversation_ids(tokenizer, [exchange])
        breaks = np.flatnonzero(is_break_V[ids_T])  # The passage lies between the first and the last.
        role_T = np.where(is_answer_T, ANSWER, GIVEN)
        role_T[breaks[0] : breaks[-1]] = TEXT
        yield Document(ids_T, role_T)


def _chats(
    source: Ingredient, data: Path, tokenizer: BytePairTokenizer, length: int
) -> Iterator[tuple[bool, Document]]:
    """Cutting a conversation would teach a wrong answer or a wrong stop, so a long one is left out."""
    left_out = total = 0
    for held_out, turns in source.conversations(data):
        exchanges = [
            Exchange(with_passage(turn.prompt, turn.passage), _taught(turn, source.answer_characters))
            for turn in turns
        ]
        (ids_T, is_answer_T), total = conversation_ids(tokenizer, exchanges), total + 1
        if len(ids_T) > length or any(exchange.answer == "" for exchange in exchanges):
            left_out += 1
        else:
            yield held_out, Document(ids_T, np.where(is_answer_T, ANSWER, GIVEN))
    if left_out:
        limit = " or, in their first sentence, answer_characters" if source.answer_characters else ""
        log.warning(
            "%s: left out %d of %d rows, which exceed document_tokens%s.", source.name, left_out, total, limit
        )


def _taught(turn: Turn, characters: int | None) -> str | None:
    """Empty if not even one sentence fits."""
    answer = turn.answers[0] if turn.answers else None
    if answer is None or characters is None or len(answer) <= characters:
        return answer
    parts = sentences(answer)
    ends = accumulate(len(part) + 1 for part in parts)
    return " ".join(part for part, end in zip(parts, ends, strict=True) if end <= characters + 1)
