"""The app that the tests' workers run. A firing's payload tells its handler what to do.

`call` has a row for each time that a handler's code starts, whatever becomes of it. `effect` has
one for each that went through.
"""

import asyncio
import os
import sys
import time
from contextlib import asynccontextmanager, suppress

import asyncpg

import lapse

TABLES = """
CREATE TABLE call (id serial, action text, key text, firing_id text, attempt integer, pid integer,
                   due_at timestamptz, payload text, neighbours integer,
                   at timestamptz DEFAULT clock_timestamp(), ended_at timestamptz);
CREATE TABLE effect (id serial, key text, due_at timestamptz, note text,
                     at timestamptz DEFAULT clock_timestamp());
CREATE TABLE gate (name text);
CREATE TABLE heard (id serial, key text, event text);
CREATE TABLE account (id text PRIMARY KEY, n integer DEFAULT 0);
CREATE TABLE entry (account text REFERENCES account DEFERRABLE INITIALLY DEFERRED);
"""


@asynccontextmanager
async def lifespan(app):
    async with asyncpg.create_pool(os.environ["LAPSE_DATABASE_URL"], min_size=0, max_size=3) as sql:
        app.state.sql, app.state.loop = sql, asyncio.get_running_loop()
        yield
        await sql.execute("INSERT INTO heard (key, event) VALUES ($1, 'closed')", str(os.getpid()))


app = lapse.App(lifespan=lifespan)


async def behave(firing, db=None, neighbours=0):
    sql, orders = app.state.sql, firing.payload
    call = await sql.fetchval(
        """
        INSERT INTO call (action, key, firing_id, attempt, pid, due_at, payload, neighbours)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8) RETURNING id""",
        *(firing.action, firing.key, firing.id, firing.attempt, os.getpid(), firing.due_at),
        *(str(orders), neighbours),
    )
    record = "INSERT INTO effect (key, due_at) VALUES ($1, $2)", firing.key, firing.due_at
    try:
        if db:
            await db.execute(*record)
        await asyncio.sleep(orders.get("sleep", 0))
        time.sleep(orders.get("block", 0))
        while "gate" in orders and not await is_open(orders["gate"]):
            await asyncio.sleep(0.03)
        if firing.attempt <= orders.get("fail", 0):
            raise ValueError(f"attempt {firing.attempt} went wrong")
        if trick := orders.get("trick"):
            await TRICKS[trick](firing, db or sql)
        if not db:
            await sql.execute(*record)
    finally:
        await sql.execute("UPDATE call SET ended_at = clock_timestamp() WHERE id = $1", call)
    return f"result of {firing.key}"


async def is_open(gate):
    return await app.state.sql.fetchval("SELECT true FROM gate WHERE name = $1", gate)


TRICKS = {}


def trick(function):
    TRICKS[function.__name__] = function


@trick
async def swallow(firing, db):
    with suppress(asyncpg.PostgresError):
        await db.execute("SELECT 1 / 0")


@trick
async def nest(firing, db):
    with suppress(asyncpg.PostgresError):
        async with db.transaction():
            await db.execute("INSERT INTO effect (key) VALUES ($1)", firing.key)
            await db.execute("SELECT 1 / 0")


@trick
async def commit(firing, db):
    await db.execute("COMMIT")


@trick
async def roll_back(firing, db):
    await db.execute("ROLLBACK")


@trick
async def close(firing, db):
    await db.close()


@trick
async def two_at_once(firing, db):
    await asyncio.gather(db.execute("SELECT pg_sleep(0.2)"), db.execute("SELECT"))


@trick
async def orphan(firing, db):
    await db.execute("INSERT INTO entry VALUES ('nobody')")


@trick
async def child_first(firing, db):
    await db.execute("INSERT INTO entry VALUES ($1)", firing.key)
    await db.execute("INSERT INTO account VALUES ($1)", firing.key)


@trick
async def credit(firing, db):
    await db.execute("UPDATE account SET n = n + 1 WHERE id = $1", firing.key)


@trick
async def again(firing, db):
    if left := firing.payload["left"]:
        payload = firing.payload | {"left": left - 1}
        await lapse.set_timer(db, firing.key, firing.action, firing.due_at, payload)


@trick
async def veto(firing, db):
    raise lapse.Veto("not this one")


@trick
async def give_up(firing, db):
    raise lapse.GiveUp("hopeless")


@trick
async def retry_after(firing, db):
    if firing.attempt == 1:
        raise lapse.RetryAfter("too many requests", 0.7)


@trick
async def exit(firing, db):
    sys.exit(3)


@trick
async def leak_cancellation(firing, db):
    raise asyncio.CancelledError


@trick
async def fail_in_task_group(firing, db):
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(asyncio.to_thread(int, "no number"))


async def transactional(firing, db):
    try:
        return await behave(firing, db)
    except asyncio.CancelledError:
        await hear(firing, "cancelled")
        raise


async def transactional_list(firings, db):
    for firing in firings:
        await behave(firing, db, len(firings) - 1)


async def leased(firing):
    try:
        return await behave(firing)
    except asyncio.CancelledError:
        await hear(firing, "cancelled")
        raise


async def leased_list(firings):
    for firing in firings:
        await behave(firing, neighbours=len(firings) - 1)


def threaded(firing):
    if firing.payload.get("trick") == "stop_iteration":
        next(iter([]))
    result = asyncio.run_coroutine_threadsafe(behave(firing), app.state.loop).result()
    time.sleep(firing.payload.get("linger", 0) if firing.attempt == 1 else 0)
    return result


VARIANTS = {
    "": {},
    "_hooked": {},
    "_tuned": {},
    "_timed": {"timeout": "1s"},
    "_limited": {"concurrency": 2},
    "_punctual": {"too_late": "1h"},
}
for handler in (transactional, leased, threaded):
    for suffix, options in VARIANTS.items():
        app.action(
            handler.__name__ + suffix,
            transactional=handler is transactional,
            **{"retries": 1, "backoff": "50ms"} | options,
        )(handler)
app.action("transactional_list", transactional=True, batch=10, retries=0)(transactional_list)
app.action("leased_list", batch=10, retries=0)(leased_list)


async def hear(firing, event):
    await app.state.sql.execute("INSERT INTO heard (key, event) VALUES ($1, $2)", firing.key, event)


for action in ("transactional_hooked", "leased_hooked"):

    @app.on("fired", action=action)
    async def fired(firing):
        await hear(firing, "fired")

    @app.on("veto", action=action)
    def is_unwanted(firing):
        return firing.payload.get("unwanted")

    @app.on("before_run", action=action)
    async def before_run(firing):
        await hear(firing, "before_run")
        sys.exit("a hook that fails harms nothing")

    @app.on("after_run", action=action)
    async def after_run(firing, result, error):
        await hear(firing, f"after_run {result or error}")

    @app.on("gave_up", action=action)
    async def gave_up(firing, error):
        await hear(firing, f"gave_up {error}")


@app.on("missed")
async def missed(firing):
    await hear(firing, "missed")
