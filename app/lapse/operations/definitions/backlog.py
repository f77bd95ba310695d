"""What would fire as soon as an expiry is applied, and whether a person must agree to that."""

from datetime import datetime
from typing import NamedTuple

import asyncpg

from lapse.operations.definitions.change import Stored
from lapse.operations.definitions.trial import trial
from lapse_runtime.postgres import errors
from lapse_runtime.postgres.pool import Session
from lapse_runtime.store.expiry_sql import ExpirySql
from lapse_runtime.store.scan_sql import DeadlineSql
from lapse_schemas.definitions import Expiry
from lapse_schemas.units import EPOCH

MOST_FOR_A_NEW_EXPIRY = 10_000
MOST_FOR_AN_EDIT = 100
MOST_COUNTED = 1_000_000

_WHAT_HAPPENS = {"set", "delete", "action"}
_WHICH_ROWS = {"offset", "zone", "day", "unit", "where", "too_late", "before_1980"}


class Due(NamedTuple):
    size: int
    keys: list[str]  # the first few

    def __str__(self) -> str:
        size = f"{self.size:,}{' or more' * (self.size == MOST_COUNTED)}"
        keys = ", ".join(f"{key:.60}" for key in self.keys)
        return f"{size} row{'s' * (self.size != 1)}" + (f", such as {keys}" if keys else "")


async def due_now(
    session: Session, sql: DeadlineSql, but_not_for: DeadlineSql | None = None
) -> Due:
    """A pause or a window only puts these rows off, so neither makes a difference here."""
    statement = sql.with_fields(window=None).due_now(
        but_not_for and but_not_for.with_fields(window=None)
    )
    [(size, keys)] = await session.connection.fetch(statement, MOST_COUNTED)
    return Due(size, keys or [])


async def where_errors(session: Session, sql: DeadlineSql, now: datetime) -> list[str]:
    """A note, if `where` fails on an overdue row. Counts take such rows in, and hide the error."""
    try:
        async with trial(session):
            await session.connection.execute(sql.settings or "SELECT")
            await session.connection.fetch(sql.oldest_page, EPOCH, now, 10_000)
    except asyncpg.PostgresError as error:
        if errors.is_outage(error):
            raise
        return [f"`where` fails on some rows, which will be parked: {errors.error_text(error)}"]
    return []


async def newly_due(session: Session, sql: ExpirySql, old: Stored, due: Due) -> Due:
    """The rows of `due` that the stored definition would not have treated in the same way."""
    assert old.fields and old.shape
    before = ExpirySql(sql.namespace, sql.name, Expiry.parse(old.fields), old.shape)

    def differ(fields: set[str]) -> bool:
        return any(getattr(before.expiry, name) != getattr(sql.expiry, name) for name in fields)

    if not due.size or differ(_WHAT_HAPPENS) or before.shape.table != sql.shape.table:
        return due
    if not differ(_WHICH_ROWS) and _deadline(before) == _deadline(sql):
        return Due(0, [])
    if before.expiry.zone != sql.expiry.zone and before.where_can_fail:
        return due  # one query cannot read the two conditions each in its own zone
    try:
        async with trial(session):
            return await due_now(session, sql, but_not_for=before)
    except asyncpg.PostgresError as error:
        if errors.is_outage(error):
            raise
        return due  # the stored definition no longer fits its table, so it fires nothing


def _deadline(sql: DeadlineSql) -> object:
    return sql.shape.deadline, sql.shape.deadline_type, sql.shape.ignored_until
