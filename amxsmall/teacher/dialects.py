"""Where real servers depart from OpenAI's protocol: in their errors, their keys and what they take."""

import json
import logging
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlsplit

from amxsmall.rows.tags import UNSPACED_RANGES

log = logging.getLogger(__name__)

# No tokenizer spends less than a token on a word, or on three characters of a script without blanks.
_WORD = re.compile(f"[{UNSPACED_RANGES}]{{1,3}}|[^\\s{UNSPACED_RANGES}]+")
_FLAGGED = "flagged|^Request blocked: "  # OpenRouter's moderation, and its guardrails.
SMALLEST_CONTEXT = 256  # A lower count of a prompt's tokens is a placeholder, and no sign of a cut.
# Ollama cuts a prompt to its whole context or, in newer releases, to 2 tokens over half of it.
OLLAMA_CUTS = {cut for context in (2048 << n for n in range(8)) for cut in (context, context // 2 + 2)}


@dataclass(frozen=True)
class ErrorBody:
    """An error that a server sent."""

    message: str
    code: Any = None  # OpenAI gives a name, and others an HTTP status.
    parameter: str | None = None
    wait: float | None = None
    is_flagged: bool = False  # By moderation, which judges one text and not the key.

    @classmethod
    def parse(cls, text: str) -> Self:
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            body = json.loads(text)
            body = body[0] if isinstance(body, list) else body  # Gemini's is in a list.
            error = body.get("error", body)  # An older vLLM's is not wrapped.
            if isinstance(error, str):
                return cls(error)
            delay = re.search(r'"retryDelay": "(\d+(?:\.\d+)?)s"', json.dumps(error.get("details")))
            is_flagged = bool(re.search(_FLAGGED, f"{error['message']} {error.get('metadata')}"))
            wait = float(delay[1]) if delay else None
            return cls(str(error["message"]), error.get("code"), error.get("param"), wait, is_flagged)
        return cls(text.replace("\\/", "/"))

    @property
    def refused_field(self) -> str | None:
        """A field that no request to this model may have."""
        if named := re.match(r"Unsupported (?:parameter|value): '(\w+)'", self.message):
            return named[1]
        is_refused = self.code in ("unsupported_parameter", "unsupported_value")
        return self.parameter if is_refused or self.parameter == "response_format" else None


class RequestFixes:
    """Changes to our own defaults that a server has asked for. Shared by threads."""

    def __init__(self, users_fields: Mapping[str, Any]) -> None:
        self._users_fields = users_fields  # These go as they are.
        self._renamed: dict[str, str | None] = {}
        self._drops_enums = False
        self._lock, self._told = threading.Lock(), set[str]()

    def applied(self, body: Mapping[str, Any]) -> dict[str, Any]:
        fields = {new: value for name, value in body.items() if (new := self._renamed.get(name, name))}
        if self._drops_enums:
            fields["response_format"] = _without_enums(fields["response_format"])
        return fields

    def mend(self, body: Mapping[str, Any], error_body: ErrorBody) -> dict[str, Any] | None:
        """The request to send in place of one that was refused, if another could pass."""
        ours = body.keys() - self._users_fields.keys()
        refused, message = error_body.refused_field, error_body.message
        context = re.search(r"maximum context length is (\d+) tokens", message)
        if refused == "max_tokens" and refused in ours and "max_completion_tokens" in body:
            self._renamed[refused] = None
        elif refused == "max_tokens" and refused in ours:
            self._renamed[refused] = "max_completion_tokens"
        elif refused == "temperature" and refused in ours:
            self._renamed[refused] = None
            self._tell("This model takes no temperature, so --temperature is not sent.")
        elif context and "max_tokens" in ours and re.search("max_tokens|completion|output tokens", message):
            # vLLM keeps room for the longest reply. With no limit it allows what is left, which is less.
            self._tell(f"Where --max-tokens does not fit in {context[1]} tokens, a reply gets what is left.")
            if int(context[1]) <= body["max_tokens"]:
                self._renamed["max_tokens"] = None
            body = {name: value for name, value in body.items() if name != "max_tokens"}
            return self.applied(body)
        elif "response_format" in ours and _is_about_enums(body["response_format"], message):
            self._drops_enums = True
            self._tell("The server refuses a schema that lists these labels, so only the prompt does.")
        mended = self.applied(body)
        return mended if mended != body else None

    def _tell(self, message: str) -> None:
        with self._lock:
            if message not in self._told:
                self._told.add(message)
                log.warning("%s", message)


def key_headers(url: str, key: str) -> dict[str, str]:
    """Azure reads a bearer token as an Entra ID JWT, so a plain key must also go in its `api-key` header."""
    headers, parts = {"Authorization": f"Bearer {key}"}, urlsplit(url)
    is_azure = (
        (parts.hostname or "").endswith((".azure.com", ".azure.us", ".azure.cn"))
        or re.search("^/openai/|/openai/deployments/", parts.path)
        or "api-version=" in parts.query
    )
    return headers | {"api-key": key} if is_azure and not key.startswith("eyJ") else headers


def was_cut(messages: list[dict[str, str]], prompt_tokens: int, system_fingerprint: Any) -> bool:
    """Whether the model read only part of the prompt. Ollama drops the start, and says nothing."""
    if system_fingerprint == "fp_ollama" and prompt_tokens in OLLAMA_CUTS:
        return True
    words = sum(len(_WORD.findall(message["content"])) for message in messages)
    return SMALLEST_CONTEXT <= prompt_tokens < words


def _is_about_enums(schema: Any, message: str) -> bool:
    return bool(re.search(r"\b(schema|enum)\b", message, re.IGNORECASE)) and _without_enums(schema) != schema


def _without_enums(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    return {name: _without_enums(part) for name, part in schema.items() if name != "enum"}
