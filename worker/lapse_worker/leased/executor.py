"""Running chunks whose effect is outside the database, under a lease."""

import asyncio
import time

from lapse_runtime import metrics
from lapse_runtime.fleet.node import Node
from lapse_runtime.logs import log
from lapse_runtime.loops import Signal
from lapse_runtime.postgres import errors
from lapse_runtime.store import catalog_lock, leases
from lapse_runtime.store.claims import Attempt
from lapse_worker.dispatch.binding import LeasedJob
from lapse_worker.dispatch.due_queue import Chunk, DueQueue
from lapse_worker.dispatch.executor import CLAIM_SETTINGS, Busy, Executor
from lapse_worker.leased.keeper import LeaseKeeper
from lapse_worker.leased.running_lease import Lease

CLAIM_AT_ONCE = 500
CLAIMS_UNDER_WAY = 2


class Leased(Executor):
    def __init__(self, node: Node, hold: DueQueue, room_freed: Signal, keeper: LeaseKeeper) -> None:
        super().__init__(node, hold, room_freed)
        self._keeper = keeper
        self._slots_taken = 0
        self._claiming = 0
        self._settling = asyncio.Semaphore(2)

    def room(self, job: LeasedJob) -> int:
        """Only what can start at once is claimed, so nothing waits under a lease."""
        if self._claiming >= (1 if job.policy.concurrency else CLAIMS_UNDER_WAY):
            return 0
        free = (job.policy.concurrency or job.effect.concurrency) - self._slots_taken
        return max(0, min(free, max(CLAIM_AT_ONCE, job.effect.batch)))

    async def run(self, job: LeasedJob, chunk: Chunk) -> None:
        self._claiming += 1
        self._slots_taken += len(chunk.keys)
        try:
            lease, passed_over = await self._claim(job, chunk)
        finally:
            self._claiming -= 1
            self._slots_taken -= len(chunk.keys)
            self._room_freed.wake()
        chunk.release()
        if lease:
            await self._see_through(job, lease, passed_over)
        else:
            await self._conclude(job, passed_over)

    async def _claim(self, job: LeasedJob, chunk: Chunk) -> tuple[Lease | None, list[Attempt]]:
        node, action, keys = self._node, job.id.name, chunk.keys
        opened, until, lease_id = time.monotonic(), self._keeper.ours_until(), None
        async with node.db.transaction() as session:
            await catalog_lock.enter(session, CLAIM_SETTINGS, job.revision)
            if job.policy.concurrency:
                free = job.policy.concurrency - await leases.count_running(session, action)
                if free <= 0:
                    raise Busy
                keys = keys[:free]
            claimed = await job.source.claim(session, keys)
            await job.source.settle(session, claimed, [], [])
            if claimed.claims:
                await job.source.note_leased(session, claimed)
                length = node.settings.lease
                lease_id = await leases.grant(session, node.name, action, claimed.claims, length)
        self._hold.put_back(chunk, chunk.keys[len(keys) :])
        metrics.CLAIM_SECONDS.labels(job.id).observe(time.monotonic() - opened)
        metrics.STALE_HINTS.labels(job.id).inc(max(0, len(keys) - len(claimed.claims)))
        lease = Lease(lease_id, job, claimed.claims, node.clock, until) if lease_id else None
        return lease, claimed.passed_over

    async def _see_through(self, job: LeasedJob, lease: Lease, passed_over: list[Attempt]) -> None:
        self._keeper.held[lease.id] = lease
        self._slots_taken += lease.size
        lease.start()
        try:
            async with asyncio.TaskGroup() as aftermath:
                if passed_over:
                    aftermath.create_task(self._conclude(job, passed_over))
                while attempts := await lease.outcomes():
                    counted = await self._settle(job, lease, attempts)
                    aftermath.create_task(self._free(job, counted, len(attempts)))
        finally:
            lease.cancel()
            del self._keeper.held[lease.id]

    async def _free(self, job: LeasedJob, counted: list[Attempt], slots: int) -> None:
        try:
            await self._conclude(job, counted)
        finally:
            self._slots_taken -= slots
            self._room_freed.wake()

    async def _settle(self, job: LeasedJob, lease: Lease, attempts: list[Attempt]) -> list[Attempt]:
        """Keeps trying: an outcome that is dropped is an effect that is repeated."""
        node = self._node
        while True:
            try:
                async with self._settling, node.db.transaction() as session:
                    await session.execute(CLAIM_SETTINGS)
                    return await leases.settle(session, lease.id, node.name, job.id.name, attempts)
            except Exception as error:
                if not errors.is_contention(error) and self._throttle.allows("settling"):
                    problem = errors.error_text(error)
                    log.warning("cannot record outcomes yet", action=job.action, error=problem)
                await asyncio.sleep(0.2)
