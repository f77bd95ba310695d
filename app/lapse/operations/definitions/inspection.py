"""Checking an expiry or an action's SQL against the live database."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import asyncpg

from lapse.operations.definitions import deadline_functions, epochs, keys
from lapse.operations.definitions.trial import trial
from lapse_runtime.postgres import errors
from lapse_runtime.postgres.pool import Session
from lapse_runtime.store import action_sql
from lapse_runtime.store.expiry_sql import ExpirySql
from lapse_schemas import sql_text
from lapse_schemas.definitions.expiry import DeadlineType, Expiry, Expression, KeyColumn, Shape
from lapse_schemas.errors import Mistake, did_you_mean
from lapse_schemas.safe_conditions import safe_part

_INTEGERS = {"smallint", "integer", "bigint"}
_DEADLINE_TYPES: dict[str, DeadlineType] = {
    "timestamp with time zone": "timestamptz",
    "timestamp without time zone": "timestamp",
    "date": "date",
    "integer": "bigint",
    "bigint": "bigint",
    "double precision": "double precision",
    "numeric": "numeric",
}
_NUMBERS = {"bigint", "double precision", "numeric"}
_NEEDS = {
    "zone": ({"timestamp", "date"}, 'has no time zone. Say which it is in: zone = "Asia/Seoul".'),
    "day": ({"date"}, 'is a date. Say when in that day: day = "start" or day = "end".'),
    "unit": (
        _NUMBERS,
        'is a number. Say what it counts since 1970: unit = "s", unit = "ms", "us" or "ns".',
    ),
}
_CONVERSIONS = {
    "tstzrange": "upper({})",
    "tsrange": "upper({})",
    "daterange": "upper({})",
    "text": "{}::timestamptz",
    "character varying": "{}::timestamptz",
    "jsonb": "({} ->> 'expires_at')::timestamptz",
}
_ONE_NAME = re.compile(r'[\w$]+|"[^"]*"')

_TABLE = """
SELECT class.oid, format('%I.%I', nspname, relname), relkind IN ('r', 'p')
FROM pg_class class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE class.oid = to_regclass($1)
"""
_TYPE_AND_PATH = """
SELECT format_type($1, NULL),
       (SELECT string_agg(quote_ident(name), ', ') FROM unnest(current_schemas(false)) name)
"""
_TABLES = """
SELECT oid::regclass::text FROM pg_class
WHERE relkind IN ('r', 'p') AND NOT relispartition
  AND relnamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema', $1)
"""
# Types come without domain or length, so that widening a key's column cuts no key short.
_COLUMNS = """
WITH RECURSIVE typed AS (
    SELECT attname, attnum, atttypid AS type FROM pg_attribute
    WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attname, attnum, typbasetype FROM typed JOIN pg_type ON oid = type WHERE typtype = 'd'
)
SELECT attname AS name, format_type(type, -1) AS type
FROM typed JOIN pg_type ON oid = type WHERE typtype <> 'd' ORDER BY attnum
"""


class _Deadline(NamedTuple):
    text: str
    type: DeadlineType
    expression: Expression | None


class Inspector:
    def __init__(self, session: Session, subject: str) -> None:
        self.mistakes: list[Mistake] = []
        self._session = session
        self._subject = subject
        self._columns: dict[str, asyncpg.Record] = {}

    @asynccontextmanager
    async def checking(self, field: str) -> AsyncIterator[None]:
        """Take the block's SQL error, if it has one, as a mistake in `field`."""
        try:
            async with trial(self._session):
                yield
        except asyncpg.PostgresError as error:
            if errors.is_outage(error):
                raise
            self._fault(field, await self._with_cure(field, error))

    async def check_sql(self, sql: str) -> None:
        for statement in sql_text.bind(sql):
            async with self.checking("sql"):
                await action_sql.check(self._session, statement)

    async def find_shape(self, expiry: Expiry) -> Shape | None:
        """The shape of the expiry's table, if nothing about it is amiss."""
        if not (table := await self._find_table(expiry.table)):
            return None
        deadline = await self._find_deadline(expiry, table)
        key = await self._find_key(table, deadline)
        columns = [self._find_column("columns", name) for name in expiry.columns]
        await self._check_clauses(expiry, table)
        if deadline and deadline.type in _NUMBERS and expiry.unit and self._is_sound("table"):
            await self._check_unit(table, deadline, expiry.unit)
        if expiry.zone:  # the server's list of zones may be older than ours
            async with self.checking("zone"):
                await self._session.execute("SELECT now() AT TIME ZONE $1", expiry.zone)
        if self.mistakes or not deadline:
            return None
        json_columns = {name.lower() for name, c in self._columns.items() if c["type"] == "json"}
        return Shape(
            *(table, key, deadline.text, deadline.type, tuple(filter(None, columns))),
            expression=deadline.expression,
            safe_where=expiry.where
            and safe_part(expiry.where, json_columns, zoned=bool(expiry.zone)),
        )

    async def check_claim(self, sql: ExpirySql) -> None:
        async with self.checking("table"):
            await sql.probe(self._session)

    async def _find_table(self, written: str) -> str | None:
        async with self.checking("table"):
            if not (found := await self._session.fetchrow(_TABLE, written)):
                cure = did_you_mean(written, await self._tables(), key=_bare_name)
                self._fault("table", f"there is no table {written!r}.{cure}")
            elif not found[2]:
                self._fault("table", f"{found[1]} is not a table. Name the table behind it.")
            else:
                await self._session.execute("SET LOCAL search_path = ''")  # to qualify types
                columns = await self._session.fetch(_COLUMNS, found[0])
                self._columns = {column["name"]: column for column in columns}
                return str(found[1])
        return None

    async def _find_key(self, table: str, deadline: _Deadline | None) -> tuple[KeyColumn, ...]:
        types = {name: column["type"] for name, column in self._columns.items()}
        try:
            names = await keys.find_key(
                *(self._session, table, deadline and deadline.text),
                is_plain=lambda name: not types[name].endswith(("[]", "jsonb")),
            )
        except ValueError as error:
            self._fault("table", str(error))
            return ()
        return tuple(
            KeyColumn(name, "bigint" if types[name] in _INTEGERS else types[name]) for name in names
        )

    def _find_column(self, field: str, written: str) -> str | None:
        name = written.strip().strip('"')
        alike = [column for column in self._columns if column.lower() == name.lower()]
        if written in self._columns or name in self._columns:
            return written if written in self._columns else name
        if len(alike) == 1:
            return alike[0]
        self._fault(field, f"there is no column {written!r}.{did_you_mean(name, self._columns)}")
        return None

    async def _find_deadline(self, expiry: Expiry, table: str) -> _Deadline | None:
        written = expiry.deadline
        is_column = written.lower() in map(str.lower, self._columns)
        if is_column or not written or _ONE_NAME.fullmatch(written):
            column = self._find_column("deadline", written)
            type = column and self._check_type(expiry, column, self._columns[column]["type"])
            return _Deadline(column, type, None) if column and type else None
        async with self.checking("deadline"):
            try:
                return await self._check_expression(expiry, table)
            except ValueError as error:
                self._fault("deadline", str(error))
        return None

    async def _check_expression(self, expiry: Expiry, table: str) -> _Deadline | None:
        text = sql_text.one_line(sql_text.check_clause(expiry.deadline))
        session, words = self._session, sql_text.words(text)
        # As in its function, the expression sees the columns and not the table's name.
        query = f"SELECT ({text}) FROM (SELECT * FROM {table}) lapse_row WHERE ({text}) IS NULL"
        [result] = (await session.connection.prepare(query, name="")).get_attributes()
        arguments = tuple(
            KeyColumn(name, column["type"])
            for name, column in sorted(self._columns.items())
            if name.lower() in words
        )
        if changeable := await deadline_functions.changeable_part(session, text):
            raise ValueError(f"must depend on the row alone, but has {changeable}. Use `where`.")
        if not arguments:
            raise ValueError("must be a column, or an expression over columns.")
        stored_as, search_path = (await session.fetch(_TYPE_AND_PATH, result.type.oid))[0]
        with suppress(asyncpg.PostgresError):
            async with trial(session):
                await session.execute("SET LOCAL search_path = ''")
                await session.connection.prepare(query, name="")
                search_path = None
        type = self._check_type(expiry, "the expression", stored_as)
        return (
            _Deadline(text, type, Expression(arguments, stored_as, search_path)) if type else None
        )

    def _check_type(self, expiry: Expiry, column: str, stored_as: str) -> DeadlineType | None:
        if not (deadline_type := _DEADLINE_TYPES.get(stored_as)):
            cure = _CONVERSIONS.get(stored_as, "").format(sql_text.quote_name(column))
            self._fault(
                "deadline",
                f"{column} is {stored_as}. It must be timestamptz, timestamp, date, an integer, "
                "numeric or double precision, or an expression that gives one"
                + (f", such as {cure}." if cure and column in self._columns else "."),
            )
            return None
        for field, (types, cure) in _NEEDS.items():
            if deadline_type in types and not getattr(expiry, field):
                self._fault(field, f"is required, because {column} {cure}")
            elif deadline_type not in types and getattr(expiry, field) and field != "zone":
                self._fault(field, f"does not apply to {column}, which is {stored_as}. Remove it.")
        return deadline_type

    async def _check_clauses(self, expiry: Expiry, table: str) -> None:
        """EXPLAIN also checks privileges and row security, and changes nothing."""
        statements = {
            "table": f"SELECT FROM {table}",
            "where": expiry.where and f"SELECT FROM {table} WHERE ({expiry.where}\n)",
            "set": expiry.set and f"UPDATE {table} SET {expiry.set}\n WHERE false",
            "delete": expiry.delete and f"DELETE FROM {table} WHERE false",
        }
        for field, statement in statements.items():
            if statement and self._is_sound("table"):
                async with self.checking(field):
                    await self._session.connection.fetch(f"EXPLAIN {statement}")

    async def _check_unit(self, table: str, deadline: _Deadline, unit: str) -> None:
        """In a wrong unit, rows would fire far too early or never."""
        value = f"({deadline.text})" if deadline.expression else sql_text.quote_name(deadline.text)
        async with self.checking("unit"):
            with suppress(asyncpg.DataError):  # an expression may fail on a row
                if problem := await epochs.contradiction(self._session, table, value, unit):
                    self._fault("unit", f"{deadline.text} {problem}")

    async def _with_cure(self, field: str, error: asyncpg.PostgresError) -> str:
        problem, text = error.args[0], errors.error_text(error).rstrip(".")
        name = quoted[1] if (quoted := re.search(r'"([^"]+)"', problem)) else ""
        match error:
            case asyncpg.UndefinedColumnError() if "Perhaps" not in text:
                columns = (c if c.islower() else sql_text.quote_name(c) for c in self._columns)
                cure = did_you_mean(name, columns, key=_bare_name)
                return f"{text}.{cure or ' If it is text, put it in single quotes.'}"
            case asyncpg.UndefinedTableError():
                return f"{text}.{did_you_mean(name, await self._tables(), key=_bare_name)}"
            case asyncpg.InvalidNameError():
                return f"""{text}. Spell it as in SQL, such as table = 'shop."Gift Cards"'."""
            case asyncpg.LockNotAvailableError():
                return "cannot be checked while another session locks the table. Try again later."
            case asyncpg.InsufficientPrivilegeError() if "row-level security" in problem:
                return f"{problem}. Give Lapse's database role BYPASSRLS."
            case asyncpg.InsufficientPrivilegeError() if field == "sql":
                return f"{text}. Grant it to Lapse's database role."
            case asyncpg.InsufficientPrivilegeError():
                return f"{text}. Grant Lapse's role SELECT and UPDATE (and DELETE to delete)."
        if field == "sql" and re.search(r"operator does not exist.* text|of type text", problem):
            return f"{problem}. Note that :key is text; cast it, as in :key::bigint."
        return f"{text}."

    async def _tables(self) -> list[str]:
        return [name for [name] in await self._session.fetch(_TABLES, self._session.namespace)]

    def _is_sound(self, field: str) -> bool:
        return all(mistake.field != field for mistake in self.mistakes)

    def _fault(self, field: str, message: str) -> None:
        self.mistakes.append(Mistake(self._subject, field, message))


def _bare_name(table: str) -> str:
    return table.rpartition(".")[2].strip('"').lower()
