"""A producer's and a worker's own code, driven one deadline at a time under a stopped clock."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, time, timedelta

from lapse.service import attempts
from lapse.service.jobs import Jobs
from lapse.testing import database
from lapse_producer.planner import plan_once
from lapse_producer.scan.pages import BEGINNING, Stretch, read_page
from lapse_runtime.fleet.clock import Clock
from lapse_runtime.fleet.node import Node
from lapse_runtime.loops import running
from lapse_runtime.store import event_waits
from lapse_runtime.store.claims import Attempt
from lapse_schemas.errors import LapseError
from lapse_schemas.hints import Key, SourceId
from lapse_schemas.units import from_micros, read_window, to_micros
from lapse_schemas.zones import parse_zone
from lapse_worker.dispatch.binding import Bindings
from lapse_worker.dispatch.capacity import Capacity
from lapse_worker.dispatch.due_queue import QueuedBatch
from lapse_worker.dispatch.source_loop import Shared, SourceLoop
from lapse_worker.dispatch.starts import Starts
from lapse_worker.dispatch.suspects import Suspects
from lapse_worker.leased.keeper import LeaseKeeper
from lapse_worker.remote.collecting import Collector
from lapse_worker.transactional.session_changes import FunctionCache

PAGE = 4_000
MOST_STEPS = 5_000
MOST_TRIES = 100  # of one row at one instant: a retry without a back-off comes again at once

# What falls due without being a row that a scan can see yet.
_NEXT_UNSEEN = """
SELECT least((SELECT min(next_at) FROM lapse.schedule WHERE next_at > now()),
             (SELECT min(hidden_until) FROM lapse.mark
              WHERE hidden_until > now() AND isfinite(hidden_until)))
"""


class StoppedClock(Clock):
    at = 0

    def micros(self) -> int:
        return self.at


class Stepper:
    def __init__(self, node: Node, bindings: Bindings, services: Sequence[Jobs]) -> None:
        self._node = node
        self._clock = node.clock = StoppedClock()
        self._shared = Shared(
            *(node, bindings, LeaseKeeper(node), Capacity(node.db.size, lambda: 1)),
            *(Starts(node), Suspects(), FunctionCache()),
            hand_over=lambda *_: None,  # the next page finds them
        )
        self._services = {action: each for each in services for action in each.handlers}

    async def run(self, start: datetime, end: datetime) -> None:
        """Visit `start`, `end`, and each instant between at which something falls due."""
        instant, last = to_micros(start), to_micros(end)
        for _ in range(MOST_STEPS):
            self._clock.at = instant
            await database.set_clock(self._node.db, from_micros(instant))
            await event_waits.note_no_kafka(self._node.db)  # or timers would wait for topics
            await self._run_what_is_due()
            if instant == last:
                return
            instant = await self._next_deadline(last)
        raise LapseError(
            f"Stopped after {MOST_STEPS:,} separate deadlines, at {self._clock.now()}. Advance by "
            "less, or use jump_to, which passes over the time between as an outage would."
        )

    async def _run_what_is_due(self) -> None:
        tries = Counter[tuple[SourceId, Key, int]]()
        while True:
            await self._node.reload_catalog()
            while await plan_once(self._node) == 0:
                pass
            found = False
            for source in self._sources():
                keys, dues = await self._page(source, BEGINNING, self._clock.at, PAGE)
                if keys and await self._may_fire(source):
                    found = True
                    tries[source, keys[0], dues[0]] += 1
                    if tries[source, keys[0], dues[0]] > MOST_TRIES:
                        raise LapseError(
                            f"{source} cannot fire {keys[0]!r}. Has the test left a transaction "
                            "open that locks it?"
                        )
                    await self._claim(source, keys, dues)
            if not found:
                return

    async def _next_deadline(self, end: int) -> int:
        unseen = await self._node.db.fetchval(_NEXT_UNSEEN)
        dues = [end, to_micros(unseen)] if unseen else [end]
        for source in self._sources():
            dues += (await self._page(source, self._clock.at, end, 1))[1]
            if (expiry := self._node.catalog.sources[source].expiry).window:
                dues.append(_next_opening(expiry.window, expiry.zone or "UTC", self._clock.now()))
        return min(dues)

    def _sources(self) -> list[SourceId]:
        """A remote action that the test has no handler for is left waiting, as timers."""
        catalog = self._node.catalog
        return [
            source
            for source in catalog.sources
            if not self._is_remote(source) or source.name in self._services
        ]

    def _is_remote(self, source: SourceId) -> bool:
        return source.kind == "action" and self._node.catalog.actions[source.name].remote

    async def _may_fire(self, source: SourceId) -> bool:
        """A page also has the rows that wait for their window."""
        async with self._node.db.session() as session:
            overdue = self._node.catalog.sources[source].overdue
            return bool(await session.connection.fetchval(overdue, 1))

    async def _page(
        self, source: SourceId, after: int, until: int, limit: int
    ) -> tuple[list[Key], list[int]]:
        sql = self._node.catalog.sources[source]
        return await read_page(self._node.db, sql, Stretch(after, until), limit, self._clock.at)

    async def _claim(self, source: SourceId, keys: list[Key], dues: list[int]) -> None:
        """Hand keys to a worker's loop as a hint would, and wait until it is through with them."""
        loop = SourceLoop(self._shared, source)
        answered = asyncio.Event()
        loop.add(QueuedBatch("backlog", keys.copy, dues, answered.set))
        async with running(loop.run()):
            while not answered.is_set() or loop.chunks:
                await asyncio.sleep(0.001)
                if self._is_remote(source):
                    await self._serve(source.name, loop)
        await self._shared.starts.flush()
        await self._node.broken.store()
        ours = "SELECT subject, error FROM lapse.trouble WHERE reporter = $1"
        if broken := await self._node.db.fetchrow(ours, self._node.name):
            raise LapseError(f"{broken['subject']} is broken: {broken['error']}")

    async def _serve(self, action: str, loop: SourceLoop) -> None:
        """Be the service that claims a remote action, and the worker that collects its outcomes."""

        async def conclude(_: SourceId, ended: Sequence[Attempt]) -> None:
            await loop.conclude(ended)

        db = self._node.db
        while claimed := await attempts.claim(db, action, 1, "test"):
            failure = await attempts.run(self._services[action], action, claimed[0])
            if failure is not None:
                await attempts.report(db, claimed[0]["token"], failure)
            await Collector(self._node, conclude).run_once()


def _next_opening(window: str, zone: str, after: datetime) -> int:
    midnight = datetime.combine(after.astimezone(parse_zone(zone)), time(), parse_zone(zone))
    openings = (midnight + timedelta(days=day) + read_window(window)[0] for day in range(3))
    return next(micros for micros in map(to_micros, openings) if micros > to_micros(after))
