"""Running chunks whose effect is outside the database, under a lease."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence

from lapse_runtime import metrics
from lapse_runtime.logs import log
from lapse_runtime.postgres import errors
from lapse_runtime.store import catalog_lock, leases, setbacks
from lapse_runtime.store.claims import Attempt, Claim
from lapse_worker.dispatch import screening
from lapse_worker.dispatch.binding import LeasedBinding
from lapse_worker.dispatch.due_queue import Chunk
from lapse_worker.dispatch.executor import CLAIM_SETTINGS, Busy, Executor, Resources
from lapse_worker.leased.keeper import LeaseKeeper
from lapse_worker.leased.running_lease import Lease

CLAIM_AT_ONCE = 500
CLAIMS_UNDER_WAY = 2
JUST_NOW = 0.2  # seconds
MOST_AHEAD = 3_000


class Leased(Executor):
    def __init__(self, resources: Resources, keeper: LeaseKeeper) -> None:
        super().__init__(resources)
        self._keeper = keeper
        self._slots_taken = 0
        self._claiming = 0
        self._ended: deque[tuple[float, int]] = deque()  # when, and how many firings
        self._gates: dict[int, asyncio.Semaphore] = {}  # by how many may run at once
        self._settling = asyncio.Semaphore(2)

    def room(self, binding: LeasedBinding) -> int:
        """What can start at once, and as many more as have just ended.

        So quick firings share large claims, and slow ones are left for other workers.
        """
        limit, effect = binding.policy.concurrency, binding.effect
        just_ended = self._count_just_ended()
        if self._claiming >= (1 if limit else CLAIMS_UNDER_WAY) or not self._share.has_memory():
            return 0
        ahead = 0 if limit or effect.batch > 1 else min(just_ended, MOST_AHEAD)
        free = (limit or effect.concurrency) + ahead - self._slots_taken
        if free < ahead // 2:  # enough are waiting to start
            return 0
        return max(0, min(free, max(CLAIM_AT_ONCE + ahead // 2, effect.batch)))

    def _count_just_ended(self) -> int:
        while self._ended and self._ended[0][0] < time.monotonic() - JUST_NOW:
            self._ended.popleft()
        return sum(count for _, count in self._ended)

    async def run(self, binding: LeasedBinding, chunk: Chunk) -> None:
        self._claiming += 1
        self._slots_taken += len(chunk.keys)
        try:
            lease, ended = await self._claim(binding, chunk)
        finally:
            self._claiming -= 1
            self._free_slots(len(chunk.keys))
        chunk.release()
        if lease:
            await self._see_through(binding, lease, ended)
        else:
            await self.conclude(binding, ended)

    async def _claim(
        self, binding: LeasedBinding, chunk: Chunk
    ) -> tuple[Lease | None, list[Attempt]]:
        """The lease, if there is anything to run, and the firings that ended without running."""
        node, action, keys = self._node, binding.id.name, chunk.keys
        opened, until, lease = time.monotonic(), self._keeper.ours_until(), None
        async with node.db.transaction() as session:
            await catalog_lock.enter(session, CLAIM_SETTINGS, binding.revision)
            if binding.policy.concurrency:
                free = binding.policy.concurrency - await leases.count_running(session, action)
                if free <= 0:
                    raise Busy
                keys = keys[:free]
            claimed = await binding.source.claim(session, keys)
            await screening.screen(session, node, binding, chunk, claimed)
            ended = await screening.settle(session, binding, claimed, [])
            if claims := claimed.claims:
                await binding.source.lease(session, claimed)
                id = await leases.grant(session, node.name, action, claims, node.settings.lease)
                lease = Lease(id, binding, claims, node, until)
                lease.has_setbacks = bool(claimed.setbacks)
        self._queue.put_back(chunk, chunk.keys[len(keys) :])
        screening.requeue(self._resources, chunk, claimed)
        metrics.CLAIM_SECONDS.labels(binding.id).observe(time.monotonic() - opened)
        metrics.STALE_HINTS.labels(binding.id).inc(max(0, len(keys) - claimed.locked))
        return lease, ended

    async def _see_through(
        self, binding: LeasedBinding, lease: Lease, ended: list[Attempt]
    ) -> None:
        self._keeper.held[lease.id] = lease
        self._slots_taken += len(lease.claims)
        self._share.add_leased_bytes(_bytes(lease.claims))
        at_once = binding.policy.concurrency or binding.effect.concurrency
        lease.start(self._gates.setdefault(at_once, asyncio.Semaphore(at_once)))
        try:
            async with asyncio.TaskGroup() as aftermath:
                if ended:
                    aftermath.create_task(self.conclude(binding, ended))
                while attempts := await lease.outcomes():
                    self._ended.append((time.monotonic(), len(attempts)))
                    counted = await self._settle(binding, lease, attempts)
                    aftermath.create_task(self._free(binding, counted, attempts))
        finally:
            lease.cancel()
            del self._keeper.held[lease.id]
            # A thread cannot be cancelled. One that outlives its lease keeps a slot until it ends.
            for thread in lease.threads_left:
                self._slots_taken += 1
                thread.add_done_callback(lambda _: self._free_slots(1))

    async def _free(
        self, binding: LeasedBinding, counted: list[Attempt], attempts: list[Attempt]
    ) -> None:
        try:
            await self.conclude(binding, counted)
        finally:
            self._share.add_leased_bytes(-_bytes([attempt.claim for attempt in attempts]))
            self._free_slots(len(attempts))

    def _free_slots(self, count: int) -> None:
        self._slots_taken -= count
        self._resources.wake()

    async def _settle(
        self, binding: LeasedBinding, lease: Lease, attempts: list[Attempt]
    ) -> list[Attempt]:
        """Keeps trying: an outcome that is dropped is an effect that is repeated."""
        node, action = self._node, binding.id.name
        while True:
            try:
                async with self._settling, node.db.transaction() as session:
                    await session.execute(CLAIM_SETTINGS)
                    counted = await leases.settle(session, lease.id, node.name, action, attempts)
                    if lease.has_setbacks:
                        rows = [each.claim.row for each in counted if each.outcome != "interrupted"]
                        await setbacks.clear(session, binding.id, rows)
                    return counted
            except Exception as error:
                if not errors.is_contention(error) and self._throttle.allows("settling"):
                    problem = errors.error_text(error)
                    log.warning("cannot record outcomes yet", action=action, error=problem)
                await asyncio.sleep(0.2)


def _bytes(claims: Sequence[Claim]) -> int:
    return sum([len(claim.payload) for claim in claims])
