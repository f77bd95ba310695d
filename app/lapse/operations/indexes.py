"""Whether an index lets an expiry be scanned cheaply, and the statements that would make one."""

from typing import NamedTuple

import asyncpg

from lapse.operations.inspection import trial
from lapse_runtime.database import Session, local_settings
from lapse_runtime.store.tables import ExpirySql

LARGE_TABLE = 100_000

_LEAVES = """
SELECT format('%I.%I', nspname, relname)
FROM pg_partition_tree($1::text::regclass) JOIN pg_class ON pg_class.oid = relid
     JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE isleaf AND level > 0 ORDER BY 1
"""


class IndexReport(NamedTuple):
    is_usable: bool
    orders_ties: bool
    is_needed: bool  # the table is large, and has no usable index
    statements: list[str]  # that would create the best index, if it is not there


async def examine(session: Session, sql: ExpirySql) -> IndexReport:
    if await _needs_no_sort(session, sql.ordered_by_index(with_key=True)):
        return IndexReport(True, True, False, [])
    is_usable = await _needs_no_sort(session, sql.ordered_by_index(with_key=False))
    rows = await session.connection.fetchval(
        f"SELECT count(*) FROM (SELECT FROM {sql.shape.table} LIMIT {LARGE_TABLE}) sample"
    )
    is_needed = rows >= LARGE_TABLE and not is_usable
    return IndexReport(is_usable, False, is_needed, await _statements(session, sql))


async def _needs_no_sort(session: Session, query: str) -> bool:
    """The planner is the judge: only it knows whether `where` implies an index's predicate."""
    async with trial(session):
        off = dict.fromkeys(["enable_sort", "enable_incremental_sort", "enable_seqscan"], "off")
        await session.execute(local_settings(**off, jit="off"))
        plan = await session.connection.fetch(f"EXPLAIN (COSTS OFF) {query}")
    steps = [line.strip(" ->") for [line] in plan]
    return "Sort" not in steps and "Incremental Sort" not in steps


async def _statements(session: Session, sql: ExpirySql) -> list[str]:
    table, partial = sql.shape.table, await _can_be_partial(session, sql)
    leaves = [leaf for [leaf] in await session.fetch(_LEAVES, table)]
    statements = [
        sql.create_index(each, partial=partial, concurrently=True) for each in leaves or [table]
    ]
    if leaves:  # this only attaches the partitions' indexes, and covers partitions to come
        statements.append(sql.create_index(table, partial=partial, concurrently=False))
    return statements


async def _can_be_partial(session: Session, sql: ExpirySql) -> bool:
    """A predicate may hold no subquery, and no function such as now(). Try it on an empty copy."""
    if not sql.expiry.where:
        return False
    try:
        async with trial(session):
            copy = "pg_temp.lapse_trial"
            await session.connection.fetch(f"CREATE TABLE {copy} (LIKE {sql.shape.table})")
            await session.connection.fetch(sql.create_index(copy, partial=True, concurrently=False))
    except asyncpg.PostgresError as error:
        return isinstance(error, asyncpg.InsufficientPrivilegeError) and sql.can_change_directly
    return True
