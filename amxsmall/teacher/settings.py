"""Which teacher to ask, and how."""

from dataclasses import dataclass, field
from typing import Any

# Not OPENAI_API_KEY: a key that was set for one service must not go to whichever endpoint is named.
KEY_VARIABLE = "AMXSMALL_API_KEY"


@dataclass(frozen=True)
class TeacherSettings:
    """Each is the flag of the same name."""

    endpoint: str
    model: str
    temperature: float = 0.0
    max_tokens: int = 2048
    extra_body: dict[str, Any] = field(default_factory=dict)
    concurrency: int = 4
    timeout: float = 120.0
    retries: int = 5
    max_requests: int = 10_000
    restart: bool = False

    def request_fields(self, schema: dict[str, Any]) -> dict[str, Any]:
        """All of a request but its messages. `schema` is that of the reply."""
        reply_format = {"name": "reply", "strict": True, "schema": schema}
        fields = {
            "model": self.model,
            "temperature": self.temperature,
            "max_tokens": self.max_tokens,
            "response_format": {"type": "json_schema", "json_schema": reply_format},
        }
        return {name: value for name, value in (fields | self.extra_body).items() if value is not None}
