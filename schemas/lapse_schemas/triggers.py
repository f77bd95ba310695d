"""When a schedule fires, as plain functions of a given instant."""

import random
from collections import deque
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import count, takewhile

from lapse_schemas import cron
from lapse_schemas.definitions import Schedule
from lapse_schemas.units import MICROSECOND, format_duration
from lapse_schemas.zones import parse_zone


def first_slot(schedule: Schedule, now: datetime, *, is_new: bool) -> datetime | None:
    """The first slot of a schedule that is created, edited or resumed at `now`."""
    start = now + schedule.initial_delay if is_new else now
    if schedule.starts_at and (schedule.every or schedule.starts_at > start):
        return next(slots(schedule, schedule.starts_at, since=start), None)
    if not is_new:  # an edit is not a request to run now
        start += schedule.every or schedule.delay or timedelta(0)
    return next(slots(schedule, start), None)


def slots(
    schedule: Schedule, anchor: datetime, since: datetime | None = None
) -> Iterator[datetime]:
    """The slots from `anchor` on that are not before `since`.

    A fixed rate counts from `anchor`. A fixed delay has only that slot: the next is not known yet.
    """
    start = max(anchor, since or anchor)
    found: Iterator[datetime]
    if every := schedule.every:
        found = (anchor + step * every for step in count(-((anchor - start) // every)))
    elif schedule.delay:
        found = iter([anchor] if anchor == start else [])
    else:
        crons = [cron.parse(expression, schedule.dialect) for expression in schedule.expressions]
        found = cron.merged(crons, start - MICROSECOND, parse_zone(schedule.zone))
    end = schedule.ends_at
    return takewhile(lambda slot: slot <= end, found) if end else found


def last_slots(schedule: Schedule, anchor: datetime, before: datetime, most: int) -> list[datetime]:
    """The last slots from `anchor` to `before`, found without stepping through a long outage."""
    reach = timedelta(seconds=1)
    while True:
        since = before - reach
        stretch = takewhile(lambda slot: slot < before, slots(schedule, anchor, since))
        last = deque(stretch, maxlen=most)
        if len(last) == most or since <= anchor:
            return list(last)
        reach *= 2


def with_jitter(schedule: Schedule, slot: datetime) -> datetime:
    return slot + schedule.jitter * random.random() if schedule.jitter else slot


def describe(schedule: Schedule) -> str:
    if schedule.every:
        return f"Every {format_duration(schedule.every)}"
    if schedule.delay:
        return f"{format_duration(schedule.delay)} after each run ends"
    readings = [cron.parse(text, schedule.dialect).describe() for text in schedule.expressions]
    return f"{'; '.join(readings)} ({schedule.zone})"
