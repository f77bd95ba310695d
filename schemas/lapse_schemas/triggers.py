"""When a schedule fires, as plain functions of a given instant."""

import random
from collections import deque
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from itertools import count, takewhile
from typing import NamedTuple
from zoneinfo import ZoneInfo

from lapse_schemas import cron
from lapse_schemas.definitions import Calendar, Schedule
from lapse_schemas.units import EPOCH, MICROSECOND, format_duration
from lapse_schemas.zones import parse_zone

# An interval that has met only days off this many times, as "7d" from a Saturday, always will.
_MOST_DAYS_SKIPPED = 10_000
_DAY_ZERO = EPOCH.toordinal()


class Context(NamedTuple):
    """What a schedule's times depend on besides its own fields."""

    name: str | None = None  # from which Jenkins's H takes its values
    calendar: Calendar | None = None  # the one that it names


NO_CONTEXT = Context()


def first_slot(
    schedule: Schedule, now: datetime, context: Context = NO_CONTEXT, *, is_new: bool
) -> datetime | None:
    """The first slot of a schedule that is created, edited or resumed at `now`."""
    start = now + schedule.initial_delay if is_new else now
    if schedule.starts_at and (schedule.every or schedule.starts_at > start):
        return next(slots(schedule, schedule.starts_at, start, context), None)
    if not is_new:  # an edit is not a request to run now
        start += schedule.every or schedule.delay or timedelta(0)
    return next(slots(schedule, start, start, context), None)


def first_slot_ever(schedule: Schedule, context: Context = NO_CONTEXT) -> datetime | None:
    """The first slot of a schedule that has `starts_at`, though it may be long past."""
    assert schedule.starts_at
    return first_slot(schedule, schedule.starts_at, context, is_new=True)


def slots(
    schedule: Schedule,
    anchor: datetime,
    since: datetime | None = None,
    context: Context = NO_CONTEXT,
) -> Iterator[datetime]:
    """The slots from `anchor` on that are not before `since`.

    A fixed rate counts from `anchor`. A fixed delay has only that slot: the next is not known yet.
    """
    if schedule.calendar and not context.calendar:
        raise LookupError(f"There is no calendar named {schedule.calendar!r}.")
    start, zone = max(anchor, since or anchor), parse_zone(schedule.zone)
    found: Iterator[datetime]
    if schedule.every and context.calendar:
        found = _on_business_days(schedule.every, anchor, start, context.calendar, zone)
    elif schedule.every:
        found = _at_fixed_rate(schedule.every, anchor, start)
    elif schedule.delay:
        found = iter([anchor] if anchor == start else [])
    else:
        move = partial(_moved, context.calendar, schedule.on_holiday) if context.calendar else None
        found = cron.merged(_crons(schedule, context.name), start - MICROSECOND, zone, move)
    end = schedule.ends_at
    return takewhile(lambda slot: slot <= end, found) if end else found


def slots_since(
    schedule: Schedule, since: datetime, known_slot: datetime | None, context: Context
) -> Iterator[datetime]:
    """The slots from any time on, past or future. A fixed rate keeps in step with `known_slot`."""
    since = max(since, schedule.starts_at or since)
    anchor = since
    if schedule.every:
        anchor -= (since - (known_slot or schedule.starts_at or since)) % schedule.every
    return slots(schedule, anchor, since, context)


def last_slots(
    schedule: Schedule, anchor: datetime, before: datetime, most: int, context: Context = NO_CONTEXT
) -> list[datetime]:
    """The last slots from `anchor` to `before`, found without stepping through a long outage."""
    reach = timedelta(seconds=1)
    while True:
        since = before - reach
        stretch = takewhile(lambda slot: slot < before, slots(schedule, anchor, since, context))
        last = deque(stretch, maxlen=most)
        if len(last) == most or since <= anchor:
            return list(last)
        reach *= 2


def _crons(schedule: Schedule, name: str | None) -> list[cron.Cron]:
    return [cron.parse(text, schedule.dialect, name) for text in schedule.expressions]


def _at_fixed_rate(every: timedelta, anchor: datetime, start: datetime) -> Iterator[datetime]:
    return (anchor + step * every for step in count(-((anchor - start) // every)))


def _on_business_days(
    every: timedelta, anchor: datetime, start: datetime, calendar: Calendar, zone: ZoneInfo
) -> Iterator[datetime]:
    skipped = 0
    while skipped < _MOST_DAYS_SKIPPED and start.year < 9_000:
        slot = next(_at_fixed_rate(every, anchor, start))
        day, start = slot.astimezone(zone).date(), slot + MICROSECOND
        if calendar.is_off(day):
            tomorrow = datetime.combine(day + timedelta(days=1), time(), zone).astimezone(UTC)
            start, skipped = max(start, tomorrow), skipped + 1
        else:
            skipped = 0
            yield slot


def _moved(calendar: Calendar, on_holiday: str, day: int) -> int | None:
    """The business day on which the firings of `day` happen. Days count from 1970."""
    while calendar.is_off(date.fromordinal(_DAY_ZERO + day)):
        if on_holiday == "skip":
            return None
        day += 1 if on_holiday == "next" else -1
    return day


def with_jitter(schedule: Schedule, slot: datetime) -> datetime:
    return slot + schedule.jitter * random.random() if schedule.jitter else slot


def describe(schedule: Schedule, name: str | None = None) -> str:
    if schedule.delay:
        return f"{format_duration(schedule.delay)} after each run ends"
    if schedule.every:
        reading = f"Every {format_duration(schedule.every)}"
    else:
        reading = "; ".join(each.describe() for each in _crons(schedule, name))
    if schedule.calendar and schedule.on_holiday == "skip":
        reading += f", except on days off in {schedule.calendar}"
    elif schedule.calendar:
        moved = f"the {schedule.on_holiday} business day"
        reading += f", or on {moved} if that is a day off in {schedule.calendar}"
    return f"{reading} ({schedule.zone})" if schedule.cron or schedule.calendar else reading
