"""What needs a person, as the overview and the alerts both see it."""

from datetime import datetime, timedelta

from pydantic import BaseModel

from lapse_runtime.postgres.pool import Database


class Stall(BaseModel):
    schedule: str
    due_at: datetime


class ParkedGroup(BaseModel):
    name: str
    count: int
    parked_at: datetime  # this and the error are the newest one's
    error: str


# A schedule that is running is not stalled. A run in a transaction shows only by its row lock.
_STALLED = """
SELECT name AS schedule, min(due_at) AS due_at FROM (
    SELECT name, next_at AS due_at FROM lapse.schedule WHERE next_at < now() - $1::interval
    UNION ALL
    SELECT source, run_at FROM lapse.timer JOIN lapse.schedule ON name = source
    WHERE origin = 'schedule' AND attempt = 1 AND run_at < now() - $1::interval
      AND coalesce(timer.plan, schedule.plan) = schedule.plan
) late LEFT JOIN lapse.schedule_run run USING (name)
WHERE leased_timer IS NULL
  AND NOT EXISTS (SELECT FROM pg_locks WHERE transactionid = run.xmax)
GROUP BY name ORDER BY 2, 1
"""
_PARKED = """
SELECT name, count, parked_at, error
FROM (SELECT source AS name, count(*), max(id) AS id FROM lapse.failure GROUP BY source) groups
JOIN lapse.failure USING (id) ORDER BY id DESC
"""


async def stalled_schedules(db: Database, longer_than: timedelta) -> list[Stall]:
    """Enabled schedules that should have fired and have not, oldest first."""
    return [Stall(**row) for row in await db.fetch(_STALLED, longer_than)]


async def parked_groups(db: Database) -> list[ParkedGroup]:
    """The failures of each expiry, schedule or action, newest first."""
    return [ParkedGroup(**row) for row in await db.fetch(_PARKED)]
