"""A parsed expression, and the instants at which it fires."""

from bisect import bisect_left
from calendar import monthrange, timegm
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import MAXYEAR, UTC, datetime
from functools import lru_cache
from time import gmtime
from zoneinfo import ZoneInfo

from lapse_schemas.cron import english
from lapse_schemas.cron.clock import DAY, EPOCH, SECOND, stretches
from lapse_schemas.cron.days import Days, days_in

# The rarest date, 29 February on a given weekday, comes back within 40 years.
_PATIENCE = 41
# Stepping looks a little way around each year, so it keeps clear of datetime's own limits.
_FIRST_INSTANT = datetime(2, 1, 1, tzinfo=UTC)
_LAST_YEAR = MAXYEAR - 2
_EVERY_KIND_OF_YEAR = range(2000, 2028)


@dataclass(frozen=True, slots=True)
class Cron:
    """What an expression means, with no trace of its dialect. Values ascend."""

    seconds: tuple[int, ...]
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    days: Days
    months: tuple[int, ...]
    years: tuple[int, ...] | None
    follows_elapsed_time: bool

    def after(self, instant: datetime, zone: ZoneInfo) -> Iterator[datetime]:
        """The firings strictly after `instant`, ascending and in UTC, until the schedule ends."""
        if instant.utcoffset() is None:
            raise ValueError(f"{instant} has no time zone; pass one, as in datetime.now(UTC)")
        moments = self._moments((max(instant, _FIRST_INSTANT) - EPOCH) // SECOND + 1, zone)
        return (datetime.fromtimestamp(moment, UTC) for moment in moments)

    def can_fire(self) -> bool:
        """Whether any date, past or future, matches: False for 30 February."""
        return any(
            days_in(self.days, *_month(year, month)[1:])
            for year in self.years or _EVERY_KIND_OF_YEAR
            for month in self.months
        )

    def describe(self) -> str:
        """A plain-English reading, such as "At 09:00, Monday to Friday"."""
        return english.describe(self)

    def _moments(self, earliest: int, zone: ZoneInfo) -> Iterator[int]:
        year = fired_in = gmtime(earliest).tm_year
        while year <= min(self.years[-1] + 1 if self.years else fired_in + _PATIENCE, _LAST_YEAR):
            for start, end, offset, jump in stretches(zone, year):
                if end <= earliest:
                    continue
                if jump and not self.follows_elapsed_time:
                    if jump < 0:  # the first copy of the repeated time has fired
                        earliest = max(earliest, start - jump)
                    elif earliest <= start < end and self._matches_gap(start + offset, jump):
                        yield start
                        earliest, fired_in = start + 1, year
                for wall in self._wall_times(earliest + offset, end + offset):
                    yield wall - offset
                    fired_in = year
                earliest = max(earliest, end)
            year += 1

    def _matches_gap(self, end: int, length: int) -> bool:
        return next(self._wall_times(end - length, end), None) is not None

    def _wall_times(self, low: int, high: int) -> Iterator[int]:
        """The matching clock readings in [low, high), as seconds since 1970 on that clock."""
        hours, minutes, seconds = self.hours, self.minutes, self.seconds
        for midnight in self._midnights(low, high):
            for hour in hours[bisect_left(hours, (low - midnight) // 3600) :]:
                hour_start = midnight + hour * 3600
                for minute in minutes[bisect_left(minutes, (low - hour_start) // 60) :]:
                    minute_start = hour_start + minute * 60
                    for second in seconds[bisect_left(seconds, low - minute_start) :]:
                        if minute_start + second >= high:
                            return
                        yield minute_start + second

    def _midnights(self, low: int, high: int) -> Iterator[int]:
        """The starts of the matching days, from the day of `low` to the month of `high`."""
        year, first_month = gmtime(low)[:2]
        while True:
            for month in self.months[bisect_left(self.months, first_month) :]:
                start, first_weekday, length = _month(year, month)
                if start >= high:
                    return
                if self.years is None or year in self.years:
                    days = days_in(self.days, first_weekday, length)
                    for day in days[bisect_left(days, (low - start) // DAY + 1) :]:
                        yield start + (day - 1) * DAY
            year, first_month = year + 1, 1


@lru_cache(maxsize=4096)
def _month(year: int, month: int) -> tuple[int, int, int]:
    """A month's start in seconds since 1970, its first weekday and its length."""
    return timegm((year, month, 1, 0, 0, 0)), *monthrange(year, month)
