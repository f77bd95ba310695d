"""Users' rows that are parked or wait for a retry, and whether that is still so.

A row's owner may extend, use or delete it at any time, and Lapse is not told.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import asyncpg
import msgspec

from lapse_runtime.postgres.pool import GOOD_GUEST, Database
from lapse_runtime.store.expiry_sql import ExpirySql

AT_ONCE = 2_000


class FailedRow(NamedTuple):
    deadline: datetime  # before `offset`
    key: str


class _Mark(msgspec.Struct):
    deadline: datetime


# Marks that a claim has locked are left to it.
_FORGET = """
WITH unmarked AS (
    DELETE FROM lapse.mark WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM lapse.mark
        WHERE expiry = $1 AND state IN ('retrying', 'parked')
          AND (deadline, key) IN (SELECT * FROM unnest($2::timestamptz[], $3::text[]))
        FOR UPDATE SKIP LOCKED))
    RETURNING deadline, key
)
DELETE FROM lapse.failure WHERE id = ANY (ARRAY(
    SELECT id FROM lapse.failure JOIN unmarked USING (key)
    WHERE source = $1 AND marked_deadline = deadline FOR UPDATE OF failure SKIP LOCKED))
"""


async def review(db: Database, sql: ExpirySql, after: FailedRow | None = None) -> FailedRow | None:
    """Forget some failed rows that are no longer due. Return where to go on from, if anywhere."""
    rows = await db.fetch(
        f"""
        SELECT deadline, key FROM lapse.mark
        WHERE expiry = $1 AND state IN ('retrying', 'parked')
          AND (deadline, key) > (coalesce($2::timestamptz, '-infinity'), coalesce($3::text, ''))
        ORDER BY deadline, key LIMIT {AT_ONCE}""",
        *(sql.name, *(after or (None, None))),
    )
    failed = [FailedRow(*row) for row in rows]
    await forget_those_not_due(db, sql, failed)
    return failed[-1] if len(failed) == AT_ONCE else None


async def forget_those_not_due(db: Database, sql: ExpirySql, failed: Sequence[FailedRow]) -> int:
    """Return how many failures that removed. It raises if the table cannot be read."""
    if not failed:
        return 0
    try:
        still_due = await _still_due(db, sql, failed)
    except asyncpg.DataError:  # `where` fails on one of them, which may be why it is parked
        still_due = await _still_due(db, sql.unchecked, failed)
    if not (moved_on := set(failed) - still_due):
        return 0
    return await db.execute(_FORGET, sql.name, *zip(*moved_on, strict=True))


async def _still_due(db: Database, sql: ExpirySql, failed: Sequence[FailedRow]) -> set[FailedRow]:
    keys = [int(each.key) if sql.key_type == "bigint" else each.key for each in failed]
    async with db.transaction() as session:
        await session.execute(f"{GOOD_GUEST} SET LOCAL jit = off; SET LOCAL timezone = 'UTC'")
        rows = await session.connection.fetch(sql.inspect, keys)
    # A row comes with a mark only if that is for the deadline which it has now.
    return {
        FailedRow(msgspec.json.decode(mark, type=_Mark).deadline, key)
        for key, _, matches, mark in rows
        if matches and mark
    }
