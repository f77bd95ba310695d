"""`[commands]` and `[subscription.*]`: how other services' events set and cancel timers."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from lapse_schemas.definitions.base import Definition, Label, Name, Zone
from lapse_schemas.definitions.endpoints import Topic
from lapse_schemas.expressions import check_expression
from lapse_schemas.units import Duration
from lapse_schemas.validation import LowerCase

Expression = Annotated[str, Field(max_length=2_000), AfterValidator(check_expression)]
EpochUnit = Literal["s", "ms", "us", "ns"]


class Commands(Definition):
    allow: list[Name] = []
    max_wait: Duration | None = None  # how long a due timer waits for unread events

    def actions(self) -> Iterator[tuple[str, str]]:
        return (("allow", action) for action in self.allow)


class Subscription(Definition):
    topics: list[Topic] = Field(min_length=1, max_length=100)
    action: Name
    key: Expression
    set_when: Expression | None = None
    cancel_when: Expression | None = None
    at: Expression | None = None
    after: Duration | None = None
    unit: Annotated[EpochUnit | None, LowerCase] = None
    zone: Zone | None = None
    numbers: Annotated[Literal["utc", "local"] | None, LowerCase] = None
    before_1980: Annotated[Literal["run", "skip"] | None, LowerCase] = None
    payload: Expression | None = None
    id: Expression | None = None
    allow_repeats: bool = False
    max_wait: Duration | None = None
    enabled: bool = True
    description: Label = ""

    @property
    def sets(self) -> bool:
        return self.at is not None or self.after is not None

    def contradictions(self) -> Iterator[tuple[str, str]]:
        if self.at and self.after is not None:
            yield "after", "cannot go with `at`. Keep one."
        if not self.sets and (self.set_when or self.payload or not self.cancel_when):
            yield "at", 'is required to set timers, or else `after`, such as "15m".'
        for field in ("unit", "zone", "before_1980"):
            if getattr(self, field) and not self.at:
                yield field, "needs `at`."
        if self.unit and self.zone and not self.numbers:
            yield (
                "numbers",
                'is required with both `unit` and `zone`. Write "utc" if a number counts from 1970 '
                'in UTC, or "local" if it counts on the clock of `zone`, as Debezium writes a '
                "`timestamp` column.",
            )
        if self.numbers and not self.unit:
            yield "numbers", "needs `unit`."
        if self.numbers == "local" and not self.zone:
            yield "numbers", 'needs `zone` to be "local".'
        if self.allow_repeats and self.after is None:
            yield "allow_repeats", "needs `after`."
