"""Effects that are SQL: an action's own, and the outbox."""

from collections.abc import Sequence
from operator import attrgetter

from lapse_runtime.database import Session
from lapse_runtime.store import timers
from lapse_runtime.store.claims import Claim
from lapse_schemas import sql_text
from lapse_worker.effects import Inside

ROWS_AT_ONCE = 4_000
SQL_AT_ONCE = 1_000


def nothing_more() -> Inside:
    async def run(session: Session, claims: Sequence[Claim]) -> None:
        """An expiry without an action has done all when its rows are changed."""

    return Inside(run, "lapse", ROWS_AT_ONCE)


def outbox(action: str) -> Inside:
    async def run(session: Session, claims: Sequence[Claim]) -> None:
        await timers.add_for_rows(session, action, claims)

    return Inside(run, "lapse", ROWS_AT_ONCE)


def run_sql(sql: str) -> Inside:
    statements = sql_text.bind(sql)

    async def run(session: Session, claims: Sequence[Claim]) -> None:
        # Several statements keep their order within each firing, which rules out a pipeline.
        for group in [claims] if len(statements) == 1 else ([claim] for claim in claims):
            for statement in statements:
                columns = [map(attrgetter(name), group) for name in statement.parameters]
                rows = list(zip(*columns, strict=True)) or [()] * len(group)
                await session.connection.executemany(statement.text, rows)

    return Inside(run, "sql", SQL_AT_ONCE)
