"""One POST: its body to a worker, and the worker's replies to the client."""

import asyncio
from dataclasses import dataclass

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from amxsmall.serve.front.admission import Admission, Ticket
from amxsmall.serve.front.pool import WorkerPool
from amxsmall.serve.messages import Refusal, Reply, event

JSON = "application/json"
# A reply is sent in pieces, one at a time, so that what a slow client has not read still counts as held.
PIECE_BYTES = 1 << 18
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}


@dataclass
class Relay:
    """An ASGI application."""

    endpoint: str
    admission: Admission
    pool: WorkerPool
    timeout: float

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self.admission.ticket() as ticket:
            try:
                body = await self._read(Request(scope, receive), ticket)
            except ClientDisconnect:
                return
            ticket.enqueue()
            replies = asyncio.Queue[Reply | None]()  # None says that the client has hung up.

            def listen(reply: Reply) -> None:
                ticket.hold(len(reply.body))
                replies.put_nowait(reply)

            # After the body, the only message left is that of a disconnection.
            hang_up = asyncio.ensure_future(receive())
            hang_up.add_done_callback(lambda _: replies.put_nowait(None))
            try:
                with self.pool.call(self.endpoint, body, listen):
                    await self._answer(replies, ticket, send)
            except TimeoutError:
                pass  # The client has stopped reading. Returning closes the connection.
            finally:
                hang_up.cancel()

    async def _read(self, request: Request, ticket: Ticket) -> bytes:
        promised = int(request.headers.get("Content-Length", 0))
        self.admission.check(promised, promised)
        pieces = []
        try:
            async with asyncio.timeout(self.timeout):
                async for piece in request.stream():
                    ticket.receive(len(piece))
                    pieces.append(piece)
        except TimeoutError:
            raise Refusal(408, f"The body did not come within {self.timeout:g} s.", "timeout") from None
        return b"".join(pieces)

    async def _answer(self, replies: asyncio.Queue[Reply | None], ticket: Ticket, send: Send) -> None:
        has_begun = False
        while reply := await replies.get():
            # Once a stream has begun, an error can only be one of its events.
            body = event(reply.body) if has_begun and not reply.is_stream else reply.body
            async with asyncio.timeout(self.timeout):
                if not has_begun:
                    await send(
                        {"type": "http.response.start", "status": reply.status, "headers": _headers(reply)}
                    )
                    has_begun = True
                for start in range(0, len(body), PIECE_BYTES):
                    piece, is_more = body[start : start + PIECE_BYTES], start + PIECE_BYTES < len(body)
                    await send(
                        {
                            "type": "http.response.body",
                            "body": piece,
                            "more_body": is_more or not reply.is_last,
                        }
                    )
            ticket.hold(-len(reply.body))
            if reply.is_last:
                return


def response(status: int, body: bytes) -> Response:
    return Response(body, status, _HEADERS.get(status), JSON)


def _headers(reply: Reply) -> list[tuple[bytes, bytes]]:
    if reply.is_stream:
        return [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]
    return response(reply.status, reply.body).raw_headers
