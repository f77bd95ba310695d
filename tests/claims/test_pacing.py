"""Old backlog yields to the application and to replicas. Fresh deadlines never do."""

import os
import shutil

import asyncpg
import pytest

from lapse.dev.postgres import PostgresServer
from lapse_runtime.store import server_load
from lapse_runtime.store.server_load import Sample
from lapse_worker.dispatch import pacing
from lapse_worker.dispatch.capacity import Capacity, Share
from lapse_worker.effects.database import ChangeOnly
from tests.expiries.helpers import create_tables, expiry, insert, until_done
from tests.support.fleet import Fleet
from tests.support.waiting import until


def rest_after(samples):
    policy = pacing.Pacing(None)
    for transactions, writers in samples:
        policy.observe(Sample(frozenset(transactions), frozenset(writers), 0))
    return policy.rest()


def test_only_others_ongoing_work_slows_the_backlog():
    assert not rest_after([([], [])] * 20)
    assert not rest_after([(["dump", "forgotten"], ["forgotten"])] * 20)
    assert not rest_after([([f"poll {n}"], []) for n in range(20)])
    writing = [([f"order {n}"], [f"order {n}"]) for n in range(5)]
    assert rest_after(writing) == pacing.REST_BESIDE_OTHERS
    assert rest_after([([f"a{n}", f"b{n}", f"c{n}"], []) for n in range(5)])
    assert not rest_after(writing + [([], [])] * 10)


@pytest.mark.parametrize(("workers", "rest"), [(1, 0.02), (3, 0.1)])
def test_the_fleet_runs_one_old_batch_at_a_time_and_rests_as_long_as_it_took(workers, rest):
    now = 100.0
    capacity = Capacity(19, lambda: workers, lambda: now, rest=lambda: 1)
    share = Share(capacity)
    slot = share.open(ChangeOnly.batching, 4_000, is_old=True)
    now += 0.02
    assert not capacity.may_start_old() and share.room(ChangeOnly.batching, None)
    share.close(slot)
    now += 0.99 * rest
    assert not capacity.may_start_old()
    now += 0.02 * rest
    assert capacity.may_start_old()


async def test_others_transactions_are_seen_without_any_privilege(fleet):
    async with fleet.sql.acquire() as app, app.transaction():
        await app.execute("SELECT pg_current_xact_id()")
        ours = await app.fetchval(
            "SELECT min(virtualtransaction) FROM pg_locks WHERE pid = pg_backend_pid()"
        )
        async with fleet.db.transaction() as session:
            await session.execute("""
                GRANT USAGE ON SCHEMA lapse TO PUBLIC; GRANT SELECT ON lapse.instance TO PUBLIC;
                SET LOCAL ROLE pg_checkpoint""")
            assert ours in (await server_load.sample(session)).writers


@pytest.mark.slow
async def test_a_replica_that_lags_slows_the_backlog_but_no_fresh_deadline(tmp_path):
    primary, replica = (PostgresServer(tmp_path / name) for name in ("primary", "replica"))
    with primary:
        primary.stop()
        shutil.copytree(primary.data, replica.data)
        for path in replica.data.rglob("*"):
            os.chown(path, primary.data.stat().st_uid, -1)
        (replica.data / "cluster/standby.signal").touch()
        replica.settings["primary_conninfo"] = primary.url
        primary.start()
        replica.launch()
        try:
            async with Fleet(tmp_path, primary.url) as fleet:
                await fleet.migrate()
                await lag_and_catch_up(fleet, replica)
        finally:
            replica.kill()


async def lag_and_catch_up(fleet, replica):
    policy = pacing.Pacing(fleet.db)

    async def rest():
        await fleet.sql.execute("SELECT pg_logical_emit_message(true, 'more', 'WAL')")
        policy.observe(await server_load.sample(fleet.db))
        return policy.rest()

    await create_tables(fleet, "coupon")
    await fleet.apply(expiry("coupon"), create_indexes=True)
    await fleet.start("standalone")
    await fleet.until("SELECT state FROM pg_stat_replication", "streaming")
    standby = await asyncpg.connect(replica.url)
    await standby.execute("SELECT pg_wal_replay_pause()")
    await until(rest, pacing.REST_BEHIND_REPLICA)

    await insert(fleet, "coupon", range(1, 100_001))
    await fleet.until("SELECT count(*) >= 8 FROM lapse.run", True)
    await insert(fleet, "coupon", [0], "100ms")
    await until_done(fleet, "coupon", "id = 0")
    overlapping = """
        SELECT count(*) FROM (
            SELECT started_at < lag(ended_at) OVER (ORDER BY started_at) AS overlaps_last
            FROM lapse.run WHERE size > 1 ORDER BY started_at DESC LIMIT 2
        ) latest WHERE overlaps_last"""
    assert await fleet.sql.fetchval(overlapping) == 0

    await standby.execute("SELECT pg_wal_replay_resume()")
    await standby.close()
    await until(rest, 0)
    await until_done(fleet, "coupon")
