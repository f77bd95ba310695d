"""One source's loop: wait until something is due and there is room, then start it.

Each source has its own, so that a slow or broken one holds up no other.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from lapse_runtime.fleet.clock import SECOND
from lapse_runtime.fleet.node import Node
from lapse_runtime.loops import Signal
from lapse_runtime.postgres import errors
from lapse_runtime.store.catalog_lock import StaleCatalog
from lapse_runtime.store.claims import Attempt
from lapse_schemas.hints import SourceId
from lapse_worker.dispatch.binding import AnyJob, Jobs
from lapse_worker.dispatch.due_queue import Chunk, DueQueue, QueuedBatch
from lapse_worker.dispatch.executor import Busy
from lapse_worker.effects import Outside, Remote
from lapse_worker.leased.executor import Leased
from lapse_worker.leased.keeper import LeaseKeeper
from lapse_worker.remote.offering import Offering
from lapse_worker.transactional.attempts import Broken
from lapse_worker.transactional.executor import Transactional

LEAST_GATHER = 0.003
LONGEST_GATHER = 0.15
GATHER_ROUND_TRIPS = 25  # about two transactions' worth
BROKEN_PAUSE = 1.0
LONGEST_BUSY_PAUSE = 0.2


class SourceLoop:
    def __init__(self, node: Node, source: SourceId, jobs: Jobs, keeper: LeaseKeeper) -> None:
        self.chunks: set[asyncio.Task[None]] = set()
        self._node = node
        self._source = source
        self._jobs = jobs
        self._job: AnyJob | None = None
        self._revision = 0
        self._hold = DueQueue()
        self._changed = Signal()
        self._transactional = Transactional(node, self._hold, self._changed)
        self._leased = Leased(node, self._hold, self._changed, keeper)
        self._offering = Offering(node, self._hold, self._changed)
        self._paused_until = 0.0
        self._times_busy = 0

    def hold(self, held: QueuedBatch) -> None:
        self._hold.add(held)
        self._changed.wake()

    async def run(self) -> NoReturn:
        while True:
            now, due = self._node.clock.micros(), self._hold.next_due
            if due is None:
                await self._changed.wait()
            elif (wait := max((due - now) / SECOND, self._paused_until - time.monotonic())) > 0:
                await self._changed.wait(max(wait, 0.001))
            elif not (job := self._current_job()):
                await self._catch_up()  # the producer may know of a definition before we do
                if not self._current_job():
                    self._hold.take(now, 1_000_000).release()
            elif not (room := self._room(job)):
                await self._changed.wait(0.1)  # another source may free a connection
            elif not (chunk := self._hold.take(now, room)).keys:
                chunk.release()
            else:
                task = asyncio.create_task(self._run_chunk(job, chunk))
                self.chunks.add(task)
                task.add_done_callback(self.chunks.discard)
                following = self._hold.next_due
                await asyncio.sleep(0 if following and following <= now else self._gather())

    async def conclude(self, attempts: Sequence[Attempt]) -> None:
        """Follow up remote attempts whose outcomes have been collected."""
        if job := self._current_job():
            await self._offering._conclude(job, attempts)

    def _gather(self) -> float:
        """How long a trickle of deadlines waits to share a transaction.

        Without it a busy server would get ever more tiny transactions, and fall behind.
        """
        return min(max(LEAST_GATHER, GATHER_ROUND_TRIPS * self._node.db.round_trip), LONGEST_GATHER)

    def _current_job(self) -> AnyJob | None:
        if self._revision != self._node.catalog.revision:
            self._revision = self._node.catalog.revision
            self._job = self._jobs.build(self._source)
        return self._job

    async def _catch_up(self) -> None:
        with suppress(Exception):  # the node's own loop reports it, and keeps trying
            await self._node.reload_catalog()

    def _room(self, job: AnyJob) -> int:
        if isinstance(job.effect, Outside):
            return self._leased.room(job)
        if isinstance(job.effect, Remote):
            return self._offering.room(job)
        return self._transactional.room(job)

    async def _run_chunk(self, job: AnyJob, chunk: Chunk) -> None:
        try:
            if isinstance(job.effect, Outside):
                await self._leased.run(job, chunk)
            elif isinstance(job.effect, Remote):
                await self._offering.run(job, chunk)
            else:
                await self._transactional.run(job, chunk)
        except Exception as error:
            self._recover(chunk, error)
            if isinstance(error, StaleCatalog):
                await self._catch_up()
        else:
            self._times_busy = 0
            self._node.broken.clear(self._source, "claim")
        finally:
            chunk.release()
            self._changed.wake()

    def _recover(self, chunk: Chunk, error: Exception) -> None:
        """The chunk has not committed, or we cannot know. Either way it is safe to repeat."""
        if isinstance(error, Busy):  # perhaps for hours
            self._times_busy += 1
            pause = min(0.02 * self._times_busy, LONGEST_BUSY_PAUSE)
        elif isinstance(error, StaleCatalog) or errors.is_contention(error):
            pause = 0.02
        elif errors.is_outage(error):
            pause = 0.25
        else:
            problem = str(error) if isinstance(error, Broken) else errors.error_text(error)
            self._node.broken.report(self._source, "claim", problem)
            # Its keys are given up, in case one of them is the cause. A scan brings them back.
            self._paused_until = time.monotonic() + BROKEN_PAUSE
            return
        self._paused_until = time.monotonic() + pause
        self._hold.put_back(chunk, chunk.keys)
