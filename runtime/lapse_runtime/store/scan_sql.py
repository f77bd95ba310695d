"""The statements that find due rows in a table with deadlines: a user's, or the timers."""

from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from lapse_schemas.definitions.expiry import Expiry, KeyColumn, Shape
from lapse_schemas.sql_text import quote_name, quote_text
from lapse_schemas.units import MICROSECOND, to_micros

NOW = "statement_timestamp()"
CLOCK_CHANGE = "interval '3h'"  # more than any zone's clocks move for the summer


def _interval(duration: timedelta) -> str:
    # In seconds, because a day in an interval is 23 hours long when the clocks change.
    return f"interval '{duration.total_seconds():.13g} seconds'"


def _clamped(value: str, low: object, high: object) -> str:
    return f"least(greatest({value}, {low}), {high})"


@dataclass(frozen=True)
class DeadlineSql:
    """Finds the rows of a table that fall due in a stretch of time."""

    namespace: str
    name: str
    expiry: Expiry
    shape: Shape

    def oldest_wanted(self, now: int) -> int | None:
        """Due times up to this one are passed over, by `too_late` or `backlog = "skip"`."""
        floors = []
        if self.expiry.too_late:
            floors.append(now - self.expiry.too_late // MICROSECOND)
        if self.shape.ignored_until:
            floors.append(to_micros(self.shape.ignored_until + self.expiry.offset))
        return max(floors, default=None)

    @cached_property
    def first_page(self) -> str:
        """Up to $3 rows due in ($1, $2]: their keys, due times, and the last one's deadline."""
        return self._page(self._index_above("$1::timestamptz"))

    @cached_property
    def oldest_page(self) -> str:
        """The same from the start of the index, so that it takes in -infinity."""
        return self._page("true")

    @cached_property
    def next_page(self) -> str:
        """The same, after the row with deadline $4 and key $5."""
        deadline = f"$4::text::{self.shape.deadline_type}"
        last = ", ".join([deadline, *self._key_values(f"$5::{self.key_type}")])
        return self._page(f"({self._order}) > ({last})")

    @cached_property
    def any_due(self) -> str:
        """Whether a row may be due in ($1, $2]. The exact tests would treble its cost.

        The order keeps the planner on the deadline's index.
        """
        bounds = self._index_above("$1::timestamptz"), self._index_up_to("$2::timestamptz")
        first = f"WHERE {' AND '.join(bounds)} AND {self._where} ORDER BY {self._column} LIMIT 1"
        return f"(SELECT true FROM {self.shape.table} {first}) IS NOT NULL"

    @cached_property
    def overdue(self) -> str:
        """How many rows are overdue, counting at most $1, and the oldest one's due time."""
        bounds = [self._index_up_to(NOW), *map(self._index_above, self._floors)]
        return f"""
            SELECT count(*), min(due_at) FROM (
                SELECT {self._due_at} AS due_at FROM {self.shape.table}
                WHERE {" AND ".join([*bounds, *self._is_claimable])}
                ORDER BY {self._column} LIMIT $1
            ) overdue"""

    @cached_property
    def count_between(self) -> str:
        """How many rows fall due in ($1, $2], counting at most $3."""
        window = self._between(self._index_above("$1::timestamptz"))
        return f"SELECT count(*) FROM (SELECT FROM {self.shape.table} WHERE {window} LIMIT $3) due"

    def _page(self, index_start: str) -> str:
        return f"""
            SELECT array_agg(key), array_agg(due),
                   to_json((array_agg(deadline))[count(*)]) #>> '{{}}'  -- ISO, in any DateStyle
            FROM (
                SELECT {self._key} AS key, {self._due_micros} AS due, {self._column} AS deadline
                FROM {self.shape.table}
                WHERE {self._between(index_start)}
                ORDER BY {self._order} LIMIT $3
            ) page"""

    def _between(self, index_start: str) -> str:
        index_end = self._index_up_to("$2::timestamptz")
        exactly = f"{self._due_at} > $1::timestamptz AND {self._due_at} <= $2::timestamptz"
        return f"{index_start} AND {index_end} AND {exactly} AND {self._is_pending}"

    # The key. It travels as one integer or one text; a composite as the text of a JSON array.

    @property
    def key_type(self) -> str:
        return "bigint" if [column.type for column in self.shape.key] == ["bigint"] else "text"

    @property
    def _key_columns(self) -> list[str]:
        return [self._qualified(column.name) for column in self.shape.key]

    @property
    def _key(self) -> str:
        parts = ", ".join(map(self._key_part, self.shape.key))
        key = parts if len(self.shape.key) == 1 else f"jsonb_build_array({parts})"
        return f"{key}::{self.key_type}"

    def _key_part(self, column: KeyColumn) -> str:
        """Marks and firing ids hold the key's text, so no session's time zone may show in it."""
        name = self._qualified(column.name)
        if column.type != "timestamp with time zone":
            return name
        in_utc = f"""to_char({name} AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')"""
        return f"coalesce({in_utc}, {name}::text)"

    def _key_values(self, key: str) -> list[str]:
        if len(self.shape.key) == 1:
            return [f"{key}::{self.shape.key[0].type}"]
        return [
            f"({key}::jsonb ->> {place})::{column.type}"
            for place, column in enumerate(self.shape.key)
        ]

    @property
    def _has_given_key(self) -> str:
        """The row's key is one of $1."""
        columns = ", ".join(self._key_columns)
        if len(self.shape.key) == 1:
            return f"{columns} = ANY ($1::{self.key_type}[]::{self.shape.key[0].type}[])"
        values = ", ".join(self._key_values("given"))
        return f"({columns}) IN (SELECT {values} FROM unnest($1::text[]::jsonb[]) given)"

    @property
    def _order(self) -> str:
        return ", ".join([self._column, *self._key_columns])

    # The deadline. Rows are tested on their exact due time. The index, which holds the column as
    # it is stored, is given bounds in the column's own terms.

    def _qualified(self, column: str) -> str:
        return f"{self.shape.table}.{quote_name(column)}"

    @property
    def _column(self) -> str:
        return self._qualified(self.shape.deadline)

    @property
    def _zone(self) -> str:
        return f"AT TIME ZONE {quote_text(self.expiry.zone or 'UTC')}"

    @property
    def _ticks_per_second(self) -> int:
        return 1_000 if self.expiry.unit == "ms" else 1

    @property
    def _deadline(self) -> str:
        """The column as an instant, kept within years that Python can hold."""
        column = self._column
        match self.shape.deadline_type:
            case "timestamptz":
                return _clamped(column, "'0200-01-01Z'", "'9000-01-01Z'")
            case "timestamp":
                return f"""({_clamped(column, "'0200-01-01'", "'9000-01-01'")} {self._zone})"""
            case "date":
                date = _clamped(column, "'0200-01-01'", "'9000-01-01'")
                return f"(({date} + {int(self.expiry.day == 'end')})::timestamp {self._zone})"
            case "bigint":
                ticks = self._ticks_per_second
                count = _clamped(column, -55 * 10**9 * ticks, 220 * 10**9 * ticks)
                return f"(timestamptz 'epoch' + {count} * interval '{1_000 // ticks} ms')"

    @property
    def _due_at(self) -> str:
        offset = self.expiry.offset
        return f"({self._deadline} + {_interval(offset)})" if offset else self._deadline

    @property
    def _due_micros(self) -> str:
        return f"(date_part('epoch', {self._due_at}) * 1e6)::bigint"

    def _as_stored(self, due_at: str, *, at_least: bool = False) -> str:
        """The last value of the column that is due by `due_at`, or with `at_least`, surely is."""
        offset = self.expiry.offset
        instant = f"({due_at} - {_interval(offset)})" if offset else due_at
        local = f"({instant} {self._zone})"
        if at_least:  # a local time that the clocks skip or repeat falls due after later ones
            before = f"(({instant} - {CLOCK_CHANGE}) {self._zone}) + {CLOCK_CHANGE}"
            after = f"(({instant} + {CLOCK_CHANGE}) {self._zone}) - {CLOCK_CHANGE}"
            local = f"least({before}, {after})"
        match self.shape.deadline_type:
            case "timestamptz":
                return instant
            case "timestamp":
                return local
            case "date":
                return f"({local}::date - 1)" if self.expiry.day == "end" else f"{local}::date"
            case "bigint":
                return f"floor(extract(epoch FROM {instant}) * {self._ticks_per_second})::bigint"

    def _index_up_to(self, due_at: str) -> str:
        return f"{self._column} <= {self._as_stored(due_at)}"

    def _index_above(self, due_at: str) -> str:
        return f"{self._column} > {self._as_stored(due_at, at_least=True)}"

    # The guard.

    @property
    def _where(self) -> str:
        # The line break ends a trailing comment.
        return f"({self.expiry.where}\n)" if self.expiry.where else "true"

    @property
    def _is_pending(self) -> str:
        return self._where

    @property
    def _floors(self) -> list[str]:
        floors = []
        if self.expiry.too_late:
            floors.append(f"({NOW} - {_interval(self.expiry.too_late)})")
        if self.shape.ignored_until:
            floor = self.shape.ignored_until + self.expiry.offset
            floors.append(f"timestamptz '{floor.isoformat()}'")
        return floors

    @property
    def _is_claimable(self) -> list[str]:
        return [
            f"{self._column} IS NOT NULL",
            f"{self._due_at} <= {NOW}",
            *(f"{self._due_at} > {floor}" for floor in self._floors),
            self._is_pending,
        ]


def timers_of(namespace: str, action: str, *, enabled: bool = True) -> DeadlineSql:
    where = f"action = {quote_text(action)} AND id > 0"  # as the index of due times has it
    waiting = Expiry.model_construct(table="timer", deadline="run_at", where=where, enabled=enabled)
    shape = Shape(f'"{namespace}".timer', (KeyColumn("id", "bigint"),), "run_at", "timestamptz")
    return DeadlineSql(namespace, action, waiting, shape)
