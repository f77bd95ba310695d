"""Setting timers from SQL, Python and REST, against inserting plain rows in the same way."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable

import msgspec

import lapse
from bench.width.figures import Figure
from bench.width.loads import Timers
from bench.width.stage import Stage

CLIENTS = 4
BATCH = 1_000

Way = Callable[[list[str]], Awaitable[object]]


async def setting(stage: Stage) -> AsyncIterator[Figure]:
    timers, db, at = Timers(), stage.db, await stage.soon(86_400)
    await timers.create(stage)
    await stage.execute("CREATE TABLE plain (key text PRIMARY KEY, at timestamptz)")
    await stage.execute("CREATE INDEX ON plain (at)")
    await stage.start_lapse()

    async def insert(keys: list[str]) -> None:
        await db.execute("INSERT INTO plain SELECT unnest($1::text[]), $2", keys, at)

    async def sql(keys: list[str]) -> None:
        await db.execute("SELECT lapse.set_timer($1, 'note', $2::timestamptz)", *keys, at)

    async def sql_batch(keys: list[str]) -> None:
        query = "SELECT lapse.set_timers($1, 'note', $2::timestamptz[])"
        await db.execute(query, keys, [at] * len(keys))

    async def python(keys: list[str]) -> None:
        await lapse.set_timer(db, keys[0], "note", at, namespace=db.namespace)

    async def python_batch(keys: list[str]) -> None:
        batch = [lapse.Timer(key, at) for key in keys]
        await lapse.set_timers(db, batch, "note", namespace=db.namespace)

    async def rest(keys: list[str]) -> None:
        async with api.put(f"/api/timers/note/{keys[0]}", json={"at": at.isoformat()}) as response:
            await response.read()

    async def rest_batch(keys: list[str]) -> None:
        timers = [{"key": key, "at": at} for key in keys]
        async with api.post(
            "/api/timers/note", data=msgspec.json.encode({"timers": timers})
        ) as response:
            await response.read()

    calls = {1: stage.sized(8_000), BATCH: stage.sized(100)}
    ways = [
        ("SQL, one a transaction", sql, 1),
        ("Python, one a transaction", python, 1),
        ("REST, one a request", rest, 1),
        (f"SQL, {BATCH:,} a call", sql_batch, BATCH),
        (f"Python, {BATCH:,} a call", python_batch, BATCH),
        (f"REST, {BATCH:,} a request", rest_batch, BATCH),
    ]
    plain = {size: await _rate(insert, count, size) for size, count in calls.items()}
    async with await stage.start_api() as api:
        for what, way, size in ways:
            figure = Figure(what, await _rate(way, calls[size], size), "timers/s")
            yield figure.against("plain INSERT", plain[size])

    await stage.execute("UPDATE lapse.timer SET run_at = now(), due_at = now()")
    await timers.wait(stage, at)
    await timers.check(stage, sum(calls[size] * size for _, _, size in ways))


async def _rate(way: Way, calls: int, size: int) -> float:
    batches = iter(
        [[f"{way.__name__}-{size}-{call}-{n}" for n in range(size)] for call in range(calls)]
    )

    async def client() -> None:
        for keys in batches:
            await way(keys)

    started = time.monotonic()
    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return calls * size / (time.monotonic() - started)
