"""Claiming the rows of an expiry."""

import uuid
from collections.abc import Sequence
from operator import attrgetter

from lapse_runtime.fleet.node import Node
from lapse_runtime.postgres.pool import Session
from lapse_runtime.store import breaker
from lapse_runtime.store import claims as claim_store
from lapse_runtime.store.claims import Attempt, Claim
from lapse_runtime.store.expiry_sql import ExpirySql
from lapse_runtime.store.row_memory import RowMemory, decode_streak
from lapse_schemas import limits
from lapse_schemas.firing import GiveUp
from lapse_schemas.hints import Key
from lapse_worker.sources import Claimed, Moved, Source, runaway

_RETURNED = (
    "The row is back with a deadline for which its action has already run. An application may "
    "have saved an old copy of it: put its values right. If this is meant to happen, give the "
    'expiry on_return = "set" or "run", then retry it.'
)
_CHANGED_AGAIN = "The action had already run for this deadline, so only the row was changed."
_TOO_LARGE = (
    f"Its `columns` are over the limit of {limits.COLUMNS_BYTES:,} bytes. Leave the large column "
    "out, and let the action read it."
)
_STOPPED = "A trigger or rule stopped the change, so the row would fire for ever."
_NOT_MOVED_ON = (
    "After `set` the row still matches `where`, and its deadline has not moved on, so it would "
    "fire for ever. Make `set` change one of them."
)


class RowSource(Source):
    def __init__(self, node: Node, sql: ExpirySql, action: str | None) -> None:
        self.sql = sql
        self.users_sql = sql.summary
        self.only_checks = sql.expiry.is_reminder and not sql.change_settings
        self._node = node
        self._action = action
        self._decimals = node.catalog.decimals.get(sql.name, ())
        self._memory = RowMemory(sql.name, sql.expiry.offset)
        self._sets_from_clock = runaway.sets_from_clock(sql.expiry)

    async def claim(self, session: Session, keys: list[Key]) -> Claimed:
        claimed = await self._claim(session, self.sql, keys)
        may_fire = await breaker.admits(session, self.sql, len(claimed.claims))
        return claimed if may_fire else Claimed([], claimed.locked)

    async def claim_unchecked(self, session: Session, keys: list[Key]) -> Claimed:
        return await self._claim(session, self.sql.unchecked, keys)

    async def _claim(self, session: Session, sql: ExpirySql, keys: list[Key]) -> Claimed:
        connection = session.connection
        await connection.execute(sql.planning + sql.settings)
        [(relations, tids)] = await connection.fetch(sql.lock, keys)
        rows = await connection.fetch(sql.read, relations, tids) if tids else []
        claimed, seen = Claimed([], len(rows)), set()
        for relation, tid, key, firing, due_at, failures, payload, fired, streak in rows:
            if key in seen:  # the key is no longer unique; the next scan brings the other row
                continue
            seen.add(key)
            claim = Claim(
                *(
                    key,
                    firing,
                    str(key),
                    due_at,
                    payload,
                    "expiry",
                    sql.name,
                    failures + 1,
                    failures,
                ),
                address=(relation, tid),
                decimals=self._decimals,
            )
            if (fired or streak) and (cause := self._objection(claimed, claim, fired, streak)):
                self._refuse(claimed, claim, cause)
            else:
                claimed.claims.append(claim)
        if sql.shape.columns:
            await self._read_large_payloads(session, claimed)
        return claimed

    def _objection(
        self, claimed: Claimed, claim: Claim, fired: int | None, streak: str | None
    ) -> str | None:
        """Why a row that has fired before must not again. If it may, this sets the terms."""
        expiry = self.sql.expiry
        if fired and expiry.on_return == "park":
            return _RETURNED
        if streak:
            last, from_clock = decode_streak(streak), self._sets_from_clock
            step, firings = runaway.follow(last, claim.due_at, expiry.offset, from_clock=from_clock)
            if firings > runaway.MOST_IN_A_ROW:
                return runaway.CAUSE
            claimed.streaks[claim.key] = step, firings
        if fired and expiry.on_return == "run":
            claim.firing_id = str(uuid.uuid5(uuid.UUID(claim.firing_id), str(fired)))
        claim.skips_action = bool(fired) and expiry.on_return == "set"
        return None

    def _refuse(self, claimed: Claimed, claim: Claim, cause: str) -> None:
        now, claim.payload = self._node.clock.micros(), claim.payload or "{}"
        claimed.refused.append(Attempt(claim, "parked", now, now, cause))

    async def _read_large_payloads(self, session: Session, claimed: Claimed) -> None:
        if large := [claim for claim in claimed.claims if not claim.payload]:
            texts = await session.connection.fetch(self.sql.read_large, *_addresses(large))
            claimed.add_large_payloads(large, [text for [text] in texts])
            too_large = [claim for claim in claimed.claims if not claim.payload]
            claimed.claims = [claim for claim in claimed.claims if claim.payload]
            for claim in too_large:
                self._refuse(claimed, claim, _TOO_LARGE)

    async def apply(self, session: Session, claims: Sequence[Claim]) -> None:
        """A reminder changes nothing, but its row too must still be as it was claimed."""
        dues = [claim.due_at for claim in claims]
        if self.sql.change_settings:
            await session.connection.execute(self.sql.change_settings)
        [(changed, due, is_stuck, _)] = await session.connection.fetch(
            self.sql.change, *_addresses(claims), dues
        )
        if changed < due:
            raise GiveUp(_STOPPED)
        if is_stuck:
            raise GiveUp(_NOT_MOVED_ON)
        if changed < len(claims) and not await self._were_deleted(session, claims):
            raise Moved

    async def _were_deleted(self, session: Session, claims: Sequence[Claim]) -> bool:
        """Whether a neighbour's cascade has already done what this expiry was about to."""
        if self.sql.has_deadline_in_key:  # a row that was extended would look gone too
            return False
        keys = [claim.row for claim in claims]
        return self.sql.expiry.delete and not await session.connection.fetch(self.sql.inspect, keys)

    async def settle(
        self, session: Session, claimed: Claimed, attempts: Sequence[Attempt]
    ) -> list[Attempt]:
        if not attempts:
            return []
        expiry, memory = self.sql.expiry, self._memory
        done = [each.claim for each in attempts if each.outcome == "done"]
        if expiry.is_reminder:
            await memory.mark(session, attempts)
        else:
            await memory.mark(session, [each for each in attempts if each.outcome != "done"])
            await memory.unmark(session, list(filter(attrgetter("failures"), done)))
        if self.sql.remembers_firings:
            await memory.note_fired(session, done, again=expiry.on_return != "park")
        if self.sql.counts_streaks:
            await memory.note_streaks(session, done, claimed.streaks)
        for each in attempts:
            if each.error is runaway.CAUSE:
                await memory.end_streak(session, each.claim.key)
            elif each.claim.skips_action and each.outcome == "done":
                each.outcome, each.error = "skipped", _CHANGED_AGAIN
        await claim_store.record(session, self._node.name, self._action, attempts)
        await claim_store.park(session, self._action, attempts, expiry.offset)
        await breaker.add(session, self.sql, len(done))
        return list(attempts)

    def late_from(self, dues: Sequence[float], now: int) -> Sequence[float]:
        return self.sql.late_from(dues, now)

    async def probe(self, session: Session) -> None:
        await self.sql.probe(session)


def _addresses(claims: Sequence[Claim]) -> tuple[list[object], list[object]]:
    return [claim.address[0] for claim in claims], [claim.address[1] for claim in claims]
