"""Firings whose last try ended without an outcome, and the records by which deaths are counted.

A firing that gave way to a lock, met a broken definition or was running when its process died has
used up no attempt. Its setback says when to try it again, and that it should then run alone.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from lapse_runtime.postgres.pool import Database, Session
from lapse_schemas.hints import Key, SourceId

State = Literal["locked", "broken", "blocking", "suspect"]

# One death may be anyone's fault. From the second on, a process runs one such firing at a time,
# so the third is this firing's own.
DEATHS_TO_ISOLATE = 2
DEATHS_TO_PARK = 3
RESTART = 3  # seconds more after a second death, so that a third does not leave the fleet empty
DIED = "Its worker's process died while running it."


class Setback(NamedTuple):
    state: State
    cause: str
    times: int
    deaths: int
    took: float
    since: datetime
    must_wait: bool

    @property
    def probation(self) -> float:
        """Seconds after its start within which a death is held against a leased firing."""
        return 1 + 1.25 * self.took


# Another worker's record of a start means that it has died or is stuck, and nobody has noticed yet.
_LOOK_UP = """
SELECT row, state, cause, times, deaths, took, since, until > statement_timestamp()
FROM lapse.setback WHERE source = $1 AND row = ANY ($2)
UNION ALL
SELECT row, 'suspect', '', 0, 0, 0, now(), true FROM (
    SELECT unnest(rows) FROM lapse.started WHERE source = $1 AND worker <> $3
    INTERSECT SELECT unnest($2)
) started (row)
"""
ANY = """
(SELECT true FROM lapse.setback WHERE source = $1 LIMIT 1)
OR (SELECT true FROM lapse.started WHERE source = $1 AND worker <> $2 LIMIT 1)
"""  # whether the source $1 has any, as the worker $2 sees it
_NOTE = f"""
INSERT INTO lapse.setback (source, row, state, cause, took, until, deaths)
SELECT $1, row, $3, $4, $5, clock_timestamp() + make_interval(secs => $6), $7
FROM unnest($2::text[]) row ORDER BY 2
ON CONFLICT (source, row) DO UPDATE
SET state = excluded.state, cause = excluded.cause, took = excluded.took,
    until = excluded.until + least(setback.deaths, excluded.deaths) * interval '{RESTART}s',
    times = setback.times + 1, deaths = setback.deaths + excluded.deaths
WHERE setback.deaths < {DEATHS_TO_PARK}
"""
_OF_THE_DEAD = """
FROM lapse.started
WHERE worker NOT IN (SELECT name FROM lapse.instance WHERE lapse.is_alive(seen_at))
"""
_TAKE_STARTS_OF_THE_DEAD = f"""
DELETE FROM lapse.started WHERE id IN (SELECT id {_OF_THE_DEAD} FOR UPDATE SKIP LOCKED)
RETURNING source, worker, rows
"""
_AWAITS_RECOVERY = f"""
SELECT EXISTS (SELECT {_OF_THE_DEAD}),
       EXISTS (SELECT FROM lapse.lease WHERE expires_at < statement_timestamp())
"""
_NARROW_STARTS = """
WITH others AS (DELETE FROM lapse.started WHERE worker = $1 AND id IS DISTINCT FROM $2)
UPDATE lapse.started SET rows = $3 WHERE id = $2
"""


async def look_up(
    session: Session, worker: str, source: SourceId, rows: Sequence[Key]
) -> dict[str, Setback]:
    """The setbacks of these rows, by the row's text."""
    found = await session.fetch(_LOOK_UP, str(source), list(map(str, rows)), worker)
    return {row: Setback(*setback) for row, *setback in found}


async def note(
    session: Session,
    source: SourceId | str,
    rows: Sequence[Key],
    state: State,
    cause: str,
    *,
    took: float = 0,
    pause: float = 0,
    deaths: int = 0,
) -> None:
    """`deaths` is added to those that each row has already."""
    texts, cause = list(set(map(str, rows))), session.storable(cause)
    await session.execute(_NOTE, str(source), texts, state, cause, took, pause, deaths)


async def clear(session: Session, source: SourceId, rows: Sequence[Key]) -> None:
    delete = "DELETE FROM lapse.setback WHERE source = $1 AND row = ANY ($2)"
    await session.execute(delete, str(source), list(map(str, rows)))


async def has_succeeded_since(session: Session, name: str, since: datetime) -> bool:
    """Whether any firing of this expiry, schedule or action's timers has been done since."""
    done = (
        "SELECT FROM lapse.run WHERE ended_at > $2 AND (source = $1 AND outcome = 'done') IS TRUE"
    )
    return bool(await session.execute(f"{done} LIMIT 1", name, since))


async def note_start(
    db: Database, id: int, worker: str, source: SourceId, rows: Sequence[Key]
) -> None:
    insert = "INSERT INTO lapse.started VALUES ($1, $2, $3, $4)"
    await db.execute_beside(insert, id, str(source), worker, list(map(str, rows)))


async def forget_starts(db: Database, ids: Sequence[int]) -> None:
    await db.execute("DELETE FROM lapse.started WHERE id = ANY ($1)", ids)


async def narrow_starts(session: Session, worker: str, id: int | None, rows: Sequence[Key]) -> None:
    """Of all that a worker has started, keep only these rows of one record."""
    await session.execute(_NARROW_STARTS, worker, id, list(map(str, rows)))


async def awaits_recovery(db: Database) -> tuple[bool, bool]:
    """Whether a dead worker has left records of starts, and whether any lease has expired."""
    [(has_starts, has_leases)] = await db.fetch(_AWAITS_RECOVERY)
    return has_starts, has_leases


async def count_deaths(session: Session) -> list[tuple[str, str, int]]:
    """Make suspects of what dead workers had started. Return each source, worker and count."""
    found = await session.fetch(_TAKE_STARTS_OF_THE_DEAD)
    for source, _, rows in found:
        await note(session, source, rows, "suspect", DIED, deaths=1)
    return [(source, worker, len(rows)) for source, worker, rows in found]
