"""The worker role: take in hints, run each source's loop, send receipts, and drain."""

import asyncio
from contextlib import suppress
from functools import partial

import msgspec

from lapse_runtime import metrics
from lapse_runtime.channel import Inlet
from lapse_runtime.fleet.clock import SECOND
from lapse_runtime.fleet.node import Node
from lapse_runtime.logs import Throttle, log
from lapse_runtime.loops import Signal, repeat, running, task_group
from lapse_runtime.store import fleet
from lapse_runtime.store.catalog import register_handlers, register_vetoes
from lapse_schemas import hints
from lapse_schemas.hints import Hints, Key, SourceId
from lapse_worker.dispatch.binding import Bindings
from lapse_worker.dispatch.capacity import Capacity
from lapse_worker.dispatch.due_queue import QueuedBatch
from lapse_worker.dispatch.pacing import Pacing
from lapse_worker.dispatch.source_loop import Shared, SourceLoop
from lapse_worker.dispatch.starts import Starts
from lapse_worker.dispatch.suspects import Suspects
from lapse_worker.handlers.app import App
from lapse_worker.handlers.watchdog import Watchdog
from lapse_worker.leased.keeper import LeaseKeeper
from lapse_worker.remote.collecting import Collector
from lapse_worker.transactional.session_changes import FunctionCache

# What is turned away gets no receipt, so its producer sends it again.
MOST_HELD_BYTES = 48 * 2**20
OLDEST_USEFUL = 15 * SECOND  # by then it was sent again or dealt with, so a replay costs nothing
FURTHEST_AHEAD = 60 * SECOND


class Worker:
    def __init__(self, node: Node, inlet: Inlet, app: App) -> None:
        self._node = node
        self._inlet = inlet
        self._app = app
        self._bindings = Bindings(node, app)
        self._keeper = LeaseKeeper(node)
        self._starts = Starts(node)
        self._pacing = Pacing(node.db)
        capacity = Capacity(
            node.db.size,
            lambda: len(node.heartbeat.workers),
            round_trip=lambda: node.db.round_trip,
            rest=self._pacing.rest,
        )
        self._shared = Shared(
            *(node, self._bindings, self._keeper, capacity, self._starts),
            *(Suspects(), FunctionCache(), self._hand_over),
        )
        self._source_loops: dict[SourceId, SourceLoop] = {}
        self._loops: list[asyncio.Task[None]] = []
        self._held: set[int] = set()
        self._held_bytes = 0
        self._receipts: list[int] = []
        self._has_receipts = Signal()
        self._throttle = Throttle()
        self._announced = False
        node.checks["worker"] = lambda: None if self._announced else "is starting"

    async def run(self) -> None:
        node = self._node
        async with (
            self._app.lifespan(),
            self._bindings.connected(),
            running(
                self._announce_handlers(),
                repeat("receipts", self._send_receipts, 0.01),
                repeat("leases", self._keeper.cancel_lost, 0.1),
                repeat("pacing", self._pacing.sample, 0),
                repeat("starts", self._starts.forget_ended, 0.02),
                repeat("watchdog", Watchdog(node).tick, 0),
            ),
            task_group() as self._tasks,
        ):
            node.heartbeat.me.handlers = list(self._app.handlers)
            node.heartbeat.me.vetoes = self._app.vetoes()
            self._loops.append(self._tasks.create_task(self._shared.suspects.run()))
            node.heartbeat.me.has_kafka = bool(node.settings.kafka_brokers)
            self._loops.append(
                self._tasks.create_task(self._inlet.receive(self._deliver, self._assigned))
            )
            collector = Collector(
                node, lambda source, ended: self._source_loop(source).conclude(ended)
            )
            self._loops.append(self._tasks.create_task(repeat("remote", collector.run_once, 1)))
            await node.stopping.wait()
            self._assigned([])
            for loop in self._loops:
                loop.cancel()
            await self._drain()
            with suppress(Exception):  # if they stay, a few firings run alone once
                await asyncio.wait_for(self._starts.flush(), 1)

    async def _announce_handlers(self) -> None:
        async def announce() -> None:
            async with self._node.db.transaction() as session:
                await register_handlers(session, self._app.announced())
                await register_vetoes(session, self._app.vetoes())
            self._announced = True

        await repeat("handlers", announce, 3600)

    def _assigned(self, partitions: list[int]) -> None:
        self._node.heartbeat.me.partitions = [] if self._node.stopping.is_set() else partitions

    def _deliver(self, message: bytes) -> None:
        if self._node.stopping.is_set():
            return None
        try:
            batch = hints.decode(message)
        except msgspec.DecodeError, RecursionError, UnicodeError:
            return self._reject("unreadable")
        if reason := self._objection(batch):
            return self._reject(reason)
        if batch.id in self._held:
            return None
        self._held.add(batch.id)
        self._count(batch, +1)
        dues = sorted(batch.due_at)  # out of order, they would make the queue spin
        held = QueuedBatch(
            batch.lane, partial(self._keys, batch), dues, partial(self._finish, batch)
        )
        return self._source_loop(SourceId(batch.kind, batch.name)).add(held)

    def _hand_over(self, action: str, timers: list[int]) -> None:
        if not self._node.stopping.is_set():
            self._source_loop(SourceId("action", action)).offer(timers)

    def _keys(self, batch: Hints) -> list[Key]:
        source = self._node.catalog.sources.get(SourceId(batch.kind, batch.name))
        try:
            return hints.decode_keys(batch, source.key_type) if source else []
        except msgspec.DecodeError, UnicodeError:
            metrics.REJECTED.labels("unreadable").inc()
            return []

    def _objection(self, batch: Hints) -> str | None:
        node, now = self._node, self._node.clock.micros()
        if batch.installation != node.catalog.installation:
            return "foreign" if now - batch.sent_at < OLDEST_USEFUL else "old"
        if now - batch.sent_at > OLDEST_USEFUL or max(batch.due_at) > now + FURTHEST_AHEAD:
            return "old"
        source = SourceId(batch.kind, batch.name)
        if source in node.catalog.sources and not node.heartbeat.me.can_serve(source, node.catalog):
            return "no_handler"
        # Fresh deadlines get room of their own, so that no backlog can shut them out.
        room = MOST_HELD_BYTES * (2 if batch.lane == "fresh" else 1)
        return "full" if self._held_bytes > room else None

    def _reject(self, reason: str) -> None:
        metrics.REJECTED.labels(reason).inc()
        if reason == "foreign" and self._throttle.allows(reason):
            log.error(
                "another database's Lapse writes to this topic, and the two take each other's "
                "messages; give each its own LAPSE_NAMESPACE",
                topic=self._node.settings.topic("deadlines"),
            )

    def _source_loop(self, source: SourceId) -> SourceLoop:
        if source not in self._source_loops:
            loop = self._source_loops[source] = SourceLoop(self._shared, source)
            self._loops.append(self._tasks.create_task(loop.run()))
        return self._source_loops[source]

    def _finish(self, batch: Hints) -> None:
        self._held.remove(batch.id)
        self._count(batch, -1)
        self._receipts.append(batch.id)
        self._has_receipts.wake()

    def _count(self, batch: Hints, sign: int) -> None:
        self._held_bytes += sign * batch.weight
        metrics.HELD_KEYS.inc(sign * batch.size)

    async def _send_receipts(self) -> None:
        if not self._receipts:
            await self._has_receipts.wait()
        receipts, self._receipts = self._receipts, []  # if lost, their batches come again
        await fleet.add_receipts(self._node.db, receipts)

    async def _drain(self) -> None:
        """Let running firings end. Those that outlast the drain go back for another worker."""
        if not (chunks := {task for loop in self._source_loops.values() for task in loop.chunks}):
            return
        log.info("draining", running=len(chunks))
        _, late = await asyncio.wait(chunks, timeout=self._node.settings.drain.total_seconds())
        if late:
            log.warning("interrupting what is still running", running=len(late))
            for lease in self._keeper.held.values():
                lease.stop("The worker was shut down in mid-attempt.")
            await asyncio.wait(late, timeout=1.5)
            for task in late:
                task.cancel()
            await asyncio.wait(late, timeout=1.5)
