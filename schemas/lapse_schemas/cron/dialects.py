"""Reads a whole expression, and decides its dialect when none is given."""

import re
from functools import lru_cache
from typing import get_args

from lapse_schemas.cron import fields
from lapse_schemas.cron.days import ALL_MONTH_DAYS, ALL_WEEKDAYS, Days
from lapse_schemas.cron.fields import Dialect, QuartzMisreads
from lapse_schemas.cron.schedule import Cron

MAX_LENGTH = 1000

_MACROS = {
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
    "@MONTHLY": "0 0 1 * *",
    "@WEEKLY": "0 0 * * 0",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@HOURLY": "0 * * * *",
}
_SHAPES: dict[Dialect | None, tuple[tuple[int, ...], str]] = {
    "unix": ((5,), "Unix takes 5: minute hour day month weekday"),
    "spring": ((6,), "Spring takes 6: second minute hour day month weekday"),
    "quartz": ((6, 7), "Quartz takes 6 or 7: second minute hour day month weekday [year]"),
    None: ((5, 6, 7), "write 5 (minute hour day month weekday), 6 (second first) or 7 (year last)"),
}
_WEEKDAY_NUMBER = re.compile(r"(?:^|[,-])\d")
_WHOLE_RANGE = re.compile(r"\*|0*/")


@lru_cache(maxsize=131072)
def parse(expression: str, dialect: Dialect | None = None) -> Cron:
    """Read an expression of at most MAX_LENGTH characters; ValueError gives the cure."""
    if dialect not in _SHAPES:
        raise ValueError(f"dialect {dialect!r}: write one of {', '.join(get_args(Dialect))}")
    if len(expression) > MAX_LENGTH:
        raise ValueError(f"a cron expression has at most {MAX_LENGTH} characters; use ranges")
    try:
        return _parse(expression.removeprefix("\ufeff").upper().split(), dialect)
    except ValueError as error:
        raise ValueError(f"cron {expression!r}: {error}") from None


def _parse(parts: list[str], dialect: Dialect | None) -> Cron:
    if foreign := [character for part in parts for character in part if not character.isascii()]:
        raise ValueError(f"{foreign[0]!r} is not an ASCII character; type it again")
    if parts and parts[0].startswith("@"):
        if (macro := _MACROS.get(" ".join(parts))) is None:
            raise ValueError(f"the macros are {', '.join(_MACROS).lower()}")
        return _parse(macro.split(), "unix")
    counts, shape = _SHAPES[dialect]
    if len(parts) not in counts:
        raise ValueError(f"it has {len(parts)} field{'s' * (len(parts) != 1)}; {shape}")
    if len(parts) == 5:
        return _read(["0", *parts], "unix")
    if dialect:
        return _read(parts, dialect)
    if _WEEKDAY_NUMBER.search(parts[5]):
        raise _numbered_weekday(parts)
    return _read(parts, "quartz") if len(parts) == 7 else _read_as_either(parts)


def _read(parts: list[str], dialect: Dialect) -> Cron:
    second, minute, hour, day, month, weekday, year = [*parts, "*"][:7]
    if dialect == "quartz" and (day == "?") == (weekday == "?"):
        raise ValueError(
            f"day of month {day!r} and weekday {weekday!r}: Quartz needs ? in exactly one of them"
        )
    day, weekday = ("*" if text == "?" else text for text in (day, weekday))
    days = Days(
        fields.month_days(day, dialect),
        fields.weekdays(weekday, dialect),
        either=dialect == "unix" and not day.startswith("*") and not weekday.startswith("*"),
    )
    if days.either and (days.of_month == ALL_MONTH_DAYS or days.of_week == ALL_WEEKDAYS):
        days = Days(ALL_MONTH_DAYS, ALL_WEEKDAYS, either=False)
    hours = fields.numbers(fields.HOUR, hour, dialect)
    return Cron(
        seconds=fields.numbers(fields.SECOND, second, dialect),
        minutes=fields.numbers(fields.MINUTE, minute, dialect),
        hours=hours,
        days=days,
        months=fields.numbers(fields.MONTH, month, dialect),
        years=None if year == "*" else fields.numbers(fields.YEAR, year, dialect),
        follows_elapsed_time=len(hours) == 24 or any(map(_WHOLE_RANGE.match, (hour, minute))),
    )


def _read_as_either(parts: list[str]) -> Cron:
    """Take what Spring or Quartz accepts, unless both do and they disagree."""
    spring, quartz = _attempt(parts, "spring"), _attempt(parts, "quartz")
    if isinstance(spring, ValueError):
        if isinstance(quartz, Cron):
            return quartz
        raise quartz if parts[3:6:2].count("?") == 1 else spring
    if isinstance(quartz, QuartzMisreads):
        raise ValueError(f'Spring reads "{spring.describe()}", but in {quartz}, or set dialect')
    if isinstance(quartz, Cron) and quartz != spring:
        raise ValueError(
            f'weekday {parts[5]!r}: Spring reads "{spring.describe()}" and Quartz reads '
            f'"{quartz.describe()}"; list the days by name, as in MON,WED, or set dialect'
        )
    return spring


def _numbered_weekday(parts: list[str]) -> ValueError:
    spring = _attempt(parts, "spring")
    # Quartz's reading is worth showing even where the ? that it needs is written *.
    quartz = _attempt([*parts[:3], "?", *parts[4:]] if parts[3] == "*" else parts, "quartz")
    if isinstance(spring, ValueError) and isinstance(quartz, ValueError):
        return spring
    by_spring, by_quartz = (
        f'reads "{reading.describe()}"' if isinstance(reading, Cron) else f"refuses it ({reading})"
        for reading in (spring, quartz)
    )
    return ValueError(
        f"weekday {parts[5]!r} is ambiguous: Spring, where 1 is Monday, {by_spring}; Quartz, "
        f"where 1 is Sunday, {by_quartz}. Write names such as MON, or set dialect to spring or "
        "quartz"
    )


def _attempt(parts: list[str], dialect: Dialect) -> Cron | ValueError:
    try:
        return _read(parts, dialect)
    except ValueError as error:
        return error
