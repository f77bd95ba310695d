"""Reading and writing stored definitions, with all that must follow a change."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import asyncpg
import msgspec

from lapse_runtime.catalog import announce_change
from lapse_runtime.database import Database, Session
from lapse_runtime.store import gate
from lapse_schemas import triggers
from lapse_schemas.definitions import Fields, Ref, Schedule, Shape
from lapse_schemas.definitions.endpoints import redacted
from lapse_schemas.definitions.schedule import TIMING
from lapse_schemas.errors import Mistake, did_you_mean


class Actor(NamedTuple):
    name: str
    via: str  # apply, cli, api or console


@dataclass(frozen=True)
class Stored:
    fields: Fields | None = None  # None if it does not exist, or was deleted by hand
    applied: Fields | None = None
    shape: Shape | None = None
    revision: int = 0


class Change(NamedTuple):
    ref: Ref
    old: Stored
    new: Stored

    @property
    def verb(self) -> str:
        before, after = self.old.fields, self.new.fields
        if before is None or after is None:
            return "create" if before is None else "delete"
        if differing(before, after) == ["enabled"]:
            return "resume" if after.get("enabled", True) else "pause"
        return "edit"


def differing(one: Fields, other: Fields) -> list[str]:
    return [name for name in one | other if field_text(one, name) != field_text(other, name)]


def field_text(fields: Fields, name: str) -> str | None:
    """For comparing as JSON does: in Python, True equals 1."""
    return msgspec.json.encode(fields[name], order="sorted").decode() if name in fields else None


@asynccontextmanager
async def changing(db: Database, timeout: float = 30) -> AsyncIterator[Session]:
    """A transaction for changing definitions, one at a time. When it is over, they are in force."""
    async with db.transaction(timeout) as session:
        lock = gate.lock_id(db.namespace, "definitions")
        await session.execute(f"SELECT pg_advisory_xact_lock({lock}, 0)")
        yield session
    await gate.wait_for_earlier_claims(db)


async def load(session: Session, condition: str = "true", *arguments: object) -> dict[Ref, Stored]:
    rows = await session.fetch(
        f"""
        SELECT kind, name, fields::text, applied::text, shape::text, revision
        FROM lapse.definition WHERE {condition}""",
        *arguments,
    )
    return {Ref(row["kind"], row["name"]): _from_row(row) for row in rows}


def _from_row(row: asyncpg.Record) -> Stored:
    fields, applied = (msgspec.json.decode(row[name] or "null") for name in ("fields", "applied"))
    shape = msgspec.json.decode(row["shape"] or "null", type=Shape | None)
    return Stored(fields, applied, shape, row["revision"])


async def known_actions(session: Session) -> set[str]:
    return {name for [name] in await session.fetch("SELECT name FROM lapse.action")}


def unknown_action(subject: str, field: str, action: str, known: set[str]) -> Mistake:
    cure = did_you_mean(action, known) or (
        f" Define [action.{action}], or for a Python action set LAPSE_APP or start its worker."
    )
    return Mistake(subject, field, f"there is no action {action!r}.{cure}")


def schedule_mistakes(change: Change, now: datetime) -> list[Mistake]:
    """A schedule that has run its course may stay, but none may be made so."""
    if change.ref.kind != "schedule" or change.new.fields is None:
        return []
    if not TIMING.intersection(differing(change.old.fields or {}, change.new.fields)):
        return []
    schedule = Schedule.parse(change.new.fields)
    if triggers.first_slot(schedule, now, is_new=_starts_afresh(change)):
        return []
    field = "ends_at" if schedule.ends_at else "cron"
    return [Mistake(str(change.ref), field, "leaves no firing to come, so it can never fire.")]


async def write(session: Session, changes: Sequence[Change], actor: Actor) -> None:
    gone = [change for change in changes if change.new.fields is None and not change.new.applied]
    await session.executemany(
        "DELETE FROM lapse.definition WHERE kind = $1 AND name = $2", [each.ref for each in gone]
    )
    await session.executemany(
        """
        INSERT INTO lapse.definition (kind, name, fields, applied, shape)
        VALUES ($1, $2, $3, $4, $5)
        ON CONFLICT (kind, name) DO UPDATE
        SET fields = $3, applied = $4, shape = $5, revision = DEFAULT, updated_at = now()""",
        [
            (*ref, _json(new.fields), _json(new.applied), _json(new.shape))
            for ref, _, new in changes
            if new.fields is not None or new.applied
        ],
    )
    edits = [each for each in changes if _json(each.old.fields) != _json(each.new.fields)]
    await log_changes(
        session,
        actor,
        [(each.verb, str(each.ref), each.old.fields, each.new.fields) for each in edits],
    )
    await _replan(session, [each for each in edits if each.ref.kind == "schedule"])
    await _forget_rows(session, [each for each in edits if each.ref.kind == "expiry"])
    if any(each.ref.kind != "schedule" for each in changes):
        await announce_change(session)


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


async def _replan(session: Session, edits: list[Change]) -> None:
    """Give schedules whose timing changed a new plan, which makes their old firings void."""
    deleted = [each.ref.name for each in edits if each.new.fields is None]
    retimed = {
        each.ref.name: (schedule, _starts_afresh(each))
        for each in edits
        if each.new.fields is not None
        for schedule in [Schedule.parse(each.new.fields)]
        if not (each.old.fields and schedule.plans_like(Schedule.parse(each.old.fields)))
    }
    if not (names := [*retimed, *deleted]):
        return
    await session.execute("SELECT FROM lapse.schedule WHERE name = ANY ($1) FOR UPDATE", names)
    # Those that were already due are left for a claim, which records them as skipped.
    await session.execute(
        """
        DELETE FROM lapse.timer WHERE id IN (
            SELECT id FROM lapse.timer
            WHERE origin = 'schedule' AND source = ANY ($1) AND plan IS NOT NULL AND attempt = 1
              AND run_at > statement_timestamp()
            FOR UPDATE SKIP LOCKED)""",
        names,
    )
    # Only from here on can no slot of the old plan start, and be repeated by the new one.
    now = await session.fetchval("SELECT clock_timestamp()")
    await session.execute(
        """
        WITH deleted AS (DELETE FROM lapse.schedule WHERE name = ANY ($3))
        INSERT INTO lapse.schedule (name, next_at)
        SELECT * FROM unnest($1::text[], $2::timestamptz[])
        ON CONFLICT (name) DO UPDATE SET next_at = excluded.next_at, plan = DEFAULT""",
        list(retimed),
        [
            triggers.first_slot(schedule, now, is_new=is_new) if schedule.enabled else None
            for schedule, is_new in retimed.values()
        ],
        deleted,
    )


def _starts_afresh(change: Change) -> bool:
    before, after = change.old.fields, change.new.fields or {}
    return before is None or "initial_delay" in differing(before, after)


async def _forget_rows(session: Session, edits: list[Change]) -> None:
    """Marks and parked rows mean nothing once an expiry is gone, or watches something else."""
    if names := [ref.name for ref, old, new in edits if not watches_the_same(old.shape, new.shape)]:
        await session.execute("DELETE FROM lapse.mark WHERE expiry = ANY ($1)", names)
        await session.execute(
            "DELETE FROM lapse.failure WHERE source = ANY ($1) AND marked_deadline IS NOT NULL",
            names,
        )


def watches_the_same(old: Shape | None, new: Shape | None) -> bool:
    return bool(old and new and (old.table, old.deadline) == (new.table, new.deadline))


def _json(value: Any) -> str | None:
    return None if value is None else msgspec.json.encode(value, order="sorted").decode()
