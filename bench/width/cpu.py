"""CPU per deadline in each part."""

import asyncio
import time
from collections.abc import AsyncIterator
from datetime import timedelta

from bench.width.figures import Figure
from bench.width.loads import Load, Rows, Timers
from bench.width.stage import Stage

TICK = 0.01  # the least that /proc can tell, in seconds


async def cpu(stage: Stage) -> AsyncIterator[Figure]:
    crowd, steady, timers = Rows("crowd"), Rows("steady"), Timers()
    for load in crowd, steady, timers:
        await load.create(stage)
    await stage.apply(crowd.definition() + steady.definition())
    await stage.start_lapse()
    idle = await stage.idle_cores()
    works: list[tuple[str, Load, int, timedelta]] = [
        ("rows at one instant", crowd, 1_000_000, timedelta(0)),
        ("rows, 20,000 a second", steady, 100_000, timedelta(microseconds=50)),
        ("timers with an SQL action", timers, 300_000, timedelta(0)),
    ]
    for what, load, full_size, spacing in works:
        rows = stage.sized(full_size)
        # Beyond the look-ahead when loading ends, so that the whole of the scan is counted.
        first = await stage.soon(6 + rows / 120_000)
        await load.add(stage, range(rows), first, spacing)
        await stage.settle()
        started = time.monotonic()
        async with stage.metered() as used:
            await asyncio.sleep((first + spacing * rows - await stage.soon(0)).total_seconds())
            await stage.worked_off([load.name], rows, first)
        elapsed = time.monotonic() - started
        await load.check(stage, rows)
        for part, seconds in used.items():
            above_idle = max(seconds - idle[part] * elapsed, TICK)
            yield Figure(f"{what}: {part}", above_idle / rows * 1e6, "µs each, above idle")
