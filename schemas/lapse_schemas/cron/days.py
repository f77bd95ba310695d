"""The terms of the two day fields, and the days they pick in a month."""

from functools import lru_cache
from typing import NamedTuple

SATURDAY, SUNDAY = 5, 6
EVERY, LAST = 0, -1


class MonthDay(NamedTuple):
    """`15`, `L-2` or `15W`. A negative day counts from the month's end, where -1 is the last."""

    day: int
    nearest_weekday: bool = False

    def pick(self, first_weekday: int, length: int) -> list[int]:
        day = self.day if self.day > 0 else length + 1 + self.day
        if not 1 <= day <= length:
            return []
        if self.nearest_weekday:  # never leaves the month
            weekday = (first_weekday + day - 1) % 7
            if weekday == SATURDAY:
                day += 2 if day == 1 else -1
            elif weekday == SUNDAY:
                day += -2 if day == length else 1
        return [day]


class Weekday(NamedTuple):
    """`FRI`, `FRI#2` or `FRIL`. Monday is 0, whatever the dialect."""

    weekday: int
    nth: int = EVERY

    def pick(self, first_weekday: int, length: int) -> list[int]:
        days = list(range(1 + (self.weekday - first_weekday) % 7, length + 1, 7))
        if self.nth == EVERY:
            return days
        return days[-1:] if self.nth == LAST else days[self.nth - 1 : self.nth]


ALL_MONTH_DAYS = frozenset(MonthDay(day) for day in range(1, 32))
ALL_WEEKDAYS = frozenset(Weekday(weekday) for weekday in range(7))


class Days(NamedTuple):
    """Both day fields. A day must match both, or just one of them if `either` is set."""

    of_month: frozenset[MonthDay]
    of_week: frozenset[Weekday]
    either: bool


@lru_cache(maxsize=16384)
def days_in(days: Days, first_weekday: int, length: int) -> tuple[int, ...]:
    """The matching days of a month, ascending. Months come in only 28 shapes, so this caches."""
    by_date = {day for term in days.of_month for day in term.pick(first_weekday, length)}
    by_weekday = {day for term in days.of_week for day in term.pick(first_weekday, length)}
    return tuple(sorted(by_date | by_weekday if days.either else by_date & by_weekday))
