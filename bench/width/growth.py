"""Ten million waiting rows or timers, against one million."""

from collections.abc import AsyncIterator
from datetime import timedelta

from bench.width import loads
from bench.width.figures import Figure, compared
from bench.width.loads import MICROSECOND, Load, Rows, Timers
from bench.width.stage import Stage, expect

FEW, MANY = 1_000_000, 10_000_000
SPACING = timedelta(milliseconds=10)


async def rows(stage: Stage) -> AsyncIterator[Figure]:
    table, many = Rows("coupon"), stage.sized(MANY)
    await table.create(stage)
    await stage.apply(table.definition())
    for figure in await _grow(stage, table):
        yield figure

    streamed, since = await stage.value("SELECT sum(size) FROM lapse.run"), await stage.soon(0)
    all_overdue = table.definition(offset="-30d")
    await stage.apply(all_overdue, accept_backlog=[table.name])
    seconds = await stage.worked_off([table.name], many, since)
    await table.check(stage, many + streamed)
    yield Figure(f"backlog of {many:,}", many / seconds, "rows/s")
    yield stage.peak_memory(f"backlog of {many:,}")


async def timers(stage: Stage) -> AsyncIterator[Figure]:
    load, many, overdue = Timers(), stage.sized(MANY), stage.sized(FEW)
    await load.create(stage)
    for figure in await _grow(stage, load):
        yield figure

    await stage.execute("TRUNCATE noted")
    since = await stage.soon(0)
    await load.add(stage, range(many, many + overdue), since - timedelta(hours=1), MICROSECOND)
    seconds = await stage.worked_off([load.name], overdue, since)
    await load.check(stage, overdue)
    expect(await stage.value("SELECT count(*) FROM lapse.timer"), many, "left waiting")
    what = f"backlog of {overdue:,} beside {many:,} waiting"
    yield Figure(what, overdue / seconds, "timers/s")
    yield stage.peak_memory(what)


async def _grow(stage: Stage, load: Load) -> list[Figure]:
    few, many, tomorrow = stage.sized(FEW), stage.sized(MANY), await stage.soon(86_400)
    await stage.start_lapse()
    await loads.warm_up(stage, load)
    measured = []
    for turn, numbers in enumerate([range(few), range(few, many)], start=1):
        await load.add(stage, numbers, tomorrow + SPACING * numbers.start, SPACING)
        await stage.settle()
        what = f"{numbers.stop:,} waiting"
        idle = await stage.idle_cost(what)
        late = await loads.stream(
            stage, load, what, per_second=1_000, seconds=5, first_number=turn * 100_000_000
        )
        measured.append([*idle, *late, stage.peak_memory(what)])
    return list(compared(measured[1], f"{few:,} waiting", measured[0]))
