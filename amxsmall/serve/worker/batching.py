"""Continuous batching: the prompts of many requests share a decoder, joining and leaving at any step."""

import codecs
from collections import deque
from collections.abc import Sequence
from typing import Self

from amxsmall.model.generation import PartialOutput, decode_steps
from amxsmall.model.sampling import Sampling
from amxsmall.serve.worker.catalogue import ServedGenerator
from amxsmall.serve.worker.job import TURN

SLOTS = 64
SLOTS_EACH = 8  # The most for one request, so that it leaves some for others.
TOKEN_COST = 4  # In characters.


class Choice:
    """One answer, as text. What might be the start of a stop string is held back."""

    def __init__(
        self, generator: ServedGenerator, output: PartialOutput, max_tokens: int, stops: Sequence[str]
    ) -> None:
        self.output, self.text = output, ""
        self.finish_reason: str | None = None
        self._model, self._max_tokens, self._stops = generator.model, max_tokens, stops
        self._decoder, self._held = codecs.getincrementaldecoder("utf-8")("replace"), ""

    def follow(self) -> None:
        """Take in the output's latest step."""
        output = self.output
        output.finished |= len(output.ids) >= self._max_tokens
        data = b"" if output.stopped else self._model.tokenizer.spelling(output.ids[-1:])
        held = self._held + self._decoder.decode(data, final=output.finished)
        if self._model.chat and not self.text:
            held = held.lstrip()  # The template puts a blank before an answer.
        if stops := [held.index(stop) for stop in self._stops if stop in held]:
            sure, output.finished = min(stops), True
        else:
            starts = (
                at for at in range(len(held)) if any(stop.startswith(held[at:]) for stop in self._stops)
            )
            sure = len(held) if output.finished else next(starts, len(held))
        self.text, self._held = self.text + held[:sure], held[sure:]
        if output.finished:
            self.finish_reason = "stop" if stops or output.stopped else "length"


class ChoiceQueue:
    """The choices of one request, on their way through a decoder."""

    def __init__(self, choices: Sequence[Choice]) -> None:
        self.waiting, self.running = deque(choices), list[Choice]()


class ContinuousBatch:
    def __init__(self, generator: ServedGenerator, sampling: Sampling) -> None:
        self._feed = _Feed()
        self._steps = decode_steps(generator.model, generator.packed, self._feed, sampling, SLOTS)

    def step(self, queues: Sequence[ChoiceQueue]) -> tuple[int, int]:
        """One more token for each choice that holds a slot. Returns the prompts begun, and the tokens."""
        feed = self._feed
        feed.queues, feed.prompts, feed.tokens = queues, 0, 0
        written = len(next(self._steps))
        for queue in queues:
            for choice in queue.running:
                choice.follow()
            queue.running = [choice for choice in queue.running if not choice.output.finished]
        return feed.prompts, feed.tokens + written


class _Feed:
    """The outputs that may begin at this step. Unlike a generator, it may have more after it has run out."""

    def __init__(self) -> None:
        self.queues: Sequence[ChoiceQueue] = ()
        self.prompts = self.tokens = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> PartialOutput:
        for queue in self.queues:
            if queue.waiting and len(queue.running) < SLOTS_EACH and self.tokens * TOKEN_COST < TURN:
                queue.running.append(choice := queue.waiting.popleft())
                self.prompts += 1
                self.tokens += len(choice.output.prompt)
                return choice.output
        raise StopIteration
