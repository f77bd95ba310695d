"""Lists are paged by cursor, which stays quick however deep the page."""

import base64
from collections.abc import Callable

import asyncpg
import msgspec
from pydantic import BaseModel

from lapse_runtime.postgres.pool import Database, local_settings
from lapse_schemas import limits
from lapse_schemas.errors import Invalid, Mistake

USUAL_SIZE = 50
LARGEST_SIZE = 500
LAST_ID = 2**63 - 1
MOST_EXAMINED = 50_000

# Each page is planned for its own filters, and read in an index's order whatever the statistics
# say: they lag behind a table that has just grown.
_BROWSING = local_settings(
    plan_cache_mode="force_custom_plan", enable_seqscan="off", enable_bitmapscan="off", jit="off"
)


class Page[Item](BaseModel):
    items: list[Item]
    next_cursor: str | None


def whole[Item](items: list[Item]) -> Page[Item]:
    """A list that is always short, in the same form as those that are not."""
    return Page(items=items, next_cursor=None)


async def browse(db: Database, query: str, *arguments: object) -> list[asyncpg.Record]:
    async with db.transaction() as session:
        await session.execute(_BROWSING)
        return await session.fetch(query, *arguments)


def page_of[Item](items: list[Item], limit: int, cursor_of: Callable[[Item], str]) -> Page[Item]:
    """`items` were read with one to spare, which tells whether there is a next page."""
    cursor = cursor_of(items[limit - 1]) if len(items) > limit else None
    return Page(items=items[:limit], next_cursor=cursor)


def examining(table: str, walk: str, test: str) -> str:
    """A query for the rows that pass a `test` which no index serves. Add a LIMIT.

    Only a bounded stretch of the `walk` is tested. Its last row comes back too, to go on from.
    """
    return f"""
        SELECT *, place = {MOST_EXAMINED} AS is_last_examined FROM (
            SELECT *, row_number() OVER () AS place, {test} AS matches
            FROM (SELECT * FROM {table} WHERE {walk} LIMIT {MOST_EXAMINED}) examined
        ) tested WHERE matches OR place = {MOST_EXAMINED}"""


def examined_page[Item](
    rows: list[asyncpg.Record], limit: int, item_of: Callable[[asyncpg.Record], Item]
) -> Page[Item]:
    """A page of what `examining` found. It may be short, or empty, and still have a next one."""
    page = page_of([row for row in rows if row["matches"]], limit, lambda row: str(row["id"]))
    if not page.next_cursor and rows and rows[-1]["is_last_examined"]:
        page.next_cursor = str(rows[-1]["id"])
    return Page(items=list(map(item_of, page.items)), next_cursor=page.next_cursor)


def write_cursor(*place: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(place)).decode().rstrip("=")


def read_cursor[Place](cursor: str, shape: type[Place]) -> Place:
    try:
        place = msgspec.json.decode(base64.urlsafe_b64decode(f"{cursor}=="), type=shape)
        limits.check_storable(place)
    except ValueError, msgspec.DecodeError:
        cure = "is not from this list. Pass the last page's `next_cursor`, with the same filters."
        raise Invalid(Mistake("", "cursor", cure)) from None
    return place


def newest_first(column: str, value: str, before: str) -> str:
    """A condition and an order that only an index on (`column`, id) can serve.

    Given plain equality, PostgreSQL may walk the whole primary key in search of a rare value.
    """
    return (
        f"{column} >= {value} AND ({column}, id) < ({value}, {before}) "
        f"ORDER BY {column} DESC, id DESC"
    )
