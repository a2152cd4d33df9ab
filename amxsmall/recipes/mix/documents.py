"""The training documents that a source becomes: pieces of text, cloze questions, chats or loops."""

import logging
from collections.abc import Iterator
from itertools import accumulate, chain, pairwise
from pathlib import Path
from random import Random

import numpy as np

from amxsmall.errors import DataError
from amxsmall.recipes.mix.cloze import clozes
from amxsmall.recipes.mix.conversations import Turn
from amxsmall.recipes.mix.token_files import ANSWER, AVOIDED, GIVEN, TEXT, Document
from amxsmall.recipes.mix.weighted_source import WeightedSource, is_held_out
from amxsmall.recipes.sentences import sentences
from amxsmall.text.bpe import BytePairTokenizer
from amxsmall.text.chat import Exchange, conversation_ids, with_passage

log = logging.getLogger(__name__)

LOOP_START, LOOP_PERIOD = 20, 8  # In tokens: the latest that a made-up loop begins, and its longest cycle.


def documents_of(
    source: WeightedSource, data: Path, tokenizer: BytePairTokenizer, length: int
) -> Iterator[tuple[bool, Document]]:
    """Each with whether it is held out. The first text always is, so that a small source has one."""
    log.info("Tokenising %s", source.name)
    if source.use == "loops":
        yield from _loops(source, data, tokenizer, length)
        return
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
    source: WeightedSource, data: Path, tokenizer: BytePairTokenizer, length: int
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


def _loops(
    source: WeightedSource, data: Path, tokenizer: BytePairTokenizer, length: int
) -> Iterator[tuple[bool, Document]]:
    """Answers that stick and repeat their last few tokens, with the repeats marked as what to avoid.

    Real answers never loop, so they cannot show a model what to do once it has begun to. The loss is that
    of Welleck and others, "Neural Text Generation with Unlikelihood Training" (2020).
    """
    for held_out, (turn, *_) in source.conversations(data):
        if not (answer := _taught(turn, source.answer_characters)):
            continue
        rng = Random(turn.prompt + answer)
        ids_T, is_answer_T = conversation_ids(tokenizer, [Exchange(turn.prompt, answer)])
        kept = rng.randint(1, min(int(is_answer_T.sum()) - 1, LOOP_START))
        start_T, period = ids_T[: is_answer_T.argmax() + kept], rng.randint(1, min(kept, LOOP_PERIOD))
        # One repeated token is ordinary language, so only the later ones are penalised.
        repeats_R = np.resize(start_T[-period:], max(2 * period, 4))
        if len(start_T) + len(repeats_R) <= length:
            role_T = np.repeat([GIVEN, AVOIDED], [len(start_T) + 1, len(repeats_R) - 1])
            yield held_out, Document(np.append(start_T, repeats_R), role_T)


def _taught(turn: Turn, characters: int | None) -> str | None:
    """The answer to learn, cut to the whole sentences that fit. Empty if not even one does."""
    answer = turn.answers[0] if turn.answers else None
    if answer is None or characters is None or len(answer) <= characters:
        return answer
    parts = sentences(answer)
    ends = accumulate(len(part) + 1 for part in parts)
    return " ".join(part for part, end in zip(parts, ends, strict=True) if end <= characters + 1)
