"""Running the firings of one lease, for as long as it is ours."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from lapse_runtime.fleet.clock import SECOND
from lapse_runtime.fleet.node import Node
from lapse_runtime.loops import Signal
from lapse_runtime.store import claims as claim_store
from lapse_runtime.store import leases
from lapse_runtime.store.claims import Attempt, Claim
from lapse_schemas.units import MICROSECOND
from lapse_worker.dispatch.binding import LeasedBinding
from lapse_worker.handlers import threads, watchdog
from lapse_worker.handlers.calling import judge, timed_out

YIELD_EVERY = 5_000  # microseconds of handlers that never wait
GATHER_OUTCOMES = 0.02
LONGEST_WAIT = 2 * SECOND  # from the claim to a place among those that run
_GIVEN_BACK = "It was given back before it started, because the firings ahead of it were slow."


class Lease:
    def __init__(
        self, id: int, binding: LeasedBinding, claims: list[Claim], node: Node, until: int
    ) -> None:
        clock = node.clock
        self.id = id
        self.claims = claims
        self.has_setbacks = False
        self.threads_left: list[asyncio.Future[Any]] = []  # running on after it was cancelled
        self.ours_until = until  # the keeper moves this, from the heartbeat's thread
        self.granted = clock.micros()
        self._binding = binding
        self._node = node
        self._clock = clock
        self._timeout = binding.policy.timeout or binding.effect.timeout
        size = binding.effect.batch
        self._groups: Iterator[list[Claim]] = (
            claims[start : start + size] for start in range(0, len(claims), size)
        )
        self._lanes: set[asyncio.Task[None]] = set()
        self._finished: list[Attempt] = []
        self._unfinished = len(claims)
        self._reported: set[object] = set()
        self._in_history: set[object] = set()
        self._changed = Signal()
        self._stop_cause = "The worker could not renew its lease."
        self._is_cancelled = False

    def start(self, gate: asyncio.Semaphore) -> None:
        """`gate` bounds how many of the action's firings run at once, under any lease."""
        self._gate = gate
        self._add_lane()

    def cancel_if_lost(self) -> None:
        if self._clock.micros() > self.ours_until:
            self.cancel()

    def stop(self, cause: str) -> None:
        self._stop_cause = cause
        self.cancel()

    async def outcomes(self) -> list[Attempt]:
        """The next attempts to end, or nothing once all have been returned."""
        self._give_back_waiting()
        while self._unfinished and not self._finished and not self._is_cancelled:
            await self._changed.wait(LONGEST_WAIT / SECOND)
            self._give_back_waiting()
        if self._unfinished and not self._is_cancelled:
            await self._changed.wait(GATHER_OUTCOMES * (2.5 if self._unfinished > 100 else 1))
        if self._unfinished and self._is_cancelled:
            await self._interrupt()
        finished, self._finished = self._finished, []
        if self._unfinished:
            self._reported.update(attempt.claim.row for attempt in finished)
        return finished

    def cancel(self) -> None:
        """For good, even if a renewal comes in late."""
        if not self._is_cancelled:  # a second cancellation would cut handlers' clean-up short
            self._is_cancelled, self._groups = True, iter(())
            self._changed.wake()
            for lane in self._lanes:
                lane.cancel()

    def _give_back_waiting(self) -> None:
        """Firings that were claimed ahead must not queue for long behind ones that turned slow."""
        now = self._clock.micros()
        if now - self.granted > LONGEST_WAIT and self._gate.locked():
            waiting = [claim for group in self._groups for claim in group]
            self._finished += [leases.interrupted(each, now, now, _GIVEN_BACK) for each in waiting]
            self._unfinished -= len(waiting)

    async def _interrupt(self) -> None:
        if self._lanes:
            await asyncio.wait(self._lanes, timeout=0.5)
        ended = self._reported.union(attempt.claim.row for attempt in self._finished)
        now = self._clock.micros()
        self._finished += [
            leases.interrupted(claim, self.granted, now, self._stop_cause)
            for claim in self.claims
            if claim.row not in ended
        ]
        self._unfinished = 0

    def _add_lane(self) -> None:
        lane = asyncio.create_task(self._run_lane_in_turn())
        self._lanes.add(lane)
        lane.add_done_callback(self._lanes.discard)

    async def _run_lane_in_turn(self) -> None:
        async with self._gate:
            await self._run_lane()

    async def _run_lane(self) -> None:
        """Run firings one after another. Whenever one waits, the next lane takes over the rest.

        So all run at once if they need to, and quick ones are spared the cost of a task each.
        """
        micros, has_successor = self._clock.micros, False
        activity = watchdog.watch(watchdog.Activity(self._binding.id, self._timeout))
        started = micros()
        yield_at = started + YIELD_EVERY
        while group := next(self._groups, None):
            if started > self.ours_until:
                self.cancel()
                break
            if not has_successor:
                has_successor = True
                self._add_lane()
            activity.claims, activity.started = group, started
            results = await self._run(group)
            ended = micros()
            self._note(group, results, started, ended)
            if (started := ended) > yield_at:
                await asyncio.sleep(0)
                started = micros()
                yield_at = started + YIELD_EVERY

    async def _run(self, group: list[Claim]) -> Sequence[object]:
        run = self._run_with_hooks if self._binding.hooks.any_before else self._binding.effect.run
        limit = None
        try:
            if not self._timeout:
                return await run(group)
            async with asyncio.timeout(self._timeout.total_seconds()) as limit:
                return await run(group)
        except BaseException as error:
            thread = threads.left_running()
            if self._is_cancelled:
                self.threads_left += filter(None, [thread])
                raise asyncio.CancelledError from None
            if not (self._timeout and limit and limit.expired()):
                return [error] * len(group)
        timeout = timed_out(self._timeout)
        if thread:
            await self._outlast(thread, group, timeout)
        return [timeout] * len(group)

    async def _outlast(
        self, thread: asyncio.Future[Any], group: list[Claim], timeout: TimeoutError
    ) -> None:
        """A thread cannot be cancelled. History has its failure now, but it keeps its lease until
        it ends, and with that its slot, its schedule's turn and its retry."""
        node, binding, now = self._node, self._binding, self._clock.micros()
        started = now - (self._timeout or timedelta(0)) // MICROSECOND
        error = f"{group[0].key!r} is past its `timeout`, and its thread cannot be stopped."
        try:
            with suppress(Exception):  # it is then recorded with the rest
                failed = [judge(claim, timeout, binding.policy, started, now) for claim in group]
                async with node.db.session() as session:
                    await claim_store.record(session, node.name, binding.action, failed)
                self._in_history.update(claim.row for claim in group)
            while not thread.done():
                node.slow.report(binding.id, "timeout", error)
                await asyncio.wait([thread], timeout=5)
        except asyncio.CancelledError:
            self.threads_left.append(thread)
            raise
        finally:
            node.slow.clear(binding.id, "timeout")

    async def _run_with_hooks(self, group: Sequence[Claim]) -> Sequence[object]:
        refused: dict[object, Exception] = {}
        for claim in group:
            try:
                await self._binding.hooks.before(claim)
            except Exception as error:
                refused[claim.row] = error
        admitted = [claim for claim in group if claim.row not in refused]
        results = iter(await self._binding.effect.run(admitted) if admitted else ())
        return [refused[claim.row] if claim.row in refused else next(results) for claim in group]

    def _note(
        self, group: list[Claim], results: Sequence[object], started: int, ended: int
    ) -> None:
        if not self._unfinished:  # it ignored its cancellation, and was written off
            return
        was_empty = not self._finished
        for claim, result in zip(group, results, strict=True):
            if isinstance(result, BaseException):
                failed = judge(claim, result, self._binding.policy, started, ended)
                failed.is_in_history = claim.row in self._in_history
                self._finished.append(failed)
            else:
                self._finished.append(Attempt(claim, "done", started, ended, result=result))
        self._unfinished -= len(group)
        if was_empty or not self._unfinished:
            self._changed.wake()
