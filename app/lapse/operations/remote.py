"""Running remote actions through Lapse, for a service that cannot call its SQL functions."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated, Any

import asyncpg
import msgspec
from pydantic import AfterValidator, BaseModel, Field

from lapse.operations.tokens import Holder
from lapse_runtime.fleet.node import Node
from lapse_runtime.postgres import errors
from lapse_runtime.postgres.notifications import Notifications
from lapse_runtime.postgres.pool import Database
from lapse_schemas.definitions import Definition
from lapse_schemas.errors import LapseError, NotFound, Unavailable
from lapse_schemas.firing import Origin
from lapse_schemas.units import Duration

LONGEST_WAIT = timedelta(minutes=1)
MOST_WAITING = 1_000  # for one action, in one process
LOOK_EVERY = 2.0  # without a notification, in case one was lost
NOT_HELD = "LA001"  # the SQLSTATE that `finish` raises


class NotHeld(LapseError):
    def __init__(self) -> None:
        super().__init__(
            "The attempt is no longer held: it has ended, timed out or lost its lease."
        )


def _bearable(wait: timedelta) -> timedelta:
    if wait > LONGEST_WAIT:
        raise ValueError("may be at most 1m. Ask again when the answer is empty.")
    return wait


Token = Annotated[str, Field(max_length=100)]


class Claiming(Definition):
    most: int = Field(1, ge=1, le=1_000, strict=True)
    wait: Annotated[Duration, AfterValidator(_bearable)] = timedelta(0)
    worker: str | None = Field(None, max_length=200, description="The name that history shows.")


class Attempts(Definition):
    tokens: list[Token] = Field(max_length=10_000)


class Finishing(Definition):
    token: Token


class Vetoing(Finishing):
    reason: str | None = None


class Failing(Finishing):
    error: str | None = None
    retry: bool = Field(True, description="False parks the firing at once.")
    retry_after: Duration | None = None


class ClaimedFiring(BaseModel):
    token: str
    firing_id: str
    key: str
    due_at: datetime
    attempt: int
    payload: Any
    origin: Origin
    source: str
    traceparent: str | None = Field(description="Of the span that set the timer.")


class Claimer:
    """Claims for requests that are willing to wait.

    They queue by action, and only the first looks, so any number cost PostgreSQL as much as one.
    """

    def __init__(self, node: Node) -> None:
        self._node = node
        self._notifications = Notifications(node.settings, node.name)
        self._queues: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._waiting = Counter[str]()

    async def claim(
        self, action: str, asked: Claiming, holder: Holder, has_left: Callable[[], Awaitable[bool]]
    ) -> list[dict[str, Any]]:
        """Rows with the fields of `ClaimedFiring`, and payloads that are still JSON."""
        give_up_at = time.monotonic() + asked.wait.total_seconds()
        arguments = action, asked.most, asked.worker or holder.name
        found = await self._claim_now(*arguments)
        if found or not asked.wait:
            return found
        if self._waiting[action] >= MOST_WAITING:
            raise Unavailable(f"{MOST_WAITING:,} requests are already waiting for this action.")
        self._waiting[action] += 1
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(give_up_at - time.monotonic()):
                    await self._queues[action].acquire()
                try:
                    return await self._claim_by(give_up_at, has_left, *arguments)
                finally:
                    self._queues[action].release()
            return []
        finally:
            self._waiting[action] -= 1

    async def _claim_by(
        self,
        give_up_at: float,
        has_left: Callable[[], Awaitable[bool]],
        action: str,
        most: int,
        worker: str,
    ) -> list[dict[str, Any]]:
        with self._notifications.of(action) as announced:
            # What is claimed for a caller that has hung up would wait out its whole lease.
            while not self._node.stopping.is_set() and not await has_left():
                found = await self._claim_now(action, most, worker)
                if found or (left := give_up_at - time.monotonic()) <= 0:
                    return found
                await announced.wait(min(left, LOOK_EVERY))
        return []

    async def _claim_now(self, action: str, most: int, worker: str) -> list[dict[str, Any]]:
        try:
            async with self._node.db.transaction() as session:
                rows = await session.fetch(
                    "SELECT * FROM lapse.claim($1, $2, $3)", action, most, worker
                )
        except asyncpg.InvalidParameterValueError as error:
            raise NotFound(errors.error_text(error).replace(".. ", ". ")) from None
        return [{**row, "payload": msgspec.Raw(row["payload"])} for row in rows]


async def heartbeat(db: Database, asked: Attempts, holder: Holder) -> list[str]:
    held: list[str] = await _call(db, "heartbeat(tokens)", asked.tokens, holder)
    return held


async def release(db: Database, asked: Attempts, holder: Holder) -> None:
    await _call(db, "release(tokens)", asked.tokens, holder)


async def finish(db: Database, asked: Finishing, holder: Holder) -> None:
    try:
        await _call(db, "finish(tokens[1])", [asked.token], holder)
    except asyncpg.PostgresError as error:
        if error.sqlstate == NOT_HELD:
            raise NotHeld from None
        raise


async def finish_many(db: Database, asked: Attempts, holder: Holder) -> int:
    """Unlike `lapse.finish_all`, this finishes those that are held: the work cannot be undone."""
    call = "end_attempts(tokens, 'finished', NULL, NULL)"
    finished: int = await _call(db, call, asked.tokens, holder)
    return finished


async def fail(db: Database, asked: Failing, holder: Holder) -> None:
    details = asked.error, asked.retry, asked.retry_after
    if not await _call(db, "fail(tokens[1], $3, $4, $5)", [asked.token], holder, *details):
        raise NotHeld


async def veto(db: Database, asked: Vetoing, holder: Holder) -> None:
    if not await _call(db, "veto(tokens[1], $3)", [asked.token], holder, asked.reason):
        raise NotHeld


async def _call(db: Database, call: str, tokens: list[str], holder: Holder, *more: object) -> Any:
    """Call a function with `tokens`, less those of actions that the holder may not run."""
    async with db.transaction() as session:
        return await session.fetchval(
            f"""
            SELECT lapse.{call} FROM (SELECT ARRAY(
                SELECT token FROM lapse.remote_attempt JOIN lapse.lease ON id = remote_attempt.lease
                WHERE token = ANY ($1) AND ($2::text[] IS NULL OR action = ANY ($2))
            ) AS tokens) allowed""",
            *(tokens, holder.actions or None, *more),
        )
