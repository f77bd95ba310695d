"""The copies of rows that expiries with `undo` keep, one batch for each statement that fired."""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec

from lapse_runtime.postgres.pool import Database, Session
from lapse_runtime.store.row_sql import RowSql
from lapse_schemas.definitions import Shape
from lapse_schemas.namespace import in_namespace
from lapse_schemas.sql_text import quote_text

PAGE_ROWS = 1_000
PAGE_BYTES = 8 * 2**20

_FIELD = re.compile(r'"((?:[^"]++|"")*+)",|([^,]*),')
_CHOSEN = """
expiry = $1 AND fired_at BETWEEN coalesce($2::timestamptz, '-infinity') AND $3
AND keep_until > now() AND ($4::text[] IS NULL OR keys && $4)"""
_COPIES = """
SELECT place, key, copy.before, copy.after
FROM lapse.undo, unnest(keys, before, after) WITH ORDINALITY AS copy (key, before, after, place)
WHERE id = $1 AND ($2::text[] IS NULL OR key = ANY ($2))
  AND place NOT IN (SELECT unnest(restored) FROM lapse.undo WHERE id = $1)
"""
_PRUNE = """
DELETE FROM lapse.undo WHERE id = ANY (ARRAY(
    SELECT id FROM lapse.undo WHERE keep_until < now() LIMIT 50 FOR UPDATE SKIP LOCKED
))"""


class Choice(NamedTuple):
    expiry: str
    since: datetime | None
    until: datetime
    keys: list[str] | None


class Batch(NamedTuple):
    id: int
    shape: Shape
    has_action: bool
    columns: list[str]


class Copy(NamedTuple):
    place: int
    key: str
    before: str
    after: str | None


def insertion(sql: RowSql, changed: str) -> str:
    """Keep the rows of `changed`, with the names of the columns that the table has right now."""
    assert sql.expiry.undo
    table = sql.shape.table
    shape = Shape(table, sql.shape.key, "", sql.shape.deadline_type)
    return f"""
        INSERT INTO "{sql.namespace}".undo
            (expiry, keep_until, shape, has_action, columns, keys, before, after)
        SELECT {quote_text(sql.name)}, now() + interval '{sql.expiry.undo.total_seconds()} seconds',
               {quote_text(msgspec.json.encode(shape).decode())}, {bool(sql.expiry.action)},
               ARRAY(SELECT attname FROM pg_attribute
                     WHERE attrelid = {quote_text(table)}::regclass AND attnum > 0
                       AND NOT attisdropped ORDER BY attnum),
               array_agg(lapse_key), array_agg(lapse_before),
               {"array_agg(lapse_after)" if sql.expiry.set else "NULL"}
        FROM {changed} HAVING count(*) > 0"""


async def prune(db: Database) -> None:
    while await db.execute(_PRUNE):
        await asyncio.sleep(0.05)


def values(record: str) -> list[str | None]:
    """The fields of a record such as (1,"a b",), in which an empty one is NULL."""
    return [
        field[2] or None if field[1] is None else re.sub(r'(["\\])\1', r"\1", field[1])
        for field in _FIELD.finditer(f"{record[1:-1]},")
    ]


async def chosen_batches(db: Database, choice: Choice) -> list[int]:
    """Newest first, the order in which they are undone."""
    async with db.session(timeout=600) as session:
        query = f"SELECT id FROM lapse.undo WHERE {_CHOSEN} ORDER BY id DESC"
        return [id for [id] in await session.fetch(query, *choice)]


async def repeated_keys(db: Database, choice: Choice) -> set[str]:
    """The rows that fired more than once, as a renewal does."""
    async with db.session(timeout=600) as session:
        rows = await session.fetch(
            f"""
            SELECT key FROM lapse.undo, unnest(keys) key
            WHERE {_CHOSEN} AND ($4 IS NULL OR key = ANY ($4)) GROUP BY key HAVING count(*) > 1""",
            *choice,
        )
    return {key for [key] in rows}


async def open_batch(session: Session, id: int, *, lock: bool) -> Batch | None:
    row = await session.fetchrow(
        f"""
        SELECT shape::text, has_action, columns FROM lapse.undo
        WHERE id = $1 {"FOR UPDATE" if lock else ""}""",
        id,
    )
    return Batch(id, msgspec.json.decode(row[0], type=Shape), row[1], row[2]) if row else None


async def pages(
    session: Session, batch: Batch, keys: list[str] | None
) -> AsyncIterator[list[Copy]]:
    """The batch's copies that have not been restored yet."""
    page, size = list[Copy](), 0
    async for row in session.connection.cursor(
        in_namespace(_COPIES, session.namespace), batch.id, keys
    ):
        page.append(copy := Copy(*row))
        size += len(copy.before) + len(copy.after or "")
        if len(page) >= PAGE_ROWS or size >= PAGE_BYTES:
            yield page
            page, size = [], 0
    if page:
        yield page


async def note_restored(session: Session, batch: Batch, places: Sequence[int]) -> None:
    if places:
        update = "UPDATE lapse.undo SET restored = restored || $2::int[] WHERE id = $1"
        await session.execute(update, batch.id, places)
