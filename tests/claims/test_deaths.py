"""A firing that ends or blocks its process is found and parked, and the others go on."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from lapse_runtime.store import concerns
from tests.expiries.helpers import column, create_tables, expiry, until_swept
from tests.support.waiting import until

APP = """
    import asyncio
    import os
    import time

    import lapse

    app = lapse.App()

    def note(file, firing):
        with open(file, "a") as lines:
            print(firing.key, file=lines)

    def behave(firing):
        if firing.key == "killer":
            note("deaths", firing)
            os._exit(137)
        if firing.key == "blocker":
            note("deaths", firing)
            time.sleep(170)

    @app.action("single", transactional=True, retries=0, timeout="1s")
    async def single(firing, db):
        behave(firing)
        await db.execute("INSERT INTO effect VALUES ($1)", firing.key)

    @app.action("in_subtask", transactional=True, timeout="1s")
    async def in_subtask(firing, db):
        await asyncio.create_task(single(firing, db))

    @app.action("listed", transactional=True, batch=True, retries=0)
    async def listed(firings, db):
        for firing in firings:
            await single(firing, db)

    @app.action("leased", retries=0)
    async def leased(firing):
        await asyncio.sleep(0.05)
        behave(firing)

    @app.action("hang", timeout="100ms", concurrency=2, retries=1, backoff="1ms")
    def hang(firing):
        note("hangs", firing)
        while not os.path.exists("release"):
            time.sleep(0.02)
"""
SET = "SELECT lapse.set_timer(key, $1, now()) FROM unnest($2::text[]) key"
INNOCENT = [str(n) for n in range(30)]


@asynccontextmanager
async def supervised(fleet, processes=1):
    """Each process is started again whenever it ends."""

    short = {"LAPSE_LEASE": "2s"}

    async def restart():
        while True:
            await until(
                lambda: any(each.popen.poll() is not None for each in running), patience=170
            )
            running[:] = [
                each if each.popen.poll() is None else fleet.spawn("standalone", **short)
                for each in running
            ]

    await fleet.sql.execute("CREATE TABLE effect (key text)")
    fleet.use_app(APP)
    running = await fleet.start(*["standalone"] * processes, **short)
    task = asyncio.create_task(restart())
    try:
        yield
    finally:
        task.cancel()


def lines(fleet, name):
    file = fleet.directory / name
    return file.read_text().split() if file.exists() else []


async def assert_only_parks(fleet, culprit):
    failure = "SELECT array_agg(key) FROM lapse.failure"
    await until(lambda: fleet.sql.fetchval(failure), [culprit], patience=120)
    done = "SELECT array_agg(key ORDER BY key) FROM lapse.history WHERE outcome = 'done'"
    await fleet.until(done, sorted(INNOCENT))
    assert await column(fleet, "SELECT key FROM lapse.history WHERE outcome = 'failed'") == []
    await until(lambda: [each for p in fleet.processes for each in p.events("firing parked")])
    assert fleet.processes[-1].events("firing parked")[0]["key"] == culprit


@pytest.mark.parametrize(
    "action", ["single", *(pytest.param(a, marks=pytest.mark.slow) for a in ("listed", "leased"))]
)
async def test_a_firing_that_ends_its_process_is_parked_after_three_deaths(fleet, action):
    async with supervised(fleet):
        await fleet.sql.execute(SET, action, [*INNOCENT[:20], "killer", *INNOCENT[20:]])
        await assert_only_parks(fleet, "killer")
    assert lines(fleet, "deaths") == ["killer"] * 3
    assert "died 3 times" in await fleet.sql.fetchval("SELECT error FROM lapse.failure")
    effects = await column(fleet, "SELECT key FROM effect")
    assert sorted(effects) == ([] if action == "leased" else sorted(INNOCENT))


@pytest.mark.parametrize("action", ["single", pytest.param("in_subtask", marks=pytest.mark.slow)])
async def test_a_handler_that_blocks_past_its_timeout_costs_one_process(fleet, action):
    async with supervised(fleet, processes=2):
        await fleet.sql.execute(SET, action, [*INNOCENT[:20], "blocker", *INNOCENT[20:]])
        [slow, *_] = await until(lambda: concerns.find(fleet.db))
        assert "'blocker' has blocked the event loop" in str(slow)
        await fleet.until("SELECT array_agg(key) FROM lapse.failure", ["blocker"])
        await fleet.until("SELECT array_agg(key ORDER BY key) FROM effect", sorted(INNOCENT))
    assert lines(fleet, "deaths") == ["blocker"]
    assert "`timeout` of 1s" in await fleet.sql.fetchval("SELECT error FROM lapse.failure")
    [ended] = [each for p in fleet.processes for each in p.events("ending the process")]
    assert ended["key"] == "blocker"


async def test_a_thread_that_outlasts_its_timeout_keeps_its_slot_and_its_retry_waits(fleet):
    await create_tables(fleet, "coupon")
    await fleet.apply(expiry("coupon"))
    fleet.use_app(APP)
    await fleet.start("standalone")
    await fleet.sql.execute(SET, "hang", list("abcde"))

    [slow] = await until(lambda: concerns.find(fleet.db))
    assert slow.name == "action.hang" and "its thread cannot be stopped" in slow.cause
    await until_swept(fleet, "coupon")
    assert len(set(lines(fleet, "hangs"))) == len(lines(fleet, "hangs")) == 2

    (fleet.directory / "release").touch()
    ended = "SELECT count(*) FROM lapse.history WHERE source = 'hang' AND outcome <> 'failed'"
    await fleet.until(ended, 5)
    timed_out = await column(fleet, "SELECT key FROM lapse.history WHERE outcome = 'failed'")
    assert Counter(lines(fleet, "hangs")) == Counter([*"abcde", *timed_out])
    assert set(lines(fleet, "hangs")[:2]) <= set(timed_out)
