"""Schedules' planned firings, which are rows of the timer table."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from lapse_runtime.postgres.pool import Database, Session
from lapse_runtime.store import backfills
from lapse_runtime.store.claims import Attempt
from lapse_schemas import payloads, triggers
from lapse_schemas.definitions import Calendar, Schedule
from lapse_schemas.errors import Invalid, Mistake, did_you_mean
from lapse_schemas.units import from_micros

# The one definition of a schedule's next firing, for a row of `lapse.schedule`: its earliest slot
# that has not started, which is overdue if the schedule has stalled. "Run now" is not a slot.
NEXT_FIRING = """least(schedule.next_at, (
    SELECT min(run_at) FROM lapse.timer
    WHERE origin = 'schedule' AND source = schedule.name AND plan = schedule.plan AND attempt = 1
))"""


class Slot(NamedTuple):
    name: str
    schedule: Schedule
    plan: int | None  # None for "run now"
    due_at: datetime


class Unplanned(NamedTuple):
    """A schedule whose slots from `next_at` on are not timers yet."""

    name: str
    plan: int
    next_at: datetime
    fields: str
    now: datetime


@lru_cache(maxsize=4096)
def stored_schedule(fields: str) -> Schedule:
    return Schedule.parse(payloads.decode(fields))


@lru_cache(maxsize=256)
def stored_calendar(fields: str) -> Calendar:
    return Calendar.parse(payloads.decode(fields))


async def calendars(session: Session) -> dict[str, Calendar]:
    rows = await session.fetch("""
        SELECT name, fields::text FROM lapse.definition
        WHERE kind = 'calendar' AND fields IS NOT NULL ORDER BY name""")
    return {name: stored_calendar(fields) for name, fields in rows}


async def calendar_of(session: Session, schedule: Schedule) -> Calendar | None:
    if not schedule.calendar:
        return None
    query = "SELECT fields::text FROM lapse.definition WHERE kind = 'calendar' AND name = $1"
    if not (fields := await session.fetchval(query, schedule.calendar)):
        raise Invalid(unknown_calendar("", schedule.calendar, await calendars(session)))
    return stored_calendar(fields)


def unknown_calendar(subject: str, name: str, known: Iterable[str]) -> Mistake:
    cure = did_you_mean(name, known) or f" Define [calendar.{name}], and run `lapse apply`."
    return Mistake(subject, "calendar", f"there is no calendar {name!r}.{cure}")


async def lock_unplanned(session: Session, ahead: timedelta, most: int) -> list[Unplanned]:
    """Lock schedules that have an unplanned slot within `ahead`, and that nobody else plans."""
    names = await session.fetchval(
        """
        SELECT array_agg(name) FROM (
            SELECT name FROM lapse.schedule
            WHERE next_at <= statement_timestamp() + make_interval(secs => $1)
            ORDER BY next_at LIMIT $2 FOR UPDATE SKIP LOCKED
        ) due""",
        *(ahead.total_seconds(), most),
    )
    if not names:
        return []
    # Read after locking, so that an edit which has just committed is seen whole.
    rows = await session.fetch(
        """
        SELECT name, plan, next_at, fields::text, statement_timestamp()
        FROM lapse.schedule JOIN lapse.definition USING (name)
        WHERE kind = 'schedule' AND name = ANY ($1)""",
        names,
    )
    return [Unplanned(*row) for row in rows]


async def advance(session: Session, next_ats: dict[str, datetime | None]) -> None:
    """Store each schedule's first slot that is still not a timer; None if it has ended."""
    await session.execute(
        """
        UPDATE lapse.schedule SET next_at = advanced.next_at
        FROM unnest($1::text[], $2::timestamptz[]) AS advanced (name, next_at)
        WHERE schedule.name = advanced.name""",
        *(list(next_ats), list(next_ats.values())),
    )


async def next_firings(db: Database, most: int) -> dict[str, datetime]:
    """Of the first schedules by name, those that have one."""
    rows = await db.fetch(
        f"SELECT name, {NEXT_FIRING} FROM lapse.schedule ORDER BY name LIMIT $1", most
    )
    return {name: at for name, at in rows if at}


async def add_slots(session: Session, slots: Sequence[Slot]) -> None:
    """The payload is not copied: a claim reads the schedule's current one."""
    if slots:
        await session.execute(
            """
            WITH first_runs AS (
                INSERT INTO lapse.schedule_run (name)
                SELECT unnest($1::text[])
                EXCEPT SELECT name FROM lapse.schedule_run WHERE name = ANY ($1)
                ON CONFLICT DO NOTHING
            )
            INSERT INTO lapse.timer (origin, key, source, action, plan, due_at, run_at)
            SELECT 'schedule', name, *
            FROM unnest($1::text[], $2::text[], $3::bigint[], $4::timestamptz[], $5::timestamptz[])
                 AS slot (name)
            """,
            [slot.name for slot in slots],
            [slot.schedule.action for slot in slots],
            [slot.plan for slot in slots],
            [slot.due_at for slot in slots],
            [
                triggers.with_jitter(slot.schedule, slot.due_at) if slot.plan else slot.due_at
                for slot in slots
            ],
        )


async def end_runs(session: Session, attempts: Sequence[Attempt]) -> None:
    """Note that runs have ended, and give each fixed delay and each backfill its next slot."""
    await session.execute(
        """
        UPDATE lapse.schedule_run SET ended_at = run.ended_at, leased_timer = NULL
        FROM unnest($1::text[], $2::bigint[], $3::timestamptz[]) AS run (name, timer, ended_at)
        WHERE schedule_run.name = run.name AND leased_timer = run.timer
        """,
        [attempt.claim.source for attempt in attempts],
        [attempt.claim.row for attempt in attempts],
        [from_micros(attempt.ended) for attempt in attempts],
    )
    ended = {
        (attempt.claim.source, attempt.claim.plan): from_micros(attempt.ended)
        for attempt in attempts
        if attempt.is_final
    }
    if by_hand := [each.claim.row for each in attempts if each.is_final and not each.claim.plan]:
        await backfills.advance(session, by_hand)
    delayed = await session.fetch(
        """
        SELECT name, plan, fields::text FROM lapse.schedule JOIN lapse.definition USING (name)
        WHERE name = ANY ($1) AND kind = 'schedule' AND fields ? 'delay'
        """,
        [name for name, _ in ended],
    )
    following = [
        Slot(name, schedule, plan, slot)
        for name, plan, fields in delayed
        if (name, plan) in ended and (schedule := stored_schedule(fields)).delay
        for slot in triggers.slots(schedule, ended[name, plan] + schedule.delay)
    ]
    await add_slots(session, following)
