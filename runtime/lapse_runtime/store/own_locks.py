"""Telling whether a handler may be waiting, on another connection, for its own claim's lock.

PostgreSQL cannot see this deadlock, since half of it is in our process.
"""

from datetime import timedelta

from lapse_runtime.postgres.pool import Database, Session

PATIENCE = timedelta(seconds=2)
CAUSE = (
    "The handler left `db` idle while another connection waited for a lock of its claim. If that "
    "is the handler's own, as an ORM's is, neither can go on, and its writes are outside the "
    "transaction. Use `db` alone, or a handler of lapse.django or lapse.sqlalchemy."
)

# A session from another machine is not the handler's. Another role's address may be hidden.
_IS_STALLED = """
SELECT EXISTS (
    SELECT FROM pg_stat_get_activity($1) ours, pg_locks waiting,
                pg_stat_get_activity(waiting.pid) theirs
    WHERE ours.state = 'idle in transaction' AND NOT waiting.granted
      AND greatest(ours.state_change, waiting.waitstart) < pg_catalog.now() - $2::interval
      AND $1 = ANY (pg_blocking_pids(waiting.pid))
      AND (theirs.client_addr <> ours.client_addr) IS NOT TRUE)
"""


async def is_stalled(db: Database | Session, backend: int) -> bool:
    """Whether this server process has been idle for long while another has waited for it."""
    return bool(await db.fetchval(_IS_STALLED, backend, PATIENCE))


async def end_transaction(session: Session, backend: int) -> None:
    await session.execute("SELECT pg_terminate_backend($1)", backend)
