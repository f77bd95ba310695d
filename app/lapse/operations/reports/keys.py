"""Keys as people type them: in another case, with stray spaces, or without JSON's quotes."""

from contextlib import suppress

import asyncpg
import msgspec

from lapse.operations import searching
from lapse.operations.searching import Source
from lapse_runtime.postgres.pool import Database
from lapse_runtime.store.catalog import Catalog
from lapse_runtime.store.expiry_sql import ExpirySql
from lapse_runtime.store.key_sql import KeySql


def variants(written: str) -> list[str]:
    """As typed first, since a text key may really end in a space."""
    return list(dict.fromkeys([written, *searching.spellings(written.strip())]))


async def spellings(db: Database, source: Source, written: str) -> list[str]:
    """What history may have for this key, the likeliest first."""
    async with db.session() as session:
        sql = (await Catalog.load(session)).expiries.get(source.name or "")
    of_row = await row_keys(db, sql, written) if sql and source.origin in (None, "expiry") else []
    return list(dict.fromkeys(of_row + variants(written)))


async def row_keys(db: Database, sql: ExpirySql, written: str) -> list[str]:
    """The same for a row, by the types of its key. Empty if this cannot be one of its keys."""
    found = []
    for text in variants(written):
        with suppress(ValueError, msgspec.DecodeError, asyncpg.DataError):
            typed = _as_array(text, len(sql.shape.key)) if len(sql.shape.key) > 1 else text
            async with db.session() as session:
                found.append(await session.connection.fetchval(KeySql.of(sql).spelling, typed))
    return list(dict.fromkeys(found))


def _as_array(text: str, length: int) -> str:
    """`[7, "gold"]` as it is, and likewise `7, gold` and `(7,'gold')`."""
    if not text.lstrip().startswith("["):
        parts = [part.strip().strip("'\"") for part in text.strip().strip("()").split(",")]
        text = msgspec.json.encode(parts).decode()
    if len(msgspec.json.decode(text, type=list[msgspec.Raw])) != length:
        raise ValueError
    return text
