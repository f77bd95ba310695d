"""Hand-written ways to expire coupons."""

import asyncio
import os
import signal
from datetime import datetime

import asyncpg
import uvloop

UPDATE = f"UPDATE coupon SET {os.environ['BENCH_EFFECT']}"
DUE = "NOT is_used AND expires_at <= now()"
BATCH = 5000
POLL_SECONDS = 0.02
LOOP_BATCH = 250
LOOP_CONNECTIONS = 3


async def bare_update(db: asyncpg.Connection) -> None:
    await db.execute(f"{UPDATE} WHERE {DUE}")


async def save_each(db: asyncpg.Connection) -> None:
    async with db.transaction():
        for coupon in await db.fetch(f"SELECT * FROM coupon WHERE {DUE}"):
            await db.execute(f"{UPDATE} WHERE id = $1", coupon["id"])


async def poll(db: asyncpg.Connection) -> None:
    claim = await db.prepare(f"""
        {UPDATE} WHERE id = ANY(ARRAY(
            SELECT id FROM coupon WHERE {DUE}
            ORDER BY expires_at, id LIMIT {BATCH} FOR NO KEY UPDATE SKIP LOCKED))""")
    while True:
        await claim.fetch()
        if claim.get_statusmsg() != f"UPDATE {BATCH}":
            await asyncio.sleep(POLL_SECONDS)


async def bare_loop(db: asyncpg.Connection) -> None:
    """A handler's statement for each row, with nothing to find, claim or record."""
    last = await db.fetchval("SELECT max(id) FROM coupon")
    while (first := await db.fetchval("SELECT nextval('place')") * LOOP_BATCH) <= last:
        async with db.transaction():
            for id in range(first, first + LOOP_BATCH):
                await db.fetchval(f"{UPDATE} WHERE id = $1 RETURNING n", id)


async def main() -> None:
    methods = {method.__name__: method for method in (bare_update, save_each, poll, bare_loop)}
    method = methods[os.environ["BENCH_METHOD"]]
    count = LOOP_CONNECTIONS if method is bare_loop else 1
    dbs = [await asyncpg.connect(os.environ["BENCH_DATABASE_URL"]) for _ in range(count)]
    print("ready", flush=True)
    starts_at = datetime.fromisoformat(os.environ["BENCH_STARTS_AT"])
    await dbs[0].execute("SELECT pg_sleep_until($1)", starts_at)
    await asyncio.gather(*map(method, dbs))
    signal.pause()


if __name__ == "__main__":
    uvloop.run(main())
