"""A teacher's prompt as chat messages, with few-shot examples, and finding the JSON in its reply."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from amxsmall.rows.fields import whole_characters
from amxsmall.teacher.client import REFUSED, ChatReply

STRING_SCHEMA = {"type": "string"}
CUT_SHORT = {
    "length": "the reply was cut off; raise --max-tokens, or the server's context",
    "content_filter": "the server's content filter stopped the reply",
}


class BadReply(Exception):
    """A reply that does not answer its question."""


@dataclass(frozen=True)
class ChatQuestion:
    name: Any  # What a resumed run knows it by. Any JSON.
    system: str
    data: Any
    schema: dict[str, Any]
    check: Callable[[Any], Any]  # From the reply's JSON to the answer. Raises BadReply.
    examples: Sequence[tuple[Any, Any]] = ()  # Pairs of data and the reply to it.

    def messages(self) -> list[dict[str, str]]:
        turns = [("system", self.system)]
        for data, reply in self.examples:
            turns += [("user", quoted(data)), ("assistant", quoted(reply))]
        return [{"role": role, "content": text} for role, text in [*turns, ("user", quoted(self.data))]]

    def answer(self, reply: ChatReply) -> Any:
        if reason := CUT_SHORT.get(str(reply.finish_reason)):
            raise BadReply(reason)
        if reply.finish_reason == REFUSED:
            raise BadReply(f"the teacher refused: {text_in(reply.content)[:200]!r}")
        # Some templates open a model's reasoning in the prompt, so only its end is sure to be here.
        content = re.sub(r"\A\s*(?![\s{]).*?</think>", "", reply.content, flags=re.DOTALL).strip()
        if not content:
            raise BadReply("the reply is empty")
        return self.check(_json_within(content))


def quoted(data: Any) -> str:
    """JSON, so that no text can end its own string. Without `<`, none can spell a token like <|im_end|>."""
    return json.dumps(data, ensure_ascii=False).replace("<", "\\u003c")


def object_of(**properties: Any) -> dict[str, Any]:
    """A JSON schema in the form that strict servers demand."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def array_of(items: dict[str, Any]) -> dict[str, Any]:
    """With no minItems or maxItems, for which some versions of vLLM refuse the request."""
    return {"type": "array", "items": items}


def list_in(reply: Any, name: str) -> list[Any]:
    items = reply.get(name) if isinstance(reply, dict) else reply
    if not isinstance(items, list):
        raise BadReply(f"the reply is not JSON with a list {name!r}")
    return items


def text_in(value: Any) -> str:
    """A string that the teacher wrote, or "" for anything else."""
    return whole_characters(value).strip() if isinstance(value, str) else ""


def _json_within(content: str) -> Any:
    """A server that ignores the schema may give fences or remarks around the JSON, or a bare word."""
    # A list inside a broken object is not the answer.
    may_be_list = "[" in content.partition("{")[0]
    for opening, closing in [("[", "]"), ("{", "}")] if may_be_list else [("{", "}")]:
        with suppress(ValueError, RecursionError):
            return json.loads(content[content.index(opening) : content.rindex(closing) + 1], strict=False)
    return content
