"""`lapse undo`: putting back the rows that an expiry with `undo` has changed or deleted."""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Annotated

import asyncpg
from pydantic import AfterValidator, Field

from lapse.operations.definitions import stored
from lapse.operations.definitions.edits import resolve
from lapse.operations.definitions.reach import cascades
from lapse.operations.definitions.stored import Actor
from lapse.operations.undo.restorer import Restorer, Undone
from lapse_runtime.postgres import errors
from lapse_runtime.postgres.pool import GOOD_GUEST, Database, Session
from lapse_runtime.store import undo_copies
from lapse_runtime.store.expiry_sql import ExpirySql
from lapse_runtime.store.undo_copies import Batch, Choice, Copy
from lapse_runtime.store.undo_sql import UndoSql
from lapse_schemas.definitions import Definition, Expiry, Ref
from lapse_schemas.errors import LapseError, NotFound
from lapse_schemas.units import parse_duration

__all__ = ["GOOD_GUEST", "Batch", "Copy", "Selection", "UndoSql", "Undone", "preview", "undo"]


def _moment(written: str, now: datetime) -> datetime:
    """A time with its offset, or a duration before now."""
    with suppress(ValueError):
        return now - abs(parse_duration(written.removesuffix("ago")))
    with suppress(ValueError):
        if (instant := datetime.fromisoformat(written.strip().upper())).tzinfo:
            return instant
    raise ValueError(
        f'{written!r:.60} must be a duration such as "10m", or a time with its offset such as '
        '"2030-01-31T09:00:00+09:00".'
    )


def _checked(written: str) -> str:
    _moment(written, datetime.now().astimezone())
    return written


Moment = Annotated[str, AfterValidator(_checked)]


class Selection(Definition):
    """Firings by when they ran, by their rows' keys, or both. A time is "10m" ago, or ISO 8601."""

    since: Moment | None = None
    until: Moment | None = None
    keys: list[str] | None = Field(None, min_length=1, max_length=10_000)

    def contradictions(self) -> Iterator[tuple[str, str]]:
        if not (self.since or self.keys):
            yield "since", 'is required, such as "10m", unless keys are given.'


async def preview(db: Database, name: str, selection: Selection) -> Undone:
    """What `undo` would do. It changes nothing."""
    return await _go_through(db, name, selection, None)


async def undo(db: Database, name: str, selection: Selection, actor: Actor) -> Undone:
    """It commits a batch at a time. If it is interrupted, running it again does the rest."""
    return await _go_through(db, name, selection, actor)


async def _go_through(db: Database, name: str, selection: Selection, actor: Actor | None) -> Undone:
    async with db.transaction() as session:
        sql, is_pruned = await _find_expiry(session, name)
        now = await session.fetchval("SELECT now()")
        since = _moment(selection.since, now) if selection.since else None
        until = _moment(selection.until, now) if selection.until else now
        if since and since > until:
            raise LapseError(f"Nothing fired between {since} and {until}, which is earlier.")
        notes = await _notes(session, sql, is_pruned, is_preview=not actor)
    keys = selection.keys and [each for key in selection.keys for each in _spellings(sql, key)]
    choice = Choice(sql.name, since, until, keys)
    batches = await undo_copies.chosen_batches(db, choice)
    if not (batches or sql.expiry.undo):
        raise LapseError(f'{sql.name} keeps no copies. For the future, give it undo = "7d".')
    result = Undone(expiry=sql.name, since=since, until=until, notes=notes)
    repeated = await undo_copies.repeated_keys(db, choice)
    restorer = Restorer(sql, result, repeated, is_preview=not actor)
    try:
        for id in batches:
            async with db.transaction(timeout=600) as session:
                await restorer.restore_batch(session, id, keys)
    except (asyncpg.UndefinedTableError, asyncpg.UndefinedColumnError) as error:
        raise LapseError(f"The rows cannot be put back: {errors.error_text(error)}.") from None
    finally:
        if actor and result.restored:
            async with db.session() as session:
                summary = result.model_dump(mode="json", exclude={"expiry", "notes", "error"})
                await stored.log_changes(
                    session, actor, [("undo", str(Ref("expiry", sql.name)), None, summary)]
                )
    if restorer.met_action:
        result.notes.append("Actions are not undone: what they did, or are still to do, stands.")
    return result


async def _find_expiry(session: Session, name: str) -> tuple[ExpirySql, bool]:
    """The expiry, and whether it has been pruned."""
    try:
        ref = await resolve(session, name, ["expiry"])
        found, is_pruned = (await stored.load(session, "kind = $1 AND name = $2", *ref))[ref], False
    except NotFound:
        ref, pruned = Ref("expiry", name.removeprefix("expiry.")), await stored.load_pruned(session)
        if ref.name not in pruned:
            raise
        found, is_pruned = pruned[ref.name], True
    assert found.fields and found.shape
    return ExpirySql(
        session.namespace, ref.name, Expiry.parse(found.fields), found.shape
    ), is_pruned


async def _notes(
    session: Session, sql: ExpirySql, is_pruned: bool, *, is_preview: bool
) -> list[str]:
    notes = []
    if is_preview and sql.expiry.enabled and not is_pruned:
        notes.append(f"The expiry is still firing. To stop it, run `lapse pause {sql.name}`.")
    if await session.fetchval("SELECT to_regclass($1) IS NOT NULL", sql.shape.table):
        notes += (
            f"By cascade the expiry also {effect}, and that is not undone."
            for effect in await cascades(session, sql)
        )
    return notes


def _spellings(sql: ExpirySql, written: str) -> set[str]:
    """A key as it was typed, and as Lapse writes it."""
    key = written.strip()
    if len(sql.shape.key) > 1:
        with suppress(ValueError, RecursionError):
            key = json.dumps(json.loads(key), ensure_ascii=False)
    is_uuid = all(column.type == "uuid" for column in sql.shape.key)
    return {written, key.lower() if is_uuid else key}
