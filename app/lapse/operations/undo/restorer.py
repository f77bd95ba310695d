"""Putting back the copies of one batch after another."""

from datetime import datetime

import asyncpg
import msgspec
from pydantic import BaseModel, Field

from lapse_runtime.postgres import errors
from lapse_runtime.postgres.pool import GOOD_GUEST, Session
from lapse_runtime.store import undo_copies
from lapse_runtime.store.expiry_sql import ExpirySql
from lapse_runtime.store.undo_copies import Copy
from lapse_runtime.store.undo_sql import UndoSql

KEYS_SHOWN = 5


class Undone(BaseModel):
    """What an undo did, or would do. A row that fired twice counts twice."""

    expiry: str
    since: datetime | None
    until: datetime = Field(description="Send a preview's times back to undo no more than it saw.")
    restored: int = 0
    keys: list[str] = Field([], description="The first few that are restored.")
    changed: int = Field(0, description="Left, because they were changed or made again since.")
    failed: int = Field(0, description="Refused by PostgreSQL. A preview does not find these.")
    error: str | None = Field(None, description="The first of those refusals.")
    notes: list[str] = []


class Restorer:
    """Goes through batches, newest first, and counts what becomes of each copy."""

    def __init__(
        self, sql: ExpirySql, result: Undone, repeated: set[str], *, is_preview: bool
    ) -> None:
        self.met_action = False
        self._now_defined = sql
        self._result = result
        self._repeated = repeated
        self._is_preview = is_preview
        # For a row that fired again later: what undoing that gave it, and its digest afterwards.
        # The two differ where a trigger stamps every write.
        self._put_back: dict[str, tuple[int, str]] = {}

    async def restore_batch(self, session: Session, id: int, keys: list[str] | None) -> None:
        if not (batch := await undo_copies.open_batch(session, id, lock=not self._is_preview)):
            return
        await session.execute(f"{GOOD_GUEST} SET LOCAL jit = off; SET CONSTRAINTS ALL IMMEDIATE")
        sql = await UndoSql.of(session, self._now_defined.name, batch)
        restored: list[Copy] = []
        async for page in undo_copies.pages(session, batch, keys):
            self.met_action |= batch.has_action
            restored += [
                each._replace(before="", after="") for each in await self._try(session, sql, page)
            ]
        if restored and not self._is_preview:
            await undo_copies.note_restored(session, batch, [copy.place for copy in restored])
            if batch.shape.table == self._now_defined.shape.table:
                as_key = int if sql.key_type == "bigint" else str
                await session.connection.execute(
                    sql.mark(self._now_defined), [as_key(copy.key) for copy in restored]
                )
        self._result.restored += len(restored)
        self._result.keys += [copy.key for copy in restored[: KEYS_SHOWN - len(self._result.keys)]]

    async def _try(self, session: Session, sql: UndoSql, copies: list[Copy]) -> list[Copy]:
        """Return the copies that were restored. Halving finds those that PostgreSQL refuses."""
        try:
            async with session.connection.transaction():
                digests = await self._restore(session, sql, copies)
        except asyncpg.PostgresError as error:
            if errors.is_outage(error) or isinstance(error, asyncpg.SyntaxOrAccessError):
                raise
            if half := len(copies) // 2:
                first = await self._try(session, sql, copies[:half])
                return first + await self._try(session, sql, copies[half:])
            self._result.failed += 1
            self._result.error = (
                self._result.error or f"{copies[0].key}: {errors.error_text(error)}"
            )
            return []
        restored = [copy for copy in copies if copy.key in digests]
        self._result.changed += len(copies) - len(restored)
        for copy in restored:
            if copy.key in self._repeated:
                self._put_back[copy.key] = hash(copy.before), digests[copy.key]
        return restored

    async def _restore(self, session: Session, sql: UndoSql, copies: list[Copy]) -> dict[str, str]:
        """The digests of the rows that were restored, by key."""
        given, changed, follow_on = [], set[str](), {}
        for copy in copies:
            before = undo_copies.values(copy.before)
            after = undo_copies.values(copy.after) if copy.after else before
            changed.update(n for n, a, b in zip(sql.copied, before, after, strict=True) if a != b)
            was, digest = self._put_back.get(copy.key, (None, None))
            if was == hash(copy.after):
                follow_on[copy.key] = digest or ""
            given.append(
                {
                    "lapse_key": copy.key,
                    "lapse_before": before,
                    "lapse_after": copy.after and after,
                    "lapse_digest": follow_on.get(copy.key),
                }
            )
        was_deleted = copies[0].after is None
        if self._is_preview or not (was_deleted or changed & sql.types.keys()):
            statement = sql.restorable(was_deleted=was_deleted)
        else:
            statement = sql.insert if was_deleted else sql.update(changed)
        rows = await session.connection.fetch(statement, msgspec.json.encode(given).decode())
        return {row[0]: row[1] for row in rows} | (follow_on if self._is_preview else {})
