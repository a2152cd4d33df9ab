"""Constrained decoding to a JSON schema, for schemas with few enough values to list them all."""

import json
import math
from dataclasses import dataclass
from itertools import product
from typing import Any

from amxsmall.serve.messages import Refusal
from amxsmall.text.bpe import BytePairTokenizer
from amxsmall.text.chat import plain_ids

MAX_CHARACTERS = 1 << 17  # Of all the replies together.
_KEYWORDS = {
    "type",
    "enum",
    "const",
    "properties",
    "required",
    "additionalProperties",
    "title",
    "description",
}


@dataclass
class Constraint:
    """Called with the tokens so far, it gives those that may follow."""

    replies: list[list[int]]

    @classmethod
    def of(cls, schema: dict[str, Any], tokenizer: BytePairTokenizer) -> "Constraint":
        texts = [f" {text}" for text in fitting_values(schema)]  # The template has a blank before an answer.
        replies = [ids[1:].tolist() for ids in plain_ids(tokenizer, texts)]
        if list(map(tokenizer.decode, replies)) != texts:
            raise _refusal("this model's tokenizer cannot spell them")
        return cls([[*ids, tokenizer.end_id] for ids in replies])

    def __call__(self, ids: list[int]) -> list[int]:
        return [reply[len(ids)] for reply in self.replies if reply[: len(ids)] == ids]


def fitting_values(schema: Any) -> list[str]:
    """The JSON of every value that fits, with all of an object's properties present."""
    if not isinstance(schema, dict):
        raise _refusal("a part of it is not an object")
    if unknown := schema.keys() - _KEYWORDS:
        raise _refusal(f"it has {min(unknown)!r:.40}")
    match schema:
        case {"const": value}:
            return [_json(value)]
        case {"enum": [_, *_] as values}:
            return list(map(_json, values))
        case {"type": "boolean"}:
            return ["true", "false"]
        case {"type": "object", "properties": dict(properties)}:
            members = [
                [f"{_json(name)}: {text}" for text in fitting_values(part)]
                for name, part in properties.items()
            ]
            if math.prod(map(len, members)) * sum(max(map(len, one)) for one in members) > MAX_CHARACTERS:
                raise _refusal("too many replies fit it")
            return ["{" + ", ".join(chosen) + "}" for chosen in product(*members)]
    raise _refusal("a part of it allows any number of values")


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _refusal(reason: str) -> Refusal:
    message = (
        f"Unsupported value: 'response_format' takes objects of enums, constants and booleans, and {reason}."
    )
    return Refusal(400, message, "unsupported_value", "response_format")
