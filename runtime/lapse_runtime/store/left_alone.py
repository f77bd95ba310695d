"""Rows that an expiry leaves alone, because their deadline cannot be taken as it stands."""

import random
from contextlib import suppress
from typing import NamedTuple

import asyncpg

from lapse_runtime.postgres.pool import GOOD_GUEST, INDEXED_PLANS, Database, Session, local_settings
from lapse_runtime.store.catalog import Catalog
from lapse_runtime.store.scan_sql import DeadlineSql
from lapse_schemas.hints import Key

MOST_COUNTED = 1_000
EXPIRIES_A_PASS = 100
_SETTINGS = GOOD_GUEST + local_settings(**INDEXED_PLANS)
_REASONS = {
    "before-1980": 'due before 1980. If that means never, write before_1980 = "skip"; if such '
    'rows should fire, before_1980 = "run".',
    "finer-unit": "whose deadline seems to be in a finer `unit`, and so is thousands of years "
    "away. Mend `unit` or the rows, or leave them out in `where`.",
    "uncomputable": "on which the `deadline` expression fails. Mend the rows.",
}


class Rows(NamedTuple):
    reason: str
    size: int
    example: str

    def __str__(self) -> str:
        size = f"{self.size:,} {'or more ' * (self.size >= MOST_COUNTED)}"
        rows = f"{size}row{'s' * (self.size > 1)}, such as {self.example:.100},"
        return f"leaves alone {rows} {_REASONS[self.reason]}"


async def count(session: Session, sql: DeadlineSql) -> list[Rows]:
    found = [
        Rows(reason, *row)
        for reason, statement in sql.left_alone.items()
        for row in await session.connection.fetch(statement, MOST_COUNTED)
    ]
    return [rows for rows in found if rows.size]


async def explain(session: Session, sql: DeadlineSql, key: Key) -> str | None:
    """A sentence about one row, if it is left alone."""
    reason = await session.connection.fetchval(sql.why_left_alone, [key])
    return f"It is left alone, as a row {_REASONS[reason]}" if reason else None


async def _record(session: Session, expiry: str, found: list[Rows], catalog_revision: int) -> None:
    """A count is dropped if the definitions have changed since it was planned."""
    await session.execute(
        "DELETE FROM lapse.left_alone WHERE expiry = $1 AND reason <> ALL ($2)",
        *(expiry, [rows.reason for rows in found]),
    )
    await session.executemany(
        """
        INSERT INTO lapse.left_alone (expiry, reason, count, example, revision)
        SELECT $1, $2, $3, $4, revision FROM lapse.definition, lapse.installation
        WHERE kind = 'expiry' AND name = $1 AND catalog_revision = $5
        ON CONFLICT (expiry, reason) DO UPDATE
        SET count = $3, example = $4, revision = excluded.revision""",
        [(expiry, *rows, catalog_revision) for rows in found],
    )


async def recount(db: Database, catalog: Catalog) -> None:
    """Such rows are outside every scan, so they are looked for now and then."""
    expiries = [sql for sql in catalog.expiries.values() if sql.left_alone]
    for sql in random.sample(expiries, min(len(expiries), EXPIRIES_A_PASS)):
        # A table that is locked, slow or broken is the scan's to report.
        with suppress(asyncpg.PostgresError, TimeoutError):
            async with db.transaction(timeout=2) as session:
                await session.execute(_SETTINGS)
                await _record(session, sql.name, await count(session, sql), catalog.revision)
