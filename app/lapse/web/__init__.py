"""The REST API and the console. Both only render `lapse.operations`."""

import asyncio

from starlette.types import ASGIApp, Receive, Scope, Send

from lapse_runtime.fleet.node import Node
lazy from lapse.web.app import create_app


def web_app(node: Node) -> ASGIApp:
    return create_app(node)


def web_app_on_demand(node: Node) -> ASGIApp:
    """Built at the first request, on a thread, so that deadlines never wait for its imports."""
    building: asyncio.Task[ASGIApp] | None = None

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        nonlocal building
        building = building or asyncio.create_task(asyncio.to_thread(web_app, node))
        app = await asyncio.shield(building)
        await app(scope, receive, send)

    return serve
