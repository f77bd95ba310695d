"""Users' timers: finding them, and setting or cancelling one by hand."""

from datetime import UTC, datetime
from typing import Annotated, Any

import asyncpg
import msgspec
from pydantic import BaseModel, Field

from lapse import timers
from lapse.operations import searching
from lapse.operations.definitions import stored
from lapse.operations.definitions.stored import Actor
from lapse.operations.paging import (
    LAST_ID,
    USUAL_SIZE,
    Page,
    browse,
    page_of,
    read_cursor,
    write_cursor,
)
from lapse_runtime.postgres.pool import Database, Session
from lapse_schemas import limits, payloads
from lapse_schemas.definitions import Definition, Fields
from lapse_schemas.definitions.schedule import Instant, Payload
from lapse_schemas.errors import Invalid, Mistake, NotFound


class Timer(BaseModel):
    action: str
    key: str
    at: datetime
    payload: Any


class WaitingTimer(Timer):
    attempt: int = Field(description="Above 1 for a retry, which cannot be moved or cancelled.")


class Setting(Definition):
    at: Instant
    payload: Payload = {}


_COLUMNS = "id, action, key, run_at AS at, payload::text, attempt"
# Timers that can still be moved, and retries. Each kind has an index on (action, key).
_KINDS = "keyed", "attempt > 1 AND origin = 'timer'"
_HAS_TIMERS = " OR ".join(
    f"(SELECT key FROM lapse.timer WHERE {kind} AND action = known.name ORDER BY key LIMIT 1) > ''"
    for kind in _KINDS
)


def _of_each_action(order: str, *walks: str) -> str:
    """Every index starts with the action, so each action gives a page and the pages are merged."""
    pages = " UNION ALL ".join(
        f"(SELECT * FROM lapse.timer WHERE action = known.name AND {walk} LIMIT $2)"
        for walk in walks
    )
    return f"""
        SELECT {_COLUMNS} FROM lapse.action known, LATERAL ({pages}) timer
        WHERE ($1::text IS NULL OR known.name = $1) AND ({_HAS_TIMERS})
        ORDER BY {order} LIMIT $2"""


_FROM_TIME = "origin = 'timer' AND id > 0 AND (run_at, id) > ($3, $4)"
_SOONEST = _of_each_action("run_at, id", f"{_FROM_TIME} ORDER BY run_at, id")
_FROM_KEY = "key >= greatest($3, $5) AND key <= $4 AND (key, action, id) > ($5, $6, $7)"
_BY_KEY = _of_each_action(
    "key, action, id",
    f"{_KINDS[0]} AND {_FROM_KEY} ORDER BY key",  # as its index has them, so nothing is sorted
    f"{_KINDS[1]} AND {_FROM_KEY} ORDER BY key, id",
)
_AFTER_ANY_KEY = "\U0010ffff" * (limits.KEY_BYTES // 4)
_Zoned = Annotated[datetime, msgspec.Meta(tz=True)]
_Id = Annotated[int, msgspec.Meta(ge=0, le=LAST_ID)]


async def list_timers(
    db: Database,
    action: str | None = None,
    prefix: str | None = None,
    cursor: str | None = None,
    limit: int = USUAL_SIZE,
) -> Page[WaitingTimer]:
    """Soonest first; or with a prefix, in the order of their keys."""
    place: tuple[str, ...]
    if prefix:
        place = "key", "action", "id"
        after = read_cursor(cursor, tuple[str, str, _Id]) if cursor else ("", "", 0)
        for spelling in searching.spellings(prefix):
            bounds = spelling, spelling + _AFTER_ANY_KEY
            rows = await browse(db, _BY_KEY, action or None, limit + 1, *bounds, *after)
            if rows and after[0].startswith(spelling if cursor else ""):
                break
    else:
        place, start = ("at", "id"), (datetime.min.replace(tzinfo=UTC), 0)
        since = read_cursor(cursor, tuple[_Zoned, _Id]) if cursor else start
        rows = await browse(db, _SOONEST, action or None, limit + 1, *since)
    page = page_of(rows, limit, lambda row: write_cursor(*(row[column] for column in place)))
    items = [WaitingTimer(**dict(_from_row(row)), attempt=row["attempt"]) for row in page.items]
    return Page(items=items, next_cursor=page.next_cursor)


async def actions_with_timers(db: Database) -> set[str]:
    rows = await browse(db, f"SELECT name FROM lapse.action known WHERE {_HAS_TIMERS}")
    return {name for [name] in rows}


async def get_timer(db: Database, action: str, key: str) -> Timer:
    async with db.session() as session:
        if timer := await _find(session, action, key):
            return timer
    raise _absent(action, key)


async def set_timer(
    db: Database, action: str, key: str, fields: Fields, actor: Actor
) -> tuple[Timer, bool]:
    """Set or move a timer, and say whether it is new. What was read can be written back."""
    identity = {"action": action, "key": key}
    if renamed := [field for field in identity if fields.get(field) not in (None, identity[field])]:
        raise Invalid(Mistake("", renamed[0], "cannot be changed. Cancel it and set another."))
    if not 1 <= len(key.encode()) <= limits.KEY_BYTES:
        raise Invalid(Mistake("", "key", f"must be 1 to {limits.KEY_BYTES:,} bytes long."))
    setting = Setting.parse({name: value for name, value in fields.items() if name not in identity})
    async with db.transaction() as session:
        if action not in (known := await stored.known_actions(session)):
            raise Invalid(stored.unknown_action("", "action", action, known))
        before = await _find(session, action, key, lock=True)
        payload = {} if setting.payload is None else setting.payload
        await session.execute(
            "SELECT lapse.set_timer($1, $2, $3::timestamptz, $4::text::jsonb)",
            *(key, action, setting.at, payloads.encode(payload).decode()),
        )
        after = Timer(action=action, key=key, at=setting.at, payload=payload)
        await _log(session, actor, "set", after, before, after)
    return after, before is None


async def cancel_timer(db: Database, action: str, key: str, actor: Actor) -> None:
    async with db.transaction() as session:
        before = await _find(session, action, key)
        if not before or not await timers.cancel_timer(
            session.connection, key, action, namespace=db.namespace
        ):
            raise _absent(action, key)
        await _log(session, actor, "cancel", before, before, None)


async def _find(session: Session, action: str, key: str, lock: bool = False) -> Timer | None:
    query = f"SELECT {_COLUMNS} FROM lapse.timer WHERE keyed AND action = $1 AND key = $2"
    row = await session.fetchrow(f"{query} FOR UPDATE" if lock else query, action, key)
    return _from_row(row) if row else None


async def _log(
    session: Session, actor: Actor, verb: str, timer: Timer, *sides: Timer | None
) -> None:
    before, after = (side.model_dump(include={"at", "payload"}) if side else None for side in sides)
    subject = f"timer.{timer.action}/{timer.key}"
    await stored.log_changes(session, actor, [(verb, subject, before, after)])


def _from_row(row: asyncpg.Record) -> Timer:
    return Timer(**{**row, "payload": payloads.decode(row["payload"])})


def _absent(action: str, key: str) -> NotFound:
    return NotFound(
        f"{action!r:.120} has no timer {key!r:.120}. It was never set, was cancelled, or has been "
        "claimed: it has fired, or waits for a retry."
    )
