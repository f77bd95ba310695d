"""Reading schedules, and trying one out before it is stored."""

from datetime import datetime
from itertools import islice
from typing import NamedTuple

import asyncpg
from pydantic import BaseModel, ConfigDict, Field

from lapse.operations import searching
from lapse.operations.definitions.edits import resolve
from lapse.operations.paging import USUAL_SIZE, Page, page_of
from lapse.operations.reports import status
from lapse_runtime.postgres.pool import Database
from lapse_runtime.store.schedules import calendar_of, stored_schedule
from lapse_schemas import triggers
from lapse_schemas.definitions import Fields, Ref, Schedule
from lapse_schemas.errors import Invalid, Mistake, NotFound
from lapse_schemas.hints import SourceId
from lapse_schemas.zones import parse_zone

PREVIEWED = 5


class StoredSchedule(Schedule):
    """A schedule's fields, and beside them the read-only facts about it."""

    model_config = ConfigDict(json_schema_serialization_defaults_required=True)

    name: str
    revision: int
    reading: str = Field(description="When it fires, in English.")
    next_at: datetime | None
    last_at: datetime | None
    last_outcome: str | None


class Preview(BaseModel):
    reading: str
    zone: str
    firings: list[datetime]
    paused: bool = Field(description="If so, the firings are those that resuming now would give.")


READ_ONLY = StoredSchedule.model_fields.keys() - Schedule.model_fields.keys()

_SEARCHED = (
    "concat_ws(' ', name, fields ->> 'description', fields ->> 'action', fields ->> 'group')"
)
_FILTERED = f"""
name > $2 AND ($3::text IS NULL OR fields ->> 'group' = $3)
AND {searching.has_words(_SEARCHED, "$4", "$5")}"""


async def list_schedules(
    db: Database,
    search: str | None = None,
    group: str | None = None,
    cursor: str | None = None,
    limit: int = USUAL_SIZE,
) -> Page[StoredSchedule]:
    """By name. `search` looks for each of its words in the name, description, action and group."""
    arguments = cursor or "", group or None, *searching.words(search)
    rows = await status.schedule_rows(db, limit + 1, _FILTERED, *arguments)
    return page_of(list(map(_from_row, rows)), limit, lambda schedule: schedule.name)


async def named_schedules(db: Database, names: list[str]) -> list[StoredSchedule]:
    rows = await status.schedule_rows(db, len(names), "name = ANY ($2)", names)
    return list(map(_from_row, rows))


async def get_schedule(db: Database, name: str) -> StoredSchedule:
    if not (found := await named_schedules(db, [name])):
        async with db.session() as session:
            ref = await resolve(session, name, ["schedule"])
        found = await named_schedules(db, [ref.name])
    if not found:
        raise NotFound(f"The schedule {name!r} has just been deleted.")
    return found[0]


async def groups(db: Database) -> dict[str, int]:
    rows = await db.fetch("""
        SELECT fields ->> 'group', count(*) FROM lapse.definition
        WHERE kind = 'schedule' AND fields ? 'group' GROUP BY 1 ORDER BY 1""")
    return {row[0]: row[1] for row in rows}


class GroupState(NamedTuple):
    enabled: int
    paused_with_group: int
    paused_singly: int


async def group_state(db: Database, group: str) -> GroupState:
    [counts] = await db.fetch(
        """
        SELECT count(*) FILTER (WHERE NOT fields ? 'enabled'),
               count(*) FILTER (WHERE fields ? 'enabled' AND paused_with_group),
               count(*) FILTER (WHERE fields ? 'enabled' AND NOT paused_with_group)
        FROM lapse.definition WHERE kind = 'schedule' AND fields ->> 'group' = $1""",
        group,
    )
    return GroupState(*counts)


def writable(name: str, fields: Fields) -> Fields:
    """What was read can be written back: the read-only fields are passed over."""
    if fields.get("name", name) != name:
        cure = "cannot be changed. Create a schedule with the new name, and delete this one."
        raise Invalid(Mistake("", "name", cure))
    return {field: value for field, value in fields.items() if field not in READ_ONLY}


async def preview(db: Database, fields: Fields, name: str | None = None) -> Preview:
    """The next firings, if `fields` were stored now under `name`, which may be new."""
    current = next(iter(await named_schedules(db, [name])), None) if name else None
    implied = {"action": current.action, "jitter": current.jitter} if current else {"action": "any"}
    schedule = Schedule.parse({**implied, **fields})
    async with db.session() as session:
        context = triggers.Context(name or "", await calendar_of(session, schedule))
        now = await session.fetchval("SELECT now()")
    if current and current.next_at and schedule.plans_like(current):
        first: datetime | None = current.next_at
    else:
        first = triggers.first_slot(schedule, now, context, is_new=not current)
    slots = islice(triggers.slots(schedule, first, first, context), PREVIEWED) if first else ()
    return Preview(
        reading=triggers.describe(schedule, context.name),
        zone=schedule.zone,
        firings=[slot.astimezone(parse_zone(schedule.zone)) for slot in slots],
        paused=not schedule.enabled or bool(current and not current.enabled),
    )


def _from_row(row: asyncpg.Record) -> StoredSchedule:
    facts = dict(row)
    schedule = stored_schedule(facts.pop("fields"))
    return StoredSchedule.model_construct(
        **dict(schedule), **facts, reading=triggers.describe(schedule, row["name"])
    )


async def obstacles(db: Database, refs: list[Ref]) -> list[str]:
    """What keeps a firing of these schedules from starting now, in sentences."""
    found = await named_schedules(db, [ref.name for ref in refs])
    return await status.obstacles(db, {SourceId("action", each.action) for each in found})
