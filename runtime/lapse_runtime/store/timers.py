"""Claiming a timer deletes it. What fails, or is never started, is put back."""

from collections.abc import Sequence
from datetime import timedelta

from msgspec.structs import astuple

from lapse_runtime.postgres.pool import Session
from lapse_runtime.store import claims as claim_store
from lapse_runtime.store import schedules
from lapse_runtime.store.claims import Attempt, Claim
from lapse_schemas.hints import Key

# IS TRUE hides the guard from the planner, which might walk the due index instead.
_TAKE = """
DELETE FROM lapse.timer WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM lapse.timer
    WHERE id = ANY ($1::bigint[])
      AND (action = $2 AND run_at <= statement_timestamp() AND (origin = 'schedule') = $3) IS TRUE
    FOR UPDATE SKIP LOCKED
))
RETURNING id, firing_id::text, key, due_at, payload::text, origin, coalesce(source, action),
          attempt, failures, plan, keyed
"""

_PUT_BACK = """
INSERT INTO lapse.timer (action, id, firing_id, key, due_at, payload, origin, source, attempt,
                         failures, plan, keyed, run_at)
VALUES ($1, $2, $3::text::uuid, $4, $5, $6, $7, $8, $9, $10, $11,
        $12 AND NOT EXISTS (SELECT FROM lapse.timer WHERE keyed AND action = $1 AND key = $4),
        clock_timestamp() + make_interval(secs => $13))
"""


async def take(
    session: Session, action: str, ids: Sequence[Key], *, of_schedules: bool
) -> list[Claim]:
    return [Claim(*row) for row in await session.fetch(_TAKE, ids, action, of_schedules)]


async def settle(
    session: Session,
    worker: str,
    action: str,
    attempts: Sequence[Attempt],
    unstarted: Sequence[Claim] = (),
) -> None:
    back = [_as_row(action, claim, timedelta(0)) for claim in unstarted]
    back += [
        _as_row(action, attempt.next_claim(), attempt.retry_in)
        for attempt in attempts
        if attempt.outcome != "done" and not attempt.is_final
    ]
    if back:
        await session.executemany(_PUT_BACK, back)
    if attempts:
        await claim_store.record(session, worker, action, attempts)
        await claim_store.park(session, action, attempts)
    if of_schedules := [attempt for attempt in attempts if attempt.claim.origin == "schedule"]:
        await schedules.end_runs(session, of_schedules)


def _as_row(action: str, claim: Claim, wait: timedelta) -> tuple[object, ...]:
    return (action, *astuple(claim)[:-1], wait.total_seconds())


async def add_for_rows(session: Session, action: str, rows: Sequence[Claim]) -> None:
    """The outbox: expired rows' outside effects become timers, in the transaction that expires."""
    await session.execute(
        """
        INSERT INTO lapse.timer (origin, run_at, action, source, firing_id, key, due_at, payload)
        SELECT 'expiry', clock_timestamp(), $1, $2, *
        FROM unnest($3::text[]::uuid[], $4::text[], $5::timestamptz[], $6::jsonb[])
        """,
        action,
        rows[0].source,
        [row.firing_id for row in rows],
        [row.key for row in rows],
        [row.due_at for row in rows],
        [row.payload for row in rows],
    )
