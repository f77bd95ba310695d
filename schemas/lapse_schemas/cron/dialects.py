"""Reads a whole expression, and decides its dialect when none is given."""

import re
from dataclasses import replace
from functools import lru_cache
from typing import cast, get_args

from lapse_schemas.cron import fields
from lapse_schemas.cron.days import ALL_MONTH_DAYS, ALL_WEEKDAYS, Days
from lapse_schemas.cron.fields import USE_EVERY, Dialect, QuartzMisreads
from lapse_schemas.cron.schedule import Cron
from lapse_schemas.zones import parse_zone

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
_JENKINS_MACROS = {
    "@YEARLY": "H H H H *",
    "@ANNUALLY": "H H H H *",
    "@MONTHLY": "H H H * *",
    "@WEEKLY": "H H * * H",
    "@DAILY": "H H * * *",
    "@MIDNIGHT": "H H(0-2) * * *",
    "@HOURLY": "H * * * *",
}
_SHAPES: dict[Dialect | None, tuple[tuple[int, ...], str]] = {
    "unix": ((5,), "Unix takes 5: minute hour day month weekday"),
    "kubernetes": ((5,), "Kubernetes takes 5: minute hour day month weekday"),
    "jenkins": ((5,), "Jenkins takes 5: minute hour day month weekday"),
    "eventbridge": ((6,), "EventBridge takes 6: minute hour day month weekday year"),
    "spring": ((6,), "Spring takes 6: second minute hour day month weekday"),
    "quartz": ((6, 7), "Quartz takes 6 or 7: second minute hour day month weekday [year]"),
    None: ((5, 6, 7), "write 5 (minute hour day month weekday), 6 (second first) or 7 (year last)"),
}
_WEEKDAY_NUMBER = re.compile(r"(?:^|[,-])\d")
_WHOLE_RANGE = re.compile(r"\*|0*/|H/")
_PREFIX = re.compile(r"""(CRON_TZ|TZ|DIALECT)=["']?([^\s"']*)["']?\s*""", re.IGNORECASE)
_INTERVAL = re.compile(r"@EVERY ?(.*)|RATE ?\((.*)\)")
_EVENTBRIDGE = re.compile(r"CRON ?\((.*)\)")
_MAY_BE_HASHED = re.compile(r"\bH\b|@", re.IGNORECASE)


def parse(expression: str, dialect: Dialect | None = None, name: str | None = None) -> Cron:
    """Read an expression of at most MAX_LENGTH characters; ValueError gives the cure.

    `name` is the schedule's, from which Jenkins's H takes its values.
    """
    # Where the name cannot matter, schedules share an entry of the cache.
    return _parse_cached(expression, dialect, name if _MAY_BE_HASHED.search(expression) else None)


@lru_cache(maxsize=131072)
def _parse_cached(expression: str, dialect: Dialect | None, name: str | None) -> Cron:
    if len(expression) > MAX_LENGTH:
        raise ValueError(f"a cron expression has at most {MAX_LENGTH} characters; use ranges")
    try:
        text, dialect, zone = _take_prefixes(expression.removeprefix("\ufeff").strip(), dialect)
        cron = _parse(" ".join(text.upper().split()), dialect, name)
        return replace(cron, zone=zone) if zone else cron
    except ValueError as error:
        raise ValueError(f"cron {expression!r}: {error}") from None


def _take_prefixes(text: str, dialect: Dialect | None) -> tuple[str, Dialect | None, str | None]:
    """The rest of the text, its dialect and its zone."""
    zones, dialects = set(), {dialect} - {None}
    while prefix := _PREFIX.match(text):
        if prefix[1].upper() == "DIALECT":
            dialects.add(cast(Dialect, prefix[2].lower()))
        else:
            zones.add(parse_zone(prefix[2]).key)
        text = text[prefix.end() :]
    if unknown := dialects - _SHAPES.keys():
        raise ValueError(f"dialect {unknown.pop()!r}: write one of {', '.join(get_args(Dialect))}")
    if len(zones) > 1 or len(dialects) > 1:
        raise ValueError(f"it is given two {'zones' if len(zones) > 1 else 'dialects'}; keep one")
    return text, next(iter(dialects), None), next(iter(zones), None)


def _parse(text: str, dialect: Dialect | None, name: str | None) -> Cron:
    if not text.isascii():
        foreign = next(character for character in text if not character.isascii())
        raise ValueError(f"{foreign!r} is not an ASCII character; type it again")
    if interval := _INTERVAL.fullmatch(text):
        raise ValueError(USE_EVERY.format((interval[1] or interval[2] or "45m").lower()))
    if text.startswith("@"):
        if text not in _MACROS:
            raise ValueError(f"the macros are {', '.join(_MACROS).lower()}")
        if dialect == "jenkins":
            return _parse(_JENKINS_MACROS[text], dialect, name)
        return _parse(_MACROS[text], "unix", name)
    if wrapped := _EVENTBRIDGE.fullmatch(text):
        if dialect not in (None, "eventbridge"):
            raise ValueError("cron(...) is EventBridge's; leave dialect out")
        text, dialect = wrapped[1], "eventbridge"
    parts = text.split()
    counts, shape = _SHAPES[dialect]
    if len(parts) not in counts:
        raise ValueError(f"it has {len(parts)} field{'s' * (len(parts) != 1)}; {shape}")
    if len(parts) == 5:
        return _read_five(parts, dialect, name)
    if fields.is_hashed(parts):
        raise ValueError(f"H is Jenkins's, and {_SHAPES['jenkins'][1]}")
    # Only with the year last can a ? stand where the others have the hour or the month.
    if dialect == "eventbridge" or (not dialect and len(parts) == 6 and "?" in parts[2:5:2]):
        try:
            return _read(["0", *parts], "quartz")
        except ValueError as error:
            raise ValueError(str(error).replace("Quartz", "EventBridge")) from None
    if dialect:
        return _read(parts, dialect)
    if _WEEKDAY_NUMBER.search(parts[5]):
        raise _numbered_weekday(parts)
    return _read(parts, "quartz") if len(parts) == 7 else _read_as_either(parts)


def _read_five(parts: list[str], dialect: Dialect | None, name: str | None) -> Cron:
    if fields.is_hashed(parts):
        if name is None:
            raise ValueError("H takes its value from a schedule's name; give the name too")
        if dialect not in (None, "jenkins"):
            raise ValueError("H is Jenkins's; leave dialect out")
        cron = _read(["0", *fields.without_hashes(parts, name)], "jenkins")
        return replace(cron, follows_elapsed_time=_follows_elapsed_time(cron.hours, *parts[:2]))
    if dialect:
        return _read(["0", *parts], dialect)
    debian, kubernetes = _read(["0", *parts], "unix"), _read(["0", *parts], "kubernetes")
    if debian != kubernetes:
        raise ValueError(
            f'the days are ambiguous: Debian\'s cron reads "{debian.describe()}", and Kubernetes '
            f'reads "{kubernetes.describe()}". Set dialect to unix or kubernetes'
        )
    return debian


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
        either=_restricts(day, dialect) and _restricts(weekday, dialect),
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
        follows_elapsed_time=_follows_elapsed_time(hours, minute, hour),
    )


def _restricts(day_field: str, dialect: Dialect) -> bool:
    """If this holds for both day fields, then a day needs to match only one of them."""
    if dialect == "kubernetes":
        return not {"*", "*/1"} & set(day_field.split(","))
    return dialect == "unix" and not day_field.startswith("*")


def _follows_elapsed_time(hours: tuple[int, ...], minute: str, hour: str) -> bool:
    return len(hours) == 24 or any(map(_WHOLE_RANGE.match, (hour, minute)))


def _read_as_either(parts: list[str]) -> Cron:
    """Take what Spring or Quartz accepts, unless both do and they disagree."""
    spring, quartz = _attempt(parts, "spring"), _attempt(parts, "quartz")
    if isinstance(spring, ValueError):
        if isinstance(quartz, Cron):
            return quartz
        raise quartz if parts[3:6:2].count("?") == 1 else spring
    if isinstance(quartz, Cron) and fields.has_wrapping_range(parts):
        return quartz  # Spring itself has no such ranges, so it was not written for Spring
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
