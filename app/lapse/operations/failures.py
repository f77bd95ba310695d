"""Parked firings: listing, retrying and discarding them."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict

from lapse.operations.definitions import stored
from lapse.operations.definitions.stored import Actor
from lapse.operations.paging import LAST_ID, Page, page_of
from lapse_runtime.postgres.pool import Database
from lapse_schemas import payloads
from lapse_schemas.errors import NotFound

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
    """Failures by id, or by the name of their expiry, schedule or action. Neither means all."""

    model_config = ConfigDict(extra="forbid")

    ids: list[int] | None = None
    name: str | None = None


_SELECTED = (
    "($1::bigint[] IS NULL OR id = ANY ($1)) AND ($2::text IS NULL OR $2 IN (source, action))"
)
_TAKE = f"""
WITH taken AS (
    DELETE FROM lapse.failure WHERE id IN (
        SELECT id FROM lapse.failure WHERE {_SELECTED} AND id <= $3 ORDER BY id LIMIT {AT_ONCE}
    ) RETURNING *
)"""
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
    rows = await db.fetch(
        f"""
        SELECT id, parked_at, firing_id::text, origin, source, action, key, due_at, payload::text,
               attempts, error
        FROM lapse.failure WHERE {_SELECTED} AND id < $3 ORDER BY id DESC LIMIT $4""",
        *(selection.ids, selection.name, before or LAST_ID, limit + 1),
    )
    failures = [Failure(**{**row, "payload": payloads.decode(row["payload"])}) for row in rows]
    return page_of(failures, limit, lambda failure: str(failure.id))


async def retry(db: Database, selection: Selection, actor: Actor) -> int:
    """Each keeps its firing id, and has all of its retries again."""
    return await _settle(db, "retry", _RETRY, selection, actor)


async def discard(db: Database, selection: Selection, actor: Actor) -> int:
    """A discarded row stays as it is, and fires only if it is given another deadline."""
    return await _settle(db, "discard", _DISCARD, selection, actor)


async def _settle(
    db: Database, verb: str, statement: str, selection: Selection, actor: Actor
) -> int:
    # What fails again meanwhile must not be taken a second time.
    newest = await db.fetchval("SELECT coalesce(max(id), 0) FROM lapse.failure")
    total, count = 0, AT_ONCE
    while count == AT_ONCE:
        async with db.transaction(timeout=60) as session:
            if count := await session.fetchval(statement, selection.ids, selection.name, newest):
                taken = selection.model_dump(exclude_none=True) | {"count": count}
                await stored.log_changes(session, actor, [(verb, "failures", taken, None)])
        total += count
    if selection.ids and not total:
        raise NotFound(f"There is no failure {', '.join(map(str, selection.ids[:10]))}.")
    return total
