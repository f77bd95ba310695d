"""Faults of the users' making: definitions and handlers that misbehave beside the shop's own."""

import asyncio
import signal

from lapse_runtime.store import concerns
from tests.support.waiting import until

_TABLES = """
CREATE TABLE IF NOT EXISTS bad_row (id int PRIMARY KEY, at timestamptz, done boolean DEFAULT false);
CREATE TABLE IF NOT EXISTS bad_slow (LIKE bad_row INCLUDING ALL);
CREATE TABLE IF NOT EXISTS bad_account AS SELECT generate_series(1, 2000) AS id, 0 AS n;
CREATE OR REPLACE FUNCTION bad_where(id int) RETURNS boolean LANGUAGE plpgsql
AS 'BEGIN PERFORM pg_sleep(0.02); RETURN false; END';
CREATE OR REPLACE FUNCTION bad_purge(key text) RETURNS void LANGUAGE plpgsql
AS $$ BEGIN
    EXECUTE format('SELECT FROM %I', CASE key WHEN '5' THEN 'closed' ELSE 'bad_row' END);
END $$;
GRANT ALL ON bad_row, bad_slow, bad_account TO PUBLIC;
"""
_REPORTS = [f"bad_report{n}" for n in range(15)]
_DEFINITIONS = (
    "".join(f'action.{name}.sql = "SELECT pg_sleep(4)"\n' for name in _REPORTS)
    + """
action.bad_reset.sql = "UPDATE bad_account SET n = n + 1"
action.bad_purge = { sql = "SELECT bad_purge(:key)", retries = 0 }
expiry.bad_row = { table = "bad_row", deadline = "at", set = "at = clock_timestamp()" }
expiry.bad_slow = { table = "bad_slow", deadline = "at", where = "bad_where(id)", delete = true }
"""
)
_LET_LOOSE = """
SELECT lapse.set_timer(key::text, action, now())
FROM generate_series(1, 2) key, unnest($1::text[]) action
UNION ALL
SELECT lapse.set_timer(key::text, action, now())
FROM generate_series(1, 10) key, unnest('{bad_purge,bad_meddle}'::text[]) action
UNION ALL
SELECT lapse.set_timer('1', action, now()) FROM unnest('{bad_reset,bad_hang}'::text[]) action
"""
_ROWS = """
INSERT INTO bad_row VALUES (1, now()) ON CONFLICT (id) DO UPDATE SET at = now();
INSERT INTO bad_slow SELECT n, now() + n * interval '50ms' FROM generate_series(1, 120) n
ON CONFLICT DO NOTHING
"""
CULPRITS = {"action.bad_reset", "action.bad_hang", "expiry.bad_slow"}
PARKED = {("bad_purge", "5"), ("bad_row", "1"), ("bad_hang", "1")}


async def prepare(stage):
    await stage.sql.execute(_TABLES)
    await stage.fleet.apply(_DEFINITIONS)


async def let_loose(stage, seconds):
    """Return the names of the concerns that were raised meanwhile."""
    named = set()
    try:
        async with stage.sql.acquire() as app, app.transaction():
            await app.execute("SELECT FROM bad_account WHERE id = 2000 FOR UPDATE")
            await stage.sql.execute(stage.named(_LET_LOOSE), _REPORTS)
            await stage.sql.execute(_ROWS)
            for _ in range(round(2 * seconds)):
                await asyncio.sleep(0.5)
                named |= {concern.name for concern in await concerns.find(stage.fleet.db)}
    finally:
        await stage.sql.execute("DELETE FROM bad_slow")
    return named


async def parked(stage):
    rows = await stage.sql.fetch(stage.named("SELECT source, key FROM lapse.failure"))
    return set(map(tuple, rows))


async def set_deadly_timer(stage, action):
    """Restart each worker that it ends, as a supervisor would, and return how many that were."""
    deaths = 0
    with stage.abruptly():
        await stage.sql.execute(stage.named("SELECT lapse.set_timer('1', $1, now())"), action)

        async def is_parked():
            nonlocal deaths
            for worker in stage.each("worker"):
                if worker.process.popen.poll() is not None:
                    deaths += 1
                    await stage.end(worker, signal.SIGKILL)
                    stage.members.append(await stage.spawn("worker"))  # it may be next
            return (action, "1") in await parked(stage)

        await until(is_parked, patience=120)
    for worker in stage.each("worker"):
        await until(worker.process.is_ready)
    return deaths
