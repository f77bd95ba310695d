"""What an idle and a draining Lapse cost the application's own writes, which pgbench plays."""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator
from datetime import datetime

from bench.children import RunFailed
from bench.width.definitions import add_idle_expiries
from bench.width.figures import Figure, compared
from bench.width.loads import Rows
from bench.width.stage import Stage
from bench.works import LATENESS

Transactions = list[tuple[float, float]]  # when each ended, and its milliseconds


async def guest(stage: Stage) -> AsyncIterator[Figure]:
    backlog, twin, rows = Rows("coupon"), Rows("twin"), stage.sized(2_000_000)
    await _pgbench(stage, "--initialize", "--scale=4")
    for table in backlog, twin:
        await table.create_overdue(stage, rows)
    await stage.apply(backlog.definition(enabled=False))
    await add_idle_expiries(stage, range(20))
    await _write(stage, 2)  # the first write to each page after a checkpoint is dearer
    alone = _figures("alone", await _write(stage, 6))
    written, span = await asyncio.gather(_write(stage, 6), _update_all(stage, twin))
    bare = _figures("beside one bare UPDATE", _during(written, *span))
    await stage.execute(f"DROP TABLE {twin.name}")  # spares a vacuum

    await stage.start_lapse()
    idle = _figures("beside an idle Lapse", await _write(stage, 6))
    since = await stage.soon(0)
    await stage.resume(backlog.name)
    written = await _write(stage, 6)
    await stage.worked_off([backlog.name], rows, since)
    await backlog.check(stage, rows)
    [runs] = await stage.fetch("SELECT min(started_at), max(ended_at) FROM lapse.run")
    draining = _figures("beside a draining Lapse", _during(written, *map(datetime.timestamp, runs)))
    for figures in idle, draining, bare:
        for figure in compared(figures, "without Lapse", alone):
            yield figure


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
