"""`[calendar.*]`: the days off that schedules skip or move around."""

import re
from collections.abc import Iterator
from datetime import date, datetime
from functools import cached_property, lru_cache
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field
lazy import holidays  # slow to import, and most processes never need it

from lapse_schemas.definitions.base import Definition, Label
from lapse_schemas.errors import did_you_mean

Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
MOST_DATES = 5_000
_WEEK: tuple[Weekday, ...] = get_args(Weekday)
_IN_FULL = "monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"
_YEAR_FIRST = re.compile(r"(\d{4})[-/.] ?(\d\d?)[-/.] ?(\d\d?)\.?|(\d{4})(\d\d)(\d\d)")


def _weekday(written: object) -> Weekday:
    word = str(written).strip().lower()
    for short, full in zip(_WEEK, _IN_FULL, strict=True):
        if word.startswith(short) and full.startswith(word):
            return short
    raise ValueError(f'{written!r:.40} is not a weekday. Write names, as in ["fri", "sat"].')


def _date(written: object) -> date:
    if isinstance(written, datetime) or not (match := _YEAR_FIRST.fullmatch(str(written).strip())):
        raise ValueError(f"{str(written)!r:.40} is not a date with its year first, as 2030-12-24.")
    try:
        return date(*map(int, filter(None, match.groups())))
    except ValueError:
        raise ValueError(f"there is no such date as {written}.") from None


def _subdivisions(country: str) -> tuple[str, ...]:
    return tuple(holidays.country_holidays(country).subdivisions)


def _country(written: str) -> str:
    code = written.strip().upper()
    if not (
        re.fullmatch("[A-Z]{2,3}", code)
        and code in holidays.registry.EntityLoader.get_country_codes()
    ):
        raise ValueError(f'{written!r:.40} is not a known country. Write its ISO code, as in "KR".')
    return code


class Calendar(Definition):
    country: Annotated[str, AfterValidator(_country)] | None = None
    subdivision: Annotated[str, Field(max_length=100), AfterValidator(str.strip)] | None = None
    dates: Annotated[
        list[Annotated[date, BeforeValidator(_date)]],
        Field(max_length=MOST_DATES),
        AfterValidator(lambda dates: sorted(set(dates))),
    ] = []
    weekend: Annotated[
        list[Annotated[Weekday, BeforeValidator(_weekday)]],
        AfterValidator(lambda days: sorted(set(days), key=_WEEK.index)),
    ] = ["sat", "sun"]
    description: Label = ""

    def is_off(self, day: date) -> bool:
        if _WEEK[day.weekday()] in self.weekend or day in self._own_dates:
            return True
        return self.country is not None and day in _holidays(
            self.country, self.subdivision, day.year
        )

    @cached_property
    def _own_dates(self) -> frozenset[date]:
        return frozenset(self.dates)

    def contradictions(self) -> Iterator[tuple[str, str]]:
        if len(self.weekend) == len(_WEEK):
            yield "weekend", "has all seven days, which leaves no business day."
        if self.subdivision and not self.country:
            yield "subdivision", "needs `country`."
        if self.subdivision and self.country and not _code_of(self.country, self.subdivision):
            known = _subdivisions(self.country)
            cure = (
                did_you_mean(self.subdivision, known) or f" It has: {', '.join(known) or 'none'}."
            )
            yield "subdivision", f"{self.subdivision!r} is not one of {self.country}.{cure}"


def _code_of(country: str, subdivision: str) -> str | None:
    """As `holidays` spells it, given any letter case, and perhaps the country first: de-by."""
    wanted = subdivision.upper().removeprefix(f"{country}-")
    return next((code for code in _subdivisions(country) if code.upper() == wanted), None)


@lru_cache(maxsize=1024)
def _holidays(country: str, subdivision: str | None, year: int) -> frozenset[date]:
    code = subdivision and _code_of(country, subdivision)
    # With its neighbours, since a holiday may be observed in the year before or after its own.
    return frozenset(holidays.country_holidays(country, code, range(year - 1, year + 2)))
