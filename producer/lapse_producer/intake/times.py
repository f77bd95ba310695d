"""Reading a deadline from an event. What could mean two instants is refused."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from lapse_schemas.definitions.events import EpochUnit, Subscription
from lapse_schemas.definitions.expiry import EARLIEST_DUE
from lapse_schemas.expressions import encode
from lapse_schemas.units import EPOCH, MICROSECOND, from_micros, to_micros
from lapse_schemas.zones import parse_zone

_TO_MICROSECONDS: dict[EpochUnit, int] = {"s": 6, "ms": 3, "us": 0, "ns": -3}  # powers of ten
_EARLIEST = to_micros(datetime(1, 1, 2, tzinfo=UTC))
_LATEST = to_micros(datetime(9999, 1, 1, tzinfo=UTC))
# 0, -1, 1970-01-01 and 0001-01-01 are how programs write "no time", and would fire at once. So
# would a number in a larger unit than the declared one.
_FIRST_SET = to_micros(EARLIEST_DUE)
_UNSET = "is before 1980, so it looks unset; a subscription may set `before_1980`"

_NUMBER = re.compile(r"-?\d{1,30}(\.\d{1,30})?(E[+-]?\d{1,3})?", re.ASCII)
_SPELLING = re.compile(
    r"(?P<local>\d{4}[-/.]\d\d[-/.]\d\d[T ]\d\d:\d\d|\d{8}T\d{4})"
    r"(?::?(?P<second>[0-5]\d|60)(?P<fraction>[.,]\d{1,12})?)?"
    r" ?(?:(?P<utc>Z|UTC|GMT)|(?P<offset>[+-]\d\d(?::?[0-5]\d)?))?"
    r"(?(utc)(\[[\w/+-]+\])?)(?(offset)(\[[\w/+-]+\]| [A-Z]{3,5})?)",  # as Java and Go add
    re.ASCII,
)


class Unset(ValueError):
    """The time is before 1980."""


class TimeReader:
    """Reads times as a subscription says. Without one, only those that have an offset."""

    def __init__(self, subscription: Subscription | None = None) -> None:
        self._unit = subscription and subscription.unit
        self._zone = parse_zone(subscription.zone) if subscription and subscription.zone else None
        self._numbers_are_local = subscription and subscription.numbers == "local"
        self._allows_early = subscription and subscription.before_1980 == "run"

    def read(self, written: object) -> int:
        """Microseconds since 1970, or ValueError."""
        try:
            instant = msgspec.convert(written, datetime)
        except msgspec.ValidationError:
            instant = self._from_other_form(written)
        if instant.year < 1981 and not self._allows_early and _is_unset(instant):
            raise Unset(_UNSET)
        instant = instant if instant.tzinfo else _in_zone(instant, self._zone)
        if (micros := (instant - EPOCH) // MICROSECOND) > _LATEST:
            raise ValueError("is after the year 9998")
        return micros if micros > _EARLIEST else _EARLIEST

    def _from_other_form(self, written: object) -> datetime:
        if isinstance(written, list):
            return _from_array(written)
        if isinstance(written, int | float) and not isinstance(written, bool):
            written = encode(written).decode()  # with all its digits
        elif not isinstance(written, str):
            return _from_other_spelling("")
        text = written.strip().upper()
        return self._from_number(text) if _NUMBER.fullmatch(text) else _from_other_spelling(text)

    def _from_number(self, text: str) -> datetime:
        if not self._unit:
            raise ValueError("is a number, which only a subscription with a `unit` can read")
        micros = Decimal(text).scaleb(_TO_MICROSECONDS[self._unit])
        if micros > _LATEST:
            raise ValueError(f"is after the year 9998 in {self._unit!r}; check `unit`")
        if micros < _FIRST_SET and not self._allows_early:
            raise Unset(f"in {self._unit!r} {_UNSET}, or check `unit`")
        instant = from_micros(int(micros) if micros > _EARLIEST else _EARLIEST)
        return instant.replace(tzinfo=None) if self._numbers_are_local else instant


def _is_unset(instant: datetime) -> bool:
    return to_micros(instant if instant.tzinfo else instant.replace(tzinfo=UTC)) < _FIRST_SET


def _from_array(parts: list[Any]) -> datetime:
    """Jackson's LocalDateTime: year, month, day, hour, minute, and if not 0, second and nano."""
    if 5 <= len(parts) <= 7 and all(type(part) is int for part in parts):
        with suppress(ValueError, OverflowError):
            return datetime(*[*parts[:6], *(nano // 1000 for nano in parts[6:])])  # noqa: DTZ001
    raise ValueError("is not a time such as [2030, 1, 31, 18, 0]")


def _from_other_spelling(text: str) -> datetime:
    if parts := _SPELLING.fullmatch(text):
        offset = "Z" if parts["utc"] else parts["offset"] or ""
        seconds = float((parts["second"] or "0") + (parts["fraction"] or "").replace(",", "."))
        try:
            minute = datetime.fromisoformat(re.sub(r"[/.]", "-", parts["local"]) + offset)
            return minute + timedelta(seconds=seconds)
        except ValueError, OverflowError:
            pass
    raise ValueError("is not an RFC 3339 time, such as 2030-01-31T09:00:00Z")


def _in_zone(local: datetime, zone: ZoneInfo | None) -> datetime:
    if not zone:
        raise ValueError("has no offset; add one, or give the subscription a `zone`")
    if zone.utcoffset(local) != zone.utcoffset(local.replace(fold=1)):
        raise ValueError(f"is skipped or repeated by a clock change in {zone.key}; add an offset")
    return local.replace(tzinfo=zone)
