"""Deleting old rows of Lapse's own tables, in steps that keep each transaction short."""

import asyncio
from datetime import timedelta

from lapse_runtime.postgres.pool import Database
from lapse_runtime.store.row_memory import STREAK_WINDOW
from lapse_schemas import limits

_PRUNE_HISTORY = """
DELETE FROM lapse.run WHERE id IN (
    SELECT id FROM (
        SELECT id, sum(size) OVER (ORDER BY ended_at, id) - size AS keys_before
        FROM (SELECT id, size, ended_at FROM lapse.run
              WHERE ended_at < statement_timestamp() - make_interval(secs => $1)
              ORDER BY ended_at LIMIT 2000) oldest
    ) counted WHERE keys_before < 500000
)"""

# A service may set a timer by REST for each of its orders.
_PRUNE_TIMER_CHANGES = """
DELETE FROM lapse.change WHERE id = ANY (ARRAY(
    SELECT id FROM lapse.change
    WHERE subject LIKE 'timer.%' AND at < statement_timestamp() - make_interval(secs => $1)
    ORDER BY at LIMIT 5000
))"""

_PRUNE_REMINDED = """
DELETE FROM lapse.mark WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM lapse.mark
    WHERE expiry = $1 AND deadline < statement_timestamp() - make_interval(secs => $2)
      AND state <> 'parked' AND (SELECT catalog_revision FROM lapse.installation) = $3
    LIMIT 5000
))"""

_PRUNE_FIRED = """
DELETE FROM lapse.fired WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM lapse.fired WHERE fired_at < statement_timestamp() - make_interval(secs => $1)
    ORDER BY fired_at LIMIT 5000 FOR UPDATE SKIP LOCKED
))"""

_PRUNE_STREAKS = """
DELETE FROM lapse.streak WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM lapse.streak WHERE ended_at < statement_timestamp() - $1::interval
    LIMIT 20000 FOR UPDATE SKIP LOCKED
))"""

_LEFTOVERS = [
    # Their firing was cancelled, or changed by its owner. Deaths are kept for as long as a run.
    """DELETE FROM lapse.setback
       WHERE until < now() - CASE deaths WHEN 0 THEN interval '10 minutes' ELSE '1 day' END""",
    "DELETE FROM lapse.receipt WHERE at < now() - interval '1 minute'",
    "DELETE FROM lapse.trouble WHERE seen_at < now() - interval '1 minute'",
    # The row was mended or deleted by its owner while it waited for a retry.
    "DELETE FROM lapse.mark WHERE state = 'retrying' AND hidden_until < now() - interval '1 day'",
    """DELETE FROM lapse.schedule_run WHERE name IN (
        SELECT name FROM lapse.schedule_run gone
        WHERE leased_timer IS NULL
          AND NOT EXISTS (SELECT FROM lapse.schedule WHERE name = gone.name)
        FOR UPDATE SKIP LOCKED)""",
    # While no worker runs, slots pile up that no `missed` policy would ever run.
    f"""WITH dropped AS (
        DELETE FROM lapse.timer WHERE id IN (
            SELECT id FROM lapse.timer WHERE id IN (
                SELECT id FROM (
                    SELECT id, row_number() OVER (PARTITION BY source ORDER BY run_at DESC) AS age
                    FROM lapse.timer JOIN lapse.definition ON kind = 'schedule' AND name = source
                    WHERE origin = 'schedule' AND plan IS NOT NULL AND attempt = 1
                      AND run_at < now() - coalesce(fields ->> 'grace', '60s')::interval
                ) slots WHERE age > {limits.MISSED_FIRINGS} LIMIT 50000
            ) FOR UPDATE SKIP LOCKED
        ) RETURNING source, action, due_at
    )
    INSERT INTO lapse.run (started_at, earliest_due_at, size, origin, source, action, outcome,
                           worker, error, keys, due_ats)
    SELECT now(), min(due_at), count(*), 'schedule', source, action, 'missed',
           current_setting('application_name'), 'No worker ran it in time.',
           array_agg(source), array_agg(due_at)
    FROM dropped GROUP BY source, action""",
]


async def history(db: Database, age: timedelta) -> None:
    for delete in _PRUNE_HISTORY, _PRUNE_TIMER_CHANGES:
        await _in_steps(db, delete, age.total_seconds())


async def fired(db: Database, age: timedelta) -> None:
    await _in_steps(db, _PRUNE_FIRED, age.total_seconds())


async def marks(db: Database, expiry: str, age: timedelta, revision: int) -> None:
    """Those whose deadline is older than `age`, unless definitions have changed meanwhile."""
    await _in_steps(db, _PRUNE_REMINDED, expiry, age.total_seconds(), revision)


async def leftovers(db: Database) -> None:
    await _in_steps(db, _PRUNE_STREAKS, STREAK_WINDOW)
    for statement in _LEFTOVERS:
        await db.execute(statement)


async def _in_steps(db: Database, delete: str, *arguments: object) -> None:
    while await db.execute(delete, *arguments):
        await asyncio.sleep(0.05)
