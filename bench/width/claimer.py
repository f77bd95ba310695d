"""A service that adds a row to TABLE for each firing of a remote action: `claimer.py WAY TABLE`.

The action is named after the way, which is one of WAYS.
"""

import asyncio
import os
import sys
from contextlib import suppress
from datetime import datetime
from functools import partial

import aiohttp
import asyncpg
import uvloop

ACTION, TABLE = sys.argv[1:]
NAMESPACE = os.environ["LAPSE_NAMESPACE"]
CLIENTS = 4
INSERT = f"INSERT INTO {TABLE} VALUES ($1, $2)"


async def over_sql(db: asyncpg.Connection, *, most: int, share: int) -> None:
    """Claims `most` at a time, and lets `share` of them share a transaction."""
    announced = asyncio.Event()
    await db.add_listener(NAMESPACE, lambda *_: announced.set())
    while True:
        announced.clear()
        claimed = await db.fetch(f"SELECT * FROM {NAMESPACE}.claim($1, $2)", ACTION, most)
        for first in range(0, len(claimed), share):
            firings = claimed[first : first + share]
            async with db.transaction():
                await db.executemany(INSERT, [(each["key"], each["due_at"]) for each in firings])
                tokens = [each["token"] for each in firings]
                await db.execute(f"SELECT {NAMESPACE}.finish_all($1)", tokens)
        if not claimed:
            with suppress(TimeoutError):
                await asyncio.wait_for(announced.wait(), 5)


async def over_rest(db: asyncpg.Connection, *, most: int, share: int) -> None:
    """Claims `most` at a time, and finishes `share` of them with each request."""
    url, headers = os.environ["BENCH_API_URL"], {"Authorization": os.environ["BENCH_AUTHORIZATION"]}
    claim = {"most": most, "wait": "2s"}
    async with aiohttp.ClientSession(url, headers=headers, raise_for_status=True) as api:
        while True:
            async with api.post(f"/api/actions/{ACTION}/claim", json=claim) as reply:
                claimed = (await reply.json())["items"]
            for first in range(0, len(claimed), share):
                firings = claimed[first : first + share]
                rows = [(each["key"], datetime.fromisoformat(each["due_at"])) for each in firings]
                await db.executemany(INSERT, rows)
                tokens = [each["token"] for each in firings]
                if share == 1:
                    route, body = "finish", {"token": tokens[0]}
                else:
                    route, body = "finish-many", {"tokens": tokens}
                async with api.post(f"/api/firings/{route}", json=body):
                    pass


WAYS = {
    "sql_shared": partial(over_sql, most=250, share=250),
    "sql_each": partial(over_sql, most=50, share=1),
    "rest_shared": partial(over_rest, most=250, share=250),
    "rest_each": partial(over_rest, most=50, share=1),
}


async def main() -> None:
    dbs = [await asyncpg.connect(os.environ["LAPSE_DATABASE_URL"]) for _ in range(CLIENTS)]
    print("ready", flush=True)
    await asyncio.gather(*map(WAYS[ACTION], dbs))


if __name__ == "__main__":
    uvloop.run(main())
