"""Claiming and ending remote attempts in SQL."""

import asyncio
import json
import signal
from contextlib import AsyncExitStack

import asyncpg
import pytest

from tests.remote.service import COUNT
from tests.support.waiting import until


async def test_a_firing_is_announced_claimed_and_finished_once(service, database_url):
    await service.start()
    announced = asyncio.Queue()
    listener = await asyncpg.connect(database_url)
    await listener.add_listener("lapse", lambda *event: announced.put_nowait(event[-1]))
    await service.sql.execute("""SELECT lapse.set_timer('7', 'settle', now(), '{"sum": 19.90}')""")
    assert await asyncio.wait_for(announced.get(), 60) == "settle"
    await listener.close()

    [firing] = await service.claim()
    assert (firing["key"], firing["attempt"], firing["payload"]) == ("7", 1, '{"sum": 19.90}')
    assert await service.heartbeat(firing, {"token": "nonsense"}) == [firing["token"]]
    await service.finish(firing)
    with pytest.raises(asyncpg.PostgresError, match="no longer held") as refusal:
        await service.finish(firing)
    assert refusal.value.sqlstate == "LA001"
    assert await service.heartbeat(firing) == []
    assert await service.counts() == {"7": 1}
    [run] = await service.history(1)
    assert (run["outcome"], run["worker"], run["due_at"]) == ("done", "shop-1", firing["due_at"])
    await service.fleet.until("SELECT count(*) FROM lapse.lease", 0)


async def test_each_way_to_end_an_attempt(service):
    await service.start('retries = 1\nbackoff = "0s"')
    await service.set_timers("a")
    ids = set()
    for attempt, call in enumerate(
        ["release(ARRAY[$1]) = 1", "fail($1, 'IOException: one')", "fail($1, 'two')"], 1
    ):
        [firing] = await service.claim()
        ids.add(firing["firing_id"])
        assert firing["attempt"] == attempt
        assert await service.sql.fetchval(f"SELECT lapse.{call}", firing["token"])
        assert not await service.sql.fetchval(f"SELECT lapse.{call}", firing["token"])
    for key, call in [
        ("b", "fail($1, 'hopeless', retry => false)"),
        ("c", "veto($1, 'paid')"),
        ("d", "fail($1, 'busy', retry_after => '1h')"),
    ]:
        await service.set_timers(key)
        [firing] = await service.claim()
        await service.sql.execute(f"SELECT lapse.{call}", firing["token"])

    assert len(ids) == 1
    assert [(run["key"], run["outcome"], run["error"]) for run in await service.history(6)] == [
        ("a", "interrupted", "The service gave it back."),
        ("a", "failed", "IOException: one"),
        ("a", "parked", "two"),
        ("b", "parked", "hopeless"),
        ("c", "vetoed", "paid"),
        ("d", "failed", "busy"),
    ]
    assert await service.sql.fetchval("SELECT run_at > now() + '55m' FROM lapse.timer")


async def test_a_silent_service_loses_its_attempt_and_cannot_commit_it(service):
    await service.start('lease = "1s"')
    await service.set_timers("a")
    [first] = await service.claim()
    [second] = await service.claim()
    with pytest.raises(asyncpg.PostgresError, match="no longer held"):
        await service.finish(first)
    assert (second["firing_id"], second["attempt"]) == (first["firing_id"], 2)
    assert (await service.outcomes(1))[0] == "interrupted"
    assert await service.counts() == {}


async def test_heartbeats_do_not_outlast_the_timeout(service):
    await service.start('timeout = "500ms"\nretries = 0')
    await service.set_timers("a")
    [firing] = await service.claim()
    await until(lambda: service.heartbeat(firing), [])
    with pytest.raises(asyncpg.PostgresError, match="no longer held"):
        await service.finish(firing)
    [run] = await service.history(1)
    assert run["outcome"] == "parked"
    assert "`timeout` of 500ms" in run["error"]


@pytest.mark.slow
async def test_a_running_job_outlives_every_lapse_process(service):
    await service.start('lease = "4s"')
    await service.set_timers("ends while down", "ends later")
    early, late = await service.claim(2)

    async def beat():
        while True:
            await service.heartbeat(early, late)
            await asyncio.sleep(0.1)

    beating = asyncio.create_task(beat())
    await service.lapse.stop(signal.SIGKILL)
    await service.finish(early)
    await service.fleet.start("standalone")
    await service.fleet.until("SELECT now() - started_at > '5s' FROM lapse.lease", True)
    await service.finish(late)
    beating.cancel()
    assert await service.outcomes(2) == ["done", "done"]


@pytest.mark.parametrize("isolation", ["read_committed", "repeatable_read", "serializable"])
async def test_open_transactions_finish_side_by_side(service, database_url, isolation):
    await service.start()
    await service.set_timers(*"abcdef")
    await service.offered(6)
    firings = await service.claim(6)
    async with AsyncExitStack() as transactions:
        connections = []
        for _ in firings:
            connections.append(db := await asyncpg.connect(database_url))
            transactions.push_async_callback(db.close)
            await transactions.enter_async_context(db.transaction(isolation=isolation))
            await db.execute("SET LOCAL lock_timeout = '1ms'; SELECT FROM lapse.installation")
        for db, firing in zip(connections, firings, strict=True):
            assert len(await service.heartbeat(*firings)) == 6  # after the snapshot was taken
            await db.execute("SELECT lapse.finish($1)", firing["token"])
    assert await service.outcomes(6) == ["done"] * 6


async def test_an_old_snapshot_cannot_finish_a_lost_attempt(service):
    await service.start()
    await service.set_timers("a")
    [firing] = await service.claim()
    with pytest.raises(asyncpg.SerializationError):
        async with service.sql.acquire() as db, db.transaction(isolation="repeatable_read"):
            await db.execute(COUNT, "a")
            await service.sql.execute("SELECT lapse.release(ARRAY[$1])", firing["token"])
            await db.execute("SELECT lapse.finish($1)", firing["token"])
    assert await service.counts() == {}


async def test_a_timer_can_be_moved_or_cancelled_until_it_is_claimed(service):
    await service.start()
    await service.set_timers("cancelled", "moved", "kept")
    await service.offered(3)
    await service.fleet.until("SELECT lapse.cancel_timer('cancelled', 'settle')", True)
    await service.sql.execute("SELECT lapse.set_timer('moved', 'settle', now() + '1h')")
    assert [firing["key"] for firing in await until(service.try_claim)] == ["kept"]
    assert await service.try_claim() == []


async def test_many_claimers_share_a_crowd_within_the_concurrency(service):
    await service.start("concurrency = 30")
    await service.sql.execute("""
        SELECT lapse.set_timers(array_agg(n::text), 'settle', array_agg(now()))
        FROM generate_series(1, 2500) n""")
    running, most, done = 0, 0, 0

    async def work():
        nonlocal running, most, done
        while done < 2500:
            firings = await service.try_claim(20)
            most = max(most, running := running + len(firings))
            async with service.sql.acquire() as db, db.transaction():
                await db.executemany(COUNT, [(firing["key"],) for firing in firings])
                await db.execute("SELECT lapse.finish_all($1)", [f["token"] for f in firings])
                running -= len(firings)
            done += len(firings)
            await asyncio.sleep(0 if firings else 0.02)

    await asyncio.wait_for(asyncio.gather(*(work() for _ in range(4))), 120)
    assert 20 <= most <= 30
    assert await service.counts() == {str(n): 1 for n in range(1, 2501)}
    assert await service.outcomes(2500) == ["done"] * 2500


async def test_a_schedule_does_not_overlap_and_brings_its_payload(service):
    await service.start(more='[schedule.tick]\nevery = "1s"\naction = "settle"\npayload = {a = 1}')
    [firing] = await service.claim()
    assert (firing["origin"], firing["source"]) == ("schedule", "tick")
    assert json.loads(firing["payload"]) == {"a": 1}
    assert await service.outcomes(1) in (["skipped"], ["skipped"] * 2)
    await service.finish(firing)
    [following] = await service.claim()
    assert following["due_at"] > firing["due_at"]


async def test_an_expiry_hands_its_row_to_the_service(service):
    await service.sql.execute("""
        CREATE TABLE coupon (id integer PRIMARY KEY, ends_at timestamptz, worth numeric)""")
    await service.start(
        more="""[expiry.coupons]
        table = "coupon"
        deadline = "ends_at"
        delete = true
        columns = ["worth"]
        action = "settle" """
    )
    await service.sql.execute("INSERT INTO coupon VALUES (4, now(), 19.90)")
    [firing] = await service.claim()
    assert (firing["key"], firing["source"]) == ("4", "coupons")
    assert firing["payload"] == '{"worth": 19.90}'


async def test_mistaken_claims_are_told_the_cure(service):
    await service.fleet.apply('[action.settle]\nremote = true\n[action.local]\nsql = "SELECT 1"')
    for arguments, message in [
        ("'local'", "no remote action named 'local'"),
        ("NULL", "no remote action"),
        ("'settle', 0", "1 to 1,000"),
        ("'settle', NULL", "1 to 1,000"),
    ]:
        with pytest.raises(asyncpg.InvalidParameterValueError, match=message):
            await service.sql.execute(f"SELECT lapse.claim({arguments})")
    for call in ["finish(NULL)", "finish('')", "finish_all(NULL)"]:
        with pytest.raises(asyncpg.PostgresError, match="no longer held"):
            await service.sql.execute(f"SELECT lapse.{call}")
    with pytest.raises(asyncpg.PostgresError, match="READ COMMITTED"):
        async with service.sql.acquire() as db, db.transaction(isolation="serializable"):
            await db.execute("SELECT lapse.claim('settle')")
