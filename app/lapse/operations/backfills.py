"""Running a schedule's past slots."""

from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field

from lapse.operations import schedules
from lapse.operations.definitions import stored
from lapse.operations.definitions.stored import Actor
from lapse.operations.json_output import jsonable
from lapse.operations.schedules import StoredSchedule
from lapse_runtime.postgres.pool import Database
from lapse_runtime.store import backfills
from lapse_runtime.store.backfills import Backfill
from lapse_runtime.store.catalog import Catalog
from lapse_runtime.store.schedules import calendar_of
from lapse_schemas import triggers
from lapse_schemas.definitions import Definition
from lapse_schemas.errors import Conflict, Invalid, LapseError, Mistake, NotFound
from lapse_schemas.units import MICROSECOND, format_duration
from lapse_schemas.zones import parse_zone

MOST_SLOTS = 10_000


class Request(Definition):
    """Both ends are inclusive. A time without an offset, or a date, is in the schedule's zone."""

    start: str = Field(alias="from", max_length=100)
    end: str = Field(alias="to", max_length=100)
    count: int | None = Field(None, strict=True, description="Refuse unless there are this many.")
    dry_run: bool = False


class Slots(BaseModel):
    name: str
    count: int
    first: datetime
    last: datetime
    started: bool


async def backfill(db: Database, name: str, request: Request, actor: Actor) -> Slots:
    schedule = await schedules.get_schedule(db, name)
    slots, zone = await _past_slots(db, schedule, request), parse_zone(schedule.zone)
    found = Slots(
        name=schedule.name,
        count=len(slots),
        first=slots[0].astimezone(zone),
        last=slots[-1].astimezone(zone),
        started=not request.dry_run,
    )
    if request.count not in (None, found.count):
        raise Conflict(f"There are now {found.count:,} slots, not {request.count:,}. Look again.")
    busy = LapseError(
        f"{schedule.name} has a backfill under way. Wait for it, or end it with "
        f"`lapse run {schedule.name} --cancel`."
    )
    if await backfills.find(db, schedule.name):
        raise busy
    if found.started:
        async with db.transaction() as session:
            if not await backfills.start(session, schedule.name, slots):
                raise busy
            what = jsonable(found.model_dump(include={"count", "first", "last"}))
            subject = f"schedule.{schedule.name}"
            await stored.log_changes(session, actor, [("backfill", subject, None, what)])
    return found


async def progress(db: Database, name: str) -> Backfill:
    schedule = await schedules.get_schedule(db, name)
    if found := await backfills.find(db, schedule.name):
        return found
    raise NotFound(f"{schedule.name} has no backfill under way.")


async def cancel(db: Database, name: str, actor: Actor) -> int:
    """Return how many slots were not done."""
    name = (await progress(db, name)).name
    async with db.transaction() as session:
        left = await backfills.cancel(session, [name])
        change = "cancel", f"schedule.{name}", {"slots left to backfill": left}, None
        await stored.log_changes(session, actor, [change])
    return left


async def _past_slots(db: Database, schedule: StoredSchedule, request: Request) -> list[datetime]:
    if schedule.delay:
        raise LapseError(f"{schedule.name} has a `delay`, and so no slots of its own to run again.")
    zone = parse_zone(schedule.zone)
    start, end = _bound("from", request.start, zone), _bound("to", request.end, zone)
    if end < start:
        raise Invalid(Mistake("", "to", "is before `from`."))
    async with db.session() as session:
        context = triggers.Context(schedule.name, await calendar_of(session, schedule))
        [(now, known_slot)] = await session.fetch(
            "SELECT now(), (SELECT next_at FROM lapse.schedule WHERE name = $1)", schedule.name
        )
        action = (await Catalog.load(session)).actions.get(schedule.action)
    every_slot = triggers.slots_since(schedule, start, known_slot, context)
    slots = list(islice(takewhile(min(end, now).__ge__, every_slot), MOST_SLOTS + 1))
    if not slots:
        raise LapseError(
            f"{schedule.name} has no past slot between those times: {schedule.reading}."
        )
    if len(slots) > MOST_SLOTS:
        cure = f"takes in over {MOST_SLOTS:,} slots. Stop at {slots[-2].isoformat()}, then go on."
        raise Invalid(Mistake("", "to", cure))
    if action and action.too_late and slots[0] < now - action.too_late:
        limit = f"`too_late` of its action, {format_duration(action.too_late)}"
        raise Invalid(
            Mistake("", "from", f"is further back than the {limit}, so it would not run.")
        )
    return slots


def _bound(field: str, written: str, zone: ZoneInfo) -> datetime:
    """A date stands for its whole day."""
    text = written.strip().upper().replace("/", "-")
    try:
        instant = datetime.fromisoformat(text)
        if not 1970 <= instant.year <= 9000:
            raise ValueError
    except ValueError:
        forms = "2030-01-31, 2030-01-31T09:00 or 2030-01-31T09:00+09:00"
        raise Invalid(
            Mistake("", field, f"{written!r:.60} is not a time. Write {forms}.")
        ) from None
    if field == "to" and len(text) <= len("2030-01-31"):
        instant += timedelta(days=1) - MICROSECOND
    return (instant if instant.tzinfo else instant.replace(tzinfo=zone)).astimezone(UTC)
