"""Checking and running the statements of an `sql` action."""

import re
from collections.abc import Sequence

from lapse_runtime.postgres.pool import Session
from lapse_runtime.store.claims import Claim
from lapse_schemas.sql_text import PARAMETER_TYPES, Statement

_EXPLAINABLE = re.compile(r"(select|insert|update|delete|merge|with)\b", re.IGNORECASE)


async def check(session: Session, statement: Statement) -> None:
    """Raise what the statement would raise for any firing. It changes nothing."""
    await session.connection.prepare(statement.text, name="")
    if _EXPLAINABLE.match(statement.text):  # only this checks privileges
        nulls = [None] * len(statement.parameters)
        await (await session.connection.prepare(f"EXPLAIN {statement.text}", name="")).fetch(*nulls)


async def run_in_function(
    session: Session, statements: Sequence[Statement], claims: Sequence[Claim], after_each: str
) -> None:
    """Run several statements for each firing in one pipeline. They are planned anew each time."""
    texts = [statement.text for statement in statements] + ([after_each] if after_each else [])
    unused = [""] * len(PARAMETER_TYPES)
    names = [name for each in statements for name in [*each.parameters, *unused][: len(unused)]]
    calls = [(texts, [name and str(getattr(claim, name)) for name in names]) for claim in claims]
    await session.executemany("SELECT lapse.run_statements($1, $2)", calls)
