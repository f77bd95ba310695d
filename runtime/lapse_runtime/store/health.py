"""What is parked, running, stalled or broken. Commands, pages, metrics and alerts all ask here."""

from collections import Counter
from datetime import datetime, timedelta
from typing import Literal

import asyncpg
from pydantic import BaseModel

from lapse_runtime.postgres import errors
from lapse_runtime.postgres.pool import GOOD_GUEST, Database
from lapse_runtime.store.expiry_sql import ExpirySql
from lapse_schemas.definitions import Ref


class Stall(BaseModel):
    schedule: str
    due_at: datetime


class ParkedGroup(BaseModel):
    """The failures of one expiry, one schedule, or the timers of one action."""

    kind: Literal["expiry", "schedule", "action"]
    name: str
    count: int
    newest_id: int
    parked_at: datetime  # this and the error are the newest one's
    error: str

    @property
    def ref(self) -> Ref:
        return Ref(self.kind, self.name)


class Retrying(BaseModel):
    """The firings of one expiry, schedule or action that wait for another attempt."""

    subject: str
    count: int  # up to 10,000
    next_at: datetime
    error: str | None  # this and the time are the latest failure's, unless history is pruned
    failed_at: datetime | None


class Running(BaseModel):
    """Firings under a lease, outside any transaction."""

    action: str
    worker: str
    count: int
    since: datetime


# A schedule that is running is not stalled. A run in a transaction shows only by its row lock.
_STALLED = """
SELECT name AS schedule, min(due_at) AS due_at FROM (
    SELECT name, next_at AS due_at FROM lapse.schedule WHERE next_at < now() - $1::interval
    UNION ALL
    SELECT source, run_at FROM lapse.timer JOIN lapse.schedule ON name = source
    WHERE origin = 'schedule' AND attempt = 1 AND run_at < now() - $1::interval
      AND coalesce(timer.plan, schedule.plan) = schedule.plan
      AND action NOT IN (SELECT name FROM lapse.definition
                         WHERE kind = 'action' AND fields -> 'enabled' = 'false')
) late LEFT JOIN lapse.schedule_run run USING (name)
WHERE leased_timer IS NULL
  AND NOT EXISTS (SELECT FROM pg_locks WHERE transactionid = run.xmax)
GROUP BY name ORDER BY 2, 1
"""
_PARKED = """
SELECT replace(origin, 'timer', 'action') AS kind, source AS name, count, id AS newest_id,
       parked_at, error
FROM (SELECT count(*), max(id) AS id FROM lapse.failure GROUP BY origin, source) groups
JOIN lapse.failure USING (id) ORDER BY id DESC
"""
_RETRYING = """
SELECT replace(origin, 'timer', 'action') || '.' || source AS subject, count, next_at, error,
       failed_at
FROM (
    SELECT origin, source, count(*), min(at) AS next_at FROM (
        SELECT 'expiry' AS origin, name AS source, at FROM lapse.definition, LATERAL (
            SELECT hidden_until AS at FROM lapse.mark
            WHERE expiry = name AND state = 'retrying' LIMIT 10000) marks
        WHERE kind = 'expiry'
        UNION ALL
        SELECT origin, coalesce(source, name), at FROM lapse.action, LATERAL (
            SELECT origin, source, run_at AS at FROM lapse.timer
            WHERE action = name AND attempt > 1 ORDER BY key LIMIT 10000) timers
    ) waiting GROUP BY origin, source
) groups LEFT JOIN LATERAL (
    SELECT error, ended_at AS failed_at FROM lapse.run
    WHERE outcome = 'failed' AND source >= groups.source AND source <= groups.source
      AND origin = groups.origin
    ORDER BY source DESC, id DESC LIMIT 1
) latest ON true ORDER BY failed_at DESC NULLS LAST
"""
_RUNNING = """
SELECT action, worker, sum(cardinality(running)) AS count, min(started_at) AS since
FROM lapse.lease WHERE running <> '{}' GROUP BY action, worker ORDER BY since
"""


async def stalled_schedules(db: Database, longer_than: timedelta) -> list[Stall]:
    """Enabled schedules that should have fired and have not, oldest first."""
    return [Stall(**row) for row in await db.fetch(_STALLED, longer_than)]


async def parked_groups(db: Database) -> list[ParkedGroup]:
    """Newest first. Each failure is in one group: that of what it fired for."""
    return [ParkedGroup(**row) for row in await db.fetch(_PARKED)]


async def parked_counts(db: Database) -> dict[str, int]:
    """By names such as `expiry.coupons`."""
    return {str(group.ref): group.count for group in await parked_groups(db)}


async def retrying(db: Database) -> list[Retrying]:
    """The latest to fail first."""
    return [Retrying(**row) for row in await db.fetch(_RETRYING)]


async def running(db: Database) -> list[Running]:
    """For each action and worker, oldest first."""
    return [Running(**row) for row in await db.fetch(_RUNNING)]


async def running_counts(db: Database) -> dict[str, int]:
    """By names such as `action.notify`."""
    counts = Counter[str]()
    for each in await running(db):
        counts[str(Ref("action", each.action))] += each.count
    return counts


async def broken(db: Database) -> dict[str, str]:
    """The error of each definition that fails as a whole."""
    rows = await db.fetch("SELECT subject, error FROM lapse.broken ORDER BY subject")
    return {row["subject"]: row["error"] for row in rows}


async def fault_in_change(db: Database, sql: ExpirySql) -> str | None:
    """Why the expiry could not act on a row if one fell due, as when a `set` column is gone."""
    try:
        async with db.transaction() as session:
            await session.execute(GOOD_GUEST)
            for statement in sql.read, sql.change:
                await session.connection.prepare(statement, name="")
    except asyncpg.PostgresError as error:
        if errors.is_contention(error) or errors.is_outage(error):
            raise
        return errors.error_text(error)
    return None


async def expiries_changed_at(db: Database) -> dict[str, datetime]:
    """When each was last applied or resumed. What was overdue by then is backlog, not lateness."""
    rows = await db.fetch("SELECT name, updated_at FROM lapse.definition WHERE kind = 'expiry'")
    return {row["name"]: row["updated_at"] for row in rows}
