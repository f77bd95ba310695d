"""`[schedule.*]`: an action that recurs."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from lapse_schemas import cron as crons
from lapse_schemas import limits, payloads
from lapse_schemas.definitions.base import Definition, Label, Name, Zone
from lapse_schemas.units import Duration, PositiveDuration
from lapse_schemas.validation import LowerCase

Overlap = Literal["skip", "queue", "allow"]
SHORTEST_PERIOD = timedelta(milliseconds=10)
TIMING = {
    "cron",
    "dialect",
    "zone",
    "every",
    "delay",
    "initial_delay",
    "starts_at",
    "ends_at",
    "calendar",
    "on_holiday",
}


def _written_out(instant: object) -> object:
    if isinstance(instant, str | datetime) and not str(instant).lstrip("-").isdigit():
        return instant
    raise ValueError('must be a time with its offset, such as "2030-01-31T09:00:00+09:00".')


def _zoned(instant: datetime) -> datetime:
    if instant.tzinfo is None:
        raise ValueError(f'has no offset. Write "{instant.isoformat()}Z", or end it with "+09:00".')
    if not 1970 <= instant.year <= 9000:
        raise ValueError("must be between the years 1970 and 9000.")
    return instant.astimezone(UTC)


def _as_json(payload: Any) -> Any:
    return payloads.decode(limits.encode_payload(payload))


def _parsed(cron: str | list[str], dialect: Any) -> list[crons.Cron]:
    """For checking only: the schedule's name, which Jenkins's H needs, is not known here."""
    return [crons.parse(text, dialect, "") for text in ([cron] if isinstance(cron, str) else cron)]


Instant = Annotated[datetime, BeforeValidator(_written_out), AfterValidator(_zoned)]
Payload = Annotated[Any, AfterValidator(_as_json)]


class Schedule(Definition):
    dialect: Annotated[crons.Dialect | None, LowerCase] = None
    cron: str | list[str] | None = None
    zone: Zone = "UTC"
    every: PositiveDuration | None = None
    delay: PositiveDuration | None = None
    calendar: Name | None = None
    on_holiday: Annotated[Literal["skip", "next", "previous"], LowerCase] = "skip"
    action: Name
    payload: Payload = {}
    initial_delay: Duration = timedelta(0)
    starts_at: Instant | None = None
    ends_at: Instant | None = None
    catch_up_until: Instant | None = None
    jitter: Duration = timedelta(0)
    overlap: Annotated[Overlap | None, LowerCase] = None
    grace: PositiveDuration = timedelta(seconds=60)
    missed: Annotated[Literal["once", "all", "skip"], LowerCase] = "once"
    group: Annotated[str, Field(max_length=limits.NAME_LENGTH)] = ""
    description: Label = ""
    enabled: bool = True

    @property
    def expressions(self) -> list[str]:
        return [self.cron] if isinstance(self.cron, str) else self.cron or []

    @property
    def on_overlap(self) -> Overlap:
        return "queue" if self.delay else self.overlap or ("skip" if self.cron else "queue")

    def plans_like(self, other: Schedule) -> bool:
        """Whether firings planned for `other` are still right for this version."""
        planned = TIMING | {"action", "jitter", "enabled"}
        return all(getattr(self, field) == getattr(other, field) for field in planned)

    @model_validator(mode="before")
    @classmethod
    def _zone_from_prefix(cls, fields: Any) -> Any:
        """A CRON_TZ= prefix stands for `zone`. Mistakes in it are reported with `cron`."""
        if isinstance(fields, dict) and "zone" not in fields and "=" in str(fields.get("cron")):
            with suppress(ValueError, TypeError):
                dialect = (fields.get("dialect") or None) and str(fields["dialect"]).strip().lower()
                return fields | {"zone": crons.zone_of(_parsed(fields["cron"], dialect), None)}
        return fields

    @field_validator("cron")
    @classmethod
    def _can_fire(cls, cron: str | list[str] | None, info: ValidationInfo) -> object:
        expressions = [cron] if isinstance(cron, str) else cron or []
        if len(expressions) > 100:
            raise ValueError("has more than 100 expressions. Split the schedule.")
        parsed = _parsed(expressions, info.data.get("dialect"))
        for expression, each in zip(expressions, parsed, strict=True):
            if not each.can_fire():
                raise ValueError(f"{expression!r} can never fire: there is no such date.")
        return cron

    def contradictions(self) -> Iterator[tuple[str, str]]:
        triggers = [field for field in ("cron", "every", "delay") if getattr(self, field)]
        if not triggers:
            yield "cron", "is required, unless there is `every` or `delay`."
        if len(triggers) > 1:
            yield triggers[1], f"cannot go with `{triggers[0]}`. Keep one."
        if (period := self.every or self.delay) and period < SHORTEST_PERIOD:
            yield triggers[-1], "must be at least 10ms."
        try:
            if prefixed := [text for text in self.expressions if "=" in text]:
                crons.zone_of(_parsed(prefixed, self.dialect), self.zone)
        except ValueError as error:
            yield "zone", f"{error}."
        if self.on_holiday != "skip" and not (self.calendar and self.cron):
            yield "on_holiday", f'"{self.on_holiday}" needs both `cron` and `calendar`.'
        if self.delay and self.calendar:
            yield "calendar", "does not apply to `delay`. Use `cron` or `every`."
        if self.delay and self.overlap:
            yield "overlap", "does not apply to `delay`, whose runs never overlap. Remove it."
        if self.catch_up_until and not self.starts_at:
            yield "catch_up_until", "needs `starts_at`, which is where catching up begins."
        if self.catch_up_until and self.initial_delay:
            yield "initial_delay", "cannot go with `catch_up_until`. Keep one."
        if self.starts_at and self.ends_at and self.ends_at < self.starts_at:
            yield "ends_at", "is before `starts_at`, so the schedule can never fire."
