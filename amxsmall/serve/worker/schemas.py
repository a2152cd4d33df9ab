"""What each request may hold. These classes check it, and describe it for OpenAPI."""

import re
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, create_model, model_validator

from amxsmall.tasks.shared.annotation import PRECISIONS, PredictionOptions

MAX_CHOICES = 64
FAIL_FAST = Field(fail_fast=True)  # Or a million bad items would make a million errors.
Strings = Annotated[list[str], FAIL_FAST]
Count = Annotated[int, Field(ge=1, lt=1 << 31)]
ChoiceQueue = Annotated[float, Field(ge=0, le=1)]
Stop = Annotated[str, Field(min_length=1, max_length=256)]

# We have none of these parameters of OpenAI's. Many clients always send them, with these values, which ask
# for nothing.
NEUTRAL = {
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "logit_bias": {},
    "logprobs": False,
    "echo": False,
    "best_of": 1,
    "suffix": "",
    "store": False,
    "tools": [],
    "tool_choice": "none",
    "tool_calls": [],
    "annotations": [],
    "modalities": ["text"],
}


def offered_options(options: type) -> dict[str, Any]:
    """The type that a request may give for each field of `options` that is safe to take from strangers.

    A regular expression could run for ever and a path could read a file. So free text gets in only as
    labels, and a new option only if it is a switch, a number or one word.
    """
    named = {"precision": Literal[PRECISIONS], "labels": Strings | dict[str, str]}
    plain = {bool: bool, float: float, int: Annotated[int, Field(ge=0, lt=1 << 31)]}
    word = Annotated[str, Field(pattern="^[a-z0-9_-]{1,32}$")]
    offered: dict[str, Any] = {}
    for name, hint in get_type_hints(options).items():
        kinds = get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]
        kind, *others = (kind for kind in kinds if kind is not NoneType)
        if name in named:
            offered[name] = named[name]
        elif others or re.search("pattern|regex|path|file|folder", name):
            continue
        elif kind in plain or kind is str or get_origin(kind) is Literal:
            offered[name] = word if kind is str else plain.get(kind, kind)
    return offered


OPTIONS = offered_options(PredictionOptions)


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_what_asks_nothing(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if not _asks_nothing(name, value)}


def _asks_nothing(name: str, value: Any) -> bool:
    neutral = NEUTRAL.get(name)
    return value is None or (value == neutral and isinstance(value, bool) == isinstance(neutral, bool))


class Request(Strict):
    bulk: ClassVar[tuple[str, ...]]  # The fields that hold the texts. The first is the list that is limited.
    model: str


class RowsRequest(Request):
    """Each setting but `strict` is the flag of `amxsmall run`."""

    bulk = ("rows",)
    rows: Annotated[list[dict[str, Any]], FAIL_FAST]
    text: str | Strings | None = None
    question: str | None = None
    question_field: str | None = None
    keep: Strings | None = None
    prefix: str = ""
    where: str | Strings | None = None
    redact: bool = False
    strict: bool = Field(True, description="If false, bad rows are listed in `rejects` and the rest go on.")


_OPTION_FIELDS: dict[str, Any] = {name: (kind | None, None) for name, kind in OPTIONS.items()}
PredictRequest: type[RowsRequest] = create_model(
    "PredictRequest", __base__=RowsRequest, __doc__=RowsRequest.__doc__, **_OPTION_FIELDS
)


class EmbeddingRequest(Request):
    bulk = ("input",)
    input: str | Annotated[Strings, Field(min_length=1)] = Field(description="Text, and not token ids.")
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Count | None = Field(None, description="Only the model's own width.")
    user: str | None = None


class StreamOptions(Strict):
    include_usage: bool = False


class GenerationRequest(Request):
    max_tokens: Count | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: ChoiceQueue | None = None
    top_k: Count | None = None
    min_p: ChoiceQueue | None = None
    no_repeat: Count | None = None
    seed: int | None = None
    n: Annotated[int, Field(ge=1, le=MAX_CHOICES)] = 1
    stop: Stop | Annotated[list[Stop], Field(max_length=4)] | None = None
    stream: bool = False
    stream_options: StreamOptions | None = None
    user: str | None = None


class CompletionRequest(GenerationRequest):
    bulk = ("prompt",)
    prompt: str | Annotated[Strings, Field(min_length=1)] = Field(description="Text, and not token ids.")


class TextPart(Strict):
    type: Literal["text"]
    text: str


class Message(Strict):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | Annotated[list[TextPart], FAIL_FAST] = ""
    refusal: str | None = None

    @property
    def text(self) -> str:
        return (
            self.content if isinstance(self.content, str) else "\n".join(part.text for part in self.content)
        )


class NamedSchema(Strict):
    name: str = ""
    description: str = ""
    strict: bool = True
    body: dict[str, Any] = Field(alias="schema")


class ResponseFormat(Strict):
    type: Literal["text", "json_schema"]
    json_schema: NamedSchema | None = None


class ChatRequest(GenerationRequest):
    bulk = ("messages", "context")
    messages: Annotated[list[Message], FAIL_FAST, Field(min_length=1)]
    context: str = Field("", description="A passage to answer from. With one, the model may abstain.")
    max_completion_tokens: Count | None = None
    response_format: ResponseFormat | None = None
