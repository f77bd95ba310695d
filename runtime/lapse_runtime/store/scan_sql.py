"""The statements that find due rows in a table with deadlines: a user's, or the timers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from lapse_runtime.store.row_sql import NOW, RowSql, uncomputable
from lapse_schemas import sql_text
from lapse_schemas.definitions.expiry import TICKS_PER_SECOND, Expiry, KeyColumn, Shape
from lapse_schemas.sql_text import quote_text

__all__ = ["NOW", "DeadlineSql", "timers_of"]

_AFTER, _UNTIL = "$1::timestamptz", "$2::timestamptz"
_YEAR_2002, _YEAR_2100 = 1_009_843_200, 4_102_444_800  # a row of nines is in no unit between them


@dataclass(frozen=True)
class DeadlineSql(RowSql):
    """Finds the rows of a table that fall due in a stretch of time.

    A row on which `where` fails counts as due, so that a worker gets it and parks it. Counts always
    allow for such rows. Pages, which must be quick, do so only if `tolerant`.
    """

    tolerant: bool = False

    def with_fields(self, **fields: object) -> Self:
        return replace(self, expiry=self.expiry.model_copy(update=fields))

    @cached_property
    def where_can_fail(self) -> bool:
        return sql_text.one_line(self.expiry.where or "") != (self.shape.safe_where or "")

    @cached_property
    def first_page(self) -> str:
        """Up to $3 rows due in ($1, $2]: their keys, due times, and the last one's deadline."""
        return self._page([f"{self._index_above(_AFTER)} AND {self._index_ranges[-1]}"])

    @cached_property
    def oldest_page(self) -> str:
        """The same from the start of the index, so that it takes in -infinity."""
        return self._page(self._index_ranges)

    @cached_property
    def next_page(self) -> str:
        """The same, after the row with deadline $4 and key $5."""
        return self._page([self._is_after_cursor], has_cursor=True)

    @cached_property
    def next_oldest_page(self) -> str:
        """The same after a row at -infinity, from where it skips to 1980."""
        first, *others = self._index_ranges
        return self._page([f"{first} AND {self._is_after_cursor}", *others], has_cursor=True)

    @cached_property
    def any_due(self) -> str:
        """Whether a row may be due in ($1, $2]. The exact tests would treble its cost.

        Many sources share one such query, so it leaves out what of `where` may fail or be slow.
        The order keeps the planner on the deadline's index. It starts with the latest, since the
        earlier entries are mostly those of rows that have just fired.
        """
        return self._any_within([self._index_above(_AFTER), self._index_up_to(_UNTIL)], "DESC")

    @cached_property
    def any_backlog(self) -> str:
        """The same for all that was due by $1, starting with the earliest, as a sweep does."""
        bounds = [self._index_up_to(_AFTER), *map(self._index_above, self._floors)]
        return " OR ".join(self._any_within([each, *bounds], "ASC") for each in self._index_ranges)

    def _any_within(self, bounds: list[str], direction: str) -> str:
        where = (self if self.shape.index_needs_where else self.relaxed)._where
        conditions = " AND ".join([*self._is_in_window, *bounds, where])
        first = f"WHERE {conditions} ORDER BY {self._column} {direction} LIMIT 1"
        return f"(SELECT true FROM {self.shape.table} {first}) IS NOT NULL"

    @cached_property
    def overdue(self) -> str:
        """How many rows are overdue, counting at most $1, and since when.

        Outside a window none are, and inside it they are late only from when it opened.
        """
        since = "min(due_at)"
        if self.expiry.window:
            since = f"min(greatest(due_at, {NOW} - {self._time_in_window}))"
        return f"SELECT count(*), {since} FROM {self._due_now()} overdue"

    def due_now(self, but_not_for: DeadlineSql | None = None) -> str:
        """How many rows are due, counting at most $1, and the first few keys."""
        others = [f"({' AND '.join(but_not_for._is_claimable)}) IS NOT TRUE"] if but_not_for else []
        return f"SELECT count(*), (array_agg(key::text))[:3] FROM {self._due_now(*others)} due"

    @cached_property
    def count_between(self) -> str:
        """How many rows fall due in ($1, $2], counting at most $3."""
        rows = self._rows([self._index_above(_AFTER)], self._is_between, self._column, "$1, $2, $3")
        return f"SELECT count(*) FROM {rows} due"

    @cached_property
    def left_alone(self) -> dict[str, str]:
        """For each reason why rows never fire: how many, counting at most $1, and one's key."""
        ranges = {}
        if not (self.expiry.before_1980 or self._floors):
            is_finite = "true" if len(self._index_ranges) == 1 else f"{self._column} > '-infinity'"
            ranges["before-1980"] = [f"{is_finite} AND {self._column} <= {self._start_of_1980}"]
        if self.expiry.unit in {"s", "ms", "us"}:
            finer = [ticks for ticks in TICKS_PER_SECOND.values() if ticks > self._ticks_per_second]
            ranges["finer-unit"] = [
                f"{self._column} BETWEEN {_YEAR_2002 * ticks} AND {_YEAR_2100 * ticks}"
                for ticks in finer
            ]
        if self.shape.expression:
            value = uncomputable(self.shape)
            ranges["uncomputable"] = [f"{self._column} BETWEEN {value} AND {value}"]
        return {
            reason: f"SELECT count(*), min(key)::text FROM {self._first(rows, [])} left_alone"
            for reason, rows in ranges.items()
        }

    @cached_property
    def why_left_alone(self) -> str:
        """The reason why the row with the key in $1 never fires, whether or not it is reported."""
        failed = self.shape.expression and f"{self._column} = {uncomputable(self.shape)}"
        return f"""
            SELECT CASE WHEN NOT ({" OR ".join(self._index_ranges)}) THEN 'before-1980'
                        WHEN {failed or "false"} THEN 'uncomputable' END
            {self._given_rows}"""

    @property
    def relaxed(self) -> Self:
        """With only the part of `where` that cannot fail."""
        return self.with_fields(where=self.shape.safe_where)

    @property
    def _order(self) -> str:
        return ", ".join([self._column, *self._key_columns])

    @property
    def _is_after_cursor(self) -> str:
        deadline = f"$4::text::{self.shape.deadline_type}"
        last = ", ".join([deadline, *self._key_values(f"$5::{self.key_type}")])
        return f"({self._order}) > ({last})"

    @property
    def _is_between(self) -> list[str]:
        exactly = f"{self._due_at} > {_AFTER} AND {self._due_at} <= {_UNTIL}"
        return [self._index_up_to(_UNTIL), self._computing_once(exactly)]

    def _page(self, ranges: list[str], *, has_cursor: bool = False) -> str:
        if self.tolerant:
            cursor = f", $4, $5::{self.key_type}::text" if has_cursor else ""
            rows = self._matching(ranges, self._is_between, self._order, f"$1, $2, $3{cursor}")
        else:
            rows = self._select(self._found, ranges, self._is_between, self._order, "$3")
        return f"""
            SELECT array_agg(key), array_agg((date_part('epoch', due_at) * 1e6)::bigint),
                   to_json((array_agg(deadline))[count(*)]) #>> '{{}}'  -- ISO, in any DateStyle
            FROM {rows} page"""

    def _due_now(self, *conditions: str) -> str:
        bounds = [self._index_up_to(NOW), *map(self._index_above, self._floors)]
        return self._first(self._index_ranges, [*bounds, *self._is_due, *conditions])

    def _first(self, ranges: list[str], conditions: list[str]) -> str:
        return self._rows(ranges, conditions, self._column, "NULL, NULL, $1")

    def _rows(self, ranges: list[str], conditions: list[str], order: str, arguments: str) -> str:
        """Rows to be counted, whatever the session's zone. The last argument is the limit."""
        if self._needs_function:
            return self._matching(ranges, conditions, order, arguments)
        return self._select(self._found, ranges, conditions, order, arguments.split()[-1])

    @property
    def _needs_function(self) -> bool:
        return self.where_can_fail or bool(self.expiry.where and self.expiry.zone)

    @property
    def _matches(self) -> str:
        """Whether the row matches `where` or makes it fail, whatever the session's zone."""
        if not self._needs_function:
            return f"{self._where} IS TRUE"
        table = self.shape.table
        is_it = f"{table}.ctid = $4::tid AND {table}.tableoid = $5::oid"
        address = f"NULL, NULL, 1, {table}.ctid::text, {table}.tableoid::text"
        unmarked = DeadlineSql(self.namespace, self.name, self.expiry, self.shape)
        return f"EXISTS {unmarked._matching([is_it], [], f'{table}.tableoid', address)}"

    @property
    def _found(self) -> str:
        return f"{self._key} AS key, {self._due_at} AS due_at, {self._column} AS deadline"

    def _select(
        self, columns: str, ranges: list[str], conditions: list[str], order: str, limit: str
    ) -> str:
        """The first pending rows of each range of the index in turn, as a subquery."""
        parts = [
            f"""(SELECT {columns} FROM {self.shape.table}
                 WHERE {" AND ".join([each, *conditions, self._is_pending])}
                 ORDER BY {order} LIMIT {limit})"""
            for each in ranges
        ]
        return parts[0] if len(parts) == 1 else f"({' UNION ALL '.join(parts)} LIMIT {limit})"

    def _matching(
        self, ranges: list[str], conditions: list[str], order: str, arguments: str
    ) -> str:
        """The same through the function lapse.matching, which survives errors in `where`."""
        table, schema = self.shape.table, f'"{self.namespace}"'
        columns = f"""
            {table}.tableoid, {table}.ctid, {self._key}::text, {self._due_at},
            to_json({self._column}) #>> '{{}}' AS lapse_deadline"""
        direct = self._select(columns, ranges, conditions, order, "$3")
        relaxed = self.relaxed._select(columns, ranges, conditions, order, "ALL")
        test = f"""
            SELECT ARRAY(SELECT lapse_row FROM unnest($1) lapse_row WHERE (
                SELECT {self._where} FROM {table}
                WHERE {table}.tableoid = lapse_row.relation AND {table}.ctid = lapse_row.tid))"""
        zone = quote_text(self.expiry.zone) if self.expiry.zone else "NULL"
        queries = ", ".join(map(quote_text, [direct, relaxed, test]))
        return f"""(SELECT key::{self.key_type}, due_at, deadline
                    FROM {schema}.matching({queries}, {zone}, {arguments}))"""


def timers_of(namespace: str, action: str) -> DeadlineSql:
    where = f"action = {quote_text(action)} AND id > 0"  # as the index of due times has it
    waiting = Expiry.model_construct(
        table="timer", deadline="run_at", where=where, before_1980="run"
    )
    key = (KeyColumn("id", "bigint"),)
    shape = Shape(f'"{namespace}".timer', key, "run_at", "timestamptz", safe_where=where)
    return DeadlineSql(namespace, action, waiting, shape)
