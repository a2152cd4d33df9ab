"""The server's settings. Each field is the argument of `amxsmall serve` of the same name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class ServeSettings:
    models: Sequence[str]  # Each is MODEL or NAME=MODEL.
    host: str = "127.0.0.1"
    port: int = 8000
    workers: int = 1
    max_body_bytes: int = 8 << 20
    max_rows: int = 10_000
    max_queue: int = 128  # For each worker.
    max_tokens: int = 4096
    timeout: float = 120.0
    prediction: Mapping[str, Any] = field(default_factory=dict)  # Options for requests that do not set them.

    @property
    def max_reply_bytes(self) -> int:
        return max(128 << 20, 16 * self.max_body_bytes)
