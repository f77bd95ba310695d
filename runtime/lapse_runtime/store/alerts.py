"""Faults that need a person, kept until the webhook has been told of their start and their end."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from lapse_runtime.postgres.pool import Database

# One that ends before it has settled is forgotten. One that returns before its recovery was told
# is still the same fault.
_NOTE = """
WITH found AS (
    SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::bigint[])
                  AS found (kind, subject, detail, size)
), ended AS (
    SELECT kind, subject, told_at IS NULL AND since > now() - $5::interval AS was_brief
    FROM lapse.alert
    WHERE gone_since IS NULL AND (kind, subject) NOT IN (SELECT kind, subject FROM found)
), forgotten AS (
    DELETE FROM lapse.alert WHERE (kind, subject, true) IN (TABLE ended)
), gone AS (
    UPDATE lapse.alert SET gone_since = now() WHERE (kind, subject, false) IN (TABLE ended)
)
INSERT INTO lapse.alert (kind, subject, detail, size) TABLE found
ON CONFLICT (kind, subject) DO UPDATE
SET detail = excluded.detail, size = excluded.size, gone_since = NULL
WHERE (alert.detail, alert.size, alert.gone_since)
      IS DISTINCT FROM (excluded.detail, excluded.size, NULL)
"""
# Failures that go on piling up are told again, each hour at most.
_NEWS = """
SELECT * FROM (
    SELECT kind, subject, detail, size,
           told_at IS NULL OR size > told_size AND told_at < now() - interval '1h' AS is_untold,
           (gone_since <= now() - $1::interval) IS TRUE AS is_over
    FROM lapse.alert WHERE since <= now() - $1::interval
) settled WHERE is_untold OR is_over ORDER BY is_over, kind, subject
"""
_TOLD = """
WITH told AS (
    SELECT * FROM unnest($1::text[], $2::text[], $3::bigint[], $4::boolean[])
                  AS told (kind, subject, size, is_over)
), closed AS (
    DELETE FROM lapse.alert WHERE (kind, subject, true) IN (SELECT kind, subject, is_over FROM told)
)
UPDATE lapse.alert SET told_at = now(), told_size = told.size FROM told
WHERE (alert.kind, alert.subject) = (told.kind, told.subject) AND NOT is_over
"""
# After a refusal, an edit of `[alerts]` is tried at once.
_TAKE_TURN = """
UPDATE lapse.alert_turn SET next_at = now() + $1::interval, tried_at = now()
WHERE next_at <= now()
   OR refusals > 0 AND tried_at < (SELECT updated_at FROM lapse.definition WHERE kind = 'alerts')
RETURNING refusals
"""
_END_TURN = """
UPDATE lapse.alert_turn SET next_at = now() + $1::interval, refusal = $2,
                            refusals = CASE WHEN $2::text IS NULL THEN 0 ELSE refusals + 1 END
"""


class Fault(NamedTuple):
    kind: str
    subject: str
    detail: str
    size: int


class News(NamedTuple):
    kind: str
    subject: str
    detail: str
    size: int
    is_untold: bool
    is_over: bool


async def broken_definitions(db: Database) -> list[Fault]:
    """All but `[alerts]` itself, which could not tell of its own fault."""
    rows = await db.fetch("SELECT subject, error FROM lapse.broken WHERE subject <> 'alerts'")
    return [Fault("broken", subject, error, 1) for subject, error in rows]


async def note(db: Database, faults: Sequence[Fault], settle: timedelta) -> None:
    """Record that these, and no others, hold now."""
    columns = ([getattr(fault, name) for fault in faults] for name in Fault._fields)
    await db.execute(_NOTE, *columns, settle)


async def news(db: Database, settle: timedelta) -> list[News]:
    return [News(*row) for row in await db.fetch(_NEWS, settle)]


async def last_refusal(db: Database) -> str | None:
    refusal: str | None = await db.fetchval("SELECT refusal FROM lapse.alert_turn")
    return refusal


async def take_turn(db: Database, length: timedelta) -> int | None:
    """None unless this producer may send the next message; then, how often it was refused."""
    refusals: int | None = await db.fetchval(_TAKE_TURN, length)
    return refusals


async def note_refusal(db: Database, refusal: str, rest: timedelta) -> None:
    await db.execute(_END_TURN, rest, refusal)


async def end_turn(db: Database, told: Sequence[News], rest: timedelta) -> None:
    fields = "kind", "subject", "size", "is_over"
    async with db.transaction() as session:
        await session.execute(_TOLD, *([getattr(each, name) for each in told] for name in fields))
        await session.execute(_END_TURN, rest, None)
