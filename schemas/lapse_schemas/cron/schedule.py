"""A parsed expression, and the instants at which it fires."""

from bisect import bisect_left
from calendar import monthrange, timegm
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import MAXYEAR, UTC, datetime
from functools import lru_cache
from itertools import groupby
from time import gmtime
from zoneinfo import ZoneInfo

from lapse_schemas.cron import english, stepping
from lapse_schemas.cron.clock import DAY, EPOCH, SECOND, stretches
from lapse_schemas.cron.days import Days, days_in

# The rarest date, 29 February on a given weekday, comes back within 40 years.
_LONGEST_GAP_IN_YEARS = 41
# Stepping looks a little way around each year, so it keeps clear of datetime's own limits.
_FIRST_INSTANT = datetime(2, 1, 1, tzinfo=UTC)
_LAST_YEAR = MAXYEAR - 2
_EVERY_KIND_OF_YEAR = range(2000, 2028)

# Gives the day to which a day's firings move, or None to drop them. Days count from 1970.
# It must keep days in order.
Move = Callable[[int], int | None]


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
    zone: str | None = None  # from a CRON_TZ= prefix

    def after(
        self, instant: datetime, zone: ZoneInfo, move: Move | None = None
    ) -> Iterator[datetime]:
        """The firings strictly after `instant`, ascending and in UTC, until the schedule ends."""
        if instant.utcoffset() is None:
            raise ValueError(f"{instant} has no time zone; pass one, as in datetime.now(UTC)")
        moments = self._moments((max(instant, _FIRST_INSTANT) - EPOCH) // SECOND + 1, zone, move)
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

    def _moments(self, earliest: int, zone: ZoneInfo, move: Move | None) -> Iterator[int]:
        year = fired_in = gmtime(earliest).tm_year
        final_year = self.years[-1] + 1 if self.years else None
        while year <= min(final_year or fired_in + _LONGEST_GAP_IN_YEARS, _LAST_YEAR):
            for start, end, offset, jump in stretches(zone, year):
                if end <= earliest:
                    continue
                if jump and not self.follows_elapsed_time:
                    if jump < 0:  # the first copy of the repeated time has fired
                        earliest = max(earliest, start - jump)
                    elif earliest <= start < end and self._matches_gap(start + offset, jump, move):
                        yield start
                        earliest, fired_in = start + 1, year
                for wall in self._wall_times(earliest + offset, end + offset, move):
                    yield wall - offset
                    fired_in = year
                earliest = max(earliest, end)
            year += 1

    def _matches_gap(self, end: int, length: int, move: Move | None) -> bool:
        return next(self._wall_times(end - length, end, move), None) is not None

    def _wall_times(self, low: int, high: int, move: Move | None) -> Iterator[int]:
        """The matching clock readings in [low, high), as seconds since 1970 on that clock."""
        midnights = self._moved_midnights(low, high, move) if move else self._midnights(low, high)
        for midnight in midnights:
            time = max(0, low - midnight)
            while (time := stepping.time_from(time, self.seconds, self.minutes, self.hours)) < DAY:
                if midnight + time >= high:
                    return
                yield midnight + time
                time += 1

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

    def _moved_midnights(self, low: int, high: int, move: Move) -> Iterator[int]:
        """The same after `move`, which may also bring days in from outside [low, high)."""
        wanted = range(low // DAY, high // DAY + 1)
        first, last = wanted.start, wanted.stop
        while (earlier := move(first - 1)) is not None and earlier >= wanted.start:
            first -= 1
        while (later := move(last)) is not None and later < wanted.stop:
            last += 1
        moved = (move(midnight // DAY) for midnight in self._midnights(first * DAY, last * DAY))
        kept = (day for day in moved if day is not None and day in wanted)
        return (day * DAY for day, _ in groupby(kept))


@lru_cache(maxsize=4096)
def _month(year: int, month: int) -> tuple[int, int, int]:
    """A month's start in seconds since 1970, its first weekday and its length."""
    return timegm((year, month, 1, 0, 0, 0)), *monthrange(year, month)
