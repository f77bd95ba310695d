"""Schedules' planned firings, which are rows of the timer table."""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from lapse_runtime.postgres.pool import Session
from lapse_runtime.store.claims import Attempt
from lapse_schemas import payloads, triggers
from lapse_schemas.definitions import Schedule
from lapse_schemas.units import from_micros


class Slot(NamedTuple):
    name: str
    schedule: Schedule
    plan: int | None  # None for "run now"
    due_at: datetime


@lru_cache(maxsize=4096)
def stored_schedule(fields: str) -> Schedule:
    return Schedule.parse(payloads.decode(fields))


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
    """Note that runs have ended, and give each fixed-delay schedule its next slot."""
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
