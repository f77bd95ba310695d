"""One transaction: claim, run, record and commit."""

import asyncio
import time
from contextlib import ExitStack
from functools import partial

import asyncpg

from lapse_runtime import metrics
from lapse_runtime.postgres import errors
from lapse_runtime.postgres.pool import GOOD_GUEST, LOCK_WAIT, TIMEOUT, Session, local_settings
from lapse_runtime.store import catalog_lock
from lapse_runtime.store.claims import Attempt
from lapse_schemas.hints import Key
from lapse_worker.dispatch import screening
from lapse_worker.dispatch.binding import TransactionalBinding
from lapse_worker.dispatch.capacity import Slot
from lapse_worker.dispatch.due_queue import Chunk
from lapse_worker.dispatch.executor import CLAIM_SETTINGS, Busy, Resources
from lapse_worker.handlers import watchdog
from lapse_worker.handlers.calling import judge
from lapse_worker.sources import Claimed
from lapse_worker.transactional import blame, lock_waits
from lapse_worker.transactional.attempts import DEFAULT_TIMEOUT, Attempts, Outcomes
from lapse_worker.transactional.guest import Guest

# A claim that takes longer is split. Its `where` may be slow, and it has no long one's place.
_CLAIMING = CLAIM_SETTINGS + local_settings(statement_timeout="'2s'")
_CLAIMING_IN_DOUBT = CLAIM_SETTINGS + local_settings(statement_timeout="'15s'")
SLOW_CHANGE = 5.0  # seconds; a row's own change that takes longer is reported
_NO_CONNECTION = "No second connection was free. Behind a pooler, raise its pool_size"
_TAKE_CONCURRENCY = """
SELECT slot FROM generate_series(1, $2) slot WHERE pg_try_advisory_xact_lock($1, slot) LIMIT 1
"""


class Transaction:
    def __init__(
        self, resources: Resources, binding: TransactionalBinding, chunk: Chunk, slot: Slot
    ) -> None:
        self._resources = resources
        self._node = resources.node
        self._binding = binding
        self._chunk = chunk
        self._slot = slot
        self._timeout = binding.policy.timeout or DEFAULT_TIMEOUT
        self._activity = watchdog.watch(watchdog.Activity(binding.id, self._timeout))
        self._afterwards = ExitStack()
        self._opened = time.monotonic()
        self._overhead = 0.0

    async def run(self, keys: list[Key], *, doubts_row: bool = False) -> list[Attempt]:
        """With `doubts_row`, an error in claiming the one key is held against its row."""
        resources, binding, outcomes = self._resources, self._binding, Outcomes()
        with self._afterwards:
            longest = self._timeout.total_seconds() + 3 * TIMEOUT
            async with self._node.db.transaction(longest) as session:
                async with asyncio.timeout(2 * TIMEOUT):
                    claimed = await self._claim(session, keys, doubts_row)
                    await screening.screen(session, self._node, binding, self._chunk, claimed)
                if claimed.claims:
                    outcomes = await self._attempt(session, claimed)
                    await blame.set_back(session, resources, binding, claimed, outcomes)
                attempts = await screening.settle(session, binding, claimed, outcomes.attempts)
                resources.share.commit(self._slot)
        screening.requeue(resources, self._chunk, claimed)
        put_back = partial(resources.queue.put_back, self._chunk)
        put_back(outcomes.alone, most=1)
        most = self._chunk.most
        put_back(outcomes.unreached, most, carefully=bool(most) and self._chunk.is_careful)
        metrics.CLAIM_SECONDS.labels(binding.id).observe(time.monotonic() - self._opened)
        metrics.STALE_HINTS.labels(binding.id).inc(max(0, len(keys) - claimed.locked))
        return attempts

    async def _claim(self, session: Session, keys: list[Key], doubts_row: bool) -> Claimed:
        binding = self._binding
        settings = _CLAIMING_IN_DOUBT if doubts_row else _CLAIMING
        await catalog_lock.enter(session, settings, binding.revision)
        if most := binding.policy.concurrency:
            lock = catalog_lock.lock_id(session.namespace, f"slots {binding.action}")
            if not await session.fetchval(_TAKE_CONCURRENCY, lock, most):
                raise Busy
        self._overhead = time.monotonic() - self._opened
        if not doubts_row:
            return await binding.source.claim(session, keys)
        try:
            async with session.connection.transaction():
                return await binding.source.claim(session, keys)
        except asyncpg.PostgresError as error:
            if errors.is_contention(error) or session.connection.is_closed():
                raise
            claimed, now = await binding.source.claim_unchecked(session, keys), self._now()
            claimed.refused = [
                judge(each, error, binding.policy, now, now) for each in claimed.claims
            ]
            claimed.claims = []
            return claimed

    async def _attempt(self, session: Session, claimed: Claimed) -> Outcomes:
        binding, share, claims = self._binding, self._resources.share, claimed.claims
        last = claimed.setbacks.get(str(claims[0].row)) if claimed.is_alone else None
        lock_wait = lock_waits.longest_wait(last)
        guest = await self._lend(session, claimed, lock_wait)
        attempts = Attempts(binding, guest, self._node, self._activity, self._lengthen)
        if lock_wait > LOCK_WAIT:
            watching = lock_waits.give_way_if_harmful(
                self._node.db, claimed.context.backend, attempts.interrupt
            )
            self._afterwards.callback(asyncio.create_task(watching).cancel)
        if binding.effect.runs_python:
            watching = lock_waits.give_way_if_stalled(
                self._node.db, claimed.context.backend, last, attempts.interrupt
            )
            self._afterwards.callback(asyncio.create_task(watching).cancel)
        # Without Python code, claiming is much of the work.
        started = time.monotonic() if binding.effect.runs_python else self._opened + self._overhead
        try:
            if len(claims) == 1 or self._chunk.is_careful:
                await attempts.run_carefully(claimed)
            else:
                await attempts.run_quickly(claims)
        except BaseException:
            guest.abandon()
            raise
        finally:
            self._activity.claims, took = (), time.monotonic() - started
            share.observe(self._slot, attempts.outcomes.tried, took)
            # Finding a few bad rows one by one says nothing of how many good ones fit a statement.
            if not (self._chunk.is_careful and binding.effect.takes_many):
                share.resize(binding.effect.batching, attempts.outcomes.tried, took)
        if attempts.needs_care:
            share.note_failure()
        return attempts.outcomes

    async def _lend(self, session: Session, claimed: Claimed, lock_wait: float) -> Guest:
        """Do what must be done before users' code or SQL may run."""
        binding, resources = self._binding, self._resources
        idle = 5.0
        if binding.runs_python_inside:
            # The code may wait on other things. If the worker freezes, a producer ends this
            # transaction. If this one connection goes silent, only the server can.
            idle = self._timeout.total_seconds() + 3 * TIMEOUT
            rows = [claim.row for claim in claimed.claims]
            self._activity.own_backend = claimed.context.backend if claimed.is_alone else 0
            noting = self._afterwards.enter_context(resources.starts.noted(binding.id, rows))
            self._activity.start_record = await noting
            if self._activity.start_record is None:
                resources.share.note_no_second_connection()
                raise asyncpg.LockNotAvailableError(_NO_CONNECTION)
            resources.share.end_turn(self._slot)
        if fingerprint := claimed.context.functions:
            await resources.functions.refresh(session, fingerprint)
        settings = (
            GOOD_GUEST
            + binding.effect.settings
            + local_settings(
                statement_timeout="DEFAULT",
                lock_timeout=int(1000 * lock_wait),
                idle_in_transaction_session_timeout=min(int(1000 * idle), 2**31 - 1),
            )
        )
        return Guest(session, self._node.name, resources.functions.current, settings)

    def _lengthen(self) -> bool:
        if not self._resources.share.lengthen(self._slot):
            return False
        self._afterwards.callback(asyncio.create_task(self._report_if_harmful()).cancel)
        return True

    async def _report_if_harmful(self) -> None:
        """A long job is no news, unless others wait for its place or it is only a row's change."""
        slow, source = self._node.slow, self._binding.id
        try:
            while True:
                await asyncio.sleep(1)
                took, claims = time.monotonic() - self._opened, self._activity.claims
                running = f"{claims[0].key!r} has run for {took:.0f} s" if claims else ""
                if running and self._resources.share.keeps_others_waiting:
                    slow.report(source, "run", f"{running}, and others wait for a connection.")
                elif running and self._binding.effect.batching.is_rows and took > SLOW_CHANGE:
                    slow.report(source, "run", f"The change of {running}.")
        finally:
            slow.clear(source, "run")

    def _now(self) -> int:
        return self._node.clock.micros()
