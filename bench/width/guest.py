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

RATE = 20_000

Transactions = list[tuple[float, float]]  # when each ended, and its milliseconds


async def guest(stage: Stage) -> AsyncIterator[Figure]:
    backlog, twin, many = Rows("coupon"), Rows("twin"), stage.sized(2_000_000)
    paced = Rows("paced", effect=f'{backlog.effect}\nrate = "{RATE}/s"')
    few = stage.sized(6 * RATE)
    await _pgbench(stage, "--initialize", "--scale=4")
    for table, rows in (backlog, many), (twin, many), (paced, few):
        await table.create_overdue(stage, rows)
    await stage.apply(backlog.definition(enabled=False) + paced.definition(enabled=False))
    await add_idle_expiries(stage, range(20))
    await _write(stage, 2)  # the first write to each page after a checkpoint is dearer
    alone = _figures("alone", await _write(stage, 6))
    written, span = await asyncio.gather(_write(stage, 6), _update_all(stage, twin))
    beside = {"one bare UPDATE": _during(written, *span)}
    await stage.execute(f"DROP TABLE {twin.name}")  # spares a vacuum

    await stage.start_lapse()
    beside["an idle Lapse"] = await _write(stage, 6)
    beside[f"Lapse draining at {RATE:,} a second"] = await _write_while_draining(stage, paced, few)
    beside["Lapse draining at full speed"] = await _write_while_draining(stage, backlog, many)
    for what, written in beside.items():
        for figure in compared(_figures(f"beside {what}", written), "alone", alone):
            yield figure


async def _write_while_draining(stage: Stage, table: Rows, rows: int) -> Transactions:
    since = await stage.soon(0)
    await stage.resume(table.name)
    written = await _write(stage, 6)
    await stage.worked_off([table.name], rows, since)
    await table.check(stage, rows)
    [span] = await stage.fetch(
        "SELECT min(started_at), max(ended_at) FROM lapse.run WHERE source = $1", table.name
    )
    return _during(written, *map(datetime.timestamp, span))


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
