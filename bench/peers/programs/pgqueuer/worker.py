# mypy: ignore-errors
# PgQueuer is installed in an environment of its own, which mypy does not see.

import asyncio
import os
import signal
import sys

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Job, Queries, QueueManager

URL = os.environ["BENCH_DATABASE_URL"]
EFFECT = os.environ["BENCH_EFFECT"]
UPDATE = f"UPDATE coupon SET {EFFECT} WHERE id = $1"


async def keep_session(db: asyncpg.Connection) -> None:
    """Spares each job the round trip in which the pool would reset its connection."""


async def work(queries: Queries) -> None:
    size = int(os.environ["BENCH_CONNECTIONS"])
    pool = await asyncpg.create_pool(URL, min_size=size, max_size=size, reset=keep_session)
    handled = 0

    async def count(job: Job) -> None:
        nonlocal handled
        handled += 1

    async def update_row(job: Job) -> None:
        await pool.execute(UPDATE, int(job.payload))

    manager = QueueManager(queries)
    manager.entrypoint("job")(update_row if EFFECT else count)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, manager.shutdown.set)
    print("ready", flush=True)
    batch = int(os.environ["BENCH_BATCH"])
    await manager.run(
        batch_size=batch,
        max_concurrent_tasks=2 * batch,  # the least it allows, and quicker than no limit
    )
    print(f"handled {handled}")


async def main() -> None:
    queries = Queries(AsyncpgDriver(await asyncpg.connect(URL)))
    await (queries.install() if sys.argv[1:] == ["migrate"] else work(queries))


uvloop.run(main())
