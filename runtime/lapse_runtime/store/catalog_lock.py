"""How a change to a definition and the claims that are under way keep out of each other's way.

Each claim takes a shared lock and then checks that its catalog is current. A change commits and
then waits for the claims that hold the lock, since only those can have missed it. Nobody takes the
lock exclusively, so an edit never stops the fleet behind one long run.
"""

import asyncio
import time
import zlib

from lapse_runtime.postgres.pool import Database, Session

LONGEST_WAIT = 1.0  # a claim that lasts longer is a single run that had already started


class StaleCatalog(Exception):
    """Definitions have changed since this process read them."""


def lock_id(namespace: str, purpose: str) -> int:
    return zlib.crc32(f"lapse {namespace} {purpose}".encode()) >> 1


async def enter(session: Session, settings: str, revision: int) -> None:
    """Open a claim, in one round trip with the transaction's `settings`."""
    current = await session.execute(
        f"""{settings}
        SELECT pg_advisory_xact_lock_shared({lock_id(session.namespace, "claims")}, 0);
        SELECT FROM lapse.installation WHERE catalog_revision = {revision}"""
    )
    if not current:
        raise StaleCatalog


async def wait_for_earlier_claims(db: Database) -> None:
    holders = f"""
        SELECT virtualtransaction FROM pg_locks LEFT JOIN pg_stat_activity USING (pid)
        WHERE locktype = 'advisory' AND classid = $1 AND objid = 0 AND objsubid = 2
          AND (xact_start < now() - interval '{LONGEST_WAIT}s') IS NOT TRUE
          AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
    lock = lock_id(db.namespace, "claims")
    give_up_at = time.monotonic() + LONGEST_WAIT
    earlier = set(map(tuple, await db.fetch(holders, lock)))
    while earlier and time.monotonic() < give_up_at:
        await asyncio.sleep(0.01)
        earlier &= set(map(tuple, await db.fetch(holders, lock)))
