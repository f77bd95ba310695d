"""Runs a scanner for each source that this producer owns, and wakes those that have work.

One query asks all sources whether anything is due around now, and another whether anything is
coming, so that idle ones cost next to nothing.
"""

import asyncio
import time
from dataclasses import dataclass, field
from typing import NoReturn

from lapse_producer.scan.pages import SCAN_SETTINGS
from lapse_producer.scan.scanner import AHEAD, AROUND_NOW, Scanner, Window
from lapse_runtime.channel import Outlet
from lapse_runtime.fleet.node import Node
from lapse_runtime.loops import Signal, repeat
from lapse_runtime.postgres import errors
from lapse_schemas.hints import SourceId
from lapse_schemas.units import from_micros

TICK = 0.05
BUSY_TICK = 0.02  # while a walk waits for receipts
AHEAD_STEP = 0.5
SOURCES_PER_PROBE = 500


@dataclass
class _Watch:
    scanner: Scanner
    signal: Signal = field(default_factory=Signal)
    failing: bool = False
    task: asyncio.Task[NoReturn] = field(init=False)


class Supervisor:
    def __init__(self, node: Node, outlet: Outlet) -> None:
        self._node = node
        self._outlet = outlet
        self._watches: dict[SourceId, _Watch] = {}
        self._shared_out: object = None
        self._next_probe = 0.0
        self._next_look_ahead = 0.0

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._tasks:
            await repeat("scan", self._run_once, TICK)

    async def _run_once(self) -> float:
        self._take_share()
        await self._collect_receipts()
        if (started := time.monotonic()) >= self._next_probe:
            await self._probe(AROUND_NOW)
            self._next_probe = started + min(max(TICK, 10 * (time.monotonic() - started)), 0.15)
        if started >= self._next_look_ahead:
            await self._probe(AHEAD)
            self._next_look_ahead = started + AHEAD_STEP
        for watch in self._watches.values():
            watch.scanner.in_flight.resend()
            if watch.scanner.has_work:
                watch.signal.wake()
        walking = any(watch.scanner.is_walking for watch in self._watches.values())
        return BUSY_TICK if walking else TICK

    def _take_share(self) -> None:
        node = self._node
        fleet = {(peer.name, peer.scans, bool(peer.partitions)) for peer in node.heartbeat.peers}
        if self._shared_out == (node.catalog.revision, fleet):
            return
        self._shared_out = node.catalog.revision, fleet
        mine = {
            source: sql
            for source, sql in node.catalog.sources.items()
            if node.owns(node.catalog.rate_group(source))
        }
        for source, watch in list(self._watches.items()):
            if mine.get(source) != watch.scanner.sql:
                self._watches.pop(source).task.cancel()
        for source in mine.keys() - self._watches.keys():
            watch = self._watches[source] = _Watch(
                Scanner(node, self._outlet, source, mine[source])
            )
            watch.task = self._tasks.create_task(self._scan(source, watch))

    async def _scan(self, source: SourceId, watch: _Watch) -> NoReturn:
        broken = self._node.broken
        while True:
            try:
                more = await watch.scanner.run_once()
            except Exception as error:
                watch.failing = True
                watch.scanner.sighted.add(AROUND_NOW)
                blocked = errors.is_contention(error)
                if not (blocked or self._node.heartbeat.problem() or _is_lost_connection(error)):
                    broken.report(source, "scan", errors.error_text(error))
                await asyncio.sleep(0.2 if blocked else 1)
            else:
                watch.failing = False
                broken.clear(source, "scan")
                if not more:
                    await watch.signal.wait()

    async def _collect_receipts(self) -> None:
        now = self._node.clock.micros()
        awaited = {
            batch_id: watch.scanner.in_flight
            for watch in self._watches.values()
            for batch_id in watch.scanner.in_flight.awaited(now)
        }
        if awaited:
            for [batch_id] in await self._node.db.fetch(
                "DELETE FROM lapse.receipt WHERE id = ANY ($1) RETURNING id", list(awaited)
            ):
                awaited[batch_id].answer(batch_id)

    async def _probe(self, window: Window) -> None:
        scanners = [watch.scanner for watch in self._watches.values() if not watch.failing]
        for start in range(0, len(scanners), SOURCES_PER_PROBE):
            some = scanners[start : start + SOURCES_PER_PROBE]
            for scanner, any_due in zip(some, await self._ask(some, window), strict=True):
                if any_due:
                    scanner.sighted.add(window)

    async def _ask(self, scanners: list[Scanner], window: Window) -> list[bool]:
        now = self._node.clock.micros()
        try:
            async with self._node.db.transaction(timeout=1) as session:
                await session.execute(SCAN_SETTINGS)
                answers: list[bool] = await session.connection.fetchval(
                    f"SELECT ARRAY[{', '.join(scanner.sql.any_due for scanner in scanners)}]",
                    from_micros(now + window.after),
                    from_micros(now + window.until),
                )
                return answers
        except Exception:
            # Each looks for itself. The one at fault fails there, and is then left out here.
            return [True] * len(scanners)


def _is_lost_connection(error: Exception) -> bool:
    return errors.is_outage(error) and not isinstance(error, TimeoutError)
