"""Whether an index lets an expiry be scanned cheaply, and the statements that would make one."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

import asyncpg

from lapse.operations.definitions import deadline_functions
from lapse.operations.definitions.trial import trial
from lapse_runtime.postgres import errors
from lapse_runtime.postgres.pool import Database, Session, local_settings
from lapse_runtime.store import catalog_lock
from lapse_runtime.store.expiry_sql import ExpirySql
from lapse_schemas import sql_text
from lapse_schemas.errors import LapseError

LARGE_TABLE = 100_000

# The table's partitions and then the table, each with our index and whether it is there yet.
# The index is named after its definition, so that an interrupted build can be picked up.
_TO_INDEX = """
SELECT format('%I.%I', nspname, relname), relkind = 'p', quote_ident(name) AS quoted, index,
       (SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass(index)), name
FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace,
     LATERAL (SELECT left(relname, 48 * length(relname) / greatest(octet_length(relname), 48))
                     || '_lapse_' || left(md5(relname || $2), 8) AS name) named,
     format('%I.%I', nspname, name) AS index
WHERE pg_class.oid IN (SELECT $1::text::regclass UNION
                       SELECT relid FROM pg_partition_tree($1::text::regclass) WHERE isleaf)
ORDER BY 2, 1
"""


class IndexReport(NamedTuple):
    is_usable: bool
    orders_ties: bool
    needs_where: bool  # the planner finds it only if given more than the safe part of `where`
    is_needed: bool  # the table is large, and has no usable index
    statements: list[str]  # that would create the best index, if it is not there


async def examine(session: Session, sql: ExpirySql) -> IndexReport:
    orders_ties = await _needs_no_sort(session, sql.ordered_by_index(with_key=True))
    is_usable = orders_ties or await has_index(session, sql)
    needs_where = is_usable and sql.where_can_fail and not await has_index(session, sql.relaxed)
    if orders_ties:
        return IndexReport(True, True, needs_where, False, [])
    rows = await session.connection.fetchval(
        f"SELECT count(*) FROM (SELECT FROM {sql.shape.table} LIMIT {LARGE_TABLE}) sample"
    )
    is_needed = rows >= LARGE_TABLE and not is_usable
    return IndexReport(is_usable, False, needs_where, is_needed, await _statements(session, sql))


async def has_index(session: Session, sql: ExpirySql) -> bool:
    return await _needs_no_sort(session, sql.ordered_by_index(with_key=False))


async def wanted_by(session: Session, sql: ExpirySql) -> set[str]:
    """The names of the indexes that serve the expiry, and of those that `apply` would make."""
    definition, _ = await _best_index(session, sql)
    names = {row["name"] for row in await session.fetch(_TO_INDEX, sql.shape.table, definition)}
    for with_key in (True, False):
        plan = await _plan(session, sql.ordered_by_index(with_key=with_key), "FORMAT JSON")
        names.update(map(json.loads, re.findall(r'"Index Name": (".*")', "".join(plan))))
    return names


async def _needs_no_sort(session: Session, query: str) -> bool:
    """The planner is the judge: only it knows whether `where` implies an index's predicate."""
    steps = [line.strip(" ->") for line in await _plan(session, query, "COSTS OFF")]
    return "Sort" not in steps and "Incremental Sort" not in steps


async def _plan(session: Session, query: str, options: str) -> list[str]:
    async with trial(session):
        off = dict.fromkeys(["enable_sort", "enable_incremental_sort", "enable_seqscan"], "off")
        await session.execute(local_settings(**off, jit="off"))
        return [line for [line] in await session.connection.fetch(f"EXPLAIN ({options}) {query}")]


async def _best_index(session: Session, sql: ExpirySql) -> tuple[str, list[str]]:
    """Its definition, and the statements that it needs first.

    Nothing in the index may raise an error, since that would fail the application's write.
    """
    statements: list[str] = []
    if sql.shape.expression:
        sql, statements = await deadline_functions.beside_table(session, sql)
    keys = (sql_text.quote_name(column.name) for column in sql.shape.key)
    definition = f"({', '.join(dict.fromkeys([sql.indexed_deadline, *keys]))})"
    if await _can_be_partial(session, sql):
        definition += f" WHERE {sql.shape.safe_where}"
    return definition, statements


async def _statements(session: Session, sql: ExpirySql) -> list[str]:
    definition, statements = await _best_index(session, sql)
    for table, is_parent, name, index, is_valid, _ in await session.fetch(
        _TO_INDEX, sql.shape.table, definition
    ):
        # A parent's index only attaches those of its partitions, and covers partitions to come.
        how = "INDEX" if is_parent else "INDEX CONCURRENTLY"
        if is_valid is False:
            statements.append(f"DROP {how} {index}")
        if not is_valid:
            statements.append(f"CREATE {how} {name} ON {table} {definition}")
    return statements


async def _can_be_partial(session: Session, sql: ExpirySql) -> bool:
    """Even a comparison may depend on the session's zone. Try it on an empty copy of the table."""
    if not (predicate := sql.shape.safe_where):
        return False
    copy, column = "pg_temp.lapse_trial", sql_text.quote_name(sql.shape.key[0].name)
    try:
        async with trial(session):
            await session.connection.fetch(f"CREATE TABLE {copy} (LIKE {sql.shape.table})")
            await session.connection.fetch(f"CREATE INDEX ON {copy} ({column}) WHERE {predicate}")
    except asyncpg.PostgresError as error:
        return isinstance(error, asyncpg.InsufficientPrivilegeError)  # we may not try, so assume
    return True


@asynccontextmanager
async def sole_builder(db: Database) -> AsyncIterator[None]:
    """Racing deploys take turns. They poll, since a build would wait for a blocked statement."""
    lock = catalog_lock.lock_id(db.namespace, "indexes")
    async with db.transaction(timeout=None) as session:
        await session.execute(local_settings(idle_in_transaction_session_timeout=0))
        while not await session.execute(f"SELECT WHERE pg_try_advisory_xact_lock({lock}, 0)"):
            await asyncio.sleep(0.2)
        yield


async def build(db: Database, statement: str) -> None:
    is_concurrent = statement.split()[2] == "CONCURRENTLY"
    try:
        async with (db.session if is_concurrent else db.transaction)(timeout=None) as session:
            if not is_concurrent:  # writers would queue behind our wait for the lock
                await session.execute(local_settings(lock_timeout="'1s'"))
            await session.connection.execute(statement)
    except asyncpg.PostgresError as error:
        raise LapseError(
            f"The index was not made: {errors.error_text(error).rstrip('.')}. Nothing was applied. "
            f"Try again, or have the table's owner run:\n    {statement};"
        ) from error
