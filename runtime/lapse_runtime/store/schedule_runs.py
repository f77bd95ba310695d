"""What a claim reads and writes to decide which of a schedule's due slots may run."""

from collections.abc import Sequence
from datetime import datetime

from asyncpg import Record

from lapse_runtime.postgres.pool import Database, Session
from lapse_schemas.hints import Key

_HINTED_SCHEDULES = """
SELECT source, fields::text, schedule.plan, next_at, statement_timestamp()
FROM (SELECT DISTINCT source FROM lapse.timer
      WHERE id = ANY ($1::bigint[]) AND (origin = 'schedule') IS TRUE) hinted
LEFT JOIN lapse.definition ON kind = 'schedule' AND definition.name = source
LEFT JOIN lapse.schedule ON schedule.name = source
"""
_LOCK_LAST_RUNS = """
SELECT name, started_at, ended_at, leased_timer IS NOT NULL, queued_timer,
       EXISTS (SELECT FROM lapse.backfill WHERE timer = leased_timer)
FROM lapse.schedule_run
WHERE name = ANY ($1) FOR UPDATE SKIP LOCKED
"""
_DUE_SLOTS = """
SELECT source, id, run_at, plan, attempt FROM lapse.timer
WHERE origin = 'schedule' AND source = ANY ($1) AND run_at <= $3 AND (action = $2) IS TRUE
ORDER BY source, run_at, id
"""
_NOTE_QUEUED = "UPDATE lapse.schedule_run SET queued_timer = $2 WHERE name = $1"
_NOTE_RUNS = """
UPDATE lapse.schedule_run SET started_at = run.started_at, ended_at = run.ended_at,
                              leased_timer = run.leased_timer
FROM unnest($1::text[], $2::timestamptz[], $3::timestamptz[], $4::bigint[])
     AS run (name, started_at, ended_at, leased_timer)
WHERE schedule_run.name = run.name
"""
_NEXT_IN_LINE = """
SELECT id, run_at FROM unnest($1::text[]) AS ended (name), LATERAL (
    SELECT id, run_at FROM lapse.timer
    WHERE origin = 'schedule' AND source = name AND (action = $2) IS TRUE
      AND run_at <= statement_timestamp() + interval '100ms'
    ORDER BY run_at LIMIT 1
) next ORDER BY run_at
"""


async def hinted(session: Session, timers: Sequence[Key]) -> list[Record]:
    """The schedules of these timers: name, fields, plan, first unplanned slot, and the time."""
    return await session.fetch(_HINTED_SCHEDULES, timers)


async def lock_last_runs(session: Session, names: Sequence[str]) -> list[Record]:
    """The latest run of each schedule that nobody else has locked."""
    return await session.fetch(_LOCK_LAST_RUNS, names)


async def due_slots(
    session: Session, action: str, names: Sequence[str], now: datetime
) -> list[Record]:
    return await session.fetch(_DUE_SLOTS, names, action, now)


async def note_queued(session: Session, slots: Sequence[tuple[str, int | None]]) -> None:
    """For each schedule, the one slot that `overlap = "queue"` lets wait."""
    if slots:
        await session.executemany(_NOTE_QUEUED, slots)


async def note_runs(session: Session, runs: Sequence[tuple[object, ...]]) -> None:
    """Each is a schedule's name, the run's start and end, and its timer while it is leased."""
    if runs:
        await session.execute(_NOTE_RUNS, *zip(*runs, strict=True))


async def next_in_line(db: Database, action: str, names: Sequence[str]) -> list[Record]:
    """The id and time of each schedule's earliest slot, if that is due or nearly so."""
    return await db.fetch(_NEXT_IN_LINE, names, action) if names else []
