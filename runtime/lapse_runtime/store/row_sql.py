"""The pieces of SQL that say what a row's key is, when it falls due, and whether it may fire."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta

from lapse_schemas.definitions.expiry import (
    EARLIEST_DUE,
    TICKS_PER_SECOND,
    Expiry,
    KeyColumn,
    Shape,
)
from lapse_schemas.sql_text import quote_name, quote_text
from lapse_schemas.units import DAY, EPOCH, MICROSECOND, from_micros, read_window, to_micros
from lapse_schemas.zones import parse_zone

NOW = "statement_timestamp()"
CLOCK_CHANGE = "interval '3h'"  # more than any zone's clocks move for the summer
ROUNDING = "interval '50 us'"  # more than is lost when a fraction of a second becomes a time


def _interval(duration: timedelta) -> str:
    # In seconds, because a day in an interval is 23 hours long when the clocks change.
    return f"interval '{duration.total_seconds():.13g} seconds'"


def _clamped(value: str, low: object, high: object) -> str:
    return f"least(greatest({value}, {low}), {high})"


def uncomputable(shape: Shape) -> str:
    """What stands for a deadline whose expression fails: never due, and found by the index."""
    is_time = shape.deadline_type in {"timestamptz", "timestamp", "date"}
    return f"{shape.deadline_type} '{'294000-01-01 00:00Z' if is_time else 9 * 10**18 + 9}'"


@dataclass(frozen=True)
class RowSql:
    namespace: str
    name: str
    expiry: Expiry
    shape: Shape

    @property
    def settings(self) -> str:
        """For the transaction in which `where` and `set` are evaluated."""
        zone = (self.expiry.where or self.expiry.set) and self.expiry.zone
        return f"SET LOCAL timezone = {quote_text(zone)};" if zone else ""

    def oldest_wanted(self, now: int) -> int | None:
        """Due times up to this one are passed over, by `too_late` or `backlog = "skip"`."""
        floors = []
        if self.expiry.too_late:
            floors.append(now - self.expiry.too_late // MICROSECOND)
        if self.shape.ignored_until:
            floors.append(to_micros(self.shape.ignored_until + self.expiry.offset))
        return max(floors, default=None)

    def is_in_window(self, now: int) -> bool:
        window = self.expiry.window
        return not window or self._since_window_opened(now) < read_window(window)[1]

    def late_from(self, dues: Sequence[float], now: int) -> Sequence[float]:
        """The times from which lateness counts. Waiting for a window is not being late."""
        if not self.expiry.window:
            return dues
        opened = now - self._since_window_opened(now) // MICROSECOND
        return [max(due, opened) for due in dues]

    def _since_window_opened(self, now: int) -> timedelta:
        opens, _ = read_window(self.expiry.window or "")
        local = from_micros(now).astimezone(parse_zone(self.expiry.zone or "UTC"))
        return (local - local.replace(hour=0, minute=0, second=0, microsecond=0) - opens) % DAY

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
    def _given_keys(self) -> str:
        """What the table must be joined with for `_has_given_key`, if anything.

        `IN` would hash composite keys out of their order, which is about that of the rows on disk.
        """
        is_composite = len(self.shape.key) > 1
        return "unnest($1::text[]::jsonb[]) lapse_given_key" if is_composite else ""

    @property
    def _given_rows(self) -> str:
        """FROM and WHERE for the rows with the keys in $1. A key given twice may come twice."""
        tables = ", ".join(filter(None, [self.shape.table, self._given_keys]))
        return f"FROM {tables} WHERE {self._has_given_key}"

    @property
    def _has_given_key(self) -> str:
        columns = ", ".join(self._key_columns)
        if len(self.shape.key) == 1:
            return f"{columns} = ANY ($1::{self.key_type}[]::{self.shape.key[0].type}[])"
        return f"({columns}) = ({', '.join(self._key_values('lapse_given_key'))})"

    # The deadline. Rows are tested on their exact due time. The index, which holds the column as
    # it is stored, is given bounds in the column's own terms.

    def _qualified(self, column: str) -> str:
        return f"{self.shape.table}.{quote_name(column)}"

    @property
    def _column(self) -> str:
        """The deadline as it is stored in the row, or computed from it."""
        return self._deadline_in(self._qualified)

    @property
    def indexed_deadline(self) -> str:
        """The same without the table's name, as in an index."""
        return self._deadline_in(quote_name)

    def _deadline_in(self, spell: Callable[[str], str]) -> str:
        if not (expression := self.shape.expression):
            return spell(self.shape.deadline)
        if not expression.function:
            return f"({self.shape.deadline})"
        arguments = ", ".join(spell(column.name) for column in expression.arguments)
        return f"{expression.function}({arguments})"

    def _computing_once(self, condition: str) -> str:
        """The same condition, with one call of an expression's function, which is costly."""
        if not (self.shape.expression and self.shape.expression.function):
            return condition
        computed = f"(SELECT {self._column} OFFSET 0) lapse_once (lapse_deadline)"
        return f"(SELECT {condition.replace(self._column, 'lapse_deadline')} FROM {computed})"

    @property
    def _zone(self) -> str:
        return f"AT TIME ZONE {quote_text(self.expiry.zone or 'UTC')}"

    @property
    def _ticks_per_second(self) -> int:
        return TICKS_PER_SECOND[self.expiry.unit or "s"]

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
            case "bigint" if self.expiry.unit == "ns":
                count = _clamped(column, -9 * 10**18, 9 * 10**18)
                return f"(timestamptz 'epoch' + ({count} + 999) / 1000 * interval '1 us')"
        ticks = self._ticks_per_second
        count = _clamped(column, -55 * 10**9 * ticks, 220 * 10**9 * ticks)
        if self.shape.deadline_type == "bigint":
            return f"(timestamptz 'epoch' + {count} * interval '1 {self.expiry.unit}')"
        return f"to_timestamp(({count} / {ticks})::float8)"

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
            case fraction:
                return f"(extract(epoch FROM {instant}) * {self._ticks_per_second})::{fraction}"

    @property
    def _is_rounded(self) -> bool:
        return self.shape.deadline_type in {"double precision", "numeric"}

    def _index_up_to(self, due_at: str) -> str:
        due_at = f"({due_at} + {ROUNDING})" if self._is_rounded else due_at
        return f"{self._column} <= {self._as_stored(due_at)}"

    def _index_above(self, due_at: str) -> str:
        due_at = f"({due_at} - {ROUNDING})" if self._is_rounded else due_at
        return f"{self._column} > {self._as_stored(due_at, at_least=True)}"

    @property
    def _start_of_1980(self) -> str:
        """The last value of the column that is due before then.

        An `offset` of ten years would carry 0 past it, so deadlines up to that one count too.
        """
        last = max(EARLIEST_DUE - MICROSECOND, EPOCH + DAY + self.expiry.offset)
        instant = f"timestamptz '{last.isoformat()}'"
        return f"(SELECT {self._as_stored(instant)})"  # worked out once, not for each row

    @property
    def _index_ranges(self) -> list[str]:
        """The stretches of the index whose rows may fire, in order."""
        if self.expiry.before_1980 == "run":
            return ["true"]
        since_1980 = f"{self._column} > {self._start_of_1980}"
        if self.shape.deadline_type == "bigint":
            return [since_1980]
        # With `=`, the planner would take the order from the key's index, and read all of that.
        return [f"{self._column} <= '-infinity'", since_1980]

    # The guard.

    @property
    def _where(self) -> str:
        # The line break ends a trailing comment.
        where = f"({self.expiry.where}\n)" if self.expiry.where else "true"
        # A prepared statement keeps its literals as the first zone read them.
        return f"{where} /* {self.expiry.zone} */" if self.expiry.zone else where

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
    def _time_in_window(self) -> str:
        """How long ago the window last opened. Subtracting from a time of day wraps at midnight."""
        opens, _ = read_window(self.expiry.window or "")
        return f"(({NOW} {self._zone})::time - {_interval(opens)})::interval"

    @property
    def _is_in_window(self) -> list[str]:
        if not self.expiry.window:
            return []
        _, length = read_window(self.expiry.window)
        return [f"(SELECT {self._time_in_window} < {_interval(length)})"]

    @property
    def _is_due(self) -> list[str]:
        return [
            *self._is_in_window,
            f"{self._column} IS NOT NULL",
            f"{self._due_at} <= {NOW}",
            *(f"{self._due_at} > {floor}" for floor in self._floors),
        ]

    @property
    def _is_claimable(self) -> list[str]:
        in_range = f"({' OR '.join(reversed(self._index_ranges))})"
        return [*self._is_due, in_range, self._is_pending]
