"""Runs a scanner for each source that this producer owns, and wakes those that have work.

One query asks all sources whether anything is due around now, and another whether anything is
coming, so that idle ones cost next to nothing. If that query fails or is slow, each source tries it
alone, and one that is at fault stays out of it until it is quick again.
"""

import asyncio
import time
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import NoReturn

from lapse_producer.scan.pages import SCAN_SETTINGS
from lapse_producer.scan.scanner import AHEAD, AROUND_NOW, Scanner, Window
from lapse_runtime.channel import Outlet
from lapse_runtime.fleet.node import Node
from lapse_runtime.loops import Signal, repeat
from lapse_runtime.postgres import errors
from lapse_runtime.postgres.pool import local_settings
from lapse_runtime.store import fleet
from lapse_schemas.hints import SourceId
from lapse_schemas.units import from_micros

TICK = 0.05
BUSY_TICK = 0.02  # while a walk waits for receipts
AHEAD_STEP = 0.5
SOURCES_PER_PROBE = 500
SLOW_PROBE = 0.05  # seconds, beyond its round trips
SLOW_PASS = 1.0
SLOW_AT_ONCE = 2  # slow scans, so that they cannot take all connections
_PROBE_SETTINGS = SCAN_SETTINGS + local_settings(statement_timeout="'250ms'")


@dataclass
class _Watch:
    scanner: Scanner
    signal: Signal = field(default_factory=Signal)
    failing: bool = False
    is_apart: bool = False  # from the shared probe
    was_slow: bool = False  # its last pass
    task: asyncio.Task[NoReturn] = field(init=False)


class Supervisor:
    def __init__(self, node: Node, outlet: Outlet) -> None:
        self._node = node
        self._outlet = outlet
        self._watches: dict[SourceId, _Watch] = {}
        self._shared_out: object = None
        self._next_probe = 0.0
        self._next_look_ahead = 0.0
        self._next_parting = 0.0
        self._slow_scans = asyncio.Semaphore(SLOW_AT_ONCE)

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
            if watch.scanner.has_work or watch.is_apart:
                watch.signal.wake()
        walking = any(watch.scanner.is_walking for watch in self._watches.values())
        return BUSY_TICK if walking else TICK

    def _take_share(self) -> None:
        node = self._node
        peers = {(peer.name, peer.scans, bool(peer.partitions)) for peer in node.heartbeat.peers}
        if self._shared_out == (node.catalog.revision, peers):
            return
        self._shared_out = node.catalog.revision, peers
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
                more = await self._pass(watch)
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

    async def _pass(self, watch: _Watch) -> bool:
        async with self._slow_scans if watch.was_slow else nullcontext():
            started = time.monotonic()
            try:
                if watch.is_apart:
                    await self._probe_alone(watch)
                return await watch.scanner.run_once()
            finally:
                watch.was_slow = time.monotonic() - started > SLOW_PASS

    async def _probe_alone(self, watch: _Watch) -> None:
        started = time.monotonic()
        try:
            await self._ask([watch.scanner], Window(AROUND_NOW.after, AHEAD.until))
            watch.is_apart = self._is_slow(started)
        except Exception:  # if that was an error and not slowness, its scan now says which
            watch.is_apart = True
        watch.scanner.sighted |= {AROUND_NOW, AHEAD}

    def _is_slow(self, started: float) -> bool:
        return time.monotonic() - started > SLOW_PROBE + 10 * self._node.db.round_trip

    async def _collect_receipts(self) -> None:
        now = self._node.clock.micros()
        awaited = {
            batch_id: watch.scanner.in_flight
            for watch in self._watches.values()
            for batch_id in watch.scanner.in_flight.awaited(now)
        }
        if awaited:
            for batch_id in await fleet.take_receipts(self._node.db, list(awaited)):
                awaited[batch_id].answer(batch_id)

    async def _probe(self, window: Window) -> None:
        watches = [each for each in self._watches.values() if not (each.failing or each.is_apart)]
        for start in range(0, len(watches), SOURCES_PER_PROBE):
            some, started = watches[start : start + SOURCES_PER_PROBE], time.monotonic()
            try:
                answers = await self._ask([watch.scanner for watch in some], window)
                is_doubtful = self._is_slow(started) and started > self._next_parting
            except Exception:
                answers, is_doubtful = [True] * len(some), True
            if is_doubtful:  # not too often, since on a busy server it is nobody's fault
                self._next_parting = time.monotonic() + max(1, len(some) / 10)
            for watch, any_due in zip(some, answers, strict=True):
                watch.is_apart |= is_doubtful
                if any_due:
                    watch.scanner.sighted.add(window)

    async def _ask(self, scanners: list[Scanner], window: Window) -> list[bool]:
        now = self._node.clock.micros()
        async with self._node.db.transaction(timeout=2) as session:
            await session.execute(_PROBE_SETTINGS)
            answers: list[bool] = await session.connection.fetchval(
                f"SELECT ARRAY[{', '.join(scanner.sql.any_due for scanner in scanners)}]",
                from_micros(now + window.after),
                from_micros(now + window.until),
            )
            return answers


def _is_lost_connection(error: Exception) -> bool:
    return errors.is_outage(error) and not isinstance(error, TimeoutError)
