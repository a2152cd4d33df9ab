"""The routes, and the check of the API key."""

import hashlib
import hmac
import json
import time
from dataclasses import dataclass
from typing import Any

from prometheus_client import generate_latest
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from amxsmall.serve.front.admission import Admission
from amxsmall.serve.front.metrics import Metrics
from amxsmall.serve.front.pool import WorkerPool
from amxsmall.serve.front.relay import Relay, response
from amxsmall.serve.messages import ENDPOINTS, Ready, Refusal, unknown_model

HEALTH = "/health"
HUNG_UP = 499  # As nginx counts a client that left before the reply.


def build_app(
    ready: Ready, pool: WorkerPool, admission: Admission, metrics: Metrics, timeout: float
) -> Starlette:
    async def health(_: Request) -> Response:
        pool.check_ready()
        return _json({"status": "ok"})

    async def models(_: Request) -> Response:
        return _json({"object": "list", "data": list(ready.models.values())})

    async def model(request: Request) -> Response:
        if (name := request.path_params["model"]) not in ready.models:
            raise unknown_model(name, ready.models)
        return _json(ready.models[name])

    async def prometheus(_: Request) -> Response:
        return Response(generate_latest(metrics.registry), media_type="text/plain; version=0.0.4")

    async def openapi(_: Request) -> Response:
        return _json(ready.openapi)

    routes = [
        *(Route(path, Relay(path, admission, pool, timeout), methods=["POST"]) for path in ENDPOINTS),
        Route(HEALTH, health),
        Route("/v1/models", models),
        Route("/v1/models/{model:path}", model),
        Route("/metrics", prometheus),
        Route("/openapi.json", openapi),
    ]
    return Starlette(routes=routes, exception_handlers={Refusal: _refuse, HTTPException: _refuse_route})


@dataclass
class AuthMiddleware:
    """Checks the key before any of a body is read, and counts every request."""

    app: ASGIApp
    key: bytes
    metrics: Metrics
    requests: int = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.monotonic(), HUNG_UP

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        app = self.app
        if self.key and scope["path"] != HEALTH and not self._has_key(scope):
            refusal = Refusal(
                401, "Send this server's key as 'Authorization: Bearer KEY'.", "invalid_api_key"
            )
            app = response(refusal.status, refusal.body)
        try:
            await app(scope, receive, send_and_note)
        finally:
            self.requests += 1
            endpoint = scope["path"] if scope["path"] in ENDPOINTS else "other"
            self.metrics.record_request(endpoint, status, time.monotonic() - began)

    def _has_key(self, scope: Scope) -> bool:
        scheme, _, key = Headers(scope=scope).get("Authorization", "").encode("latin-1").partition(b" ")
        # Digests have one length, so the time does not tell even the key's.
        digests = hashlib.sha256(key.strip()).digest(), hashlib.sha256(self.key).digest()
        return hmac.compare_digest(*digests) and scheme.lower() == b"bearer"


def _json(value: Any) -> Response:
    return response(200, json.dumps(value).encode())


async def _refuse(_: Request, refusal: Any) -> Response:
    return response(refusal.status, refusal.body)


async def _refuse_route(request: Request, error: Any) -> Response:
    message = (
        f"{error.detail}: {request.method} {request.scope['path']:.100}. /openapi.json lists the endpoints."
    )
    answer = response(error.status_code, Refusal(error.status_code, message, "unknown_url").body)
    answer.headers.update(error.headers or {})
    return answer
