"""Timers as events set and cancel them, and the memory of what events said about each."""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

from lapse_runtime.postgres.pool import Database, Session
from lapse_schemas.units import to_micros

# In two parts, since an interval is multiplied as a float.
_INSTANT = "to_timestamp(at / 1000000) + at % 1000000 * interval '1 microsecond'"
_SET = f"""
SELECT lapse.set_timers($2, $1, ARRAY(SELECT {_INSTANT} FROM unnest($3::bigint[]) at), $4::jsonb[])
"""
_FAULT = f"""
SELECT min(lapse.timer_fault(key, {_INSTANT}, payload))
FROM unnest($1::text[], $2::bigint[], $3::jsonb[]) AS given (key, at, payload)
"""
_LOCK = """
SELECT key, due_at FROM unnest($2::text[]) given, LATERAL (
    SELECT key, due_at FROM lapse.timer WHERE keyed AND action = $1 AND key = given FOR UPDATE
) locked
"""
_RECALL = """
SELECT key, memory FROM lapse.event_memory WHERE action = $1 AND key = ANY ($2) FOR UPDATE
"""
_REMEMBER = """
INSERT INTO lapse.event_memory
SELECT greatest(now(), to_timestamp(unnest($3::bigint[]) / 1000000)), $1, unnest($2::text[]),
       unnest($4::bytea[])
"""
# Not an UPDATE with a join, whose plan, if made for an empty table, is quadratic.
_REMEMBER_AGAIN = f"""{_REMEMBER}
ON CONFLICT (action, key) DO UPDATE SET kept_from = excluded.kept_from, memory = excluded.memory
"""
# By page, which spares every event the cost of an index on `kept_from`.
_FORGET = """
DELETE FROM lapse.event_memory WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM lapse.event_memory
    WHERE ctid >= $1::tid AND ctid < $2::tid AND kept_from < now() - $3::interval
    FOR UPDATE SKIP LOCKED
))"""
_PAGES = "SELECT pg_relation_size('lapse.event_memory') / current_setting('block_size')::int"


class Timers(NamedTuple):
    """Timers of one action, by column."""

    keys: Sequence[str]
    ats: Sequence[int]  # microseconds
    payloads: Sequence[str | None]


async def set_all(session: Session, action: str, timers: Timers) -> None:
    await session.execute(_SET, action, *timers)


async def cancel_all(session: Session, action: str, keys: Sequence[str]) -> None:
    await session.execute("SELECT lapse.cancel_timers($2, $1)", action, keys)


async def fault(session: Session, timers: Timers) -> str | None:
    """Why one of the timers could not be set, if there is such a one."""
    found: str | None = await session.fetchval(_FAULT, *timers)
    return found


async def lock(session: Session, action: str, keys: Collection[str]) -> dict[str, int]:
    """Lock those of the timers that still wait, and return when each is due."""
    return {key: to_micros(due) for key, due in await session.fetch(_LOCK, action, list(keys))}


async def recall(session: Session, action: str, keys: Sequence[str]) -> Mapping[str, bytes]:
    """Lock and return the memories of those timers that have one."""
    return {row[0]: row[1] for row in await session.fetch(_RECALL, action, keys)}


async def remember(
    session: Session,
    action: str,
    keys: Sequence[str],
    ats: Sequence[int | None],
    memories: Sequence[bytes],
    *,
    are_new: bool,
) -> None:
    """For new ones it raises UniqueViolationError if another reader was first."""
    await session.execute(_REMEMBER if are_new else _REMEMBER_AGAIN, action, keys, ats, memories)


async def count_memory_pages(db: Database) -> int:
    pages: int = await db.fetchval(_PAGES)
    return pages


async def forget(db: Database, first_page: int, end_page: int, older_than: timedelta) -> None:
    await db.execute(_FORGET, (first_page, 0), (end_page, 0), older_than)
