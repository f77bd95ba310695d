"""Remote actions over SQL and REST, against an `sql` action that adds the same row."""

import sys
from collections.abc import AsyncIterator
from pathlib import Path

from bench.width.figures import Figure, compared
from bench.width.loads import Timers, backlog_and_trickle
from bench.width.stage import Stage

CLAIMER = Path(__file__).with_name("claimer.py")
WAYS = {
    "sql_shared": ("SQL, shared transactions", 40_000),
    "sql_each": ("SQL, a transaction each", 4_000),
    "rest_shared": ("REST, shared requests", 40_000),
    "rest_each": ("REST, a request each", 1_200),
}


async def remote(stage: Stage) -> AsyncIterator[Figure]:
    await (plain := Timers()).create(stage)
    await stage.start_lapse()
    theirs = await backlog_and_trickle(stage, plain, "an sql action", 60_000)
    async with await stage.start_api() as api:
        url, authorization = str(api._base_url), api.headers["Authorization"]
    for way, (what, rows) in WAYS.items():
        await (timers := Timers(way, f"noted_{way}", is_remote=True)).create(stage)
        claimer = await stage.children.spawn(
            way,
            [sys.executable, CLAIMER, way, timers.table],
            BENCH_API_URL=url,
            BENCH_AUTHORIZATION=authorization,
        )
        ours = await backlog_and_trickle(stage, timers, what, rows)
        claimer.process.terminate()  # or it would wake at each notice for the next way
        claimer.process.wait()
        stage.children.running.remove(claimer)
        for figure in compared(ours, "an sql action", theirs):
            yield figure
