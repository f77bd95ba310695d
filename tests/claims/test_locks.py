"""A firing that meets a lock gives way without a trace, backs off, and can be seen waiting."""

import asyncio
import json

from lapse_runtime.store import catalog_lock, concerns
from lapse_worker.transactional import lock_waits
from tests.expiries.helpers import column, section
from tests.support.waiting import until

SET_TIMERS = "SELECT lapse.set_timer(id::text, 'cancel', now()) FROM unnest($1::int[]) id"
GAVE_WAY = "SELECT count(*) > 0 FROM lapse.setback JOIN lapse.timer ON id::text = row"


async def test_paying_and_cancelling_works_at_every_isolation_level(fleet):
    await fleet.sql.execute("CREATE TABLE orders AS SELECT generate_series(1, 90) id, 'new' state")
    cancel = "UPDATE orders SET state = 'cancelled' WHERE id = :key::int AND state = 'new'"
    await fleet.apply(section("action.cancel", sql=cancel))
    await fleet.start("standalone")

    for place, level in enumerate(["read_committed", "repeatable_read", "serializable"]):
        paid, ids = 30 * place + 15, range(30 * place + 1, 30 * place + 31)
        async with fleet.sql.acquire() as app, app.transaction(isolation=level):
            async with fleet.sql.acquire() as claims, claims.transaction():
                # However slow this test is, no claim comes before the payment.
                lock = catalog_lock.lock_id("lapse", "claims")
                await claims.execute("SELECT pg_advisory_xact_lock($1, 0)", lock)
                await fleet.sql.execute(SET_TIMERS, ids)
                await app.execute("UPDATE orders SET state = 'paid' WHERE id = $1", paid)
            await fleet.until("SELECT count(*) FROM lapse.timer", 1)
            await fleet.until(GAVE_WAY, True)
            assert await app.fetchval("SELECT lapse.cancel_timer($1, 'cancel')", str(paid))
    assert await column(fleet, "SELECT id FROM orders WHERE state = 'paid' ORDER BY 1") == [
        15,
        45,
        75,
    ]


async def test_a_large_job_backs_off_is_seen_waiting_and_finishes_on_a_busy_table(fleet):
    await fleet.sql.execute("CREATE TABLE account AS SELECT generate_series(1, 100) id, 0 AS n")
    job = "SELECT pg_sleep(0.06); UPDATE account SET n = n + 1"
    await fleet.apply(section("action.reset", sql=job, retries=0))
    [process] = await fleet.start("standalone")

    async def keep_locked(id):
        """Never unlocked for long, and held for longer than Lapse waits at first."""
        while True:
            await fleet.sql.execute(
                f"SELECT FROM account WHERE id = {id} FOR UPDATE; SELECT pg_sleep(0.35)"
            )

    async with fleet.sql.acquire() as app, app.transaction():
        await app.execute("SELECT FROM account WHERE id = 100 FOR UPDATE")
        await fleet.sql.execute("SELECT lapse.set_timer('monthly', 'reset', now())")
        due = await fleet.sql.fetchrow("SELECT run_at, xmin::text FROM lapse.timer")
        [concern] = await until(lambda: concerns.find(fleet.db))
        assert str(concern).startswith("action.reset has 'monthly' waiting for a lock: It gave way")
        assert await fleet.sql.fetchrow("SELECT run_at, xmin::text FROM lapse.timer") == due
        assert await fleet.sql.fetchval("SELECT times FROM lapse.setback") <= 3
        explained = json.loads((await fleet.cli("explain", "reset", "monthly", "--json")).stdout)
        assert "waiting for a lock" in " ".join(explained["reasons"])
        assert process.events("waiting for a lock")[0]["key"] == "monthly"
        busy = [asyncio.create_task(keep_locked(id)) for id in (20, 40, 60)]
    try:
        await fleet.until("SELECT array_agg(DISTINCT n) FROM account", [1])
    finally:
        for task in busy:
            task.cancel()
    await fleet.until("SELECT array_agg(outcome || attempt) FROM lapse.history", ["done1"])
    assert await concerns.find(fleet.db) == []


async def test_a_patient_job_still_gives_way_before_a_deadlock(fleet):
    await fleet.sql.execute("CREATE TABLE account AS SELECT generate_series(1, 2) id, 0 AS n")
    await fleet.apply(section("action.reset", sql="UPDATE account SET n = n + 1"))
    await fleet.sql.execute("""
        SELECT lapse.set_timer('monthly', 'reset', now());
        INSERT INTO lapse.setback (source, row, state, cause, times, took)
        SELECT 'action.reset', id, 'locked', '', 9, 1 FROM lapse.timer""")
    async with fleet.sql.acquire() as app, app.transaction():
        await app.execute("UPDATE account SET n = 10 WHERE id = 2")
        await fleet.start("standalone")
        await fleet.until(
            "SELECT count(*) FROM pg_stat_activity WHERE $1 = ANY (pg_blocking_pids(pid))",
            1,
            app.get_server_pid(),
        )
        await app.execute("UPDATE account SET n = 10 WHERE id = 1")
    assert "gave way, so as not" in await fleet.until("SELECT cause FROM lapse.setback")


def test_the_pause_grows_with_the_work_undone_and_with_each_time():
    assert [lock_waits.pause_after(times, 0) for times in (1, 2, 9, 999)] == [0.05, 0.1, 3, 3]
    assert [lock_waits.pause_after(times, 1) for times in (1, 2, 9)] == [20, 40, 200]
