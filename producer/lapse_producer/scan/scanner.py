"""Finding one source's deadlines, in three lanes.

- Fresh: a pass over the next few seconds as they come into view, and frequent ones over the moment
  around now, which catch rows that were inserted, committed or shortened at the last instant.
- Crowd: a page of rows due at about one time is not read again and again. Its stretch of time is
  fenced off and walked once, with a cursor.
- Backlog: a sweep over all that is older, which then rests.
"""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import asyncpg

from lapse_producer.scan.in_flight import InFlight
from lapse_producer.scan.pages import BEGINNING, Stretch, read_page
from lapse_producer.scan.rate_limit import RateLimit, limits_on
from lapse_runtime import metrics
from lapse_runtime.channel import Outlet
from lapse_runtime.fleet.clock import SECOND
from lapse_runtime.fleet.node import Node
from lapse_runtime.postgres import errors
from lapse_runtime.store.scan_sql import DeadlineSql
from lapse_schemas.hints import Key, Lane, SourceId

LOOK_BACK = 2 * SECOND
NEAR = SECOND // 5
LOOK_AHEAD = 5 * SECOND
CROWD_SPAN = SECOND // 20
IDLE_SWEEPS_A_SECOND = 60  # for all sources together
RESTING_ROUND_TRIPS = 50
LONGEST_NEAR_REST = 0.3
SLOW_SWEEP_STEP = 0.05  # seconds between looks at the other lanes, while a sweep's page is read
SLOW_SCAN = 0.1  # seconds, beyond its round trips
SLOW_SCANS_TO_REPORT = 3
PAGE = 4_000
UNORDERED_PAGE = 100_000  # where the index leaves ties unordered, each page costs a sort of them

# Bounds on what is sent and not yet answered.
FRESH_KEYS = 150_000
FRESH_BATCHES = 300
DUE_BATCHES_PER_WORKER = 16
MOST_BYTES = 16 * 2**20
MOST_CROWDS = 200


class Window(NamedTuple):
    """Due times, from now."""

    after: int
    until: int


AROUND_NOW = Window(-LOOK_BACK, NEAR)
AHEAD = Window(NEAR, LOOK_AHEAD)
BOTH = Window(-LOOK_BACK, LOOK_AHEAD)


def least_sweep_rest(sources: int) -> float:
    return max(0.4, sources / IDLE_SWEEPS_A_SECOND)


class Scanner:
    def __init__(self, node: Node, outlet: Outlet, source: SourceId, sql: DeadlineSql) -> None:
        self.sql = sql
        self.in_flight = InFlight(node, outlet, source)
        self.sighted = {AROUND_NOW, AHEAD}  # the windows in which the supervisor has seen a row
        self.may_have_backlog = True  # unless the supervisor has just found none
        self._node = node
        self._source = source
        self._pages = sql
        self._rate_limits: list[RateLimit] = []
        self._revision = 0
        self._crowds: list[Stretch] = []
        self._sweep: Stretch | None = None
        self._sweep_rest = 0.0
        self._next_sweep = 0.0
        self._near_rest = 0.0
        self._next_near = 0.0
        self._slow_scans = 0  # in a row
        self._seen_ahead = 0

    @property
    def is_in_backlog(self) -> bool:
        """Whether a sweep is under way, and has found rows."""
        return bool(self._sweep and self._sweep.cursor)

    @property
    def is_walking(self) -> bool:
        return bool(self._crowds or self._sweep)

    @property
    def has_work(self) -> bool:
        return bool(self.sighted) or self.is_walking or self._is_time_to_sweep

    @property
    def _is_time_to_sweep(self) -> bool:
        return self.may_have_backlog and time.monotonic() >= self._next_sweep

    async def run_once(self) -> bool:
        """Read a bounded amount, and say whether there is more to read at once."""
        if self._revision != self._node.catalog.revision:
            self._revision = self._node.catalog.revision
            self._rate_limits = limits_on(self._node, self._source)
        more_of_crowds = await self._scan_fresh_and_crowds()
        if not (self._sweep or self._is_time_to_sweep):
            return more_of_crowds
        # One page of a sweep may pass millions of dead index entries, and fresh rows must not wait.
        sweeping = asyncio.create_task(self._sweep_backlog())
        try:
            while not sweeping.done():
                await asyncio.wait([sweeping], timeout=SLOW_SWEEP_STEP)
                if not (sweeping.done() or self._rate_limits):  # both would spend one allowance
                    more_of_crowds = await self._scan_fresh_and_crowds()
        finally:
            sweeping.cancel()
        return sweeping.result() or more_of_crowds

    async def _scan_fresh_and_crowds(self) -> bool:
        self._crowds = [crowd for crowd in self._crowds if not crowd.is_over]
        if AROUND_NOW in self.sighted and time.monotonic() >= self._next_near:
            await self._scan_near()
        if AHEAD in self.sighted:
            await self._scan_ahead()
        crowd = next((crowd for crowd in self._crowds if not crowd.exhausted), None)
        return bool(crowd and await self._walk(crowd, "crowd"))

    async def _scan_near(self) -> None:
        self.sighted.remove(AROUND_NOW)
        started, now = time.monotonic(), self._node.clock.micros()
        ahead = max(NEAR, int(1.5 * self._near_rest * SECOND))
        await self._scan_fresh(now - LOOK_BACK, now + ahead, share=1)
        took = time.monotonic() - started
        # A busy server gets fewer scans, which look further, and so fewer and larger batches.
        busy_rest = RESTING_ROUND_TRIPS * self._node.db.round_trip
        self._near_rest = min(max(3 * took, busy_rest), LONGEST_NEAR_REST)
        self._next_near = time.monotonic() + self._near_rest
        if self.sql.where_can_fail:  # it has a function or a subquery, which may be slow
            self._note_speed(took)

    def _note_speed(self, took: float) -> None:
        is_slow = took > SLOW_SCAN + 20 * self._node.db.round_trip
        self._slow_scans = self._slow_scans + 1 if is_slow else 0
        if self._slow_scans >= SLOW_SCANS_TO_REPORT:
            error = f"Each look for due rows takes {took:.1f} s. Make its `where` cheaper."
            self._node.slow.report(self._source, "scan", error)
        elif not is_slow:
            self._node.slow.clear(self._source, "scan")

    async def _scan_ahead(self) -> None:
        self.sighted.remove(AHEAD)
        now = self._node.clock.micros()
        if not self._rate_limits:
            await self._scan_fresh(max(self._seen_ahead, now + NEAR), now + LOOK_AHEAD, share=0.6)
            self._seen_ahead = now + LOOK_AHEAD

    async def _scan_fresh(self, after: int, until: int, share: float) -> None:
        """What this leaves out for want of room is found by a later pass, or by the sweep."""
        gaps = list(self._between_crowds(after, until))
        while gaps and self._has_fresh_room(share):
            keys, dues = await self._read(gaps[0], PAGE, "fresh")
            crowd_ends = max(dues[0], self._node.clock.micros()) + CROWD_SPAN if dues else 0
            if not gaps[0].exhausted and dues[-1] <= crowd_ends:
                if len(self._crowds) >= MOST_CROWDS:
                    return
                crowd = Stretch(dues[0] - 1, min(crowd_ends, gaps[0].until))
                self._crowds = sorted([*self._crowds, crowd], key=lambda each: each.after)
                gaps = list(self._between_crowds(crowd.until, until))
                continue
            keys, dues = self._unsent(keys, dues)
            if allowed := self._allowed(len(keys)):
                self._emit("fresh", keys[:allowed], dues[:allowed])
            if gaps[0].exhausted:
                del gaps[0]

    def _between_crowds(self, after: int, until: int) -> Iterator[Stretch]:
        for crowd in self._crowds:
            if after < min(crowd.after, until):
                yield Stretch(after, min(crowd.after, until))
            after = max(after, crowd.until)
        if after < until:
            yield Stretch(after, until)

    def _has_fresh_room(self, share: float) -> bool:
        return (
            self.in_flight.keys["fresh"] < FRESH_KEYS * share
            and self.in_flight.batches["fresh"] < FRESH_BATCHES * share
            and self._allowed(1) > 0
        )

    async def _sweep_backlog(self) -> bool:
        if not self._sweep:
            self._sweep, self._sweep_rest = Stretch(BEGINNING, BEGINNING), 0.0
        sweep, started = self._sweep, time.monotonic()
        more = False
        if not sweep.exhausted:
            fresh_from = self._node.clock.micros() - LOOK_BACK
            sweep.until = min([fresh_from, *(crowd.after for crowd in self._crowds[:1])])
            more = await self._walk(sweep, "backlog")
            # Full pages are useful work. The last one is the cost of looking, and earns the rest.
            took = max(0, time.monotonic() - started - 4 * self._node.db.round_trip)
            self._sweep_rest += took * (20 if sweep.exhausted else 1)
        if sweep.is_over:
            self._sweep = None
            least_rest = least_sweep_rest(len(self._node.catalog.sources))
            self._next_sweep = time.monotonic() + min(max(least_rest, self._sweep_rest), 30)
        return more

    async def _walk(self, stretch: Stretch, lane: Lane) -> bool:
        """Read and send the next page, if there is room, and say whether it did."""
        is_due = stretch.after < self._node.clock.micros()
        window = DUE_BATCHES_PER_WORKER * max(1, len(self.in_flight.workers()))
        # A crowd yet to come may not use up the room of what is due.
        is_full = stretch.unanswered >= window if is_due else self.in_flight.bytes > MOST_BYTES
        limit = self._allowed(PAGE if self.sql.shape.index_orders_ties else UNORDERED_PAGE)
        if is_full or not limit:
            return False
        keys, dues = self._unsent(*await self._read(stretch, limit, lane))
        for start in range(0, len(keys), PAGE):
            self._emit(lane, keys[start : start + PAGE], dues[start : start + PAGE], stretch)
        return True

    async def _read(self, stretch: Stretch, limit: int, lane: Lane) -> tuple[list[Key], list[int]]:
        started, node = time.monotonic(), self._node
        try:
            page = await read_page(node.db, self._pages, stretch, limit, node.clock.micros())
        except asyncpg.PostgresError as error:
            if errors.is_contention(error) or self._pages.tolerant or not self.sql.where_can_fail:
                raise
            # If one row is at fault, this gets past it. Otherwise it fails in the same way.
            tolerant = replace(self.sql, tolerant=True)
            page = await read_page(node.db, tolerant, stretch, limit, node.clock.micros())
            self._pages = tolerant
        metrics.SCAN_SECONDS.labels(self._source, lane).inc(time.monotonic() - started)
        return page

    def _unsent(self, keys: list[Key], dues: list[int]) -> tuple[list[Key], list[int]]:
        sent = self.in_flight.fresh_dues
        if sent.keys().isdisjoint(keys):
            return keys, dues
        unsent = [(key, due) for key, due in zip(keys, dues, strict=True) if sent.get(key) != due]
        return [key for key, _ in unsent], [due for _, due in unsent]

    def _allowed(self, wanted: int) -> int:
        unanswered = self.in_flight.keys.total()
        return min([wanted, *(limit.available(unanswered) for limit in self._rate_limits)])

    def _emit(
        self, lane: Lane, keys: list[Key], dues: list[int], of: Stretch | None = None
    ) -> None:
        for limit in self._rate_limits:
            limit.spend(len(keys))
        self.in_flight.emit(lane, keys, dues, of)
