"""Offering one action's due timers to the services that claim them.

A chunk stays unfinished while any of its offers stands. So the producer gets no receipt for it, and
its flow control and the action's `rate` bound what waits here, as they do for a busy handler.
"""

import asyncio
import time
from typing import NamedTuple

from lapse_runtime import metrics
from lapse_runtime.fleet.clock import SECOND
from lapse_runtime.store import catalog_lock, remote
from lapse_runtime.store.claims import Attempt, Claim
from lapse_schemas.hints import Key
from lapse_schemas.units import from_micros
from lapse_worker.dispatch.binding import RemoteBinding
from lapse_worker.dispatch.due_queue import Chunk
from lapse_worker.dispatch.executor import CLAIM_SETTINGS, Executor, Resources
from lapse_worker.handlers.calling import judge
from lapse_worker.remote.collecting import collect

MOST_OFFERED = 2_000
OFFER_AT_ONCE = 500
# Offers are weighed again in rounds, which all workers begin at the same instants. The offers of
# one round expire together, so a claim takes them in the order in which they fell due.
ROUND = 2 * SECOND
RENEWAL_MARGIN = 1 * SECOND
QUICKEST_LOOK = 0.01
SLOWEST_LOOK = 0.25
REST_PER_OFFER = 0.000_015

# What a veto hook was asked about. A timer that is set again may keep its id and change the rest.
Question = tuple[object, ...]


class _Weighed(NamedTuple):
    offered: set[Key]
    ended: list[Attempt]
    unasked: list[Claim]  # their hooks have yet to be asked
    left: list[Key]  # did not fit the batch's bytes


class Offering(Executor):
    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self._weighing = 0  # keys
        self._standing: set[Key] = set()
        self._look: asyncio.Task[None] | None = None
        self._rest = QUICKEST_LOOK

    def room(self, binding: RemoteBinding) -> int:
        free = MOST_OFFERED - len(self._standing)
        return 0 if self._weighing else max(0, min(free, OFFER_AT_ONCE))

    async def run(self, binding: RemoteBinding, chunk: Chunk) -> None:
        node = self._node
        round_ends = (node.clock.micros() // ROUND + 1) * ROUND
        self._weighing += len(chunk.keys)
        try:
            offered, ended = await self._offer(binding, chunk, round_ends + RENEWAL_MARGIN)
        finally:
            self._weighing -= len(chunk.keys)
            self._resources.wake()
        # A batch that was sent again, or a later slot's hint, brings timers that we hold already.
        ours = offered - self._standing
        self._standing |= ours
        try:
            await self.conclude(binding, ended)
            while not ours.isdisjoint(self._standing) and not node.stopping.is_set():
                if node.clock.micros() >= round_ends or node.catalog.revision != binding.revision:
                    self._queue.put_back(chunk, list(ours & self._standing))
                    break
                await self._next_look()
        finally:
            self._standing -= ours

    async def _offer(
        self, binding: RemoteBinding, chunk: Chunk, expires: int
    ) -> tuple[set[Key], list[Attempt]]:
        """Return the timers that are on offer, and the attempts that ended before they began."""
        answers: dict[Question, Exception | None] = {}
        offered, ended, unasked, left = await self._weigh(binding, chunk.keys, expires, answers)
        self._queue.put_back(chunk, left)
        if unasked:  # Hooks run between two transactions, so that a slow one holds no lock.
            for claim in unasked:
                answers[_question(claim)] = await self._objection(binding, claim)
            keys = [claim.row for claim in unasked]
            offered, also_ended, _, _ = await self._weigh(binding, keys, expires, answers)
            ended += also_ended
        return offered, ended

    async def _weigh(
        self,
        binding: RemoteBinding,
        keys: list[Key],
        expires: int,
        answers: dict[Question, Exception | None],
    ) -> _Weighed:
        node, action, opened = self._node, binding.id.name, time.monotonic()
        cleared, refused, unasked = [], [], []
        async with node.db.transaction() as session:
            await catalog_lock.enter(session, CLAIM_SETTINGS, binding.revision)
            collected = []
            if await remote.has_uncollected_run(session, action, keys):
                collected = await collect(session, action, binding.policy)
            claimed = await binding.source.claim(session, keys)
            now = node.clock.micros()
            for claim in claimed.claims:
                if not binding.hooks.any_before:
                    cleared.append(claim)
                elif _question(claim) not in answers:
                    unasked.append(claim)
                elif objection := answers[_question(claim)]:
                    refused.append(judge(claim, objection, binding.policy, now, now))
                else:
                    cleared.append(claim)
            recorded = await binding.source.settle(session, claimed, refused)
            timers = [claim.row for claim in cleared]
            if timers:
                exclusive = [claim.row for claim in cleared if claimed.is_exclusive(claim)]
                until = from_micros(expires)
                await remote.offer(session, action, timers, exclusive, binding.revision, until)
            ended = [*collected, *recorded]
            if not ended:  # An offer is not truth, so nothing need wait for the disk.
                await session.execute("SET LOCAL synchronous_commit = off")
        metrics.CLAIM_SECONDS.labels(binding.id).observe(time.monotonic() - opened)
        return _Weighed(set(timers), ended, unasked, claimed.left)

    async def _objection(self, binding: RemoteBinding, claim: Claim) -> Exception | None:
        try:
            await binding.hooks.before(claim)
        except Exception as error:
            return error
        return None

    async def _next_look(self) -> None:
        """Wait until `_standing` has been brought up to date. All chunks share one query."""
        if not self._look or self._look.done():
            self._look = asyncio.create_task(self._look_at_offers())
        await asyncio.shield(self._look)

    async def _look_at_offers(self) -> None:
        await asyncio.sleep(self._rest)
        asked = self._standing.copy()
        async with self._node.db.transaction() as session:
            await session.execute(CLAIM_SETTINGS)
            gone = asked - await remote.still_offered(session, asked)
        self._standing -= gone
        # A look costs the server as much for each offer, so many are looked at less often.
        least = max(QUICKEST_LOOK, len(asked) * REST_PER_OFFER)
        self._rest = least if gone else min(2 * self._rest, SLOWEST_LOOK)
        if gone:
            self._resources.wake()


def _question(claim: Claim) -> Question:
    return claim.firing_id, claim.attempt, claim.due_at, claim.payload
