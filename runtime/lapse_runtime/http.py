"""`/metrics`, `/healthz` and `/readyz`, on every role."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from lapse_runtime.fleet.node import Node
from lapse_runtime.logs import log
from lapse_schemas.errors import LapseError

CONSOLE_PORT = 8480


class Probes:
    """Answers the three paths, and passes any other to `rest`."""

    def __init__(self, node: Node, rest: ASGIApp | None) -> None:
        self._node = node
        self._rest = rest or JSONResponse({"paths": ["/metrics", "/healthz", "/readyz"]}, 404)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app: ASGIApp = self._rest
        match scope["path"]:
            case "/metrics":
                app = Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
            case "/healthz":
                # A loop that dies ends the process, and a blocked event loop cannot answer.
                app = JSONResponse({"instance": self._node.name})
            case "/readyz":
                problems = self._node.problems()
                note = {"degraded": why} if (why := self._node.degradation()) else {}
                body = {"ready": not problems, **problems, **note}
                app = JSONResponse(body, 503 if problems else 200)
        await app(scope, receive, send)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The process handles signals itself: probes must answer until the drain is over."""
        yield


@asynccontextmanager
async def serving(node: Node, rest: ASGIApp | None = None) -> AsyncIterator[None]:
    host, port = node.settings.http_host, node.settings.http_port
    usual = CONSOLE_PORT if rest else 0
    listener = _listen(host, [usual, 0] if port is None else [port])
    config = uvicorn.Config(
        Probes(node, rest),
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=1,
    )
    server = _Server(config)
    task = asyncio.create_task(server.serve([listener]))
    log.info("listening", url=f"http://{host}:{listener.getsockname()[1]}")
    try:
        yield
    finally:
        server.should_exit = True
        await task


def _listen(host: str, ports: list[int]) -> socket.socket:
    port, *others = ports
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        if others and error.errno == errno.EADDRINUSE:
            return _listen(host, others)
        raise LapseError(
            f"Cannot listen on {host}:{port}: {error.strerror}. "
            "Change LAPSE_HTTP_HOST or LAPSE_HTTP_PORT."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
