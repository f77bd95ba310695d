"""What keeping copies costs an expiry, and how fast `lapse undo` puts rows back."""

import time
from collections.abc import AsyncIterator

from bench.ours.contenders import LAPSE
from bench.width.figures import Figure, compared
from bench.width.loads import Rows, backlog_and_trickle
from bench.width.stage import Stage, expect

ROWS = 60_000
PLAIN = Rows("plain")
KEPT = Rows("kept", effect=f'{PLAIN.effect}\nundo = "7d"')
RESTORED = "SELECT count(*) FROM kept WHERE n = 0 AND NOT is_used AND used_at IS NULL"


async def undo(stage: Stage) -> AsyncIterator[Figure]:
    for table in PLAIN, KEPT:
        await table.create(stage)
        await stage.apply(table.definition())
    await stage.start_lapse()
    theirs = await backlog_and_trickle(stage, PLAIN, "no copies", ROWS)
    ours = await backlog_and_trickle(stage, KEPT, "keeping copies", ROWS)
    for figure in compared(ours, "no copies", theirs):
        yield figure

    async def seconds_of(*arguments: str) -> float:
        started = time.monotonic()
        await stage.children.call("command", [*LAPSE, *arguments])
        return time.monotonic() - started

    rows = await stage.value("SELECT count(*) FROM kept")
    pausing = await seconds_of("pause", "kept")
    seconds = await seconds_of("undo", "kept", "--key", "1", "--yes")
    expect(await stage.value(RESTORED), 1, "restored")
    one = Figure(f"lapse undo, one row of {rows:,}", 1000 * seconds, "ms")
    yield one.against("lapse pause", 1000 * pausing)

    await stage.pause("plain")
    seconds = await seconds_of("undo", "kept", "--since", "1h", "--yes")
    expect(await stage.value(RESTORED), rows, "restored")
    started = time.monotonic()
    await stage.execute("UPDATE plain SET is_used = false, used_at = NULL, n = n - 1")
    others = Figure("lapse undo, all the others", (rows - 1) / seconds, "rows/s")
    yield others.against("one bare UPDATE", rows / (time.monotonic() - started))
