"""`[schedule.*]`: an action that recurs."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from lapse_schemas import cron as crons
from lapse_schemas import limits, payloads
from lapse_schemas.definitions.base import Definition, Label, Name, Zone
from lapse_schemas.units import Duration, PositiveDuration
from lapse_schemas.validation import LowerCase

Overlap = Literal["skip", "queue", "allow"]
SHORTEST_PERIOD = timedelta(milliseconds=10)
TIMING = {"cron", "dialect", "zone", "every", "delay", "initial_delay", "starts_at", "ends_at"}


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


Instant = Annotated[datetime, BeforeValidator(_written_out), AfterValidator(_zoned)]
Payload = Annotated[Any, AfterValidator(_as_json)]


class Schedule(Definition):
    dialect: Annotated[crons.Dialect | None, LowerCase] = None
    cron: str | list[str] | None = None
    zone: Zone = "UTC"
    every: PositiveDuration | None = None
    delay: PositiveDuration | None = None
    action: Name
    payload: Payload = {}
    initial_delay: Duration = timedelta(0)
    starts_at: Instant | None = None
    ends_at: Instant | None = None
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

    def plans_like(self, other: "Schedule") -> bool:
        """Whether firings planned for `other` are still right for this version."""
        planned = TIMING | {"action", "jitter", "enabled"}
        return all(getattr(self, field) == getattr(other, field) for field in planned)

    @field_validator("cron")
    @classmethod
    def _can_fire(cls, cron: str | list[str] | None, info: ValidationInfo) -> object:
        expressions = [cron] if isinstance(cron, str) else cron or []
        if len(expressions) > 100:
            raise ValueError("has more than 100 expressions. Split the schedule.")
        for expression in expressions:
            if not crons.parse(expression, info.data.get("dialect")).can_fire():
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
        if self.delay and self.overlap:
            yield "overlap", "does not apply to `delay`, whose runs never overlap. Remove it."
        if self.starts_at and self.ends_at and self.ends_at < self.starts_at:
            yield "ends_at", "is before `starts_at`, so the schedule can never fire."
