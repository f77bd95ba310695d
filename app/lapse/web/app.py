"""Putting the web application together."""

from pathlib import Path
from urllib.parse import unquote_to_bytes

from fastapi import FastAPI, Request
from starlette.datastructures import MutableHeaders
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lapse.web import api, console, problems
from lapse_runtime.fleet.heartbeat import VERSION
from lapse_runtime.fleet.node import Node
from lapse_schemas.errors import LapseError

_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}


def create_app(node: Node) -> ASGIApp:
    app = FastAPI(
        title="Lapse",
        version=VERSION,
        summary="Makes things happen at their deadline, once.",
        openapi_url="/api/openapi.json",
        docs_url=None,  # both load scripts from other hosts
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.node = node
    app.include_router(api.router)
    app.include_router(console.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for kind in problems.RAISED_BY_FASTAPI:
        app.add_exception_handler(kind, problems.answer)
    app.add_middleware(_Guard)
    return app


class _Guard:
    """What holds for every request: its address is text, and errors and headers are our own."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                is_static = scope["path"].startswith("/static/")
                headers["cache-control"] = "no-cache" if is_static else "no-store"
            await send(message)

        try:
            _check_address(scope["raw_path"] + b"?" + scope["query_string"])
            await self._app(scope, receive, send_with_headers)
        except Exception as error:
            response = await problems.answer(Request(scope), error)
            await response(scope, receive, send_with_headers)


def _check_address(address: bytes) -> None:
    try:
        text = unquote_to_bytes(address).decode()
    except UnicodeDecodeError:
        raise LapseError("The address is not UTF-8. Percent-encode it as UTF-8.") from None
    if "\0" in text:
        raise LapseError("The address has a NUL character, which no name or key can have.")
