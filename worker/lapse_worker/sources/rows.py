"""Claiming the rows of an expiry."""

from collections.abc import Sequence
from datetime import datetime

from lapse_runtime.postgres.pool import Session
from lapse_runtime.store import claims as claim_store
from lapse_runtime.store.claims import Attempt, Claim
from lapse_runtime.store.expiry_sql import ExpirySql
from lapse_schemas.firing import GiveUp
from lapse_schemas.hints import Key
from lapse_worker.sources import Claimed, Moved

_MARK = """
INSERT INTO lapse.mark (expiry, deadline, key, state, failures, hidden_until)
SELECT $1, deadline, key, state, failures,
       coalesce(clock_timestamp() + make_interval(secs => wait), 'infinity')
FROM unnest($2::timestamptz[], $3::text[], $4::text[], $5::integer[], $6::float8[])
     AS marked (deadline, key, state, failures, wait)
ON CONFLICT (expiry, deadline, key) DO UPDATE
SET state = excluded.state, failures = excluded.failures, hidden_until = excluded.hidden_until
"""
_UNMARK = """
DELETE FROM lapse.mark
WHERE expiry = $1 AND (deadline, key) IN (SELECT * FROM unnest($2::timestamptz[], $3::text[]))
"""
_STATES = {"done": "reminded", "failed": "retrying", "parked": "parked", "vetoed": "vetoed"}


class RowSource:
    def __init__(self, worker: str, sql: ExpirySql, action: str | None) -> None:
        self.sql = sql
        self._worker = worker
        self._action = action

    async def claim(self, session: Session, keys: list[Key]) -> Claimed:
        await session.connection.execute(self.sql.planning)
        [locked] = await session.connection.fetch(self.sql.lock, keys)
        rows = await session.connection.fetch(self.sql.read, *locked) if locked[0] else []
        name = self.sql.name
        return Claimed(
            [
                Claim(
                    *(key, firing, str(key), due, payload, "expiry", name, failures + 1, failures),
                    address=(relation, tid),
                )
                for relation, tid, key, firing, due, failures, payload in rows
            ]
        )

    async def apply(self, session: Session, claims: Sequence[Claim]) -> None:
        if self.sql.expiry.is_reminder:
            return
        addresses = zip(*(claim.address or () for claim in claims), strict=True)
        [(changed, due, pending, their_dues)] = await session.connection.fetch(
            self.sql.change, *addresses
        )
        if changed < due:
            raise GiveUp("A trigger or rule stopped the change, so the row would fire for ever.")
        if changed < len(claims):
            raise Moved
        if pending:
            was_due = {claim.row: claim.due_at for claim in claims}
            for key, due_at in zip(pending, their_dues, strict=True):
                if due_at is None or due_at <= was_due.get(key, due_at):
                    raise GiveUp(
                        "After `set` the row still matches `where`, and its deadline has not "
                        "moved on, so it would fire for ever. Make `set` change one of them."
                    )

    async def settle(
        self,
        session: Session,
        claimed: Claimed,
        attempts: Sequence[Attempt],
        unstarted: Sequence[Claim],
    ) -> None:
        if not attempts:
            return
        await claim_store.record(session, self._worker, self._action, attempts)
        await claim_store.park(session, self._action, attempts, self.sql.expiry.offset)
        is_reminder = self.sql.expiry.is_reminder
        if marked := [each for each in attempts if is_reminder or each.outcome != "done"]:
            await session.execute(
                _MARK,
                *self._identities(marked),
                [_STATES[each.outcome] for each in marked],
                [each.claim.failures + (each.outcome == "failed") for each in marked],
                [None if each.is_final else each.retry_in.total_seconds() for each in marked],
            )
        mended = [each for each in attempts if each.claim.failures and each.outcome == "done"]
        if mended and not is_reminder:
            await session.execute(_UNMARK, *self._identities(mended))

    def _identities(self, attempts: list[Attempt]) -> tuple[str, list[datetime], list[str]]:
        offset = self.sql.expiry.offset
        deadlines = [each.claim.due_at - offset for each in attempts]
        return self.sql.name, deadlines, [each.claim.key for each in attempts]
