"""Leases: while firings run outside a transaction, one row holds all that a worker claimed."""

import random
from collections.abc import Sequence
from datetime import timedelta

import msgspec

from lapse_runtime.postgres.pool import Session
from lapse_runtime.store import setbacks, timers
from lapse_runtime.store.claims import Attempt, Claim
from lapse_schemas.hints import SourceId
from lapse_schemas.units import to_micros

MOST_INTERRUPTIONS = 10  # by deaths, drains and outages together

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


def interrupted(claim: Claim, started: int, ended: int, cause: str, spread: float = 0) -> Attempt:
    """Those that go down together return over at least `spread` seconds, to tell them apart."""
    times = claim.attempt - claim.failures
    if times >= MOST_INTERRUPTIONS:
        error = f"{cause} This has happened {MOST_INTERRUPTIONS} times."
        return Attempt(claim, "parked", started, ended, error)
    pause = timedelta(seconds=random.uniform(0, max(spread, 2 ** (times - 1) - 1)))
    return Attempt(claim, "interrupted", started, ended, cause, pause)


async def expire(session: Session, worker: str) -> None:
    """For a worker that is about to end: nobody need wait for its leases to run out."""
    await session.execute("UPDATE lapse.lease SET expires_at = now() WHERE worker = $1", worker)


async def take_back_expired(session: Session, length: timedelta) -> int:
    """Return the firings of expired leases to the timer table, and say how many leases."""
    expired = await session.fetch(
        """
        SELECT id, worker, action, claims, running, started_at, expires_at, statement_timestamp()
        FROM lapse.lease WHERE expires_at < statement_timestamp() LIMIT 4 FOR UPDATE SKIP LOCKED
        """
    )
    for lease, worker, action, claims, running, started_at, expires_at, now in expired:
        span, spread = (to_micros(started_at), to_micros(now)), min(len(running) / 50, 1.5)
        lost = [
            interrupted(claim, *span, "The worker died or stalled in mid-attempt.", spread)
            for claim in decode_claims(claims)
        ]
        await settle(session, lease, worker, action, lost)
        ran = max(0, (expires_at - length - started_at).total_seconds())  # until its last renewal
        await _count_death(session, worker, SourceId("action", action), running, ran)
    return len(expired)


async def _count_death(
    session: Session, worker: str, source: SourceId, rows: list[int], ran: float
) -> None:
    """An isolated firing that had outlasted its probation may have had other suspects beside it."""
    known = await setbacks.look_up(session, worker, source, rows[:1])
    last = known.get(str(rows[0])) if len(rows) == 1 else None
    is_excused = last and last.deaths >= setbacks.DEATHS_TO_ISOLATE and ran + 0.5 > last.probation
    deaths = 0 if is_excused else 1
    await setbacks.note(session, source, rows, "suspect", setbacks.DIED, took=ran, deaths=deaths)
