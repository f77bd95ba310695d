"""Noticing, from the heartbeat's thread, that a handler has blocked the event loop.

The worker then takes no work, and lets go of the rows that it has just locked. If the handler runs
past its `timeout`, only ending the process can stop it, so the watchdog does that.
"""

import asyncio
import os
import time
from collections.abc import Coroutine, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary

from lapse_runtime.fleet.clock import SECOND
from lapse_runtime.fleet.node import Node
from lapse_runtime.logs import log
from lapse_runtime.postgres.pool import Session
from lapse_runtime.store import fleet, leases, own_locks, setbacks
from lapse_runtime.store.claims import Claim
from lapse_schemas.hints import SourceId
from lapse_schemas.units import format_duration

TICK = 0.1
STUCK = 1.0  # seconds without a tick
GRACE = 2.0  # seconds past `timeout`, in which a blocking call may yet return


@dataclass(eq=False)
class Activity:
    """The firings that a task is running now. The task changes it, and the watchdog reads it."""

    source: SourceId
    timeout: timedelta | None
    claims: Sequence[Claim] = ()
    started: int = 0
    start_record: int | None = None  # its row in `lapse.started`, if it is in a transaction
    own_backend: int = 0  # the server's process id, if it has that transaction to itself


_activity = ContextVar[Activity]("activity")
_activities = WeakKeyDictionary["asyncio.Task[Any]", Activity]()


def watch(activity: Activity) -> Activity:
    """Hold the current task, and any that it starts, to be part of this activity."""
    _activity.set(activity)
    if task := asyncio.current_task():
        _activities[task] = activity
    return activity


def _create_task(
    loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, Any], **options: Any
) -> asyncio.Task[Any]:
    task = asyncio.Task(work, loop=loop, **options)
    if activity := _activity.get(None):
        _activities[task] = activity
    return task


class Watchdog:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._loop = asyncio.get_running_loop()
        self._ticked = time.monotonic()
        self._beats_since_tick = 0
        self._blocker: Sequence[Claim] = ()
        self._loop.set_task_factory(_create_task)
        node.heartbeat.duties.append(self._check)

    async def tick(self) -> float:
        self._ticked, self._beats_since_tick = time.monotonic(), 0
        return TICK

    async def _check(self, session: Session) -> None:
        # Beats are counted too, because a process that was frozen whole has blocked nothing.
        self._beats_since_tick += 1
        node, blocked = self._node, time.monotonic() - self._ticked
        was_stuck = node.heartbeat.is_stuck
        node.heartbeat.is_stuck = blocked > STUCK and self._beats_since_tick > 2
        if not node.heartbeat.is_stuck:
            if was_stuck:
                await self._report(session, {})
            return
        task = asyncio.current_task(self._loop)
        activity = _activities.get(task) if task else None
        claims = activity.claims if activity else ()
        if not was_stuck:
            pid = activity.own_backend if activity else 0
            await fleet.end_recent_transactions(session, node.name, blocked + STUCK, but=pid)
        if claims is not self._blocker or not was_stuck:
            await self._single_out(session, activity, claims)
        elif activity and claims:
            await self._break_own_lock(session, activity, claims)
            await self._enforce_timeout(session, activity, claims)
        who = f"{claims[0].key!r} has" if claims else "A hook or a background task has"
        subject = str(activity.source) if activity and claims else node.name
        error = f"{who} blocked the event loop of {node.name} for {blocked:.0f} s."
        await self._report(session, {subject: error})

    async def _single_out(
        self, session: Session, activity: Activity | None, claims: Sequence[Claim]
    ) -> None:
        """Let other workers take what this one had started, except for the firings that block."""
        self._blocker, rows = claims, [claim.row for claim in claims]
        source = str(activity.source) if activity and claims else None
        log.warning("the event loop is blocked", source=source, key=claims[0].key if rows else None)
        record = activity.start_record if activity and rows else None
        await setbacks.narrow_starts(session, self._node.name, record, rows)
        if source and record:
            await setbacks.note(session, source, rows, "blocking", "It blocked the event loop.")

    async def _break_own_lock(
        self, session: Session, activity: Activity, claims: Sequence[Claim]
    ) -> None:
        """A blocking call that waits for its own claim returns only when that transaction ends."""
        if activity.own_backend and await own_locks.is_stalled(session, activity.own_backend):
            rows, deaths = [claim.row for claim in claims], setbacks.DEATHS_TO_PARK
            await setbacks.note(
                session, activity.source, rows, "blocking", own_locks.CAUSE, deaths=deaths
            )
            await own_locks.end_transaction(session, activity.own_backend)

    async def _enforce_timeout(
        self, session: Session, activity: Activity, claims: Sequence[Claim]
    ) -> None:
        node, timeout = self._node, activity.timeout
        ran = (node.clock.micros() - activity.started) / SECOND
        if not timeout or ran < timeout.total_seconds() + GRACE:
            return
        cause = (
            f"It blocked the event loop for longer than its `timeout` of {format_duration(timeout)}"
            ", so its worker had to end. Put blocking calls in a plain `def` handler."
        )
        # Of a list, any one may be at fault, so each is tried again alone.
        deaths = setbacks.DEATHS_TO_PARK if len(claims) == 1 else 1
        rows = [claim.row for claim in claims]
        await setbacks.note(session, activity.source, rows, "blocking", cause, deaths=deaths)
        await setbacks.narrow_starts(session, node.name, None, [])
        log.error("ending the process", source=str(activity.source), key=claims[0].key, error=cause)
        try:
            await leases.expire(session, node.name)
            await fleet.leave(session, node.name)
        finally:
            os._exit(1)

    async def _report(self, session: Session, errors: dict[str, str]) -> None:
        await fleet.report(session, f"{self._node.name} watchdog", "slow", errors)
