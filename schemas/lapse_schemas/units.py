"""Durations and rates as people write them, and instants as messages carry them."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import (
    AfterValidator,
    BeforeValidator,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
)

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
DAY = timedelta(days=1)
LONGEST = timedelta(days=36_500)

_SPELLINGS = {
    timedelta(days=1): ("d", "day", "days"),
    timedelta(hours=1): ("h", "hr", "hrs", "hour", "hours"),
    timedelta(minutes=1): ("m", "min", "mins", "minute", "minutes"),
    timedelta(seconds=1): ("s", "sec", "secs", "second", "seconds"),
    timedelta(milliseconds=1): ("ms", "millis", "millisecond", "milliseconds"),
}
_UNITS = {word: unit for unit, words in _SPELLINGS.items() for word in words}
_UNITS |= dict.fromkeys(("w", "week", "weeks"), timedelta(weeks=1))
_PART = re.compile(r"(\d{1,12}(?:\.\d{1,9})?) ?([a-z]+) ?")
# As Spring writes them. Months and years have no one length.
_ISO_8601 = re.compile(r"p([\d.]+[wd])?(?:t((?:[\d.]+[hms])+))?")


def to_micros(instant: datetime) -> int:
    return (instant - EPOCH) // MICROSECOND


def from_micros(micros: int) -> datetime:
    return EPOCH + micros * MICROSECOND


def parse_duration(written: object) -> timedelta:
    if isinstance(written, timedelta):
        return written
    text = " ".join(str(written).lower().split())
    sign, text = (-1, text[1:]) if text.startswith("-") else (1, text.removeprefix("+"))
    if re.fullmatch(r"[+-]?[\d.]+ ?M", str(written).strip()):
        raise ValueError(f'{written!r:.60} could be minutes or months. Write "5m", or "30d".')
    if iso := _ISO_8601.fullmatch(text):
        text = "".join(iso.groups(""))
    parts = _PART.findall(text)
    if not parts or _PART.sub("", text).strip() or any(unit not in _UNITS for _, unit in parts):
        raise ValueError(
            f"{written!r:.60} is not a duration. Write a number with its unit "
            '(ms, s, m, h, d or w), such as "500ms", "90s" or "1h30m".'
        )
    seconds = sum(float(amount) * _UNITS[unit].total_seconds() for amount, unit in parts)
    if seconds > LONGEST.total_seconds():
        raise ValueError(f"{written!r:.60} is over the limit of 100 years.")
    return sign * timedelta(milliseconds=round(seconds * 1000))


def format_duration(duration: timedelta) -> str:
    rest, text = abs(duration), ""
    for unit, (symbol, *_) in _SPELLINGS.items():
        amount, rest = divmod(rest, unit)
        text += f"{amount}{symbol}" if amount else ""
    return ("-" if duration < timedelta(0) else "") + text if text else "0s"


def per_second(rate: str) -> float:
    amount, period = read_rate(rate)
    return amount / period.total_seconds()


def read_rate(rate: str) -> tuple[int, timedelta]:
    """The amount and the period of a rate such as "20000/s" or "600/m"."""
    match = re.fullmatch(r"(\d{1,3}(?:[,_]\d{3}){1,2}|\d{1,9})/([a-z]+)", rate)
    if not match or match[2] not in _UNITS or not (amount := int(match[1].replace(",", ""))):
        raise ValueError(f'{rate!r:.60} is not a rate. Write one such as "20000/s" or "600/m".')
    return amount, _UNITS[match[2]]


def _checked_rate(written: object) -> str:
    rate = "".join(str(written).lower().split())
    per_second(rate)
    return rate


def read_window(window: str) -> tuple[timedelta, timedelta]:
    """How long after midnight "22:00-05:00" opens, and how long it stays open."""
    clock = r"([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)"
    if match := re.fullmatch(rf"{clock}\s*(?:[-~\u2013\u2014]|to)\s*{clock}", window.strip()):
        opens, closes = (timedelta(hours=int(match[n]), minutes=int(match[n + 1])) for n in (1, 3))
        if length := (closes - opens) % DAY:
            return opens % DAY, length
    raise ValueError(
        f'{window!r:.60} is not a window. Write two different times of day, such as "02:00-05:00".'
    )


def _checked_window(written: object) -> str:
    opens, length = read_window(str(written))
    return f"{EPOCH + opens:%H:%M}-{EPOCH + opens + length:%H:%M}"


def _not_negative(duration: timedelta) -> timedelta:
    if duration < timedelta(0):
        raise ValueError("must not be negative.")
    return duration


def _positive(duration: timedelta) -> timedelta:
    if duration <= timedelta(0):
        raise ValueError("must be at least 1ms.")
    return duration


SignedDuration = Annotated[
    timedelta,
    PlainValidator(parse_duration),
    PlainSerializer(format_duration, when_used="json"),
    WithJsonSchema({"type": "string", "examples": ["500ms", "90s", "1h30m"]}),
]
Duration = Annotated[SignedDuration, AfterValidator(_not_negative)]
PositiveDuration = Annotated[SignedDuration, AfterValidator(_positive)]
Rate = Annotated[str, BeforeValidator(_checked_rate)]
Window = Annotated[str, BeforeValidator(_checked_window)]
