"""Three hand-written ways to expire coupons."""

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


async def main() -> None:
    methods = {method.__name__: method for method in (bare_update, save_each, poll)}
    db = await asyncpg.connect(os.environ["BENCH_DATABASE_URL"])
    print("ready", flush=True)
    starts_at = datetime.fromisoformat(os.environ["BENCH_STARTS_AT"])
    await db.execute("SELECT pg_sleep_until($1)", starts_at)
    await methods[os.environ["BENCH_METHOD"]](db)
    signal.pause()


if __name__ == "__main__":
    uvloop.run(main())
