"""How long a firing waits for a lock, and how long it stays away after giving way."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import asyncpg

from lapse_runtime.postgres.pool import LOCK_WAIT, Database
from lapse_runtime.store import own_locks
from lapse_runtime.store.setbacks import Setback
from lapse_schemas.firing import GiveUp

LARGE_JOB = 0.05  # seconds of work before it met the lock
LONGEST_WAIT = 3.0
LONGEST_PAUSE = 300.0

# Waiting for a table makes all its other users queue behind us. Waiting for someone who waits for
# us would soon make PostgreSQL abort one of the two.
_DOES_HARM = """
WITH RECURSIVE awaited (pid) AS (
    SELECT unnest(pg_blocking_pids($1))
    UNION SELECT unnest(pg_blocking_pids(pid)) FROM awaited
)
SELECT wait_event = 'relation' OR $1 IN (TABLE awaited)
FROM pg_stat_get_activity($1) WHERE wait_event_type = 'Lock'
"""


def longest_wait(last: Setback | None) -> float:
    """A large job on a busy table always meets some locked row, so each try waits longer."""
    if not last or last.state != "locked" or last.took < LARGE_JOB:
        return LOCK_WAIT
    return float(min(LOCK_WAIT * 2 ** min(last.times, 10), LONGEST_WAIT))


def pause_after(times: int, took: float) -> float:
    """At most a twentieth of the time goes on work that is undone, and less as it goes on."""
    doubled = max(LOCK_WAIT / 2, 20 * took) * 2 ** min(times - 1, 20)
    return float(min(doubled, max(LONGEST_WAIT, 200 * took), LONGEST_PAUSE))


async def give_way_if_harmful(
    db: Database, backend: int, interrupt: Callable[[Exception], None]
) -> None:
    """Watch a server process that may wait for long, from another connection."""
    with suppress(Exception):  # if we cannot tell, it gives way
        while not await db.fetchval(_DOES_HARM, backend):
            await asyncio.sleep(LOCK_WAIT)
    interrupt(asyncpg.LockNotAvailableError("It gave way, so as not to hold up others"))


class Stalled(asyncpg.LockNotAvailableError):
    """A handler was idle while another connection, perhaps its own, waited for its claim."""


async def give_way_if_stalled(
    db: Database, backend: int, last: Setback | None, interrupt: Callable[[Exception], None]
) -> None:
    """The first time, it may be the application that waits. The second time, it is the handler.

    Then it is parked, since each try lets the other connection's write through once more.
    """
    while True:
        await asyncio.sleep(own_locks.PATIENCE.total_seconds() / 4)
        with suppress(Exception):  # if we cannot tell, `timeout` still ends it
            if await own_locks.is_stalled(db, backend):
                break
    is_again = last and last.cause == own_locks.CAUSE
    interrupt(GiveUp(own_locks.CAUSE) if is_again else Stalled(own_locks.CAUSE))
