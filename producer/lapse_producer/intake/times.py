"""Reading a deadline from an event. What could mean two instants is refused."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import msgspec

from lapse_schemas.definitions.events import EpochUnit
from lapse_schemas.units import EPOCH, MICROSECOND, to_micros

_NANOSECONDS: dict[EpochUnit, int] = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_EARLIEST = to_micros(datetime(1, 1, 2, tzinfo=UTC))
_LATEST = to_micros(datetime(9999, 1, 1, tzinfo=UTC))
# A number in a larger unit than the declared one lands in 1970, and would fire at once.
_EARLIEST_NUMBER = to_micros(datetime(1980, 1, 1, tzinfo=UTC))

_NUMBER = re.compile(r"\d{1,20}(\.\d{1,9})?", re.ASCII)
_SPELLING = re.compile(
    r"(?P<local>\d{4}[-/.]\d\d[-/.]\d\d[T ]\d\d:\d\d|\d{8}T\d{4})"
    r"(?::?(?P<second>[0-5]\d|60)(?P<fraction>[.,]\d{1,12})?)?"
    r" ?(?:(?P<utc>Z|UTC|GMT)|(?P<offset>[+-]\d\d(?::?[0-5]\d)?))?"
    r"(?(utc)(\[[\w/+-]+\])?)(?(offset)(\[[\w/+-]+\]| [A-Z]{3,5})?)",  # as Java and Go add
    re.ASCII,
)


def read_time(written: object, unit: EpochUnit | None = None, zone: ZoneInfo | None = None) -> int:
    """Microseconds since 1970, or ValueError."""
    try:
        instant = msgspec.convert(written, datetime)
    except msgspec.ValidationError:
        text = written.strip().upper() if isinstance(written, str) else ""
        if isinstance(written, int | float) and not isinstance(written, bool):
            return _from_number(written, unit)
        if _NUMBER.fullmatch(text):
            return _from_number(msgspec.convert(text, int | float, strict=False), unit)
        instant = _from_other_spelling(text)
    micros = ((instant if instant.tzinfo else _in_zone(instant, zone)) - EPOCH) // MICROSECOND
    if not _EARLIEST <= micros <= _LATEST:
        raise ValueError("is not between the years 1 and 9998")
    return micros


def _from_number(number: float, unit: EpochUnit | None) -> int:
    if not unit:
        raise ValueError("is a number, which only a subscription with a `unit` can read")
    micros = number * _NANOSECONDS[unit] // 1000
    if not _EARLIEST_NUMBER <= micros <= _LATEST:
        raise ValueError(f"is not between the years 1980 and 9998 in {unit!r}; check `unit`")
    return int(micros)


def _from_other_spelling(text: str) -> datetime:
    if parts := _SPELLING.fullmatch(text):
        offset = "Z" if parts["utc"] else parts["offset"] or ""
        seconds = float((parts["second"] or "0") + (parts["fraction"] or "").replace(",", "."))
        try:
            minute = datetime.fromisoformat(re.sub(r"[/.]", "-", parts["local"]) + offset)
            return minute + timedelta(seconds=seconds)
        except (ValueError, OverflowError):
            pass
    raise ValueError("is not an RFC 3339 time, such as 2030-01-31T09:00:00Z")


def _in_zone(local: datetime, zone: ZoneInfo | None) -> datetime:
    if not zone:
        raise ValueError("has no offset; add one, or give the subscription a `zone`")
    if zone.utcoffset(local) != zone.utcoffset(local.replace(fold=1)):
        raise ValueError(f"is skipped or repeated by a clock change in {zone.key}; add an offset")
    return local.replace(tzinfo=zone)
