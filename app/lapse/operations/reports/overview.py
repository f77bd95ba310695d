"""Everything that someone on call needs, at one glance."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Literal

import asyncpg
from pydantic import BaseModel

from lapse.operations import schedules, timers
from lapse.operations.paging import browse
from lapse.operations.reports import attention, status
from lapse.operations.reports.activity import Activity, activity
from lapse.operations.reports.status import COUNTED_LIVE, Instance, Status
from lapse.operations.schedules import StoredSchedule
from lapse_runtime.postgres.pool import GOOD_GUEST, Database
from lapse_runtime.store import health
from lapse_runtime.store.catalog import Catalog
from lapse_runtime.store.scan_sql import DeadlineSql
from lapse_schemas.hints import SourceId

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
    concerns: list[attention.Attention]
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


async def overview(db: Database) -> Overview:
    report = await status.status(db, COUNTED_LIVE)
    soonest = [name for [name] in await browse(db, _SOONEST)]
    upcoming = [each for each in await schedules.named_schedules(db, soonest) if each.next_at]
    return Overview(
        now=report.now,
        concerns=await attention.concerns(db, report),
        activity=await activity(db),
        workloads=await _workloads(db, report),
        upcoming=sorted(upcoming, key=lambda schedule: schedule.next_at or report.now),
        running=await health.running(db),
        parked=report.parked,
        instances=report.instances,
    )


async def _workloads(db: Database, report: Status) -> list[Workload]:
    async with db.session() as session:
        catalog = await Catalog.load(session)
    with_timers = await timers.actions_with_timers(db)
    shown = [(SourceId("expiry", source.name), source) for source in report.expiries] + [
        (SourceId("action", source.name), source)
        for source in report.actions
        if source.name in with_timers or attention.is_late(source, report.now)
    ]
    workloads = []
    for source_id, source in shown:
        sql = catalog.sources.get(source_id)
        next_hour, next_six_hours = await _coming(db, sql, report.now) if sql else (None, None)
        workloads.append(
            Workload(
                **source.model_dump(include={"name", "paused", "overdue"}),
                kind=source_id.kind,
                is_late=attention.is_late(source, report.now),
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
