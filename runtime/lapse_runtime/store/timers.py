"""Claiming timers. One is locked, and deleted when it runs. One that fails is put back."""

from collections.abc import Sequence

from msgspec.structs import astuple

from lapse_runtime.postgres.pool import Session, row_count
from lapse_runtime.store import claims as claim_store
from lapse_runtime.store import event_waits, large_payloads, schedules
from lapse_runtime.store.claims import Attempt, Claim
from lapse_schemas.hints import Key
from lapse_schemas.namespace import in_namespace

# IS TRUE hides the guard from the planner, which might walk the due index instead.
_LOCK = f"""
SELECT id, firing_id::text, key, due_at,
       CASE WHEN {large_payloads.is_small(["payload"])} THEN payload::text ELSE '' END,
       origin, coalesce(source, action), attempt, failures, plan, keyed, traceparent, ctid::text
FROM lapse.timer
WHERE id = ANY ($1::bigint[])
  AND (action = $2 AND run_at <= statement_timestamp() AND (origin = 'schedule') = $3) IS TRUE
  AND {event_waits.may_fire("$2")} IS TRUE
FOR UPDATE SKIP LOCKED
"""
_LARGE_PAYLOADS = large_payloads.read_in_turn(
    "SELECT payload::text FROM lapse.timer WHERE id = ($1::bigint[])[lapse_place]"
)
_PUT_BACK = """
INSERT INTO lapse.timer (action, run_at, id, firing_id, key, due_at, payload, origin, source,
                         attempt, failures, plan, keyed, traceparent)
VALUES ($1, clock_timestamp() + $2::interval, $3, $4::text::uuid, $5, $6, $7, $8, $9, $10, $11, $12,
        $13, $14)
"""
_STORED_FIELDS = 12  # of a claim, from its first


async def lock(
    session: Session, action: str, ids: Sequence[Key], *, of_schedules: bool
) -> list[Claim]:
    """Lock those that are due. A large payload is left empty, for `read_large_payloads`."""
    return [Claim(*row) for row in await session.fetch(_LOCK, ids, action, of_schedules)]


async def read_large_payloads(session: Session, claims: Sequence[Claim]) -> list[str | None]:
    return [text for [text] in await session.fetch(_LARGE_PAYLOADS, [each.row for each in claims])]


async def delete(session: Session, claims: Sequence[Claim]) -> int:
    """Delete locked timers, and say how many were still as they were locked.

    It is not prepared: among users' statements it would get their planner settings, and a plan
    made while the table was empty would read all of it later.
    """
    addresses = '","'.join([claim.address for claim in claims])
    due = in_namespace(
        "DELETE FROM lapse.timer WHERE run_at <= statement_timestamp()", session.namespace
    )
    return row_count(
        await session.connection.execute(f"""{due} AND ctid = ANY ('{{"{addresses}"}}')""")
    )


async def settle(session: Session, worker: str, action: str, attempts: Sequence[Attempt]) -> None:
    """Record what became of timers that have been deleted, and put back those to try again."""
    back = [
        (action, attempt.retry_in, *astuple(attempt.next_claim())[:_STORED_FIELDS])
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


async def add_for_rows(session: Session, action: str, rows: Sequence[Claim]) -> list[int]:
    """The outbox: expired rows' outside effects become timers, in the transaction that expires."""
    ids: list[int] = await session.fetchval(
        """
        WITH added AS (
            INSERT INTO lapse.timer
                (origin, run_at, action, source, firing_id, key, due_at, payload)
            SELECT 'expiry', clock_timestamp(), $1, $2, *
            FROM unnest($3::text[]::uuid[], $4::text[], $5::timestamptz[], $6::jsonb[])
            RETURNING id
        )
        SELECT array_agg(id) FROM added
        """,
        action,
        rows[0].source,
        [row.firing_id for row in rows],
        [row.key for row in rows],
        [row.due_at for row in rows],
        [row.payload for row in rows],
    )
    return ids
