"""Many definitions at once."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from datetime import datetime, timedelta

from bench.width import loads
from bench.width.figures import Figure, compared
from bench.width.loads import Rows, Timers
from bench.width.stage import Stage

AT_ONCE = timedelta(0)
REVIEW_ROUND = 20  # seconds in which a producer looks at each of 200 idle expiries
FORESEEN = 8  # seconds: long enough to load a crowd and for Lapse to see it coming

# As `apply` stores them: each a daily cron, with a payload of its own, whose next slot is `at`.
_ADD_SCHEDULES = """
WITH given AS (
    SELECT i, 'daily-' || i AS name, $3::timestamptz + i % 1300 * $4::interval AS at
    FROM generate_series($1::integer, $2 - 1) i
), defined AS (
    INSERT INTO lapse.definition (kind, name, fields)
    SELECT 'schedule', name, jsonb_build_object(
        'action', 'note', 'payload', jsonb_build_object('user', i),
        'cron', to_char(at AT TIME ZONE 'UTC', 'FMSS FMMI FMHH24 * * *'))
    FROM given
), runs AS (
    INSERT INTO lapse.schedule_run (name) SELECT name FROM given
)
INSERT INTO lapse.schedule (name, next_at) SELECT name, at FROM given
"""


async def schedules(stage: Stage) -> AsyncIterator[Figure]:
    timers, total, crowd = Timers(), stage.sized(100_000), stage.sized(10_000)
    await timers.create(stage)
    later = (await stage.soon(3600)).replace(microsecond=0)
    await stage.execute(_ADD_SCHEDULES, crowd, total, later, timedelta(minutes=1))
    await stage.settle()
    await stage.start_lapse()

    async def lateness(at: datetime) -> list[Figure]:
        await _sleep_until(stage, at)
        await stage.until("SELECT count(*) >= $1 FROM noted WHERE due_at = $2", crowd, at)
        what = f"{crowd:,} of {total:,} schedules in one second"
        return await loads.lateness(stage, timers.trace, what, crowd, at, at)

    at = (await stage.soon(FORESEEN)).replace(microsecond=0)
    await stage.execute(_ADD_SCHEDULES, 0, crowd, at, AT_ONCE)
    of_schedules = await lateness(at)
    await timers.add(stage, range(crowd), at := await stage.soon(3), AT_ONCE)
    for figure in compared(of_schedules, "as many timers", await lateness(at)):
        yield figure
    for figure in await stage.idle_cost(f"{total:,} schedules"):
        yield figure
    await timers.check(stage, 2 * crowd)
    yield stage.peak_memory(f"{total:,} schedules")


async def expiries(stage: Stage) -> AsyncIterator[Figure]:
    rows_each = stage.sized(1_000)
    tables = await add_idle_expiries(stage, range(20))
    await stage.start_lapse()
    for figure in await stage.idle_cost("20 expiries"):
        yield figure
    tables += await add_idle_expiries(stage, range(20, 200))
    await asyncio.sleep(stage.lasting(REVIEW_ROUND))  # the first one plans each statement
    for figure in await stage.idle_cost("200 expiries", REVIEW_ROUND):
        yield figure

    async def crowd(among: Sequence[Rows], numbers: range, turn: str = "") -> list[Figure]:
        at, rows = await stage.soon(FORESEEN), len(among) * len(numbers)
        for table in among:
            await table.add(stage, numbers, at, AT_ONCE)
        await _sleep_until(stage, at)
        await stage.worked_off([table.name for table in among], rows, at)
        trace = " UNION ALL ".join(table.trace for table in among)
        what = f"200 expiries, {rows:,} rows at one instant{turn}"
        return await loads.lateness(stage, trace, what, rows, at, at)

    first = await crowd(tables, range(rows_each), ", the first time")
    second = await crowd(tables, range(rows_each, 2 * rows_each), ", the second time")
    together = await crowd(tables[:1], range(2 * rows_each, 202 * rows_each))
    for spread in first, second:
        for figure in compared(spread, "all in one expiry", together):
            yield figure
    yield stage.peak_memory("200 expiries")


async def add_idle_expiries(stage: Stage, numbers: range) -> list[Rows]:
    """Each on a table of its own, with rows that are due tomorrow."""
    tables, tomorrow = [Rows(f"idle_{number}") for number in numbers], await stage.soon(86_400)
    for table in tables:
        await table.create(stage)
        await table.add(stage, range(-stage.sized(1_000), 0), tomorrow, timedelta(seconds=1))
    await stage.apply("".join(table.definition() for table in tables))
    await stage.settle()
    return tables


async def _sleep_until(stage: Stage, at: datetime) -> None:
    await asyncio.sleep((at - await stage.soon(0)).total_seconds())
