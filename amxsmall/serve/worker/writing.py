"""Continuous batching: the prompts of many requests share a decoder, joining and leaving at any step."""

import codecs
from collections import deque
from collections.abc import Sequence
from typing import Self

from amxsmall.model.generation import Draft, write
from amxsmall.model.sampling import Sampling
from amxsmall.serve.worker.catalogue import Decodable
from amxsmall.serve.worker.job import TURN

SLOTS = 64
SLOTS_EACH = 8  # The most for one request, so that it leaves some for others.
TOKEN_COST = 4  # In characters.


class Choice:
    """One answer, as text. What might be the start of a stop string is held back."""

    def __init__(self, generator: Decodable, draft: Draft, max_tokens: int, stops: Sequence[str]) -> None:
        self.draft, self.text = draft, ""
        self.finish_reason: str | None = None
        self._model, self._max_tokens, self._stops = generator.model, max_tokens, stops
        self._decoder, self._held = codecs.getincrementaldecoder("utf-8")("replace"), ""

    def follow(self) -> None:
        """Take in the draft's latest step."""
        draft = self.draft
        draft.finished |= len(draft.ids) >= self._max_tokens
        data = b"" if draft.stopped else self._model.tokenizer.spelling(draft.ids[-1:])
        held = self._held + self._decoder.decode(data, final=draft.finished)
        if self._model.chat and not self.text:
            held = held.lstrip()  # The template puts a blank before an answer.
        if stops := [held.index(stop) for stop in self._stops if stop in held]:
            sure, draft.finished = min(stops), True
        else:
            starts = (
                at for at in range(len(held)) if any(stop.startswith(held[at:]) for stop in self._stops)
            )
            sure = len(held) if draft.finished else next(starts, len(held))
        self.text, self._held = self.text + held[:sure], held[sure:]
        if draft.finished:
            self.finish_reason = "stop" if stops or draft.stopped else "length"


class Share:
    """The choices of one request, on their way through a decoder."""

    def __init__(self, choices: Sequence[Choice]) -> None:
        self.waiting, self.running = deque(choices), list[Choice]()


class Decoding:
    def __init__(self, generator: Decodable, sampling: Sampling) -> None:
        self._feed = _Feed()
        self._steps = write(generator.model, generator.packed, self._feed, sampling, SLOTS)

    def step(self, shares: Sequence[Share]) -> tuple[int, int]:
        """One more token for each choice that holds a slot. Returns the prompts begun, and the tokens."""
        feed = self._feed
        feed.shares, feed.prompts, feed.tokens = shares, 0, 0
        written = len(next(self._steps))
        for share in shares:
            for choice in share.running:
                choice.follow()
            share.running = [choice for choice in share.running if not choice.draft.finished]
        return feed.prompts, feed.tokens + written


class _Feed:
    """The drafts that may begin at this step. Unlike a generator, it may have more after it has run out."""

    def __init__(self) -> None:
        self.shares: Sequence[Share] = ()
        self.prompts = self.tokens = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Draft:
        for share in self.shares:
            if share.waiting and len(share.running) < SLOTS_EACH and self.tokens * TOKEN_COST < TURN:
                share.running.append(choice := share.waiting.popleft())
                self.prompts += 1
                self.tokens += len(choice.draft.prompt)
                return choice.draft
        raise StopIteration
