"""The fleet's side of remote actions: offering timers, and collecting how their attempts ended.

The service's side is the SQL functions in the migration `41_remote_functions.sql`.
"""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from lapse_runtime.postgres.pool import Session
from lapse_runtime.store.claims import Claim
from lapse_runtime.store.leases import decode_claims
from lapse_schemas.hints import Key

COLLECTED_BYTES = 8 * 2**20

Ending = Literal["finished", "failed", "gave_up", "vetoed", "released", "timed_out", "silent"]


class Ended(NamedTuple):
    """Attempts of one lease that ended together."""

    claims: list[Claim]
    ended_at: datetime
    ending: Ending
    error: str | None
    retry_after: timedelta | None


class LeaseOutcomes(NamedTuple):
    lease: int
    worker: str
    started_at: datetime
    ended: list[Ended]


async def offer(
    session: Session,
    action: str,
    timers: Sequence[Key],
    exclusive: Sequence[Key],
    revision: int,
    expires_at: datetime,
) -> None:
    """Offer timers that this transaction has locked, and wake the services when it commits."""
    await session.execute(
        """
        WITH offered AS (
            INSERT INTO lapse.remote_offer
            SELECT id, xmin, $4, run_at, $5, id = ANY ($3::bigint[]), action
            FROM lapse.timer WHERE id = ANY ($2::bigint[])
            ON CONFLICT (timer) DO UPDATE
            SET (timer_version, catalog_revision, run_at, expires_at, is_exclusive, action)
              = (excluded.timer_version, excluded.catalog_revision, excluded.run_at,
                 excluded.expires_at, excluded.is_exclusive, excluded.action)
        )
        SELECT pg_notify($6, $1)
        """,
        *(action, timers, exclusive, revision, expires_at, session.namespace),
    )


async def announce(session: Session, action: str) -> None:
    """Wake the services, since there may now be room for an offer that was standing."""
    await session.execute("SELECT pg_notify($1, $2)", session.namespace, action)


async def still_offered(session: Session, timers: Collection[Key]) -> set[Key]:
    """Those that have been neither claimed, nor moved, nor cancelled."""
    standing = await session.fetchval(
        """
        SELECT array_agg(timer) FROM lapse.remote_offer offer WHERE timer = ANY ($1::bigint[])
          AND (SELECT xmin FROM lapse.timer WHERE id = offer.timer) = timer_version
        """,
        list(timers),
    )
    return set(standing or ())


async def actions_under_way(session: Session) -> dict[str, bool]:
    """Each action that has remote leases, and whether any of them has outcomes to collect."""
    rows = await session.fetch(
        """
        SELECT action, bool_or((SELECT true FROM lapse.remote_outcome
                                WHERE remote_outcome.lease = lease.id LIMIT 1)) IS TRUE
        FROM lapse.lease WHERE expires_at = 'infinity' GROUP BY action
        """
    )
    return {row[0]: row[1] for row in rows}


async def has_uncollected_run(session: Session, action: str, timers: Sequence[Key]) -> bool:
    """Whether one of these timers' schedules still looks running, though its run has ended."""
    running = await session.fetchval(
        """
        SELECT array_agg(leased_timer) FROM lapse.timer JOIN lapse.schedule_run ON name = source
        WHERE id = ANY ($1::bigint[]) AND (origin = 'schedule') IS TRUE AND leased_timer IS NOT NULL
        """,
        timers,
    )
    if not running:
        return False
    # A lookup for each lease: as a join, a plan made on empty tables pairs all rows of both.
    found: bool = await session.fetchval(
        """
        SELECT EXISTS (
            SELECT FROM lapse.lease WHERE action = $1 AND expires_at = 'infinity'
              AND (SELECT true FROM lapse.remote_outcome outcome
                   WHERE outcome.lease = lease.id AND timers && $2::bigint[] LIMIT 1))
        """,
        action,
        running,
    )
    return found


async def take_outcomes(session: Session, action: str) -> list[LeaseOutcomes]:
    """Lock some leases that have outcomes, and take those. The caller settles them."""
    rows = await session.fetch(
        """
        WITH locked AS (
            SELECT id, worker, started_at, claims FROM lapse.lease
            WHERE action = $1 AND expires_at = 'infinity'
              AND (SELECT true FROM lapse.remote_outcome
                   WHERE remote_outcome.lease = lease.id LIMIT 1)
            LIMIT 500 FOR UPDATE SKIP LOCKED
        ), fitting AS (
            SELECT * FROM (
                SELECT *, sum(octet_length(claims)) OVER (ORDER BY id) - octet_length(claims)
                          AS bytes_before
                FROM locked
            ) weighed WHERE bytes_before < $2
        ), taken AS (
            DELETE FROM lapse.remote_outcome WHERE lease = ANY (ARRAY(SELECT id FROM fitting))
            RETURNING *
        )
        SELECT id, worker, started_at, claims, outcomes FROM fitting JOIN (
            SELECT lease AS id,
                   array_agg((timers, ended_at, ending, error, retry_after)) AS outcomes
            FROM taken GROUP BY lease
        ) grouped USING (id) ORDER BY id
        """,
        action,
        COLLECTED_BYTES,
    )
    found = []
    for lease, worker, started_at, stored, outcomes in rows:
        claims = {claim.row: claim for claim in decode_claims(stored)}
        ended = [Ended([claims[id] for id in timers], *rest) for timers, *rest in outcomes]
        found.append(LeaseOutcomes(lease, worker, started_at, ended))
    return found


async def end_overdue_attempts(session: Session, heard_for: timedelta) -> None:
    """End the attempts that have timed out or fallen silent.

    Silence counts only if the database has been reachable, `heard_for`, for half of it: after an
    outage every service looks silent. An attempt that is locked is being finished.
    """
    await session.execute(
        """
        WITH overdue AS (
            DELETE FROM lapse.remote_attempt WHERE token = ANY (ARRAY(
                SELECT token FROM lapse.lease, LATERAL (
                    SELECT token FROM lapse.remote_attempt attempt
                    WHERE attempt.lease = lease.id AND (
                        times_out_at <= statement_timestamp()
                        OR silence_allowed / 2 < $1 AND statement_timestamp() - silence_allowed
                           > coalesce((SELECT at FROM lapse.remote_heartbeat beat
                                       WHERE beat.token = attempt.token), attempt.started_at))
                    FOR UPDATE SKIP LOCKED
                ) locked WHERE expires_at = 'infinity' LIMIT 5000
            )) RETURNING lease, timer, times_out_at
        )
        INSERT INTO lapse.remote_outcome (lease, timers, ending)
        SELECT lease, ARRAY[timer],
               CASE WHEN times_out_at <= statement_timestamp() THEN 'timed_out' ELSE 'silent' END
        FROM overdue
        """,
        heard_for,
    )


async def prune(session: Session) -> None:
    """Delete the offers that nobody renews, and the heartbeats of attempts that have ended."""
    await session.execute(
        """
        DELETE FROM lapse.remote_offer WHERE timer IN (
            SELECT timer FROM lapse.remote_offer WHERE expires_at < now() - interval '1 minute'
            FOR UPDATE SKIP LOCKED);
        DELETE FROM lapse.remote_heartbeat WHERE token IN (
            SELECT token FROM lapse.remote_heartbeat beat
            WHERE NOT EXISTS (SELECT FROM lapse.remote_attempt WHERE token = beat.token)
            FOR UPDATE SKIP LOCKED)
        """
    )
