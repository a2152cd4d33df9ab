"""Which teacher to ask, how, and for what. Each field is the flag of the same name."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from amxsmall.errors import UsageError
from amxsmall.rows.options import ReadOptions

# Not OPENAI_API_KEY: a key that was set for one service must not go to whichever endpoint is named.
KEY_VARIABLE = "AMXSMALL_API_KEY"
LOCAL_ROWS = 20_000  # A teacher that runs here costs only time, so its sample is larger.


@dataclass(frozen=True)
class TeacherSettings:
    endpoint: str
    model: str
    temperature: float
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


@dataclass(frozen=True)
class Labelling:
    labels: str | None = None  # One of these two is given, as a,b,c or a file.
    spans: str | None = None
    multi_label: bool = False
    instructions: str = ""
    examples: str | None = None
    rows: int = 1000
    seed: int = 0
    uncertain: str | None = None
    pool: int = 100_000
    exclude: Sequence[str] = ()
    max_characters: int = 20_000
    text: str | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)

    def __post_init__(self) -> None:
        if self.multi_label and self.spans is not None:
            raise UsageError("--multi-label goes with --labels, not --spans.")


@dataclass(frozen=True)
class Synthesis:
    topics: str  # As a,b,c or a file, and so are the labels.
    labels: str | None = None  # With none, the rows are tasks.
    instructions: str = ""
    examples: str | None = None
    breadth: int = 4
    depth: int = 2
    per_topic: int = 5

    def __post_init__(self) -> None:
        if self.examples and self.labels is None:
            raise UsageError("--examples holds labelled texts, so it needs --labels.")
