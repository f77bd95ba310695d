"""Parked firings: listing, retrying and discarding them."""

from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from typing import Any

import asyncpg
from pydantic import BaseModel, ConfigDict, Field

from lapse.operations.definitions import stored
from lapse.operations.definitions.stored import Actor
from lapse.operations.paging import LAST_ID, Page, page_of
from lapse.operations.searching import Source
from lapse_runtime.postgres.pool import Database
from lapse_runtime.store import failed_rows
from lapse_runtime.store.catalog import Catalog
from lapse_runtime.store.failed_rows import FailedRow
from lapse_schemas import limits, payloads
from lapse_schemas.errors import Conflict, LapseError, NotFound
from lapse_schemas.units import to_micros

AT_ONCE = 5_000


class Failure(BaseModel):
    id: int
    parked_at: datetime
    firing_id: str
    origin: str
    source: str
    action: str | None
    key: str
    due_at: datetime
    payload: Any
    attempts: int
    error: str


class Selection(BaseModel):
    """The failures that meet all that is given. Nothing given means all."""

    model_config = ConfigDict(extra="forbid")

    ids: list[int] | None = None
    name: str | None = None  # what they fired for: an expiry, a schedule, or an action's timers
    action: str | None = None  # what they ran, whatever they fired for
    up_to: int | None = None  # the newest id that the person saw
    count: int | None = None  # how many they saw; it is refused if there are more

    def arguments(self) -> tuple[object, ...]:
        return self.ids, *Source.parse(self.name), self.action, self.up_to or LAST_ID


class Retried(BaseModel):
    retried: int
    too_late: int = Field(0, description="Past `too_late`, and so still parked.")
    no_longer_due: int = Field(0, description="Rows that were since deleted, used or extended.")

    def __str__(self) -> str:
        sentences = {
            "will be tried again.": self.retried,
            "stayed parked: it is too late, by `too_late`.": self.too_late,
            "no longer matched: the row was deleted, used or extended.": self.no_longer_due,
        }
        told = (f"{count:,} {words}" for words, count in sentences.items() if count)
        return " ".join(told) or "0 will be tried again."


_SELECTED = """
($1::bigint[] IS NULL OR id = ANY ($1)) AND ($2::text IS NULL OR origin = $2)
AND ($3::text IS NULL OR source = $3) AND ($4::text IS NULL OR action = $4) AND id <= $5"""
_TAKE = "WITH taken AS (DELETE FROM lapse.failure WHERE id = ANY ($1) RETURNING *)"
_MARKED = "(mark.expiry, mark.deadline, mark.key) = (taken.source, marked_deadline, taken.key)"
_RETRY = f"""{_TAKE}, unmarked AS (
    DELETE FROM lapse.mark USING taken WHERE {_MARKED}
), requeued AS (
    INSERT INTO lapse.timer (run_at, due_at, firing_id, attempt, failures, action, key, origin,
                             source, payload)
    SELECT now(), due_at, firing_id, 1, 0, action, key, origin, source, payload
    FROM taken WHERE marked_deadline IS NULL
)
SELECT count(*) FROM taken"""
_DISCARD = f"""{_TAKE}, kept_hidden AS (
    UPDATE lapse.mark SET state = 'discarded' FROM taken WHERE {_MARKED}
)
SELECT count(*) FROM taken"""


async def list_failures(
    db: Database, selection: Selection, before: int | None = None, limit: int = 50
) -> Page[Failure]:
    """Newest first."""
    await review_rows(db)
    rows = await db.fetch(
        f"""
        SELECT id, parked_at, firing_id::text, origin, source, action, key, due_at, payload::text,
               attempts, error
        FROM lapse.failure WHERE {_SELECTED} AND id < $6 ORDER BY id DESC LIMIT $7""",
        *(*selection.arguments(), before or LAST_ID, limit + 1),
    )
    failures = [Failure(**{**row, "payload": _shown(row["payload"])}) for row in rows]
    return page_of(failures, limit, lambda failure: str(failure.id))


def _shown(payload: str) -> object:
    """A row's `columns` may be nested deeper than an answer can be. Those stay JSON text."""
    try:
        limits.check_storable(decoded := payloads.decode(payload))
    except ValueError, RecursionError:
        return payload
    return decoded


async def review_rows(db: Database) -> None:
    """Forget failed rows that are no longer due. A producer does so too, and goes through all."""
    names = await db.fetch("""
        SELECT name FROM lapse.definition WHERE kind = 'expiry' AND EXISTS (
            SELECT FROM lapse.mark WHERE expiry = name AND state IN ('retrying', 'parked'))""")
    expiries = (await _catalog(db)).expiries if names else {}
    for sql in (expiries[name] for [name] in names if name in expiries):
        with suppress(asyncpg.PostgresError, TimeoutError):  # status says what is wrong with it
            await failed_rows.review(db, sql)


def is_too_late(catalog: Catalog, failure: asyncpg.Record, now: datetime) -> bool:
    """Whether this row of `lapse.failure`, if it were retried, would be passed over."""
    if deadline := failure["marked_deadline"]:
        sql = catalog.expiries.get(failure["source"])
        floor = sql.oldest_wanted(to_micros(now)) if sql else None
        return bool(sql and floor and to_micros(deadline + sql.expiry.offset) <= floor)
    action = catalog.actions.get(failure["action"])
    return bool(action and action.too_late and failure["due_at"] < now - action.too_late)


async def retry(db: Database, selection: Selection, actor: Actor) -> Retried:
    """Each keeps its firing id, and has all of its retries again."""
    result, catalog = Retried(retried=0), await _catalog(db)
    for ids in await _chosen(db, selection):
        query = """
            SELECT id, source, action, key, due_at, marked_deadline, now()
            FROM lapse.failure WHERE id = ANY ($1)"""
        result.no_longer_due += await _forget_not_due(db, catalog, await db.fetch(query, ids))
        left = await db.fetch(query, ids)
        in_time = [row["id"] for row in left if not is_too_late(catalog, row, row["now"])]
        result.too_late += len(left) - len(in_time)
        result.retried += await _settle(db, "retry", _RETRY, in_time, selection, actor)
    return result


async def discard(db: Database, selection: Selection, actor: Actor) -> int:
    """A discarded row stays as it is, and fires only if it is given another deadline."""
    batches = await _chosen(db, selection)
    return sum([await _settle(db, "discard", _DISCARD, ids, selection, actor) for ids in batches])


async def _chosen(db: Database, selection: Selection) -> list[list[int]]:
    """The ids, in batches. They are read once, so that what fails meanwhile is left alone."""
    async with db.session(timeout=60) as session:
        [(ids, origins)] = await session.fetch(
            f"""
            SELECT coalesce(array_agg(id ORDER BY id), '{{}}'), array_agg(DISTINCT origin)
            FROM lapse.failure WHERE {_SELECTED}""",
            *selection.arguments(),
        )
    if selection.ids and not ids:
        missing = ", ".join(map(str, selection.ids[:10]))
        raise NotFound(f"There is no failure {missing}. It was dealt with, or is no longer due.")
    if (name := Source.parse(selection.name).name) and len(origins or ()) > 1:
        choices = " or ".join(str(Source(origin, name)) for origin in origins)
        raise LapseError(f"{name!r} is ambiguous. Write {choices}.")
    if selection.count is not None and len(ids) > selection.count:
        raise Conflict(f"There are now {len(ids):,}, not {selection.count:,}. Look again.")
    return [ids[start : start + AT_ONCE] for start in range(0, len(ids), AT_ONCE)]


async def _forget_not_due(db: Database, catalog: Catalog, failures: list[asyncpg.Record]) -> int:
    by_expiry, forgotten = defaultdict(list), 0
    for each in failures:
        if each["marked_deadline"] and each["source"] in catalog.expiries:
            by_expiry[each["source"]].append(FailedRow(each["marked_deadline"], each["key"]))
    for name, rows in by_expiry.items():
        with suppress(asyncpg.PostgresError, TimeoutError):  # their claims will judge them then
            forgotten += await failed_rows.forget_those_not_due(db, catalog.expiries[name], rows)
    return forgotten


async def _settle(
    db: Database, verb: str, statement: str, ids: list[int], selection: Selection, actor: Actor
) -> int:
    async with db.transaction(timeout=60) as session:
        count: int = await session.fetchval(statement, ids)
        if count:
            taken = selection.model_dump(exclude_none=True) | {"count": count}
            await stored.log_changes(session, actor, [(verb, "failures", taken, None)])
    return count


async def _catalog(db: Database) -> Catalog:
    async with db.session() as session:
        return await Catalog.load(session)
