"""`pause_above`: an expiry pauses itself rather than fire more rows than that.

Every claim adds its rows to one count in its own transaction, so the limit holds across the fleet.
"""

from datetime import timedelta

from lapse_runtime.postgres.pool import Session
from lapse_runtime.store import catalog_lock
from lapse_runtime.store.catalog import announce_change
from lapse_runtime.store.row_sql import RowSql
from lapse_schemas.units import read_rate

ACCEPTED_FOR = timedelta(days=1)

_TRIP = """
INSERT INTO lapse.breaker (expiry, tripped_at) VALUES ($1, now())
ON CONFLICT (expiry) DO UPDATE SET tripped_at = coalesce(breaker.tripped_at, now())
"""
_PAUSE = """
WITH paused AS (
    UPDATE lapse.definition
    SET fields = fields || '{"enabled": false}', revision = DEFAULT, updated_at = now()
    WHERE kind = 'expiry' AND name = $1 AND NOT fields ? 'enabled'
    RETURNING fields
)
INSERT INTO lapse.change (actor, via, verb, subject, before, after)
SELECT 'pause_above', 'worker', 'pause', 'expiry.' || $1, fields - 'enabled', fields FROM paused
"""
_RESET = """
WITH forgotten AS (DELETE FROM lapse.breaker_count WHERE expiry = $1)
INSERT INTO lapse.breaker (expiry, accepted, accepted_until) VALUES ($1, $2, now() + $3::interval)
ON CONFLICT (expiry) DO UPDATE
SET tripped_at = NULL, accepted = $2, accepted_until = excluded.accepted_until
"""


async def admits(session: Session, sql: RowSql, rows: int) -> bool:
    """Whether so many rows may fire. If not, committing the transaction pauses the expiry."""
    if not (sql.expiry.pause_above and rows):
        return True
    limit = read_rate(sql.expiry.pause_above)
    if rows <= await session.fetchval("SELECT lapse.breaker_room($1, $2, $3)", sql.name, *limit):
        return True
    await session.execute(_TRIP, sql.name)
    # While `apply` has the lock the pause is left to a later claim. Nothing fires meanwhile.
    lock = catalog_lock.lock_id(session.namespace, "definitions")
    may_edit = await session.fetchval(f"SELECT pg_try_advisory_xact_lock({lock}, 0)")
    if may_edit and await session.execute(_PAUSE, sql.name):
        await announce_change(session)
    return False


async def add(session: Session, sql: RowSql, rows: int) -> None:
    """The last step of a claim. It raises a conflict if other claims have used up the room."""
    if sql.expiry.pause_above and rows:
        limit = read_rate(sql.expiry.pause_above)
        await session.execute("SELECT lapse.breaker_add($1, $2, $3, $4)", sql.name, *limit, rows)


async def reset(session: Session, expiry: str, accepted: int) -> None:
    """Count afresh, after the `accepted` rows that a person has agreed to."""
    await session.execute(_RESET, expiry, accepted, ACCEPTED_FOR)
