"""What Lapse remembers about an expiry's rows, and when it forgets."""

import asyncio
from datetime import timedelta

from lapse_runtime.postgres.pool import Database, Session
from lapse_schemas import payloads
from lapse_schemas.definitions import Expiry

PRUNED_FOR = timedelta(days=30)
_MEMORY = ["mark", "left_alone", "breaker", "breaker_count"]  # `fired` ages out by itself


async def forget_failures(session: Session, expiry: str) -> None:
    """Rows that failed never fired, so nothing is repeated if they are tried afresh."""
    await session.execute(
        "DELETE FROM lapse.mark WHERE expiry = $1 AND state IN ('retrying', 'parked')", expiry
    )
    await session.execute(
        "DELETE FROM lapse.failure WHERE source = $1 AND marked_deadline IS NOT NULL", expiry
    )


async def forget(session: Session, expiry: str) -> None:
    for table in [*_MEMORY, "fired"]:
        await session.execute(f"DELETE FROM lapse.{table} WHERE expiry = $1", expiry)


async def keep_pruned(session: Session, expiry: str, fields: str, shape: str) -> None:
    pruned = Expiry.parse(payloads.decode(fields))
    await session.execute(
        "INSERT INTO lapse.pruned_expiry VALUES ($1, $2, $3, now() + $4::interval)",
        *(expiry, fields, shape, max(filter(None, [PRUNED_FOR, pruned.too_late, pruned.undo]))),
    )


async def remove_pruned(session: Session, expiry: str) -> None:
    await session.execute("DELETE FROM lapse.pruned_expiry WHERE name = $1", expiry)


async def age_out(db: Database) -> None:
    """Forget what long-pruned expiries remembered."""
    while True:
        async with db.transaction() as session:
            if not await _age_out_some(session):
                return
        await asyncio.sleep(0.05)


async def _age_out_some(session: Session) -> int:
    # The lock keeps `apply` from bringing the expiry back while its memory is being deleted.
    name = await session.fetchval(
        "SELECT name FROM lapse.pruned_expiry WHERE keep_until < now() LIMIT 1 FOR UPDATE"
    )
    for table in _MEMORY if name else ():
        some = f"SELECT ctid FROM lapse.{table} WHERE expiry = $1 LIMIT 5000"
        delete = f"DELETE FROM lapse.{table} WHERE ctid = ANY (ARRAY({some}))"
        if deleted := await session.execute(delete, name):
            return deleted
    return await session.execute("DELETE FROM lapse.pruned_expiry WHERE name = $1", name)


async def release_undone(session: Session, expiry: str, offset: timedelta) -> None:
    """After an edit of `offset`, restored rows whose new due time is yet to come may fire then."""
    await session.execute(
        "DELETE FROM lapse.mark WHERE expiry = $1 AND state = 'undone' AND deadline + $2 > now()",
        *(expiry, offset),
    )
