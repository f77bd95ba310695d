"""Everything that someone on call needs, at one glance."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Literal

import asyncpg
from pydantic import BaseModel

from lapse.operations import schedules, timers
from lapse.operations.paging import browse
from lapse.operations.reports import status
from lapse.operations.reports.activity import Activity, activity
from lapse.operations.reports.status import COUNTED_LIVE, Instance, Status
from lapse.operations.schedules import StoredSchedule
from lapse_runtime.postgres.pool import GOOD_GUEST, Database
from lapse_runtime.store import health
from lapse_runtime.store.catalog import Catalog
from lapse_runtime.store.concerns import Concern
from lapse_runtime.store.scan_sql import DeadlineSql
from lapse_schemas.hints import SourceId
from lapse_schemas.units import format_duration

LATE_AFTER = timedelta(seconds=5)
SHOWN = 6


class Workload(BaseModel):
    """An expiry's rows, or an action's timers. Counts stop at 10,000, and are null if unknown."""

    kind: Literal["expiry", "action"]
    name: str
    paused: bool
    overdue: int | None
    is_late: bool
    next_hour: int | None
    next_six_hours: int | None


class Overview(BaseModel):
    now: datetime
    concerns: list[Concern]
    activity: Activity
    workloads: list[Workload]
    upcoming: list[StoredSchedule]
    running: list[health.Running]
    parked: int
    instances: list[Instance]


_SOONEST = f"""
SELECT name FROM (
    (SELECT name, next_at FROM lapse.schedule WHERE next_at IS NOT NULL
     ORDER BY next_at LIMIT {SHOWN})
    UNION ALL
    (SELECT source, run_at FROM lapse.timer WHERE origin = 'schedule' AND run_at > now()
     ORDER BY source, run_at LIMIT 5000)
) planned GROUP BY name ORDER BY min(next_at) LIMIT {SHOWN}
"""
# A back-off lasts about five minutes at most, unless it is set longer.
_FAILING = """
SELECT DISTINCT ON (source) source, error, attempt, ended_at FROM (
    SELECT id, source, origin, action, error, attempt, ended_at FROM lapse.run
    WHERE outcome <> 'done' AND outcome >= 'failed' AND outcome <= 'failed'
    ORDER BY outcome DESC, id DESC LIMIT 500
) failed
WHERE ended_at > now() - interval '6 minutes' AND (
    origin = 'expiry'
    AND EXISTS (SELECT FROM lapse.mark WHERE state = 'retrying' AND expiry = source)
    OR EXISTS (
        SELECT FROM (SELECT attempt, source FROM lapse.timer WHERE action = failed.action AND id > 0
                     ORDER BY run_at LIMIT 20000) soonest
        WHERE soonest.attempt > 1 AND coalesce(soonest.source, failed.action) = failed.source))
ORDER BY source, id DESC
"""


async def overview(db: Database) -> Overview:
    report = await status.status(db, COUNTED_LIVE)
    soonest = [name for [name] in await browse(db, _SOONEST)]
    upcoming = [each for each in await schedules.named_schedules(db, soonest) if each.next_at]
    return Overview(
        now=report.now,
        concerns=await _concerns(db, report),
        activity=await activity(db),
        workloads=await _workloads(db, report),
        upcoming=sorted(upcoming, key=lambda schedule: schedule.next_at or report.now),
        running=await health.running(db),
        parked=report.parked,
        instances=report.instances,
    )


def _is_late(source: status.SourceStatus, now: datetime) -> bool:
    oldest = source.oldest_overdue
    return bool(oldest and not source.paused and oldest < now - LATE_AFTER)


async def _concerns(db: Database, report: Status) -> list[Concern]:
    """The gravest first."""
    sources = report.expiries + report.actions
    concerns = [Concern(state="down", name=None, summary=problem) for problem in report.problems]
    concerns += (
        Concern(state="broken", name=source.name, summary="cannot run", cause=source.problem)
        for source in sources
        if source.problem
    )
    concerns += report.concerns
    stalls = await health.stalled_schedules(db, LATE_AFTER)
    concerns += (
        Concern(state="stalled", name=name, summary="should have fired, and has not", since=due_at)
        for name, due_at in ((stall.schedule, stall.due_at) for stall in stalls[:SHOWN])
    )
    if others := stalls[SHOWN:]:
        summary = f"{len(others):,} more schedules should have fired."
        concerns.append(Concern(state="stalled", name=None, summary=summary))
    concerns += (
        Concern(
            state="late",
            name=source.name,
            summary=f"has work overdue by more than {format_duration(LATE_AFTER)}",
            cause=None if report.problems else "It is behind a backlog, a lock or its own limits.",
            since=source.oldest_overdue,
        )
        for source in sources
        if _is_late(source, report.now) and not source.problem
    )
    concerns += (
        Concern(
            state="parked",
            name=group.name,
            summary=f"has {group.count:,} parked, with no retries left",
            cause=group.error,
            since=group.parked_at,
        )
        for group in (await health.parked_groups(db))[:SHOWN]
    )
    concerns += (
        Concern(state="retrying", name=name, summary=f"failed attempt {n}", cause=error, since=at)
        for name, error, n, at in (await browse(db, _FAILING))[:SHOWN]
    )
    return concerns


async def _workloads(db: Database, report: Status) -> list[Workload]:
    async with db.session() as session:
        catalog = await Catalog.load(session)
    with_timers = await timers.actions_with_timers(db)
    shown = [(SourceId("expiry", source.name), source) for source in report.expiries] + [
        (SourceId("action", source.name), source)
        for source in report.actions
        if source.name in with_timers or _is_late(source, report.now)
    ]
    workloads = []
    for source_id, source in shown:
        sql = catalog.sources.get(source_id)
        next_hour, next_six_hours = await _coming(db, sql, report.now) if sql else (None, None)
        workloads.append(
            Workload(
                **source.model_dump(include={"name", "paused", "overdue"}),
                kind=source_id.kind,
                is_late=_is_late(source, report.now),
                next_hour=next_hour,
                next_six_hours=next_six_hours,
            )
        )
    return workloads


async def _coming(db: Database, sql: DeadlineSql, now: datetime) -> tuple[int | None, int | None]:
    in_one, in_six = now + timedelta(hours=1), now + timedelta(hours=6)
    # A table that cannot be read is already among the concerns.
    with suppress(asyncpg.PostgresError, TimeoutError):
        async with db.transaction(timeout=3) as session:
            await session.execute(f"{GOOD_GUEST} SET LOCAL jit = off")
            count = session.connection.fetchval
            first = await count(sql.count_between, now, in_one, COUNTED_LIVE)
            rest = await count(sql.count_between, in_one, in_six, COUNTED_LIVE - first)
            return first, first + rest
    return None, None
