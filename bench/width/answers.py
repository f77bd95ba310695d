"""How long a person waits: for the command line, and for lists over a long history."""

import statistics
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

import aiohttp

from bench.ours.contenders import LAPSE
from bench.width.figures import Figure, compared
from bench.width.stage import Stage, expect

PAGE = 5
LISTS = {
    "newest": {},
    "of one source": {"name": "source-7"},
    "failed": {"outcome": "failed"},
    "of the oldest source": {"name": "retired"},
}

# A run for each firing, which is the worst case: batches share a row.
_ADD_RUNS = """
INSERT INTO lapse.run (id, started_at, ended_at, earliest_due_at, size, origin, source, outcome,
                       worker, keys) OVERRIDING SYSTEM VALUE
SELECT i, {at}, {at}, {at}, 1, 'expiry',
       CASE WHEN i <= 10 THEN 'retired' ELSE 'source-' || i % 20 END,
       CASE i % 101 WHEN 0 THEN 'failed' ELSE 'done' END, 'worker', ARRAY[i::text]
""".format(at="$1::timestamptz + i * interval '5ms'")


async def startup(stage: Stage) -> AsyncIterator[Figure]:
    async def duration(*command: str) -> float:
        return await _median_ms(partial(stage.children.call, "command", command))

    python = await duration(sys.executable, "-c", "pass")
    commands = {
        f"lapse {arguments[0]}": [*LAPSE, *arguments]
        for arguments in (["--version"], ["--help"], ["next", "0 9 * * MON"], ["status"])
    }
    commands["import lapse"] = [sys.executable, "-c", "import lapse"]
    for what, command in commands.items():
        yield Figure(what, await duration(*command), "ms").against("bare Python", python)


async def history(stage: Stage) -> AsyncIterator[Figure]:
    few, many, yesterday = 1_000, 1_000 + stage.sized(9_999_000), await stage.soon(-86_400)
    measured = []
    async with await stage.start_api() as api:
        for numbers in range(1, few + 1), range(few + 1, many + 1):
            await stage.load(_ADD_RUNS, numbers, yesterday)
            await stage.settle()
            measured.append(
                [
                    Figure(f"{many:,} runs: {what}", await _time_list(api, filters), "ms")
                    for what, filters in LISTS.items()
                ]
            )
    for figure in compared(measured[1], f"{few:,} runs", measured[0]):
        yield figure


async def _time_list(api: aiohttp.ClientSession, filters: dict[str, str]) -> float:
    async def list_runs() -> None:
        async with api.get("/api/runs", params=filters | {"limit": str(PAGE)}) as response:
            runs = (await response.json())["items"]
        expect(sum(filters.items() <= run.items() for run in runs), PAGE, f"listed for {filters}")

    return await _median_ms(list_runs)


async def _median_ms(call: Callable[[], Awaitable[object]]) -> float:
    durations = []
    for _ in range(5):
        started = time.monotonic()
        await call()
        durations.append(1000 * (time.monotonic() - started))
    return statistics.median(durations)
