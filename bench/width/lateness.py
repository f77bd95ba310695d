"""Lateness when deadlines are rare, dense, or known only at the last moment."""

import asyncio
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from bench.width import loads
from bench.width.figures import Figure, compared
from bench.width.stage import Stage
from bench.works import LATENESS

COUPONS = loads.Rows("coupon")
POLLER = Path(__file__).parents[1] / "peers" / "programs" / "by_hand.py"


async def lateness(stage: Stage) -> AsyncIterator[Figure]:
    await COUPONS.create(stage)
    await stage.apply(COUPONS.definition())
    await stage.start_lapse()
    ours = await _measure(stage)
    stage.children.stop()
    stage.children.running.clear()

    await stage.execute("TRUNCATE coupon")
    await stage.children.spawn(
        "poller",
        [sys.executable, POLLER],
        BENCH_DATABASE_URL=stage.url,
        BENCH_EFFECT=LATENESS.effect,
        BENCH_METHOD="poll",
        BENCH_STARTS_AT=(await stage.soon(0)).isoformat(),
    )
    for figure in compared(ours, "SKIP LOCKED poller, 20 ms", await _measure(stage)):
        yield figure


async def _measure(stage: Stage) -> list[Figure]:
    await loads.warm_up(stage, COUPONS)
    # At 11 a second, deadlines fall in every phase of a poll; at exactly 10 they would not.
    rare = await loads.stream(
        stage, COUPONS, "11 a second", per_second=11, seconds=9, first_number=0
    )
    sudden = await _insert_at_the_last_moment(stage)
    dense = await loads.stream(
        stage, COUPONS, "20,000 a second", per_second=20_000, seconds=6, first_number=1_000
    )
    return [*rare, *dense, *sudden]


async def _insert_at_the_last_moment(stage: Stage) -> list[Figure]:
    rows, first = round(100 * stage.lasting(5)), await stage.soon(0)
    for number in range(rows):
        await stage.execute("INSERT INTO coupon SELECT now() + interval '100ms', $1", -1 - number)
        await asyncio.sleep(0.01)
    await COUPONS.wait(stage, last := await stage.soon(0.1))
    return await loads.lateness(stage, COUPONS.trace, "inserted 100 ms ahead", rows, first, last)
