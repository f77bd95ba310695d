"""Backfills: a schedule's past slots, run one after another."""

from collections.abc import Sequence
from datetime import datetime

from pydantic import BaseModel, Field

from lapse_runtime.postgres.pool import Database, Session
from lapse_schemas.hints import Key


class Backfill(BaseModel):
    name: str
    count: int
    done: int = Field(description="Slots that have had their final outcome, good or bad.")
    current: datetime = Field(description="The slot that is running, or is about to.")
    last: datetime
    started_at: datetime


# Like "run now", the timer belongs to no plan, so it is never skipped or missed.
_ADD_TIMERS = """
INSERT INTO lapse.timer (id, origin, key, source, action, due_at, run_at)
SELECT timer, 'schedule', name, name, fields ->> 'action', slot, clock_timestamp()
FROM current JOIN lapse.definition USING (name) WHERE kind = 'schedule' AND fields IS NOT NULL
"""
_START = f"""
WITH current AS (
    INSERT INTO lapse.backfill (name, slots) VALUES ($1, $2) ON CONFLICT DO NOTHING
    RETURNING name, timer, slots[1] AS slot
), first_run AS (
    INSERT INTO lapse.schedule_run (name)
    SELECT $1 WHERE NOT EXISTS (SELECT FROM lapse.schedule_run WHERE name = $1)
    ON CONFLICT DO NOTHING
) {_ADD_TIMERS}"""
# The run is forgotten, so that a regular slot which fell due during it is not skipped for overlap.
_ADVANCE = f"""
WITH forgotten AS (
    UPDATE lapse.schedule_run SET started_at = NULL, ended_at = NULL
    WHERE name IN (SELECT name FROM lapse.backfill WHERE timer = ANY ($1))
), finished AS (
    DELETE FROM lapse.backfill WHERE timer = ANY ($1) AND done + 1 = cardinality(slots)
), current AS (
    UPDATE lapse.backfill SET done = done + 1, timer = DEFAULT
    WHERE timer = ANY ($1) AND done + 1 < cardinality(slots)
    RETURNING name, timer, slots[done + 1] AS slot
) {_ADD_TIMERS}"""


async def start(session: Session, name: str, slots: Sequence[datetime]) -> bool:
    """False if the schedule has a backfill already."""
    return bool(await session.execute(_START, name, slots))


async def advance(session: Session, ended_timers: Sequence[Key]) -> None:
    await session.execute(_ADVANCE, ended_timers)


async def cancel(session: Session, names: Sequence[str]) -> int:
    """Return how many slots were not done. One that is running goes on to its end."""
    rows = await session.fetch(
        """
        DELETE FROM lapse.backfill WHERE name = ANY ($1)
        RETURNING timer, cardinality(slots) - done""",
        names,
    )
    # A statement of its own, to see a timer that was added while the one above waited.
    await session.execute(
        """
        DELETE FROM lapse.timer
        WHERE id IN (SELECT id FROM lapse.timer WHERE id = ANY ($1) FOR UPDATE SKIP LOCKED)""",
        [timer for timer, _ in rows],
    )
    return sum(left for _, left in rows)


async def find(db: Database, name: str) -> Backfill | None:
    row = await db.fetchrow(
        """
        SELECT name, cardinality(slots) AS count, done, slots[done + 1] AS current,
               slots[cardinality(slots)] AS last, started_at
        FROM lapse.backfill WHERE name = $1""",
        name,
    )
    return Backfill(**row) if row else None
