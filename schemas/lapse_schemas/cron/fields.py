"""Reads one field of an expression, already in upper case, as one dialect does."""

import re
from functools import lru_cache
from hashlib import sha256
from typing import Literal, NamedTuple

from lapse_schemas.cron.days import ALL_MONTH_DAYS, ALL_WEEKDAYS, LAST, MonthDay, Weekday

Dialect = Literal["unix", "spring", "quartz", "kubernetes", "jenkins", "eventbridge"]
USE_EVERY = 'for a fixed interval, use the `every` field in place of `cron`, as in every = "{}"'


class QuartzMisreads(ValueError):
    """Quartz accepts the term, but silently drops a part of it."""


class Field(NamedTuple):
    name: str
    low: int
    high: int
    names: tuple[str, ...] = ()  # of the values from `low` up

    def error(self, term: str, cure: str) -> ValueError:
        return ValueError(f"{self.name} {term!r}: {cure}")

    def value(self, text: str, term: str) -> int:
        if text in self.names:
            return self.low + self.names.index(text)
        if text.isdigit() and self.low <= int(text) <= self.high:
            return int(text)
        names = f" or a name such as {self.names[1]}" if self.names else ""
        raise self.error(term, f"write a number from {self.low} to {self.high}{names}")


_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEK = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")

SECOND = Field("second", 0, 59)
MINUTE = Field("minute", 0, 59)
HOUR = Field("hour", 0, 23)
DAY = Field("day of month", 1, 31)
MONTH = Field("month", 1, 12, _MONTHS)
YEAR = Field("year", 1970, 2199)
_WEEKDAY_FROM_0 = Field("weekday", 0, 7, _WEEK)
_WEEKDAY_FROM_1 = Field("weekday", 1, 7, _WEEK)
_WEEKDAY_NUMBERS = 8  # 0 to 7

_TERM = re.compile(r"(?:\*|(\w+)(?:-(\w+))?|(?=/))(?:/(\d+))?")
_HASHED = re.compile(r"H(?:\((\d+)-(\d+)\))?(?:/(\d+))?")
_SPECIAL_DAY = re.compile(r"L(?:-(\d+))?(W)?|(\d+)W")
_SPECIAL_WEEKDAY = re.compile(r"(\w+)(?:L|#(\d+))")


@lru_cache(maxsize=4096)
def numbers(field: Field, text: str, dialect: Dialect) -> tuple[int, ...]:
    """The values of a field made only of lists, ranges and steps, ascending."""
    return tuple(sorted({n for term in text.split(",") for n in _expand(field, term, dialect)}))


@lru_cache(maxsize=4096)
def month_days(text: str, dialect: Dialect) -> frozenset[MonthDay]:
    days: set[MonthDay] = set()
    for term in text.split(","):
        if not (special := _SPECIAL_DAY.fullmatch(term)):
            days.update(MonthDay(day) for day in _expand(DAY, term, dialect))
        elif special[3]:
            days.add(MonthDay(DAY.value(special[3], term), nearest_weekday=True))
        elif (before_last := int(special[1] or 0)) < DAY.high:
            days.add(MonthDay(LAST - before_last, nearest_weekday=bool(special[2])))
        else:
            raise DAY.error(term, "count back at most 30 days, as in L-30")
    return ALL_MONTH_DAYS if days >= ALL_MONTH_DAYS else frozenset(days)


@lru_cache(maxsize=4096)
def weekdays(text: str, dialect: Dialect) -> frozenset[Weekday]:
    field = _WEEKDAY_FROM_1 if dialect == "quartz" else _WEEKDAY_FROM_0
    monday = field.low + 1
    if dialect == "quartz":
        text = "SAT" if text == "L" else text
        if "," in text and ("L" in text or text.count("#") > 1):
            raise field.error(text, "Quartz takes L or # only alone; use an expression for each")
        if "," in text and "#" in text:
            raise QuartzMisreads(
                f"weekday {text!r}: Quartz applies the # to the list's earliest weekday and drops "
                "the others; use an expression for each"
            )
    days: set[Weekday] = set()
    for term in text.split(","):
        if special := _SPECIAL_WEEKDAY.fullmatch(term):
            nth = int(special[2] or LAST)
            if nth == 0 or nth > 5:
                raise field.error(term, "write a number from 1 to 5 after #")
            days.add(Weekday((field.value(special[1], term) - monday) % 7, nth))
        else:
            days.update(Weekday((day - monday) % 7) for day in _expand(field, term, dialect))
    return ALL_WEEKDAYS if days >= ALL_WEEKDAYS else frozenset(days)


def has_wrapping_range(parts: list[str]) -> bool:
    """Whether one of six valid Quartz fields has a range such as 22-2 or FRI-MON."""
    return any(
        field.value(match[1], term) > field.value(match[2], term)
        for field, text in zip(
            (SECOND, MINUTE, HOUR, DAY, MONTH, _WEEKDAY_FROM_1), parts, strict=True
        )
        for term in text.split(",")
        if (match := _TERM.fullmatch(term)) and match[2] and match[1] != "L"
    )


def is_hashed(parts: list[str]) -> bool:
    return any(_HASHED.fullmatch(term) for text in parts if "H" in text for term in text.split(","))


def without_hashes(parts: list[str], name: str) -> list[str]:
    """Five fields, with each of Jenkins's H terms replaced by what it means for this name."""
    return [
        ",".join(_unhashed(field, term, name) for term in text.split(","))
        for field, text in zip((MINUTE, HOUR, DAY, MONTH, _WEEKDAY_FROM_0), parts, strict=True)
    ]


def _unhashed(field: Field, term: str, name: str) -> str:
    if not (match := _HASHED.fullmatch(term)):
        return term
    # A bare H keeps to days that every month has, and counts Sunday once.
    low, high = field.low, {DAY: 28, _WEEKDAY_FROM_0: 6}.get(field, field.high)
    if match[1]:
        low, high = field.value(match[1], term), field.value(match[2], term)
    if low > high:
        raise field.error(term, f"the range runs backwards; write H({high}-{low})")
    digest = int.from_bytes(sha256(f"{field.name} {name}".encode()).digest()[:8])
    if not match[3]:
        return str(low + digest % (high - low + 1))
    if not 1 <= (step := int(match[3])) <= high - low + 1:
        cure = f"write a step from 1 to {high - low + 1}; {_use_every(field, step or 1)}"
        raise field.error(term, cure)
    return f"{low + digest % step}-{high}/{step}"


def _expand(field: Field, term: str, dialect: Dialect) -> list[int]:
    match = _TERM.fullmatch(term)
    if not match or (term.startswith("/") and dialect != "quartz"):
        raise field.error(term, "write *, a value, a range A-B, a step */N or a list of them")
    start, end, stride = match.groups()
    step = int(stride or 1)
    if step == 0:
        raise field.error(term, "write a step of 1 or more, or leave it out")
    if field is not YEAR and step > max(field.high - field.low + 1, _WEEKDAY_NUMBERS):
        problem = "a step starts afresh with its field, so this matches only one value"
        raise field.error(term, f"{problem}; {_use_every(field, step)}")
    if dialect == "quartz" and step > field.high and not end and start not in field.names:
        raise field.error(
            term, f"Quartz takes a step of at most {field.high} here; {_use_every(field, step)}"
        )

    first = field.value(start, term) if start else field.low
    last = field.value(end, term) if end else first if start and not stride else field.high
    if field is _WEEKDAY_FROM_0:
        first, last = _place_sunday(first, last, start, end, dialect)
    if first <= last:
        span = list(range(first, last + 1))
    elif field is YEAR:
        raise field.error(term, f"the range runs backwards; write {end}-{start}")
    else:  # it wraps, and passes Sunday only once
        again_from = 1 if field is _WEEKDAY_FROM_0 else field.low
        span = [*range(first, field.high + 1), *range(again_from, last + 1)]

    values = span[::step]
    if dialect == "quartz" and start in field.names and values != (span if end else [first]):
        raise QuartzMisreads(
            f"{field.name} {term!r}: Quartz ignores a step after a name and reads "
            f"{term.partition('/')[0]!r}; list the names you mean"
        )
    return values


def _use_every(field: Field, step: int) -> str:
    unit = {SECOND: "s", MINUTE: "m", HOUR: "h"}.get(field, "d")
    return USE_EVERY.format(f"{step * 30 if field is MONTH else step}{unit}"[:20])


def _place_sunday(
    first: int, last: int, start: str | None, end: str | None, dialect: Dialect
) -> tuple[int, int]:
    """Sunday is both 0 and 7, and which of them is meant decides a range or a step."""
    if dialect != "spring":
        return first, 7 if last == 0 and first > 0 else last
    # Spring's week runs from Monday to Sunday, but Sunday is 0 where it opens a range.
    if end:
        return first % 7, 7 if end == "SUN" else last
    return (7, 7) if start == "SUN" else (first if start else 1, last)
