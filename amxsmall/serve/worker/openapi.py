"""The server's description in OpenAPI 3.1, with this server's own models and limits."""

from typing import Any

from pydantic.json_schema import models_json_schema

from amxsmall import __version__
from amxsmall.serve.messages import CHAT, COMPLETIONS, EMBEDDINGS, PREDICT
from amxsmall.serve.worker.catalogue import Catalogue
from amxsmall.serve.worker.schemas import (
    ChatRequest,
    CompletionRequest,
    EmbeddingRequest,
    PredictRequest,
    Request,
)

Schema = dict[str, Any]

STRING, INTEGER, MAYBE_STRING = {"type": "string"}, {"type": "integer"}, {"type": ["string", "null"]}
COMPONENTS = "#/components/schemas/"
ERRORS = {
    "400": "A field or a row is wrong, or asks for what the model cannot do.",
    "401": "The server has a key, and the request lacks it.",
    "404": "No such model.",
    "408": "The body came too slowly.",
    "413": "Over a limit on bytes or rows.",
    "429": "The queue is full.",
    "503": "No worker is ready.",
}


def _object(*, optional: Schema | None = None, **required: Schema) -> Schema:
    return {"type": "object", "properties": required | (optional or {}), "required": list(required)}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _completion(**content: Schema) -> Schema:
    choice = _object(index=INTEGER, finish_reason={"enum": ["stop", "length"]}, **content)
    usage = _object(prompt_tokens=INTEGER, completion_tokens=INTEGER, total_tokens=INTEGER)
    return _object(
        id=STRING, object=STRING, created=INTEGER, model=STRING, choices=_list(choice), usage=usage
    )


ERROR = _object(error=_object(message=STRING, type=STRING, param=MAYBE_STRING, code=MAYBE_STRING))
MODEL = _object(
    id=STRING, object=STRING, created=INTEGER, owned_by=STRING, endpoints=_list(STRING), options=_list(STRING)
)
LEFT_OUT = {"dropped": _list(INTEGER), "rejects": _list(_object(index=INTEGER, reason=STRING))}
VECTOR = _object(object=STRING, index=INTEGER, embedding={"anyOf": [_list({"type": "number"}), STRING]})
POSTS: dict[str, tuple[str, type[Request], Schema]] = {
    PREDICT: (
        "Add a model's fields to rows, as `amxsmall run` does",
        PredictRequest,
        _object(rows=_list({"type": "object"}), optional=LEFT_OUT),
    ),
    EMBEDDINGS: (
        "Embed texts",
        EmbeddingRequest,
        _object(
            object=STRING,
            model=STRING,
            data=_list(VECTOR),
            usage=_object(prompt_tokens=INTEGER, total_tokens=INTEGER),
        ),
    ),
    CHAT: (
        "Answer a conversation",
        ChatRequest,
        _completion(message=_object(role=STRING, content=MAYBE_STRING, refusal=MAYBE_STRING)),
    ),
    COMPLETIONS: ("Answer or continue prompts", CompletionRequest, _completion(text=STRING)),
}


def describe(catalogue: Catalogue) -> Schema:
    requests = [kind for _, kind, _ in POSTS.values()]
    _, found = models_json_schema(
        [(kind, "validation") for kind in requests], ref_template=COMPONENTS + "{model}"
    )
    schemas = found["$defs"] | {"Error": ERROR}
    paths: Schema = {}
    for path, (summary, kind, reply) in POSTS.items():
        fields = schemas[kind.__name__]["properties"]
        fields["model"]["examples"] = [
            name for name in catalogue.endpoints if path in catalogue.endpoints[name]
        ]
        fields[kind.bulk[0]]["maxItems"] = catalogue.settings.max_rows
        content: Schema = _json(reply) | ({"text/event-stream": {}} if "stream" in fields else {})
        body = {"required": True, "content": _json({"$ref": COMPONENTS + kind.__name__})}
        paths[path] = {"post": _operation(summary, content, *ERRORS) | {"requestBody": body}}

    name = {"name": "model", "in": "path", "required": True, "schema": STRING}
    health = _operation("Whether a worker is warm", _json(_object(status=STRING)), "503")
    gets = {
        "/v1/models": _operation("List the models", _json(_object(object=STRING, data=_list(MODEL))), "401"),
        "/v1/models/{model}": _operation("Describe one", _json(MODEL), "401", "404") | {"parameters": [name]},
        "/health": health | {"security": []},
        "/metrics": _operation("Figures for Prometheus", {"text/plain": {}}, "401"),
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "amxsmall", "version": __version__},
        "paths": paths | {path: {"get": operation} for path, operation in gets.items()},
        "components": {"schemas": schemas, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
        "security": [{"key": []}, {}],
    }


def _operation(summary: str, content: Schema, *errors: str) -> Schema:
    refusals = {
        status: {"description": ERRORS[status], "content": _json({"$ref": f"{COMPONENTS}Error"})}
        for status in errors
    }
    return {
        "summary": summary,
        "responses": {"200": {"description": "Done.", "content": content}, **refusals},
    }


def _json(schema: Schema) -> Schema:
    return {"application/json": {"schema": schema}}
