"""What an idle and a draining Lapse cost the application's own writes, which pgbench plays."""

import asyncio
import os
import statistics
import sys
import time
from collections.abc import AsyncIterator, Awaitable

from bench.children import RunFailed
from bench.width.definitions import add_idle_expiries
from bench.width.figures import Figure, compared
from bench.width.loads import Rows
from bench.width.stage import ACTOR, Stage
from bench.works import LATENESS
from lapse.operations.definitions import edits

TURNS = 3
SETTLING = 0.5
KEEP_A_CORE_BUSY = "print('ready')\nwhile True: pass"

Transactions = list[tuple[float, float]]  # when each ended, and its milliseconds


async def guest(stage: Stage) -> AsyncIterator[Figure]:
    backlog, twin = Rows("coupon"), Rows("twin")
    await _pgbench(stage, "--initialize", "--scale=4")
    for table, rows in (backlog, 4_000_000), (twin, 1_000_000):
        await table.create_overdue(stage, stage.sized(rows))
    await stage.apply(backlog.definition(enabled=False))
    await add_idle_expiries(stage, range(20))
    await _write(stage, 2)  # the first write to each page after a checkpoint is dearer
    alone = _figures("alone", await _write(stage, 6))
    written, span = await asyncio.gather(_write(stage, 6), _update_all(stage, twin))
    await stage.execute(f"DROP TABLE {twin.name}")  # spares a vacuum
    beside = _figures("beside one bare UPDATE", _during(written, *span))
    await stage.start_lapse()
    for each in beside, _figures("beside an idle Lapse", await _write(stage, 6)):
        for figure in compared(each, "alone", alone):
            yield figure

    async for figure in _sharing(stage, backlog, ""):
        yield figure
    for core in range(max(1, (os.cpu_count() or 1) // 2)):
        await stage.children.spawn(f"busy-{core}", [sys.executable, "-uc", KEEP_A_CORE_BUSY])
    async for figure in _sharing(stage, backlog, ", cores half taken"):
        yield figure
    done = await stage.value("SELECT sum(size) FROM lapse.run WHERE source = $1", backlog.name)
    await backlog.check(stage, done)


async def _sharing(stage: Stage, table: Rows, when: str) -> AsyncIterator[Figure]:
    """pgbench alone and the backlog alone, against both at once. They take turns, for the noise."""
    alone, beside, full, paced = [], [], [], []
    for _ in range(TURNS):
        full.append((await _drain(stage, table, asyncio.sleep(stage.lasting(1.5), [])))[0])
        alone.append(_figures("", await _write(stage, 4)))
        rate, written = await _drain(stage, table, _write(stage, 5))
        paced.append(rate)
        beside.append(_figures(f"beside a backlog{when}", written))
    for figure in compared(_medians(beside), "alone", _medians(alone)):
        yield figure
    drained = Figure(f"backlog beside pgbench{when}", statistics.median(paced), "rows/s")
    yield drained.against("an idle server", statistics.median(full))


async def _drain(
    stage: Stage, table: Rows, meanwhile: Awaitable[Transactions]
) -> tuple[float, Transactions]:
    """The backlog's rate, and pgbench's transactions, once the pace has had time to settle."""
    runs, resumed = "FROM lapse.run WHERE source = $1 AND ended_at > $2", await stage.soon(0)
    await stage.resume(table.name)
    await stage.until(f"SELECT EXISTS (SELECT {runs})", table.name, resumed)
    since, written, until = await stage.soon(SETTLING), await meanwhile, await stage.soon(0)
    rows = await stage.value(f"SELECT sum(size) {runs}", table.name, since)
    await edits.set_enabled(stage.db, table.name, False, ACTOR)
    await asyncio.sleep(1)  # for the batches under way
    rate = (rows or 0) / (until - since).total_seconds()
    return rate, _during(written, since.timestamp(), until.timestamp())


def _medians(turns: list[list[Figure]]) -> list[Figure]:
    return [
        sorted(same, key=lambda each: each.value)[TURNS // 2] for same in zip(*turns, strict=True)
    ]


async def _update_all(stage: Stage, table: Rows) -> tuple[float, float]:
    started = time.time()
    await stage.execute(f"UPDATE {table.name} SET {LATENESS.effect}")
    return started, time.time()


def _during(transactions: Transactions, start: float, end: float) -> Transactions:
    return [each for each in transactions if start <= each[0] <= end]


async def _pgbench(stage: Stage, *options: str) -> None:
    program = stage.servers.postgres.bin_dir / "pgbench"
    await stage.children.call("pgbench", [program, *options, stage.url])


async def _write(stage: Stage, seconds: int) -> Transactions:
    await _pgbench(
        stage,
        *("--builtin=simple-update", "--protocol=prepared", "--client=4", "--no-vacuum"),
        *(f"--time={stage.lasting(seconds):.0f}", "--log", f"--log-prefix={stage.folder}/written"),
    )
    [log] = stage.folder.glob("written.*")
    lines = [map(int, line.split()) for line in log.read_text().splitlines()]
    log.unlink()
    return [(second + micros / 1e6, took / 1000) for _, _, took, _, second, micros in lines]


def _figures(what: str, transactions: Transactions) -> list[Figure]:
    if len(transactions) < 2:
        raise RunFailed(f"pgbench did next to nothing {what}; try a larger --scale")
    ends, durations = zip(*transactions, strict=True)
    return [
        Figure(f"pgbench {what}", (len(ends) - 1) / (max(ends) - min(ends)), "tps"),
        Figure(f"pgbench {what}: p99", statistics.quantiles(durations, n=100)[98], "ms"),
    ]
