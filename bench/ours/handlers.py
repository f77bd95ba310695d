"""The Python actions that Lapse's workers run."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncpg

import lapse

UPDATE = f"UPDATE coupon SET {os.environ['BENCH_EFFECT']} WHERE id"
handled = 0


@asynccontextmanager
async def report_count(_: lapse.App) -> AsyncIterator[None]:
    yield
    print(f"handled {handled}", flush=True)


app = lapse.App(lifespan=report_count)


@app.action("empty")
async def empty(firing: lapse.Firing) -> None:
    global handled
    handled += 1


@app.action("each", transactional=True)
async def each(firing: lapse.Firing, db: asyncpg.Connection) -> None:
    await db.execute(f"{UPDATE} = $1", int(firing.key))


@app.action("reading", transactional=True)
async def reading(firing: lapse.Firing, db: asyncpg.Connection) -> None:
    await db.fetchval(f"{UPDATE} = $1 RETURNING n", int(firing.key))


@app.action("batch", transactional=True, batch=True)
async def batch(firings: list[lapse.Firing], db: asyncpg.Connection) -> None:
    await db.execute(f"{UPDATE} = ANY ($1)", [int(firing.key) for firing in firings])
