"""Checking an expiry or an action's SQL against the live database."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import asyncpg

from lapse.operations.definitions import deadlines, epochs, keys
from lapse.operations.definitions.deadlines import Deadline
from lapse.operations.definitions.trial import trial
from lapse_runtime.postgres import errors
from lapse_runtime.postgres.pool import Session
from lapse_runtime.store import action_sql
from lapse_runtime.store.expiry_sql import ExpirySql
from lapse_schemas import sql_text
from lapse_schemas.definitions.expiry import Expiry, KeyColumn, Shape
from lapse_schemas.errors import Mistake, did_you_mean
from lapse_schemas.safe_conditions import safe_part

_INTEGERS = {"smallint", "integer", "bigint"}

_TABLE = """
SELECT class.oid, format('%I.%I', nspname, relname), relkind IN ('r', 'p')
FROM pg_class class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE class.oid = to_regclass($1)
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
        if (
            deadline
            and deadline.type in deadlines.NUMBERS
            and expiry.unit
            and self._is_sound("table")
        ):
            await self._check_unit(table, deadline, expiry.unit)
        if expiry.zone:  # the server's list of zones may be older than ours
            async with self.checking("zone"):
                await self._session.execute("SELECT now() AT TIME ZONE $1", expiry.zone)
        if self.mistakes or not (deadline and deadline.type):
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

    async def _find_key(self, table: str, deadline: Deadline | None) -> tuple[KeyColumn, ...]:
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

    async def _find_deadline(self, expiry: Expiry, table: str) -> Deadline | None:
        types = {name: column["type"] for name, column in self._columns.items()}
        found = None
        if not deadlines.is_expression(expiry.deadline, types):
            column = self._find_column("deadline", expiry.deadline)
            found = Deadline(column, types[column]) if column else None
        else:
            async with self.checking("deadline"):
                try:
                    found = await deadlines.read_expression(self._session, expiry, table, types)
                except ValueError as error:
                    self._fault("deadline", str(error))
        for field, message in found.mistakes(expiry) if found else ():
            self._fault(field, message)
        return found if found and found.type else None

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

    async def _check_unit(self, table: str, deadline: Deadline, unit: str) -> None:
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
