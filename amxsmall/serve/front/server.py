"""The server's life: binding the socket, starting the workers, and a graceful shutdown."""

import asyncio
import ipaddress
import logging
import math
import os
import signal
import socket
from types import FrameType
from typing import Any

import uvicorn

from amxsmall.checks import check, whole
from amxsmall.errors import AmxsmallError
from amxsmall.serve.front.admission import Admission
from amxsmall.serve.front.app import AuthMiddleware, build_app
from amxsmall.serve.front.metrics import Metrics
from amxsmall.serve.front.pool import Worker, WorkerPool
from amxsmall.serve.settings import ServeSettings
from amxsmall.teacher.settings import KEY_VARIABLE

log = logging.getLogger(__name__)

KEEP_ALIVE_SECONDS = 75  # Longer than clients and load balancers keep theirs, so that they close first.


def serve(settings: ServeSettings) -> int:
    """Until SIGTERM or Ctrl-C. Returns the number of requests."""
    key = os.fsencode(os.environ.get(KEY_VARIABLE, "").strip())
    # Bound now, so that a port in use is found at once. It listens only when the workers are warm.
    with bind(settings.host, settings.port) as listener:
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            # Without it, closing would wait for ever on a client that never reads.
            milliseconds = min(math.ceil(1000 * settings.timeout), (1 << 31) - 1)
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
        address, port = listener.getsockname()[:2]
        if not key and not ipaddress.ip_address(address).is_loopback:
            log.warning(
                "Warning: anyone who can reach %s can use these models. Set %s to demand a key.",
                address,
                KEY_VARIABLE,
            )
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        return asyncio.run(_serve(settings, listener, url, key))


def fill_kernel_cache(settings: ServeSettings) -> None:
    """Compile all that this server would, and start none."""

    async def start_one() -> None:
        worker = Worker()
        try:
            await worker.start(settings)
        finally:
            worker.stop()

    asyncio.run(start_one())


def bind(host: str, port: int) -> socket.socket:
    check("--port", port, whole(0, 65535))
    listener = None
    try:
        # asyncio turns off Nagle's algorithm, which would add 40 ms, only if the socket names its protocol.
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        if listener:
            listener.close()
        reason = getattr(error, "strerror", None) or error
        raise AmxsmallError(
            f"Cannot listen on {host}, port {port}: {reason}. Change --host or --port."
        ) from None
    return listener


class _Server(uvicorn.Server):
    announcement = ""

    async def startup(self, *args: Any, **options: Any) -> None:
        await super().startup(*args, **options)
        log.info("%s", self.announcement)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A signal is the usual end of a server, so unlike uvicorn we do not raise it again afterwards."""
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = True


async def _serve(settings: ServeSettings, listener: socket.socket, url: str, key: bytes) -> int:
    pool, admission = WorkerPool(settings), Admission(settings)
    metrics = Metrics(admission, pool)
    try:
        log.info("Loading the models and warming their kernels.")
        ready = await pool.start()
        app = AuthMiddleware(build_app(ready, pool, admission, metrics, settings.timeout), key, metrics)
        config = uvicorn.Config(
            app,
            http="h11",  # It bounds the size of the headers, which httptools does not.
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,  # A path or a query may hold text.
            proxy_headers=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
        )
        server = _Server(config)
        needs = f", to requests with the key in {KEY_VARIABLE}" if key else ""
        server.announcement = f"Serving {', '.join(ready.models)} on {url}{needs}"
        relaying = asyncio.create_task(pool.relay(metrics.record_work))
        relaying.add_done_callback(lambda _: setattr(server, "should_exit", True))
        await server.serve([listener])
        if not relaying.cancel():
            relaying.result()
        return app.requests
    finally:
        pool.stop()
