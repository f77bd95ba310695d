"""Deadlines that are expressions, against a plain column in tables of the same shape."""

from collections.abc import AsyncIterator
from datetime import timedelta

from bench.width.figures import Figure, compared
from bench.width.loads import Rows, backlog_and_trickle
from bench.width.stage import Stage

IDLE_EXPIRIES = 20


async def expressions(stage: Stage) -> AsyncIterator[Figure]:
    await stage.start_lapse()
    theirs = await _measure(stage, "plain", "expires_at")
    ours = await _measure(stage, "expression", "expires_at + grace * interval '1 second'")
    for figure in compared(ours, "a plain column", theirs):
        yield figure


async def _measure(stage: Stage, what: str, deadline: str) -> list[Figure]:
    """Each table also has rows that are due tomorrow. Its expiry is left paused."""
    tables = [
        Rows(f"{what}_{number}", "id bigint, grace integer", "i, 0", deadline=deadline)
        for number in range(IDLE_EXPIRIES)
    ]
    waiting, tomorrow = range(-stage.sized(5_000), 0), await stage.soon(86_400)
    for table in tables:
        await table.create(stage)
        await table.add(stage, waiting, tomorrow, timedelta(seconds=1))
    await stage.apply("".join(table.definition() for table in tables), create_indexes=True)
    await stage.settle()
    idle = await stage.idle_cost(f"{what}, {IDLE_EXPIRIES} expiries")
    busy = await backlog_and_trickle(stage, tables[0], what, 200_000)
    for table in tables:
        await stage.pause(table.name)
    return [*busy, *idle]
