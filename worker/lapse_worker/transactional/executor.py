"""Running chunks whose effect commits with the claim, and so happens exactly once."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import asyncpg

from lapse_runtime import metrics
from lapse_runtime.fleet.node import Node
from lapse_runtime.loops import Signal
from lapse_runtime.postgres import errors
from lapse_runtime.postgres.pool import TIMEOUT, Session
from lapse_runtime.store import catalog_lock
from lapse_runtime.store.claims import Attempt, Claim
from lapse_schemas.firing import GiveUp
from lapse_schemas.hints import Key
from lapse_worker.dispatch.binding import TransactionalJob
from lapse_worker.dispatch.due_queue import Chunk, DueQueue
from lapse_worker.dispatch.executor import CLAIM_SETTINGS, Busy, Executor
from lapse_worker.effects.python import SAVEPOINTS
from lapse_worker.pace import Pace
from lapse_worker.sources.rows import RowSource
from lapse_worker.transactional.attempts import DEFAULT_TIMEOUT, Batch, Split, TransactionEnded
from lapse_worker.transactional.single_statement import Direct
from lapse_worker.turnstile import STALL, Turnstile

# Transactions at once. These few keep the server busy; more help only while firings are slow.
SET_WISE_AT_ONCE = 2
QUICK_AT_ONCE = 3
# A large batch of rows keeps one of the server's cores busy. More of them at once would gain
# little, and take cores and connections from the application.
LARGE = 150
LARGE_AT_ONCE = 4  # of all expiries together
QUICK_FIRING = 0.002
LONG_RUN = 1.0
JOURNAL_REST = 10.0  # after a crowd has turned out to need savepoints
_TAKE_SLOT = """
SELECT slot FROM generate_series(1, $2) slot WHERE pg_try_advisory_xact_lock($1, slot) LIMIT 1
"""


class Transactional(Executor):
    _transactions: ClassVar = Counter["Transactional"]()  # open ones, in the whole process
    _all_large: ClassVar = Turnstile(lambda: LARGE_AT_ONCE)

    def __init__(self, node: Node, hold: DueQueue, room_freed: Signal) -> None:
        super().__init__(node, hold, room_freed)
        self._own_large = Turnstile(self._own_large_at_once)
        self._is_quick = True
        self._stalled: set[Chunk] = set()
        self._direct = Direct(node, self._own_large)
        self._row_pace = Pace(target=0.025, least=20, first=500)
        self._action_pace = Pace(target=0.05, least=1, first=1)
        self._may_defer = True
        self._recheck_deferrable_at = 0.0
        self._journal_from = 0.0

    @property
    def _open(self) -> int:
        return self._transactions[self]

    def room(self, job: TransactionalJob) -> int:
        effect = job.effect
        # Beyond two each, slow actions share half of the connections between them.
        spare = self._node.db.size // 2 - self._transactions.total()
        at_once = max(min(SET_WISE_AT_ONCE, self._node.db.size // 2), self._open + spare)
        if effect.author == "lapse":
            at_once = SET_WISE_AT_ONCE
        elif self._is_quick and not self._stalled:
            at_once = min(at_once, SET_WISE_AT_ONCE if effect.takes_many else QUICK_AT_ONCE)
        if self._open >= min(at_once, job.policy.concurrency or at_once):
            return 0
        if effect.author == "python" and effect.takes_many:
            return effect.most
        has_journal = not self._may_defer and time.monotonic() > self._journal_from
        most = effect.most if effect.takes_many or has_journal else SAVEPOINTS
        return min(most, self._pace(job).size)

    def _own_large_at_once(self) -> int:
        """An expiry gets a core for each worker, and at least two."""
        return 1 if len(self._node.heartbeat.workers) > 1 else SET_WISE_AT_ONCE

    def _pace(self, job: TransactionalJob) -> Pace:
        return self._row_pace if job.effect.author == "lapse" else self._action_pace

    async def run(self, job: TransactionalJob, chunk: Chunk) -> None:
        self._transactions[self] += 1
        try:
            if job.effect.author == "lapse" and len(chunk.keys) >= LARGE:
                async with self._own_large.turn(chunk), self._all_large.turn(chunk):
                    await self._run(job, chunk)
            else:
                await self._run(job, chunk)
        finally:
            self._transactions[self] -= 1

    async def _run(self, job: TransactionalJob, chunk: Chunk) -> None:
        # A long run must not keep its batch unanswered: the sweep would wait for it.
        loop = asyncio.get_running_loop()
        long_run = loop.call_later(LONG_RUN, chunk.release)
        stall = loop.call_later(STALL, self._note_stall, chunk)
        try:
            keys = chunk.keys
            if isinstance(job.source, RowSource) and job.source.sql.can_change_directly:
                keys = await self._direct.run(job, job.source.sql, chunk, self._row_pace)
            if keys:
                await self._conclude(job, await self._run_or_split(job, chunk, keys))
        finally:
            long_run.cancel()
            stall.cancel()
            self._stalled.discard(chunk)

    def _note_stall(self, chunk: Chunk) -> None:
        self._stalled.add(chunk)
        self._room_freed.wake()

    async def _run_or_split(
        self, job: TransactionalJob, chunk: Chunk, keys: list[Key]
    ) -> list[Attempt]:
        try:
            return await self._transact(job, chunk, keys)
        except Split as split:
            most = split.most
        except TransactionEnded as ended:
            if len(ended.keys) == 1:
                self._hold.put_back(chunk, [key for key in keys if key not in ended.keys])
                refusal = replace(job.effect, run=_refuse_ended_transaction)
                return await self._transact(replace(job, effect=refusal), chunk, ended.keys)
            most = 1
        except asyncpg.PostgresError as error:
            shared = errors.is_outage, errors.is_contention, errors.is_definition_fault
            if len(keys) == 1 or any(is_so(error) for is_so in shared):
                raise
            most = len(keys) // 2
        self._hold.put_back(chunk, keys, most)
        return []

    async def _transact(
        self, job: TransactionalJob, chunk: Chunk, keys: list[Key]
    ) -> list[Attempt]:
        node, opened = self._node, time.monotonic()
        timeout = (job.policy.timeout or DEFAULT_TIMEOUT).total_seconds() if job.action else 60
        async with node.db.transaction(timeout + 2 * TIMEOUT) as session:
            async with asyncio.timeout(TIMEOUT):
                await catalog_lock.enter(session, CLAIM_SETTINGS, job.revision)
                await self._take_slot(session, job)
                claiming = time.monotonic()
                claimed = await job.source.claim(session, keys)
                batch = Batch(job, session, node.clock, await self._has_deferrable(session))
            if claimed.claims:
                started = claiming if job.effect.author == "lapse" else time.monotonic()
                try:
                    await batch.run(claimed)
                finally:
                    took = time.monotonic() - started
                    self._pace(job).observe(batch.tried, took, claiming - opened)
                    self._is_quick = took < QUICK_FIRING * (batch.tried + 2)
                    if batch.savepoints and len(claimed.claims) > SAVEPOINTS:
                        self._journal_from = time.monotonic() + JOURNAL_REST
            unstarted = batch.contended + batch.slow + batch.unreached
            await job.source.settle(session, claimed, batch.attempts, unstarted)
            self._own_large.end_turn(chunk)  # a commit waits for the disk, not for a core
        self._hold.put_back(chunk, [claim.row for claim in batch.slow], most=1)
        self._hold.put_back(chunk, [claim.row for claim in batch.unreached])
        metrics.CLAIM_SECONDS.labels(job.id).observe(time.monotonic() - opened)
        metrics.STALE_HINTS.labels(job.id).inc(max(0, len(keys) - len(claimed.claims)))
        return claimed.passed_over + batch.attempts

    async def _take_slot(self, session: Session, job: TransactionalJob) -> None:
        if slots := job.policy.concurrency:
            lock = catalog_lock.lock_id(session.namespace, f"slots {job.action}")
            if not await session.fetchval(_TAKE_SLOT, lock, slots):
                raise Busy

    async def _has_deferrable(self, session: Session) -> bool:
        """Where nothing can be deferred, each firing is spared the check."""
        if time.monotonic() > self._recheck_deferrable_at:
            self._may_defer = await session.fetchval(
                "SELECT EXISTS (SELECT FROM pg_trigger WHERE tgdeferrable)"
            )
            self._recheck_deferrable_at = time.monotonic() + 2
        return self._may_defer


async def _refuse_ended_transaction(session: Session, claims: Sequence[Claim]) -> None:
    raise GiveUp("The handler ran COMMIT or ROLLBACK. Return to commit, and raise to roll back.")
