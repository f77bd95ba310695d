"""Effects that are SQL: an action's own, and the outbox."""

from collections.abc import Sequence
from operator import attrgetter

from lapse_runtime.postgres.pool import Session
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
    """A batch is one pipeline, in which each firing's statements end before the next's begin."""
    statements = sql_text.bind(sql)

    async def run_one(session: Session, claims: Sequence[Claim]) -> None:
        columns = [map(attrgetter(name), claims) for name in statements[0].parameters]
        rows = list(zip(*columns, strict=True)) or [()] * len(claims)
        await session.connection.executemany(statements[0].text, rows)

    async def run_several(session: Session, claims: Sequence[Claim]) -> None:
        calls = [
            (statement.text, [str(getattr(claim, name)) for name in statement.parameters])
            for claim in claims
            for statement in statements
        ]
        await session.executemany("SELECT lapse.run_statement($1, $2)", calls)

    return Inside(run_one if len(statements) == 1 else run_several, "sql", SQL_AT_ONCE)
