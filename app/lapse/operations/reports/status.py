"""How the fleet is doing, read from the database alone."""

from collections.abc import Iterable
from datetime import datetime

import asyncpg
from pydantic import BaseModel, Json

from lapse.operations import failures
from lapse.operations.paging import LAST_ID, browse, newest_first
from lapse_runtime.fleet.peer import Peer
from lapse_runtime.postgres import errors
from lapse_runtime.postgres.pool import GOOD_GUEST, Database
from lapse_runtime.store import concerns, health
from lapse_runtime.store.catalog import Catalog
from lapse_runtime.store.concerns import Concern
from lapse_runtime.store.expiry_sql import ExpirySql
from lapse_runtime.store.scan_sql import DeadlineSql
from lapse_runtime.store.schedules import NEXT_FIRING, stored_schedule
from lapse_schemas import triggers
from lapse_schemas.hints import SourceId

MOST_COUNTED = 1_000_000
COUNTED_LIVE = 10_000  # for pages that refresh every few seconds
SCHEDULES_SHOWN = 100
LOCKED = "Someone else holds a lock on its table. Lapse goes on when that is released."


class Instance(BaseModel):
    name: str
    role: str
    version: str
    started_at: datetime
    seen_at: datetime
    scans: bool
    partitions: list[int]
    handlers: list[str]
    has_kafka: bool
    vetoes: Json[list[tuple[str, str]]]


class SourceStatus(BaseModel):
    """An expiry, or the timers of an action."""

    name: str
    does: str
    paused: bool = False
    overdue: int | None  # counted up to a million; None if the table cannot be read
    oldest_overdue: datetime | None
    running: int
    parked: int
    problem: str | None
    is_locked: bool = False  # someone holds a lock on the whole table


class ScheduleStatus(BaseModel):
    name: str
    when: str
    action: str
    paused: bool
    next_at: datetime | None
    last_at: datetime | None
    last_outcome: str | None


class Status(BaseModel):
    now: datetime
    instances: list[Instance]
    expiries: list[SourceStatus]
    actions: list[SourceStatus]
    schedules: list[ScheduleStatus]  # the first hundred
    schedule_count: int
    parked: int
    problems: list[str]
    concerns: list[Concern]


_SCHEDULES = f"""
SELECT name, fields::text, revision,
       {NEXT_FIRING} AS next_at,
       last.started_at AS last_at, last.outcome AS last_outcome
FROM (SELECT name, fields, revision FROM lapse.definition
      WHERE kind = 'schedule' AND fields IS NOT NULL AND {{condition}}
      ORDER BY name LIMIT $1) chosen
JOIN lapse.schedule USING (name)
LEFT JOIN LATERAL (
    -- An action's timers may have the same name, so the search among them is bounded.
    SELECT started_at, outcome FROM (
        SELECT started_at, outcome, origin FROM lapse.run
        WHERE {newest_first("source", "name", str(LAST_ID))} LIMIT 10000
    ) named WHERE origin = 'schedule' LIMIT 1
) last ON last.started_at >= schedule.created_at
ORDER BY name
"""


async def live_instances(db: Database) -> list[Instance]:
    rows = await db.fetch(
        "SELECT * FROM lapse.instance WHERE lapse.is_alive(seen_at) ORDER BY name"
    )
    return [Instance(**row) for row in rows]


async def schedule_rows(
    db: Database, limit: int, condition: str, *arguments: object
) -> list[asyncpg.Record]:
    """Schedules with their next and last run. The condition's arguments start at $2."""
    return await browse(db, _SCHEDULES.format(condition=condition), limit, *arguments)


async def schedule_statuses(db: Database, start: str, limit: int) -> list[ScheduleStatus]:
    return [
        ScheduleStatus(
            **row,
            when=triggers.describe(schedule := stored_schedule(row["fields"]), row["name"]),
            action=schedule.action,
            paused=not schedule.enabled,
        )
        for row in await schedule_rows(db, limit, "name >= $2", start)
    ]


def fleet_problems(instances: list[Instance]) -> list[str]:
    problems = []
    if not any(instance.scans for instance in instances):
        problems.append("No producer is running. Start `lapse producer` or `lapse standalone`.")
    if not any(instance.partitions for instance in instances):
        problems.append("No worker is running. Start `lapse worker` or `lapse standalone`.")
    return problems


def lack_of_worker(source: SourceId, catalog: Catalog, instances: list[Instance]) -> str | None:
    """Says so if workers run, but none of them can act on `source`."""
    workers = [
        Peer(
            each.name,
            each.scans,
            each.partitions,
            each.handlers,
            each.has_kafka,
            vetoes=each.vetoes,
        )
        for each in instances
        if each.partitions
    ]
    lacks = [worker.lacks(source, catalog) for worker in workers]
    return lacks[0] if lacks and all(lacks) else None


async def obstacles(db: Database, sources: Iterable[SourceId]) -> list[str]:
    """What keeps the due firings of these expiries or actions from starting, in sentences."""
    async with db.session() as session:
        catalog = await Catalog.load(session)
    instances, broken = await live_instances(db), await health.broken(db)
    found, raised = fleet_problems(instances), await concerns.find(db)
    for source in sources:
        action = catalog.action_run_by(source) or ""
        if action in catalog.actions and not catalog.actions[action].enabled:
            found.append(f"The action {action} is paused. Run `lapse resume action.{action}`.")
        if lack := lack_of_worker(source, catalog, instances):
            found.append(lack)
        found += (str(each) for each in raised if each.name == str(source))
        if error := broken.get(str(source)):
            found.append(f"{source} is broken: {error}")
    return list(dict.fromkeys(found))


async def status(db: Database, most_counted: int = MOST_COUNTED) -> Status:
    await failures.review_rows(db)
    async with db.session(timeout=60) as session:
        catalog = await Catalog.load(session)
        [(now, schedule_count)] = await session.fetch("SELECT now(), count(*) FROM lapse.schedule")
    instances = await live_instances(db)
    parked, running = await health.parked_counts(db), await health.running_counts(db)
    broken = await health.broken(db)

    async def of_source(source: SourceId, does: str) -> SourceStatus:
        sql = catalog.all_sources[source]
        overdue, oldest, error = await count_overdue(db, sql, most_counted)
        if is_locked := error == LOCKED:
            error = None
        return SourceStatus(
            name=source.name,
            does=does,
            paused=not sql.expiry.enabled,
            is_locked=is_locked,
            overdue=overdue,
            oldest_overdue=oldest,
            running=running.get(str(source), 0),
            parked=parked.get(str(source), 0),
            problem=error or broken.get(str(source)) or lack_of_worker(source, catalog, instances),
        )

    return Status(
        now=now,
        instances=instances,
        expiries=[
            await of_source(SourceId("expiry", name), f"{sql.expiry.verb} {sql.shape.table}")
            for name, sql in sorted(catalog.expiries.items())
        ],
        actions=[
            await of_source(SourceId("action", name), action.kind)
            for name, action in sorted(catalog.actions.items())
        ],
        schedules=await schedule_statuses(db, "", SCHEDULES_SHOWN),
        schedule_count=schedule_count,
        parked=sum(parked.values()),
        concerns=await concerns.find(db),
        problems=fleet_problems(instances)
        + [
            f"{subject}: {error}"
            for subject, error in broken.items()
            if not subject.startswith(("expiry.", "action."))
        ],
    )


async def count_overdue(
    db: Database, sql: DeadlineSql, most: int
) -> tuple[int | None, datetime | None, str | None]:
    """How many rows are overdue and since when, and any error in reading or changing them."""
    try:
        async with db.transaction(timeout=30) as session:
            await session.execute(f"{GOOD_GUEST} SET LOCAL jit = off")
            [(count, oldest)] = await session.connection.fetch(sql.overdue, most)
        fault = await health.fault_in_change(db, sql) if isinstance(sql, ExpirySql) else None
        return count, oldest, fault
    except (asyncpg.PostgresError, TimeoutError) as error:
        return None, None, LOCKED if errors.is_contention(error) else errors.error_text(error)
