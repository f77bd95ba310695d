"""Runs a scanner for each source that this producer owns, and wakes those that have work.

Sources are probed in groups, each with one query. A group that has lately had a deadline is asked
often whether anything is due around now, and less often whether anything is coming. A quiet one is
asked both at once, and the more sources there are, the less often. If a query fails or is slow,
each source tries it alone, and one that is at fault stays out of it until it is quick again.
"""

import asyncio
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import NoReturn

from lapse_producer.scan import probes
from lapse_producer.scan.scanner import (
    AHEAD,
    AROUND_NOW,
    BOTH,
    LOOK_BACK,
    Scanner,
    Window,
    least_sweep_rest,
)
from lapse_runtime.channel import Outlet
from lapse_runtime.fleet.node import Node
from lapse_runtime.loops import Signal, repeat
from lapse_runtime.postgres import errors
from lapse_runtime.store import fleet
from lapse_schemas.hints import SourceId

TICK = 0.05
BUSY_TICK = 0.02  # while a walk's receipts keep coming
AHEAD_STEP = 0.5
SOURCES_PER_GROUP = 50
LONGEST_PAUSE = 0.15  # between probes, which is less than they look ahead
QUIET_AFTER = 60.0  # seconds without a deadline in sight
QUIET_PROBES_A_SECOND = 400  # of single sources
LONGEST_QUIET_PAUSE = 0.5
SLOW_PROBE = 0.05  # seconds, beyond its round trips
SLOW_PROBES_TO_PART = 3  # since a connection's first is slow for being planned
SLOW_PASS = 1.0
SLOW_AT_ONCE = 2  # slow scans, so that they cannot take all connections


@dataclass(eq=False)
class _Watch:
    scanner: Scanner
    signal: Signal = field(default_factory=Signal)
    failing: bool = False
    is_apart: bool = False  # from the shared probe
    was_slow: bool = False  # its last pass
    task: asyncio.Task[NoReturn] = field(init=False)


@dataclass
class _Group:
    """Its members seldom change, so that its queries stay prepared."""

    watches: list[_Watch]
    quiet_from: float = 0.0
    slow_probes: int = 0  # in a row
    next_probe: float = 0.0
    next_look_ahead: float = 0.0
    next_backlog_probe: float = 0.0

    @property
    def sharing(self) -> list[_Watch]:
        return [each for each in self.watches if not (each.failing or each.is_apart)]


class Supervisor:
    def __init__(self, node: Node, outlet: Outlet) -> None:
        self._node = node
        self._outlet = outlet
        self._watches: dict[SourceId, _Watch] = {}
        self._groups: list[_Group] = []
        self._shared_out: object = None
        self._next_parting = 0.0
        self._slow_scans = asyncio.Semaphore(SLOW_AT_ONCE)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._tasks:
            self._tasks.create_task(repeat("backlog probes", self._probe_backlogs, 1))
            await repeat("scan", self._run_once, TICK)

    async def _run_once(self) -> float:
        self._take_share()
        answered = await self._collect_receipts()
        for group in self._groups:
            await self._probe(group)
        for watch in self._watches.values():
            watch.scanner.in_flight.resend()
            if watch.scanner.has_work or watch.is_apart:
                watch.signal.wake()
        walking = any(watch.scanner.is_walking for watch in self._watches.values())
        return BUSY_TICK if walking and answered else TICK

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
        watches = [self._watches[source] for source in sorted(self._watches)]
        self._groups = [
            _Group(watches[start : start + SOURCES_PER_GROUP])
            for start in range(0, len(watches), SOURCES_PER_GROUP)
        ]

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
            await self._any_due([watch], BOTH)
            watch.is_apart = self._is_slow(started)
        except Exception:  # if that was an error and not slowness, its scan now says which
            watch.is_apart = True
        watch.scanner.sighted |= {AROUND_NOW, AHEAD}

    def _is_slow(self, started: float) -> bool:
        return time.monotonic() - started > SLOW_PROBE + 10 * self._node.db.round_trip

    async def _collect_receipts(self) -> int:
        now = self._node.clock.micros()
        awaited = {
            batch_id: watch.scanner.in_flight
            for watch in self._watches.values()
            for batch_id in watch.scanner.in_flight.awaited(now)
        }
        answered = await fleet.take_receipts(self._node.db, list(awaited)) if awaited else []
        for batch_id in answered:
            awaited[batch_id].answer(batch_id)
        return len(answered)

    async def _probe(self, group: _Group) -> None:
        started = time.monotonic()
        if started < group.next_probe:
            return
        if started > group.quiet_from:
            pause = min(len(self._watches) / QUIET_PROBES_A_SECOND, LONGEST_QUIET_PAUSE)
            await self._look(group, BOTH)
            is_quiet = started > group.quiet_from
            group.next_probe = started + pause if is_quiet else started
            return
        await self._look(group, AROUND_NOW)
        took = (time.monotonic() - started) * len(self._groups)
        group.next_probe = started + min(max(TICK, 10 * took), LONGEST_PAUSE)
        if started >= group.next_look_ahead:
            await self._look(group, AHEAD)
            group.next_look_ahead = started + AHEAD_STEP

    async def _look(self, group: _Group, window: Window) -> None:
        watches, started = group.sharing, time.monotonic()
        if not watches:
            return
        try:
            answers = await self._any_due(watches, window)
            group.slow_probes = group.slow_probes + 1 if self._is_slow(started) else 0
            is_doubtful = group.slow_probes >= SLOW_PROBES_TO_PART and started > self._next_parting
        except Exception:
            answers, is_doubtful = [True] * len(watches), True
        if is_doubtful:  # not too often, since on a busy server it is nobody's fault
            self._next_parting = time.monotonic() + max(1, len(watches) / 10)
        for watch, any_due in zip(watches, answers, strict=True):
            watch.is_apart |= is_doubtful
            if any_due:
                watch.scanner.sighted |= {AROUND_NOW, AHEAD} if window is BOTH else {window}
                group.quiet_from = started + QUIET_AFTER

    async def _any_due(self, watches: list[_Watch], window: Window) -> list[bool]:
        now, questions = self._node.clock.micros(), [each.scanner.sql.any_due for each in watches]
        return await probes.ask(self._node.db, questions, now + window.after, now + window.until)

    async def _probe_backlogs(self) -> float:
        """This may pass many dead index entries, as it would behind a sweep. Then each source is
        left to its own sweep, which rests in proportion."""
        for group in self._groups:
            watches, started, idle = group.sharing, time.monotonic(), []
            is_swept = any(watch.scanner.is_in_backlog for watch in watches)
            if watches and not is_swept and started >= group.next_backlog_probe:
                questions = [watch.scanner.sql.any_backlog for watch in watches]
                until = self._node.clock.micros() - LOOK_BACK
                with suppress(Exception):
                    answers = await probes.ask(self._node.db, questions, until)
                    idle = [each for each, found in zip(watches, answers, strict=True) if not found]
                group.next_backlog_probe = started + 20 * (time.monotonic() - started)
            for watch in group.watches:
                watch.scanner.may_have_backlog = watch not in idle
        return least_sweep_rest(len(self._node.catalog.sources))


def _is_lost_connection(error: Exception) -> bool:
    return errors.is_outage(error) and not isinstance(error, TimeoutError)
