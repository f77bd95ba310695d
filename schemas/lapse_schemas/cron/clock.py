"""Cuts a zone's year into stretches with one UTC offset. Times are seconds since the epoch."""

from bisect import bisect_left
from calendar import timegm
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

DAY = 86400
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SECOND = timedelta(seconds=1)


class Stretch(NamedTuple):
    start: int
    end: int
    offset: int
    jump: int  # how far the clock moved at `start`: forwards over a gap, backwards into a repeat


@lru_cache(maxsize=16384)
def stretches(zone: ZoneInfo, year: int) -> tuple[Stretch, ...]:
    """Cover a UTC year. The first starts early, so that a change on New Year's Eve is seen."""

    def offset_at(moment: int) -> timedelta:
        return zone.utcoffset(datetime.fromtimestamp(moment, zone)) or timedelta()

    start, end = timegm((year, 1, 1, 0, 0, 0)) - DAY, timegm((year + 1, 1, 1, 0, 0, 0))
    found = []
    offset, jump = offset_at(start), 0
    # zoneinfo does not list its changes, but no zone has had two in a day.
    for midnight in range(start, end, DAY):
        if (new := offset_at(midnight + DAY)) != offset:
            seconds = range(midnight, midnight + DAY)
            change = midnight + bisect_left(seconds, True, key=lambda t: offset_at(t) == new)
            found.append(Stretch(start, change, offset // SECOND, jump))
            start, offset, jump = change, new, (new - offset) // SECOND
    return (*found, Stretch(start, end, offset // SECOND, jump))
