"""Running a process in one role, or in all of them, until it is told to stop."""

import asyncio
import gc
import signal
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Literal

from starlette.types import ASGIApp

from lapse_producer.alerts import run_alerts
from lapse_producer.producer import run_producer
from lapse_runtime import http, logs
from lapse_runtime.channel import Inlet, Outlet
from lapse_runtime.channel.bypass import FleetInlet, FleetOutlet
from lapse_runtime.channel.memory import MemoryChannel
from lapse_runtime.fleet.node import Node
from lapse_runtime.logs import log
from lapse_runtime.loops import task_group
from lapse_schemas.settings import Settings
from lapse_worker.handlers.loading import load_app
from lapse_worker.worker import Worker
lazy from lapse.web import web_app, web_app_on_demand

Role = Literal["producer", "worker", "api", "standalone"]
Part = Callable[[], Coroutine[Any, Any, object]]


async def run(settings: Settings, role: Role) -> None:
    node = Node(settings, role)
    logs.configure(settings, node.name)
    parts, web = _parts(node, role), _web(node, role)
    # Batches make many short-lived objects, and the collector would otherwise run all the time.
    gc.freeze()
    gc.set_threshold(50_000)

    joined = asyncio.Event()
    async with http.serving(node, web):
        work = asyncio.create_task(_work(node, parts, joined))

        def stop() -> None:
            # There is nothing to drain before joining, and a second signal means "now".
            if node.stopping.is_set() or not joined.is_set():
                work.cancel()
            node.stopping.set()

        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop)
        await asyncio.wait([work])
        if not work.cancelled():
            work.result()
    log.info("stopped")


async def _work(node: Node, parts: list[Part], joined: asyncio.Event) -> None:
    async with node.joined():
        joined.set()
        log.info("started", namespace=node.settings.namespace)
        async with task_group() as tasks:
            for part in parts:
                tasks.create_task(part())


def _parts(node: Node, role: Role) -> list[Part]:
    def producer(outlet: Outlet) -> Part:
        return partial(run_producer, node, outlet)

    def worker(inlet: Inlet) -> Part:
        return Worker(node, inlet, load_app(node.settings.app)).run

    match role:
        case "producer":
            return [producer(FleetOutlet(node)), partial(run_alerts, node)]
        case "worker":
            return [worker(FleetInlet(node))]
        case "api":
            return [node.stopping.wait]
        case "standalone":
            channel = MemoryChannel()
            return [producer(channel), partial(run_alerts, node), worker(channel)]


def _web(node: Node, role: Role) -> ASGIApp | None:
    if role not in ("api", "standalone"):
        return None
    return web_app(node) if role == "api" else web_app_on_demand(node)
