"""Leases: while firings run outside a transaction, one row holds all that a worker claimed."""

import random
from collections.abc import Sequence
from datetime import timedelta

import msgspec

from lapse_runtime.postgres.pool import Session
from lapse_runtime.store import timers
from lapse_runtime.store.claims import Attempt, Claim
from lapse_schemas.units import to_micros

MOST_INTERRUPTIONS = 10  # beyond this, the firing itself is probably what kills its workers

decode_claims = msgspec.json.Decoder(list[Claim]).decode


async def grant(
    session: Session, worker: str, action: str, claims: Sequence[Claim], length: timedelta
) -> int:
    lease: int = await session.fetchval(
        """
        INSERT INTO lapse.lease (worker, action, running, claims, expires_at)
        VALUES ($1, $2, $3, $4, clock_timestamp() + make_interval(secs => $5)) RETURNING id
        """,
        worker,
        action,
        [claim.row for claim in claims],
        msgspec.json.encode(claims).decode(),
        length.total_seconds(),
    )
    return lease


async def count_running(session: Session, action: str) -> int:
    """How many firings the fleet is running. Other callers wait until this transaction ends."""
    await session.execute("SELECT pg_advisory_xact_lock(hashtext('lapse.lease ' || $1))", action)
    count: int = await session.fetchval(
        "SELECT coalesce(sum(cardinality(running)), 0) FROM lapse.lease WHERE action = $1", action
    )
    return count


async def renew(session: Session, leases: list[int], length: timedelta) -> dict[int, bool]:
    """For each lease that still exists, whether it was renewed. A locked one is not waited for."""
    rows = await session.fetch(
        """
        WITH renewed AS (
            UPDATE lapse.lease SET expires_at = statement_timestamp() + make_interval(secs => $2)
            WHERE id IN (SELECT id FROM lapse.lease WHERE id = ANY ($1) FOR UPDATE SKIP LOCKED)
            RETURNING id
        )
        SELECT id, id IN (TABLE renewed) FROM lapse.lease WHERE id = ANY ($1)
        """,
        leases,
        length.total_seconds(),
    )
    return {row[0]: row[1] for row in rows}


async def settle(
    session: Session, lease: int, worker: str, action: str, attempts: Sequence[Attempt]
) -> list[Attempt]:
    """Record outcomes, and return those that counted.

    Only firings that the lease still lists count. That fences a worker which has lost its lease,
    and makes it safe to try again after a COMMIT whose reply was lost.
    """
    listed = await session.fetchval(
        "SELECT running FROM lapse.lease WHERE id = $1 FOR UPDATE", lease
    )
    running = set(listed or ())
    counted = [attempt for attempt in attempts if attempt.claim.row in running]
    if len(counted) == len(running):
        await session.execute("DELETE FROM lapse.lease WHERE id = $1", lease)
    else:
        running -= {attempt.claim.row for attempt in counted}
        await session.execute(
            "UPDATE lapse.lease SET running = $2 WHERE id = $1", lease, list(running)
        )
    await timers.settle(session, worker, action, counted)
    return counted


def interrupted(claim: Claim, started: int, ended: int, cause: str) -> Attempt:
    times = claim.attempt - claim.failures
    if times >= MOST_INTERRUPTIONS:
        error = f"{cause} This has happened {MOST_INTERRUPTIONS} times."
        return Attempt(claim, "parked", started, ended, error)
    # Those that keep going down together are spread out, until the one at fault runs alone.
    pause = timedelta(seconds=random.uniform(0, 2 ** (times - 1) - 1))
    return Attempt(claim, "interrupted", started, ended, cause, pause)


async def take_back_expired(session: Session) -> int:
    """Return the firings of expired leases to the timer table, and say how many leases."""
    expired = await session.fetch(
        """
        SELECT id, worker, action, claims, started_at, statement_timestamp() FROM lapse.lease
        WHERE expires_at < statement_timestamp() LIMIT 10 FOR UPDATE SKIP LOCKED
        """
    )
    for lease, worker, action, claims, started_at, now in expired:
        span = to_micros(started_at), to_micros(now)
        lost = [
            interrupted(claim, *span, "The worker died or stalled in mid-attempt.")
            for claim in decode_claims(claims)
        ]
        await settle(session, lease, worker, action, lost)
    return len(expired)
