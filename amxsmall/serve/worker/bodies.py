"""From the bytes of a request to its checked fields, or to a refusal that names the one at fault."""

import json
import re
from collections.abc import Iterator
from typing import Any, NoReturn, TypeVar

from pydantic import ValidationError

from amxsmall.rows.fields import whole_characters
from amxsmall.serve.messages import Refusal
from amxsmall.serve.worker.schemas import Request

R = TypeVar("R", bound=Request)

MAX_SETTINGS_CHARACTERS = 1 << 16
_BETWEEN = re.compile(r"[\s,:]*")
_HALF_CHARACTER = re.compile(r"\\u[dD][89a-fA-F]")
_encode = json.JSONEncoder(ensure_ascii=False).encode


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"it has no {name}, so send null")


_DECODER = json.JSONDecoder(parse_constant=_refuse_constant)


def parse(kind: type[R], body: bytes, max_rows: int) -> R:
    text, fields = load_json(kind, body, max_rows)
    if _HALF_CHARACTER.search(text):
        fields = json.loads(whole_characters(json.dumps(fields, ensure_ascii=False)))
    settings_of(kind, fields)
    return validate(kind, fields)


def load_json(kind: type[Request], body: bytes, max_rows: int) -> tuple[str, dict[str, Any]]:
    """The body as text, and as JSON."""
    try:
        text = body.decode().removeprefix("\ufeff")
        fields = _DECODER.decode(text)
    except ValueError as error:
        raise Refusal(400, f"The body is not valid JSON in UTF-8: {error}.", "invalid_json") from None
    if not isinstance(fields, dict):
        raise Refusal(400, "The body must be a JSON object.", "invalid_json")
    if isinstance(rows := fields.get(name := kind.bulk[0]), list) and len(rows) > max_rows:
        message = f"'{name}' has {len(rows):,} items, and the limit is {max_rows:,}. Send fewer at a time."
        raise Refusal(413, message, "too_many_rows", name)
    return text, fields


def settings_of(kind: type[Request], fields: dict[str, Any]) -> str:
    """The JSON of all but the texts. Settings apply to every row, so they have a limit of their own."""
    text = _encode({name: value for name, value in fields.items() if name not in kind.bulk})
    if len(text) > MAX_SETTINGS_CHARACTERS:
        message = f"All but '{kind.bulk[0]}' must fit in {MAX_SETTINGS_CHARACTERS:,} characters."
        raise Refusal(413, message, "settings_too_large")
    return whole_characters(text)


def validate(kind: type[R], fields: dict[str, Any]) -> R:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise _refusal(kind, error.errors(include_input=False, include_url=False)) from None


def raw_items(text: str, name: str) -> list[str]:
    """The items of the list `name` in a valid JSON object, each as it was spelt, but on one line."""
    parts = _parts(text.strip().replace("\n", " ").replace("\r", " "))
    members = {_DECODER.raw_decode(key)[0]: value for key, value in zip(parts, parts, strict=True)}
    return list(_parts(members[name]))


def in_request_terms(message: str) -> str:
    """The stages name flags, such as --top-k, where a request has fields, such as top_k."""
    message = re.sub(r"^row(:1)?: ", "rows: ", message)
    return re.sub(r"(?<![\w-])--([a-z][a-z-]*)", lambda flag: repr(flag[1].replace("-", "_")), message)


def _parts(container: str) -> Iterator[str]:
    end = 1
    while (gap := _BETWEEN.match(container, end)) and container[start := gap.end()] not in "]}":
        _, end = _DECODER.raw_decode(container, start)
        yield container[start:end]


def _refusal(kind: type[Request], errors: list[Any]) -> Refusal:
    """In OpenAI's words where it has them, since clients look for those."""
    name, *inside = errors[0]["loc"]
    if errors[0]["type"] == "missing" and not inside:
        return Refusal(400, f"Missing required parameter: '{name}'.", "missing_required_parameter", name)
    if name not in kind.model_fields:
        message = f"Unsupported parameter: '{name:.80}'. This endpoint takes {', '.join(kind.model_fields)}."
        return Refusal(400, message, "unsupported_parameter", name[:80])
    # A union has an error for each of its types. Those that got furthest are the ones that were meant.
    errors = [error for error in errors if error["loc"][0] == name]
    depth = max(len(error["loc"]) for error in errors[:9])
    deepest = [error for error in errors if len(error["loc"]) == depth][:3]
    steps = [step for step in deepest[0]["loc"][1:] if step != "str" and not re.search(r"\[|-str", str(step))]
    place = name + "".join(f"[{step}]" if isinstance(step, int) else f".{step:.40}" for step in steps)
    reasons = "; or ".join(dict.fromkeys(error["msg"] for error in deepest))
    advice = kind.model_fields[name].description or ""
    return Refusal(400, f"Invalid '{place}': {reasons}. {advice}".strip(), "invalid_value", name)
