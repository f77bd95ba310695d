"""One source's loop: wait until something is due and there is room, then start it.

Each source has its own, so that a slow or broken one holds up no other.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from lapse_runtime.fleet.clock import SECOND
from lapse_runtime.fleet.node import Node
from lapse_runtime.loops import Signal
from lapse_runtime.postgres import errors
from lapse_runtime.store.catalog_lock import StaleCatalog
from lapse_runtime.store.claims import Attempt
from lapse_schemas.hints import Key, SourceId
from lapse_worker.dispatch import pacing
from lapse_worker.dispatch.binding import AnyBinding, Bindings
from lapse_worker.dispatch.capacity import LARGE, Capacity, Share
from lapse_worker.dispatch.due_queue import Chunk, DueQueue, QueuedBatch
from lapse_worker.dispatch.executor import Broken, Busy, Resources
from lapse_worker.dispatch.starts import Starts
from lapse_worker.dispatch.suspects import Suspects
from lapse_worker.effects import Inside, Outside, Remote
from lapse_worker.leased.executor import Leased
from lapse_worker.leased.keeper import LeaseKeeper
from lapse_worker.remote.offering import Offering
from lapse_worker.transactional.executor import Transactional
from lapse_worker.transactional.session_changes import FunctionCache

# Seconds for which a trickle of deadlines waits to share a transaction. Without that, a busy server
# would get ever more tiny transactions, and fall behind.
LEAST_GATHER = 0.003
LONGEST_GATHER = 0.3
GATHER_ROUND_TRIPS = 20  # about two transactions' worth
PROMPT_ROUND_TRIP = 0.0003  # a near server with room to spare takes no longer
# After a claim that failed, the pause grows by this step each time, up to a limit for each cause.
PAUSE_STEP = 0.02
LONGEST_BUSY_PAUSE = 0.2
LONGEST_PAUSE = 0.5
BROKEN_PAUSE = 1.0
LOCKED_OUT_AFTER = 15  # claims in a row that met a lock, which is about four seconds


@dataclass(frozen=True)
class Shared:
    """What all of a worker's source loops have in common."""

    node: Node
    bindings: Bindings
    keeper: LeaseKeeper
    capacity: Capacity
    starts: Starts
    suspects: Suspects
    functions: FunctionCache
    hand_over: Callable[[str, list[int]], None]


class SourceLoop:
    def __init__(self, shared: Shared, source: SourceId) -> None:
        self.chunks: set[asyncio.Task[None]] = set()
        self._shared = shared
        self._node = shared.node
        self._source = source
        self._binding: AnyBinding | None = None
        self._revision = 0
        self._queue = DueQueue()
        self._changed = Signal()
        self._share = Share(shared.capacity)
        self._paused_until = self._gathers_until = 0.0
        self._failed_claims = 0
        resources = Resources(
            *(shared.node, shared.starts, shared.functions, self._queue, self._share),
            *(self._changed.wake, self._pause, self._isolate, self._run_next, shared.hand_over),
        )
        self._transactional = Transactional(resources)
        self._leased = Leased(resources, shared.keeper)
        self._offering = Offering(resources)

    def add(self, batch: QueuedBatch) -> None:
        """Keys that arrive overdue have gathered between scans, so an idle loop takes them now."""
        if not self.chunks and (batch.next_due or 0) <= self._node.clock.micros():
            self._gathers_until = 0.0
        self._queue.add(batch)
        self._changed.wake()

    def offer(self, timers: list[int]) -> None:
        """Take timers that are due now without waiting for their hints, which follow in any case.

        A `rate` is kept by the scan, and a queue that is long would only grow.
        """
        binding, now = self._current_binding(), self._node.clock.micros()
        is_free = binding and not self._node.catalog.actions[self._source.name].rate
        if timers and is_free and not self._queue.has_fresh(now, LARGE):
            self._run_next(timers, now)

    async def run(self) -> NoReturn:
        while True:
            now, due = self._node.clock.micros(), self._queue.next_due
            held_for = max(self._paused_until, self._gathers_until) - time.monotonic()
            if due is None:
                await self._changed.wait()
            elif (wait := max((due - now) / SECOND, held_for)) > 0:
                await self._changed.wait(max(wait, 0.001))
            elif not (binding := self._current_binding()):
                await self._catch_up()  # the producer may know of a definition before we do
                if not self._current_binding():
                    self._queue.take(now, 1_000_000).release()
            elif not (chunk := self._take(binding, now)).batches:
                await self._changed.wait(self._shared.capacity.queue_for_room(self._changed.wake))
            elif not chunk.keys:
                chunk.release()
            else:
                self._start(binding, chunk)
                if (following := self._queue.next_due) is None or following > now:
                    self._gathers_until = time.monotonic() + self._gather()
                await asyncio.sleep(0)

    async def conclude(self, attempts: Sequence[Attempt]) -> None:
        """Follow up remote attempts whose outcomes have been collected."""
        if binding := self._current_binding():
            await self._offering.conclude(binding, attempts)

    def _take(self, binding: AnyBinding, now: int) -> Chunk:
        """The keys that may start now. Fresh ones wait for no rest, nor a few for a large batch."""
        room = self._executor(binding).room(binding)
        if not isinstance(effect := binding.effect, Inside):
            return self._queue.take(now, room)
        if room >= LARGE and effect.batching.is_rows and not self._share.may_start_large():
            # Many must wait: cut into small batches, they would only cost the server more.
            return self._queue.take(
                now, 0 if self._queue.has_fresh(now, LARGE) else room, ["fresh"]
            )
        # A handler's time is not all the server's, so it is no measure for a rest.
        is_old = not effect.runs_python and self._queue.has_backlog_before(now - pacing.OLD)
        is_searching = effect.batching.is_rows and self._share.is_searching
        if is_searching or (is_old and not self._shared.capacity.may_start_old()):
            return self._queue.take(now, room, ["fresh", "crowd"])
        chunk = self._queue.take(now, room)
        chunk.is_old = is_old and chunk.lane == "backlog"
        return chunk

    def _start(self, binding: AnyBinding, chunk: Chunk) -> asyncio.Task[None]:
        work = self._executor(binding).run(binding, chunk)
        task = asyncio.create_task(self._see_through(chunk, work))
        self.chunks.add(task)
        task.add_done_callback(self.chunks.discard)
        return task

    def _executor(self, binding: AnyBinding) -> Any:
        if isinstance(binding.effect, Outside):
            return self._leased
        return self._offering if isinstance(binding.effect, Remote) else self._transactional

    def _isolate(self, key: Key, probation: float | None) -> None:
        self._shared.suspects.add(
            (self._source, key), partial(self._start_isolated, key), probation
        )

    def _start_isolated(self, key: Key) -> asyncio.Task[None] | None:
        chunk = Chunk("fresh", [key], [self._node.clock.micros()], most=1, is_isolated=True)
        binding = self._current_binding()
        return self._start(binding, chunk) if binding else None

    def _run_next(self, timers: Sequence[Key], due: int) -> None:
        """These have waited for another transaction already, so they do not gather as well."""
        self._gathers_until = 0.0
        self.add(QueuedBatch("fresh", lambda: list(timers), [due], lambda: None))

    def _pause(self, seconds: float) -> None:
        self._paused_until = time.monotonic() + seconds

    def _gather(self) -> float:
        slowness = self._node.db.round_trip - PROMPT_ROUND_TRIP
        return min(max(LEAST_GATHER, GATHER_ROUND_TRIPS * slowness), LONGEST_GATHER)

    def _current_binding(self) -> AnyBinding | None:
        if self._revision != self._node.catalog.revision:
            self._revision = self._node.catalog.revision
            self._binding = self._shared.bindings.build(self._source)
        return self._binding

    async def _catch_up(self) -> None:
        with suppress(Exception):  # the node's own loop reports it, and keeps trying
            await self._node.reload_catalog()

    async def _see_through(self, chunk: Chunk, work: Awaitable[None]) -> None:
        try:
            await work
        except Exception as error:
            self._recover(chunk, error)
            if isinstance(error, StaleCatalog):
                await self._catch_up()
        else:
            self._failed_claims = 0
            self._node.slow.clear(self._source, "claim")
        finally:
            chunk.release()
            self._changed.wake()

    def _recover(self, chunk: Chunk, error: Exception) -> None:
        """The chunk has not committed, or we cannot know. Either way it is safe to repeat."""
        self._failed_claims += 1
        pause = PAUSE_STEP * self._failed_claims
        if isinstance(error, Busy | StaleCatalog):  # it may be busy for hours
            self._pause(min(pause, LONGEST_BUSY_PAUSE))
        elif errors.is_contention(error) or errors.is_outage(error):
            self._pause(min(pause, LONGEST_PAUSE))
            if self._failed_claims >= LOCKED_OUT_AFTER and not self._node.heartbeat.problem():
                problem = f"Its claims keep having to wait: {errors.error_text(error)}"
                self._node.slow.report(self._source, "claim", problem)
        else:
            problem = str(error) if isinstance(error, Broken) else errors.error_text(error)
            self._node.broken.report(self._source, "claim", problem)
            # Its keys are given up, in case one of them is the cause. A scan brings them back.
            return self._pause(BROKEN_PAUSE)
        return self._queue.put_back(chunk, chunk.keys, chunk.most)
