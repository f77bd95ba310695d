"""Turning what services report into history, retries and parked firings."""

import time
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta

from lapse_runtime.fleet.node import Node
from lapse_runtime.postgres.pool import Session
from lapse_runtime.store import leases, remote
from lapse_runtime.store.claims import Attempt, Claim
from lapse_runtime.store.remote import Ended
from lapse_schemas import limits
from lapse_schemas.definitions import Action
from lapse_schemas.errors import LapseError
from lapse_schemas.firing import GiveUp, RetryAfter, Veto
from lapse_schemas.hints import SourceId
from lapse_schemas.units import to_micros
from lapse_worker.dispatch.executor import CLAIM_SETTINGS
from lapse_worker.handlers.calling import judge, timed_out

BUSY_REST = 0.05
IDLE_REST = 0.25
OVERDUE_EVERY = 0.5
PRUNE_EVERY = 30.0

Conclude = Callable[[SourceId, Sequence[Attempt]], Awaitable[None]]


class Collector:
    """One worker's loop over all remote actions. It keeps nothing, so any worker can take over."""

    def __init__(self, node: Node, conclude: Conclude) -> None:
        self._node = node
        self._conclude = conclude
        self._next_overdue = 0.0
        self._next_prune = 0.0

    async def run_once(self) -> float:
        node = self._node
        # With no remote action left, attempts of one that was redefined may still be under way.
        has_remote = any(action.remote for action in node.catalog.actions.values())
        if not has_remote and time.monotonic() < self._next_prune:
            return IDLE_REST
        async with node.db.transaction() as session:
            await session.execute(CLAIM_SETTINGS)
            under_way = await remote.actions_under_way(session)
            if under_way and time.monotonic() >= self._next_overdue:
                self._next_overdue = time.monotonic() + OVERDUE_EVERY
                heard_for = timedelta(seconds=node.heartbeat.connected_for())
                await remote.end_overdue_attempts(session, heard_for)
            if time.monotonic() >= self._next_prune:
                self._next_prune = time.monotonic() + PRUNE_EVERY
                await remote.prune(session)
        ready = [action for action, has_outcomes in under_way.items() if has_outcomes]
        if under_way and not has_remote:
            self._next_prune = 0
        for action in ready:
            await self._collect(action)
        return BUSY_REST if ready else IDLE_REST

    async def _collect(self, action: str) -> None:
        async with self._node.db.transaction() as session:
            await session.execute(CLAIM_SETTINGS)
            policy = self._node.catalog.actions.get(action) or Action()
            attempts = await collect(session, action, policy)
        await self._conclude(SourceId("action", action), attempts)


async def collect(session: Session, action: str, policy: Action) -> list[Attempt]:
    counted = []
    for lease, worker, started_at, ended in await remote.take_outcomes(session, action):
        started = to_micros(started_at)
        attempts = [attempt for report in ended for attempt in _attempts(report, started, policy)]
        counted += await leases.settle(session, lease, worker, action, attempts)
    if counted and policy.concurrency:
        await remote.announce(session, action)
    return counted


def _attempts(report: Ended, started: int, policy: Action) -> list[Attempt]:
    ended = to_micros(report.ended_at)
    if report.ending == "finished":
        return [Attempt(claim, "done", started, ended) for claim in report.claims]
    return [_unfinished(claim, report, started, ended, policy) for claim in report.claims]


def _unfinished(claim: Claim, report: Ended, started: int, ended: int, policy: Action) -> Attempt:
    if report.ending == "silent":
        return leases.interrupted(claim, started, ended, "The service stopped sending heartbeats.")
    if report.ending == "released":
        return Attempt(claim, "interrupted", started, ended, "The service gave it back.")
    text = (report.error or "No reason was given.")[: limits.ERROR_LENGTH]
    error: Exception
    match report.ending:
        case "timed_out":
            error = timed_out(policy.timeout or timedelta(microseconds=ended - started))
            return judge(claim, error, policy, started, ended)
        case "vetoed":
            error = Veto(text)
        case "gave_up":
            error = GiveUp(text)
        case "failed" if report.retry_after:
            error = RetryAfter(text, report.retry_after.total_seconds())
        case _:
            error = LapseError(text)
    attempt = judge(claim, error, policy, started, ended)
    attempt.error = text  # the service's own words, without the name of our stand-in for them
    return attempt
