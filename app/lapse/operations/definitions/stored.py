"""Reading and writing stored definitions, with all that must follow a change."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import asyncpg
import msgspec

from lapse.operations.definitions import replanning
from lapse.operations.definitions.change import Change, Stored, differing, json_text
from lapse_runtime.postgres.pool import Database, Session
from lapse_runtime.store import catalog_lock, expiry_memory
from lapse_runtime.store.catalog import announce_change
from lapse_schemas import payloads
from lapse_schemas.definitions import Expiry, Fields, Ref, Shape
from lapse_schemas.definitions.endpoints import redacted
from lapse_schemas.errors import Mistake, did_you_mean


class Actor(NamedTuple):
    name: str
    via: str  # apply, cli, api or console


@asynccontextmanager
async def changing(db: Database, timeout: float = 30) -> AsyncIterator[Session]:
    """A transaction for changing definitions, one at a time. When it is over, they are in force."""
    async with db.transaction(timeout) as session:
        lock = catalog_lock.lock_id(db.namespace, "definitions")
        await session.execute(f"SELECT pg_advisory_xact_lock({lock}, 0)")
        yield session
    await catalog_lock.wait_for_earlier_claims(db)


async def load(session: Session, condition: str = "true", *arguments: object) -> dict[Ref, Stored]:
    rows = await session.fetch(
        f"""
        SELECT kind, name, fields::text, applied::text, shape::text, revision,
               owner, paused_with_group
        FROM lapse.definition WHERE {condition}""",
        *arguments,
    )
    return {Ref(row["kind"], row["name"]): _from_row(row) for row in rows}


def _from_row(row: asyncpg.Record) -> Stored:
    fields, applied = (payloads.decode(row[name] or "null") for name in ("fields", "applied"))
    shape = msgspec.json.decode(row["shape"] or "null", type=Shape | None)
    return Stored(fields, applied, shape, row["revision"], row["owner"], row["paused_with_group"])


async def known_actions(session: Session) -> set[str]:
    return {name for [name] in await session.fetch("SELECT name FROM lapse.action")}


def unknown_action(subject: str, field: str, action: str, known: set[str]) -> Mistake:
    cure = did_you_mean(action, known) or (
        f" Define [action.{action}], or for a Python action set LAPSE_APP or start its worker."
    )
    return Mistake(subject, field, f"there is no action {action!r}.{cure}")


async def write(session: Session, changes: Sequence[Change], actor: Actor) -> None:
    gone = [change for change in changes if not _is_kept(change.new)]
    await session.executemany(
        "DELETE FROM lapse.definition WHERE kind = $1 AND name = $2", [each.ref for each in gone]
    )
    await session.executemany(
        """
        INSERT INTO lapse.definition (kind, name, fields, applied, shape, owner, paused_with_group)
        VALUES ($1, $2, $3, $4, $5, $6, $7)
        ON CONFLICT (kind, name) DO UPDATE
        SET fields = $3, applied = $4, shape = $5, owner = $6, paused_with_group = $7,
            revision = DEFAULT, updated_at = now()""",
        [
            (
                *ref,
                _json(new.fields),
                _json(new.applied),
                _json(new.shape),
                new.owner,
                _stays_paused_with_group(old, new),
            )
            for ref, old, new in changes
            if _is_kept(new)
        ],
    )
    edits = [each for each in changes if _json(each.old.fields) != _json(each.new.fields)]
    await log_changes(
        session,
        actor,
        [(each.verb, str(each.ref), each.old.fields, each.new.fields) for each in edits]
        + [
            ("transfer", str(ref), {"owner": old.owner}, {"owner": new.owner})
            for ref, old, new in changes
            if old.owner != new.owner and _is_kept(old) and _is_kept(new)
        ],
    )
    await replanning.replan(session, edits)
    await _update_memory(session, [each for each in edits if each.ref.kind == "expiry"])
    if any(each.ref.kind != "schedule" for each in changes):
        await announce_change(session)


def _is_kept(stored: Stored) -> bool:
    return stored.fields is not None or stored.applied is not None


def _stays_paused_with_group(old: Stored, new: Stored) -> bool:
    before, after = old.fields or {}, new.fields or {}
    is_paused = after.get("enabled") is False
    return new.paused_with_group and is_paused and before.get("group") == after.get("group")


async def log_changes(
    session: Session, actor: Actor, changes: Sequence[tuple[str, str, Fields | None, Fields | None]]
) -> None:
    """Each change is its verb, its subject, and the fields before and after."""
    await session.executemany(
        """
        INSERT INTO lapse.change (actor, via, verb, subject, before, after)
        VALUES ($1, $2, $3, $4, $5, $6)""",
        [
            (*actor, verb, subject, *(_json(fields and redacted(fields)) for fields in sides))
            for verb, subject, *sides in changes
        ],
    )


async def load_pruned(session: Session) -> dict[str, Stored]:
    rows = await session.fetch("SELECT name, fields::text, shape::text FROM lapse.pruned_expiry")
    return {
        name: Stored(payloads.decode(fields), shape=msgspec.json.decode(shape, type=Shape))
        for name, fields, shape in rows
    }


async def _update_memory(session: Session, edits: list[Change]) -> None:
    """Keep of each expiry's memory what still means something after its edit."""
    pruned = await load_pruned(session) if edits else {}
    for (_, name), old, new in edits:
        earlier = pruned.get(name) or old
        before = earlier.shape
        await expiry_memory.remove_pruned(session, name)
        if not watches_the_same(old.shape, new.shape):
            await expiry_memory.forget_failures(session, name)
        if old.fields and not new.fields:
            await expiry_memory.keep_pruned(session, name, json_text(old.fields), json_text(before))
        elif before and new.shape and before.table != new.shape.table:
            await expiry_memory.forget(session, name)
        elif before and new.fields and "offset" in differing(earlier.fields or {}, new.fields):
            await expiry_memory.release_undone(session, name, Expiry.parse(new.fields).offset)


def watches_the_same(old: Shape | None, new: Shape | None) -> bool:
    return bool(old and new and (old.table, old.deadline) == (new.table, new.deadline))


def _json(value: Any) -> str | None:
    return None if value is None else json_text(value)
