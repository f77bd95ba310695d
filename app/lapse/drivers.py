"""Calling one of Lapse's SQL functions on the caller's own connection, whatever its driver."""

import inspect
import os
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

lazy from sqlalchemy import text

from lapse_schemas.errors import Invalid, Mistake
from lapse_schemas.namespace import DEFAULT, in_namespace

_REFUSED = "22023"  # the SQLSTATE with which the SQL functions refuse an argument


class _Asyncpg(Protocol):
    async def fetchval(self, query: str, /, *args: Any) -> Any: ...


class _AsyncPsycopg(Protocol):
    async def execute(self, query: Any, params: Any = ..., /) -> Any: ...


class _AsyncSqlAlchemy(Protocol):
    async def scalar(self, statement: Any, params: Any = ..., /) -> Any: ...


class _DbApi(Protocol):
    def cursor(self) -> Any: ...


class _SqlAlchemy(Protocol):
    def scalar(self, statement: Any, params: Any = ..., /) -> Any: ...


AsyncConnection = _Asyncpg | _AsyncPsycopg | _AsyncSqlAlchemy
SyncConnection = _DbApi | _SqlAlchemy


def call(
    conn: Any,
    namespace: str | None,
    sql: str,
    *arguments: object,
    then: Callable[[Any], object] = lambda value: value,
) -> Any:
    """Run a query for one value, and return `then(value)`: to be awaited if `conn` is async.

    `sql` has `$1` for its parameters, and `lapse.` for the namespace.
    """
    sql = in_namespace(sql, namespace or os.environ.get("LAPSE_NAMESPACE") or DEFAULT)
    with _refusals():
        value = _fetch(conn, sql, arguments)
    return _later(value, then) if inspect.isawaitable(value) else then(value)


async def _later(value: Awaitable[Any], then: Callable[[Any], object]) -> object:
    with _refusals():
        return then(await value)


def _fetch(conn: Any, sql: str, arguments: tuple[object, ...]) -> Any:
    if hasattr(conn, "fetchval"):
        return conn.fetchval(sql, *arguments)
    named = {f"p{place}": argument for place, argument in enumerate(arguments, 1)}
    if hasattr(conn, "scalar"):
        return conn.scalar(text(re.sub(r"\$(\d)", r"(:p\1)", sql)), named)
    if not hasattr(conn, "cursor"):
        raise TypeError(
            "Pass a connection of asyncpg, psycopg or Django, or a session or connection of "
            f"SQLAlchemy, not {type(conn).__name__}."
        )
    sql = re.sub(r"\$(\d)", r"%(p\1)s", sql)
    if inspect.iscoroutinefunction(getattr(conn, "execute", None)):
        return _fetch_from_async_psycopg(conn, sql, named)
    with conn.cursor() as cursor:
        cursor.execute(sql, named)
        return _first_column(cursor.fetchone())


async def _fetch_from_async_psycopg(conn: Any, sql: str, named: dict[str, object]) -> Any:
    cursor = await conn.execute(sql, named)
    return _first_column(await cursor.fetchone())


def _first_column(row: Any) -> Any:
    """A connection's row factory decides what a row is."""
    if isinstance(row, Mapping):
        return next(iter(row.values()))
    return row[0] if isinstance(row, tuple | list) else row


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        report = server_report(error)
        if not report or report.sqlstate != _REFUSED:
            raise
        raise Invalid(Mistake("", "", f"{report.message} {report.hint or ''}".strip())) from error


class ServerReport(NamedTuple):
    """What PostgreSQL said about an error, without the statement, its parameters or any row."""

    sqlstate: str
    message: str
    hint: str | None


def server_report(error: BaseException | None) -> ServerReport | None:
    """Look through an ORM's wrappers for the error of psycopg or asyncpg."""
    for _ in range(3):
        if (diag := getattr(error, "diag", None)) and diag.sqlstate:
            return ServerReport(diag.sqlstate, diag.message_primary, diag.message_hint)
        if error and (sqlstate := getattr(error, "sqlstate", None)) and hasattr(error, "hint"):
            return ServerReport(sqlstate, str(error.args[0]), error.hint)
        error = error and error.__cause__
    return None
