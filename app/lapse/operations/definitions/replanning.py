"""What a change to definitions means for schedules' planned firings."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from lapse.operations.definitions import catching_up
from lapse.operations.definitions.change import Change, differing
from lapse_runtime.postgres.pool import Session
from lapse_runtime.store import backfills, schedules
from lapse_schemas import triggers
from lapse_schemas.definitions import Calendar, Schedule
from lapse_schemas.definitions.schedule import TIMING
from lapse_schemas.errors import Mistake
from lapse_schemas.triggers import Context

# A changed calendar holds from this long after the change, which is past the slots that producers
# have made timers. So it needs no new plan, which would void firings that wait for a retry.
CALENDAR_NOTICE = timedelta(seconds=10)


async def mistakes(session: Session, changes: Sequence[Change], now: datetime) -> list[Mistake]:
    """What would be wrong with schedules after all of these changes."""
    calendars = await schedules.calendars(session)
    for name, change in (recalendared := _of_calendars(changes)).items():
        calendars.pop(name, None)
        if change.new.fields is not None:
            calendars[name] = Calendar.parse(change.new.fields)
    edits = {each.ref.name: each for each in changes if each.ref.kind == "schedule"}
    found = [mistake for change in edits.values() for mistake in _of_edit(change, calendars, now)]
    for name, schedule in await _using(session, list(recalendared.keys() - calendars.keys())):
        if name not in edits:
            message = f"cannot be pruned: schedule.{name} uses it."
            found.append(Mistake(f"calendar.{schedule.calendar}", "", message))
    return found


def _of_edit(change: Change, calendars: dict[str, Calendar], now: datetime) -> Iterator[Mistake]:
    if change.new.fields is None:
        return
    subject, schedule = str(change.ref), Schedule.parse(change.new.fields)
    if schedule.calendar and schedule.calendar not in calendars:
        yield schedules.unknown_calendar(subject, schedule.calendar, calendars)
    # A schedule that has run its course may stay, but none may be made so.
    elif TIMING.intersection(differing(change.old.fields or {}, change.new.fields)):
        context = _context(change.ref.name, schedule, calendars)
        if schedule.catch_up_until:  # its file stays valid, however late it is applied
            first = triggers.first_slot_ever(schedule, context)
        else:
            first = triggers.first_slot(schedule, now, context, is_new=_starts_afresh(change))
        if not first:
            field = "ends_at" if schedule.ends_at else "calendar" if schedule.calendar else "cron"
            yield Mistake(subject, field, "leaves no firing to come, so it can never fire.")


async def replan(session: Session, changes: list[Change]) -> None:
    """Follow changes that have just been stored."""
    calendars = await schedules.calendars(session)
    await _follow_calendars(session, changes, calendars)
    await _renew_plans(session, changes, calendars)


async def _follow_calendars(
    session: Session, changes: list[Change], calendars: dict[str, Calendar]
) -> None:
    using = await _using(session, list(_of_calendars(changes)))
    if not (enabled := {name: schedule for name, schedule in using if schedule.enabled}):
        return
    places = await session.fetch(
        "SELECT name, next_at, created_at FROM lapse.schedule WHERE name = ANY ($1) FOR UPDATE",
        list(enabled),
    )
    in_force_at = await session.fetchval("SELECT clock_timestamp()") + CALENDAR_NOTICE
    next_ats = {}
    for name, next_at, created_at in places:
        schedule, context = enabled[name], _context(name, enabled[name], calendars)
        since = max(in_force_at, created_at + schedule.initial_delay)
        since = min(since, next_at or since)
        next_ats[name] = next(triggers.slots_since(schedule, since, next_at, context), None)
    await schedules.advance(session, next_ats)


async def _renew_plans(
    session: Session, changes: list[Change], calendars: dict[str, Calendar]
) -> None:
    """Give schedules whose timing changed a new plan, which makes their old firings void."""
    edits = [each for each in changes if each.ref.kind == "schedule"]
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
    await backfills.cancel(session, deleted)
    # Only from here on can no slot of the old plan start, and be repeated by the new one.
    now = await session.fetchval("SELECT clock_timestamp()")
    decisions = await catching_up.decide(session, edits, now)
    behind = {ref.name for ref, decision in decisions.items() if decision.catches_up}

    def first_slot(name: str, schedule: Schedule, is_new: bool) -> datetime | None:
        context = _context(name, schedule, calendars)
        if name in behind:
            return triggers.first_slot_ever(schedule, context)
        return triggers.first_slot(schedule, now, context, is_new=is_new)

    await session.execute(
        """
        WITH deleted AS (DELETE FROM lapse.schedule WHERE name = ANY ($3))
        INSERT INTO lapse.schedule (name, next_at)
        SELECT * FROM unnest($1::text[], $2::timestamptz[])
        ON CONFLICT (name) DO UPDATE SET next_at = excluded.next_at, plan = DEFAULT""",
        list(retimed),
        [
            first_slot(name, schedule, is_new) if schedule.enabled else None
            for name, (schedule, is_new) in retimed.items()
        ],
        deleted,
    )


def _starts_afresh(change: Change) -> bool:
    before, after = change.old.fields, change.new.fields or {}
    return before is None or "initial_delay" in differing(before, after)


def _of_calendars(changes: Sequence[Change]) -> dict[str, Change]:
    return {each.ref.name: each for each in changes if each.ref.kind == "calendar"}


def _context(name: str, schedule: Schedule, calendars: dict[str, Calendar]) -> Context:
    return Context(name, calendars.get(schedule.calendar or ""))


async def _using(session: Session, calendars: list[str]) -> list[tuple[str, Schedule]]:
    if not calendars:
        return []
    rows = await session.fetch(
        """
        SELECT name, fields::text FROM lapse.definition
        WHERE kind = 'schedule' AND fields ->> 'calendar' = ANY ($1)""",
        calendars,
    )
    return [(name, schedules.stored_schedule(fields)) for name, fields in rows]
