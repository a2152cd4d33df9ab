"""OpenAI's /v1/completions and /v1/chat/completions, whole or streamed."""

import json
import secrets
import time
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from amxsmall.model.generation import PartialOutput
from amxsmall.model.sampling import Sampling
from amxsmall.serve.messages import CHAT, COMPLETIONS, Refusal, Work, event
from amxsmall.serve.worker.batching import TOKEN_COST, Choice, ChoiceQueue, ContinuousBatch
from amxsmall.serve.worker.bodies import parse
from amxsmall.serve.worker.catalogue import Catalogue
from amxsmall.serve.worker.constraints import Constraint
from amxsmall.serve.worker.job import TURN, ScheduledJob
from amxsmall.serve.worker.schemas import (
    MAX_CHOICES,
    ChatRequest,
    CompletionRequest,
    GenerationRequest,
    Message,
)
from amxsmall.text import chat
from amxsmall.text.bpe import BytePairTokenizer

STEPS_A_TURN = 8
ABSTENTION = "The context holds no answer."


class GenerationJob(ScheduledJob):
    id_prefix: ClassVar[str]
    objects: ClassVar[tuple[str, str]]  # OpenAI's names for a whole reply, and for a piece of a stream.

    def __init__(
        self, catalogue: Catalogue, request: GenerationRequest, prompts: list[PartialOutput]
    ) -> None:
        super().__init__()
        limit = catalogue.settings.max_tokens
        max_tokens = request.max_tokens or (limit if prompts[0].allowed else min(Sampling.max_tokens, limit))
        if max_tokens > limit:
            message = f"Invalid 'max_tokens': this server writes at most {limit:,} tokens."
            raise Refusal(400, message, "invalid_value", "max_tokens")
        if request.stream_options and not request.stream:
            raise Refusal(400, "'stream_options' needs 'stream'.", "invalid_value", "stream_options")
        self._generator, self._name = catalogue.generators[request.model], request.model
        self._sampling = Sampling(
            limit,
            **request.model_dump(include={"temperature", "top_k", "top_p", "min_p", "no_repeat"}),
            min_token_count=0 if prompts[0].allowed else None,  # A schema may demand rare tokens.
        )
        seed = secrets.randbits(63) if request.seed is None else request.seed % (1 << 64)
        stops = [request.stop] if isinstance(request.stop, str) else request.stop or []
        self._choices = [
            Choice(self._generator, replace(prompt, ids=[], seed=seed + number), max_tokens, stops)
            for prompt in prompts
            for number in range(request.n)
        ]
        self._queue = ChoiceQueue(self._choices)
        self._batch: ContinuousBatch | None = None
        self._prompt_tokens = sum(len(prompt.prompt) for prompt in prompts)

        # A long prompt would hold up those that shared its decoder, so it gets one of its own.
        is_long = (prefill_cost := TOKEN_COST * max(len(prompt.prompt) for prompt in prompts)) > TURN
        self.key = (self._name, self._sampling, self if is_long else None)
        self.step_cost = prefill_cost if is_long else 0
        self.cost = TOKEN_COST * (request.n * self._prompt_tokens + len(self._choices) * max_tokens)

        self.is_stream = request.stream
        self._streams_usage = bool(request.stream_options and request.stream_options.include_usage)
        self._sent: dict[int, int] = {}  # How much of each choice's text has been streamed.
        self._unfinished = dict(enumerate(self._choices))
        self._head = {
            "id": self.id_prefix + secrets.token_hex(12),
            "object": self.objects[request.stream],
            "created": int(time.time()),
            "model": self._name,
        }

    @classmethod
    def advance(cls, jobs: Sequence[Self]) -> list[Work]:
        first, work = jobs[0], list[Work]()
        batch = next((job._batch for job in jobs if job._batch), None)
        batch = batch or ContinuousBatch(first._generator, first._sampling)
        for job in jobs:
            job._batch = batch
        # A turn ends early after a prefill: that is costly, and first tokens should not wait.
        while len(work) < STEPS_A_TURN and not any(one.rows for one in work):
            if not (queues := [job._queue for job in jobs if job._queue.waiting or job._queue.running]):
                break
            work.append(Work(first._name, *batch.step(queues)))
        for job in jobs:
            job._report()
        return work

    def end(self, refusal: Refusal | None = None) -> None:
        super().end(refusal)
        for choice in self._choices:
            choice.output.finished = True

    @abstractmethod
    def _content(self, choice: Choice, text: str, is_first: bool) -> dict[str, Any]: ...

    def _report(self) -> None:
        for index, choice in list(self._unfinished.items()):
            if self.is_stream:
                self._stream(index, choice)
            if choice.finish_reason:
                del self._unfinished[index]
        if self._unfinished:
            return
        written = sum(len(choice.output.ids) for choice in self._choices)
        usage = {
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": written,
            "total_tokens": self._prompt_tokens + written,
        }
        if not self.is_stream:
            choices = [self._item(index, choice, choice.text) for index, choice in enumerate(self._choices)]
            self.outbox.append(json.dumps(self._head | {"choices": choices, "usage": usage}).encode())
        else:
            if self._streams_usage:
                self._send_event([], usage)
            self.outbox.append(event(b"[DONE]"))
        self.end()

    def _stream(self, index: int, choice: Choice) -> None:
        if (text := choice.text[self._sent.get(index, 0) :]) or choice.finish_reason:
            self._send_event([self._item(index, choice, text)], None)
            self._sent[index] = len(choice.text)

    def _item(self, index: int, choice: Choice, text: str) -> dict[str, Any]:
        content = self._content(choice, text, index not in self._sent)
        return {"index": index, **content, "logprobs": None, "finish_reason": choice.finish_reason}

    def _send_event(self, choices: list[dict[str, Any]], usage: dict[str, int] | None) -> None:
        piece = self._head | {"choices": choices} | ({"usage": usage} if self._streams_usage else {})
        self.outbox.append(event(json.dumps(piece).encode()))


class CompletionJob(GenerationJob):
    """As in `generate`, a model that was taught to chat answers the prompt, and any other continues it."""

    id_prefix, objects = "cmpl-", ("text_completion", "text_completion")

    def __init__(self, catalogue: Catalogue, body: bytes) -> None:
        request = parse(CompletionRequest, body, catalogue.settings.max_rows)
        catalogue.check(request.model, COMPLETIONS)
        model = catalogue.generators[request.model].model
        texts = [request.prompt] if isinstance(request.prompt, str) else request.prompt
        if len(texts) * request.n > MAX_CHOICES:
            raise Refusal(
                413, f"The prompts times 'n' may be at most {MAX_CHOICES}.", "too_many_rows", "prompt"
            )
        if model.chat and not all(map(str.strip, texts)):
            raise Refusal(400, "This model answers, so a prompt cannot be empty.", "invalid_value", "prompt")
        encode = chat.prompt_ids if model.chat else chat.plain_ids
        super().__init__(
            catalogue, request, [PartialOutput(0, ids) for ids in encode(model.tokenizer, texts)]
        )

    def _content(self, choice: Choice, text: str, is_first: bool) -> dict[str, Any]:
        return {"text": text}


class ChatJob(GenerationJob):
    id_prefix, objects = "chatcmpl-", ("chat.completion", "chat.completion.chunk")

    def __init__(self, catalogue: Catalogue, body: bytes) -> None:
        request = parse(ChatRequest, body, catalogue.settings.max_rows)
        catalogue.check(request.model, CHAT)
        model = catalogue.generators[request.model].model
        if len({request.max_tokens, request.max_completion_tokens} - {None}) > 1:
            message = "'max_tokens' and 'max_completion_tokens' differ. Send one."
            raise Refusal(400, message, "invalid_value", "max_tokens")
        request.max_tokens = request.max_tokens or request.max_completion_tokens
        output = PartialOutput(0, _conversation_ids(model.tokenizer, request.messages, request.context))
        output.margin = model.abstention_margin if request.context.strip() else None
        if (wanted := request.response_format) and wanted.type == "json_schema":
            if not wanted.json_schema or request.no_repeat:
                message = "A 'response_format' of this type needs 'json_schema', and rules out 'no_repeat'."
                raise Refusal(400, message, "invalid_value", "response_format")
            output.allowed = Constraint.of(wanted.json_schema.body, model.tokenizer)
        super().__init__(catalogue, request, [output])

    def _content(self, choice: Choice, text: str, is_first: bool) -> dict[str, Any]:
        message: dict[str, Any] = {"role": "assistant", "refusal": None} if is_first else {}
        message |= {"content": None, "refusal": ABSTENTION} if choice.output.abstained else {"content": text}
        return {"delta" if self.is_stream else "message": message}


def _conversation_ids(tokenizer: BytePairTokenizer, messages: list[Message], context: str) -> np.ndarray:
    """The template has no system role, so such a message is joined to the user's next."""
    exchanges, said = [], list[str]()
    for message in messages:
        if message.role == "assistant":
            exchanges.append(chat.Exchange("\n\n".join(said), None if message.refusal else message.text))
            said = []
        elif message.text.strip():
            said.append(message.text)
    if not said:
        raise Refusal(400, "The last message must be the user's, and not empty.", "invalid_value", "messages")
    (last,) = chat.prompt_ids(tokenizer, [chat.with_passage("\n\n".join(said), context)])
    return np.append(chat.conversation_ids(tokenizer, exchanges)[0], last[1:]) if exchanges else last
