"""`[expiry.*]`: rows of a user's table that change at their deadline."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

import msgspec
from pydantic import AfterValidator, Field

from lapse_schemas import limits
from lapse_schemas.definitions.action import Retried
from lapse_schemas.definitions.base import Label, Name, Zone
from lapse_schemas.sql_text import check_clause
from lapse_schemas.units import PositiveDuration, Rate, SignedDuration, Window
from lapse_schemas.validation import LowerCase

Clause = Annotated[str, Field(max_length=limits.SQL_LENGTH), AfterValidator(check_clause)]
DeadlineType = Literal["timestamptz", "timestamp", "date", "bigint", "double precision", "numeric"]
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# Earlier times, such as 0 or 0001-01-01, more often mean "never" than "long ago".
EARLIEST_DUE = datetime(1980, 1, 1, tzinfo=UTC)


class Expiry(Retried):
    table: Label
    deadline: Label
    offset: SignedDuration = timedelta(0)
    zone: Zone | None = None
    day: Annotated[Literal["start", "end"] | None, LowerCase] = None
    unit: Annotated[Literal["s", "ms", "us", "ns"] | None, LowerCase] = None
    where: Clause | None = None
    set: Clause | None = None
    delete: bool = False
    action: Name | None = None
    columns: list[Label] = Field([], max_length=200)
    on_return: Annotated[Literal["park", "set", "run"], LowerCase] = "park"
    backlog: Annotated[Literal["run", "skip"] | None, LowerCase] = None
    before_1980: Annotated[Literal["run", "skip"] | None, LowerCase] = None
    rate: Rate | None = None
    window: Window | None = None
    pause_above: Rate | None = None
    undo: PositiveDuration | None = None
    too_late: PositiveDuration | None = None
    enabled: bool = True
    description: Label = ""

    @property
    def is_reminder(self) -> bool:
        return not (self.set or self.delete)

    @property
    def verb(self) -> str:
        return "updates" if self.set else "deletes from" if self.delete else "watches"

    def contradictions(self) -> Iterator[tuple[str, str]]:
        if self.set and self.delete:
            yield "delete", "cannot go with `set`. Keep one."
        if self.is_reminder and not self.action:
            yield "set", "is required, unless there is `delete = true` or an `action`."
        if self.is_reminder and self.action and not self.too_late:
            yield "too_late", 'is required without `set`, or old rows would all fire. Try "6h".'
        if self.on_return != "park" and (self.is_reminder or not self.action):
            yield "on_return", "needs an `action`, with `set` or `delete`. Remove it."
        if self.columns and not self.action:
            yield "columns", "needs an `action` to receive them."
        if self.undo and self.is_reminder:
            yield "undo", "needs `set` or `delete`. A reminder changes no row."
        if self.window and not self.zone:
            yield "zone", 'is required to read `window`. Write one such as zone = "Asia/Seoul".'


class KeyColumn(msgspec.Struct, frozen=True):
    name: str
    type: str  # without its domain or length; every integer type is "bigint"


class Expression(msgspec.Struct, frozen=True):
    """A deadline that is computed from a row's columns."""

    arguments: tuple[KeyColumn, ...]  # those columns, each with its own type
    type: str
    search_path: str | None  # if it needs anything that is not built into PostgreSQL
    function: str | None = None  # that computes it; `apply` chooses one before it stores the shape


class Shape(msgspec.Struct, frozen=True):
    """What `apply` found out about an expiry's table."""

    table: str  # quoted, with its schema
    key: tuple[KeyColumn, ...]
    deadline: str  # a column's name, or the text of `expression`
    deadline_type: DeadlineType
    columns: tuple[str, ...] = ()
    index_orders_ties: bool = True  # whether rows with one deadline come out in key order
    ignored_until: datetime | None = None  # earlier deadlines, before `offset`, never fire
    expression: Expression | None = None
    safe_where: str | None = None  # as much of `where` as no row can make fail
    index_needs_where: bool = True  # whether the index is found only with the rest of `where` too
