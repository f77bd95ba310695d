"""Sets and cancels that met a lock. They wait here, in order, so that their partition need not."""

from collections.abc import Collection, Sequence

from lapse_runtime.postgres.pool import Database, Session, local_settings

Timer = tuple[str, str]  # action and key

_ADD = """
INSERT INTO lapse.postponed (action, key, instruction)
SELECT * FROM unnest($1::text[], $2::text[], $3::bytea[])
"""
# Those that were never found locked go first, and the others take turns, a few in each pass.
_NEXT = """
SELECT action, key, max(tries) FROM lapse.postponed WHERE action IN (TABLE lapse.action)
GROUP BY action, key ORDER BY max(tries), min(id) LIMIT $1
"""
_TAKE = """
WITH taken AS (
    DELETE FROM lapse.postponed WHERE ctid = ANY (ARRAY(
        SELECT found.ctid FROM unnest($1::text[], $2::text[]) AS given (action, key), LATERAL (
            SELECT ctid FROM lapse.postponed WHERE action = given.action AND key = given.key
            FOR UPDATE
        ) found
    )) RETURNING id, instruction
) SELECT instruction FROM taken ORDER BY id
"""
_ANY = "SELECT action FROM lapse.postponed ORDER BY action LIMIT 1"
_AMONG = "SELECT action, key FROM lapse.postponed WHERE action = ANY ($1) AND key = ANY ($2)"
_NOTE_TRY = "UPDATE lapse.postponed SET tries = tries + 1 WHERE action = $1 AND key = $2"


async def add(session: Session, rows: Sequence[tuple[str, str, bytes]]) -> None:
    """Each row has an action, a key and an encoded instruction."""
    if rows:
        await session.execute(_ADD, *zip(*rows, strict=True))


async def has_any(session: Session) -> bool:
    return bool(await session.fetchval(_ANY))


async def among(session: Session, actions: Collection[str], keys: Sequence[str]) -> set[Timer]:
    # A plan kept from when the table was small may read all of an action's rows.
    await session.execute(local_settings(plan_cache_mode="force_custom_plan"))
    return {(action, key) for action, key in await session.fetch(_AMONG, list(actions), keys)}


async def next_up(db: Database, most: int) -> dict[Timer, int]:
    """Timers with waiting instructions, and how often each was found locked."""
    return {(action, key): tries for action, key, tries in await db.fetch(_NEXT, most)}


async def take(session: Session, timers: Sequence[Timer]) -> list[bytes]:
    """Delete and return the timers' instructions, oldest first."""
    return [row[0] for row in await session.fetch(_TAKE, *zip(*timers, strict=True))]


async def note_try(db: Database, timer: Timer) -> None:
    await db.execute(_NOTE_TRY, *timer)
