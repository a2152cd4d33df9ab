"""What the front and a worker say to each other, over a socket pair that nothing else can reach."""

import json
import pickle
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

PREDICT, EMBEDDINGS, CHAT, COMPLETIONS = ENDPOINTS = (
    "/predict",
    "/v1/embeddings",
    "/v1/chat/completions",
    "/v1/completions",
)
LENGTH = struct.Struct("!Q")  # Before each message.


class Ready(NamedTuple):
    """A worker's first message, once its kernels are warm."""

    models: dict[str, dict[str, Any]]  # As /v1/models lists them.
    openapi: dict[str, Any]


class Call(NamedTuple):
    id: int
    endpoint: str
    body: bytes


class Cancel(NamedTuple):
    id: int


class Reply(NamedTuple):
    id: int
    status: int
    body: bytes
    is_stream: bool = False  # Then the body is server-sent events, and more replies may follow.
    is_last: bool = True


class Work(NamedTuple):
    """One batch through one model."""

    model: str
    rows: int
    tokens: int


class TurnReport(NamedTuple):
    replies: list[Reply]
    work: list[Work]


@dataclass
class Refusal(Exception):
    """A request that gets an error in the place of its answer."""

    status: int
    message: str
    code: str | None = None
    param: str | None = None

    @property
    def body(self) -> bytes:
        """In OpenAI's shape."""
        kind = "rate_limit_error" if self.status == 429 else "invalid_request_error"
        kind = "server_error" if self.status >= 500 else kind
        error = {"message": self.message, "type": kind, "param": self.param, "code": self.code}
        return json.dumps({"error": error}).encode()


def unknown_model(name: str, names: Iterable[str]) -> Refusal:
    message = f"There is no model {name!r:.80}. This server has {', '.join(names)}."
    return Refusal(404, message, "model_not_found", "model")


def framed(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return LENGTH.pack(len(data)) + data


def event(data: bytes) -> bytes:
    return b"data: " + data + b"\n\n"
