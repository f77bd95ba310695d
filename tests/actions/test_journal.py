"""A crowd of transactional firings, in one transaction with too few savepoints to go round."""

import asyncio
import random
from collections import Counter

import asyncpg
import pytest

import lapse
from lapse_runtime.fleet.node import Node
from lapse_runtime.loops import Signal
from lapse_runtime.store.catalog import register_handlers
from lapse_schemas.hints import SourceId
from lapse_worker.dispatch.binding import Jobs
from lapse_worker.dispatch.due_queue import Chunk, DueQueue
from lapse_worker.transactional import attempts
from lapse_worker.transactional.executor import Transactional
from tests.expiries.helpers import column, counts, create_tables, expiry, insert

CROWD = range(1, 121)
SUBTRANSACTION_CACHE = 64  # PostgreSQL's PGPROC_MAX_CACHED_SUBXIDS
COUNT = "UPDATE tally SET n = n + 1 WHERE id = $1"


class Crowd:
    """Runs one transaction of a worker's. A key's trick runs in place of `COUNT`."""

    def __init__(self, fleet):
        self.fleet = fleet
        self.calls = Counter()
        self.tricks = {}
        self.app = lapse.App()
        self.app.action("count", transactional=True, retries=0)(self.handle)

    async def handle(self, firing, db):
        assert isinstance(db, asyncpg.Connection)
        key = int(firing.key)
        self.calls[key] += 1
        await self.tricks.get(key, count)(db, key)

    async def run(self, source, keys):
        node = Node(self.fleet.settings, "worker")
        node.heartbeat.me.handlers = ["count"]
        async with node.joined():
            job = Jobs(node, self.app).build(source)
            chunk = Chunk("fresh", keys, [0] * len(keys))
            await Transactional(node, DueQueue(), Signal()).run(job, chunk)

    async def run_timers(self):
        await self.fleet.sql.execute(
            "SELECT lapse.set_timer(id::text, 'count', now()) FROM tally ORDER BY id"
        )
        timers = await column(self.fleet, "SELECT id FROM lapse.timer ORDER BY id")
        await self.run(SourceId("action", "count"), timers)

    async def keys(self, outcome):
        query = "SELECT key::int FROM lapse.history WHERE outcome = $1 ORDER BY 1"
        return await column(self.fleet, query, outcome)

    async def waiting(self):
        return await column(self.fleet, "SELECT key::int FROM lapse.timer ORDER BY 1")

    async def each_done_counted_once(self):
        done = await self.keys("done")
        return await counts(self.fleet, "tally") == {key: int(key in done) for key in CROWD}


@pytest.fixture
async def crowd(fleet, monkeypatch):
    monkeypatch.setattr(attempts, "BUDGET", 10**9)
    monkeypatch.setattr(attempts, "PATIENCE_WITH_ONE", 1_000)
    await create_tables(fleet, "tally")
    await insert(fleet, "tally", CROWD)
    crowd = Crowd(fleet)
    async with fleet.db.transaction() as session:
        await register_handlers(session, crowd.app.announced())
    return crowd


async def count(db, key):
    assert await db.execute(COUNT, key) == "UPDATE 1"


async def count_without_arguments(db, key):
    await db.execute(COUNT.replace("$1", str(key)))


async def count_by_fetching(db, key):
    await db.fetchval(f"{COUNT} RETURNING n", key)


async def count_in_a_block(db, key):
    async with db.transaction():
        await count(db, key)


async def count_prepared(db, key):
    await (await db.prepare(COUNT)).fetch(key)


async def count_from_a_list_that_is_then_changed(db, key):
    keys = [key]
    await db.execute(COUNT.replace("$1", "ANY ($1)"), keys)
    keys[0] = 1


async def fail(db, key):
    await count(db, key)
    raise ValueError("no")


async def fail_in_sql(db, key):
    await count(db, key)
    await db.execute("UPDATE tally SET n = 1 / 0 WHERE id = $1", key)


async def swallow_an_error(db, key):
    with pytest.raises(asyncpg.DivisionByZeroError):
        await fail_in_sql(db, key)


async def leave_a_statement_running(db, key):
    await asyncio.gather(count(db, key), count(db, key))


SUCCEEDING = [
    count_without_arguments,
    count_by_fetching,
    count_in_a_block,
    count_prepared,
    count_from_a_list_that_is_then_changed,
]
FAILING = [fail, fail_in_sql, swallow_an_error, leave_a_statement_running]


async def test_firings_that_only_write_need_no_savepoints(crowd):
    await crowd.run_timers()

    assert await crowd.keys("done") == list(CROWD)
    assert await crowd.each_done_counted_once()
    assert await crowd.fleet.sql.fetchval("SELECT count(DISTINCT xmin::text) FROM tally") == 1


@pytest.mark.parametrize("failing", FAILING)
async def test_a_failure_costs_its_neighbours_neither_their_work_nor_a_second_call(crowd, failing):
    crowd.tricks = {100: failing}
    await crowd.run_timers()

    assert await crowd.keys("parked") == [100]
    assert await crowd.keys("done") == [key for key in CROWD if key != 100]
    assert await crowd.each_done_counted_once()
    assert crowd.calls == Counter(CROWD)


@pytest.mark.parametrize("seed", range(12))
async def test_any_mix_of_handlers_is_exact_and_stays_within_its_savepoints(crowd, seed):
    chance = random.Random(seed)
    early, late = sorted(chance.sample(CROWD, 2))
    crowd.tricks = {key: chance.choice(SUCCEEDING + FAILING) for key in chance.sample(CROWD, 2)}
    crowd.tricks |= {early: SUCCEEDING[seed % len(SUCCEEDING)], late: chance.choice(FAILING)}
    await crowd.run_timers()

    waiting = await crowd.waiting()
    reached = [key for key in CROWD if key not in waiting]
    assert crowd.calls == Counter(reached)
    assert await crowd.keys("done") == [k for k in reached if crowd.tricks.get(k) not in FAILING]
    assert await crowd.each_done_counted_once()
    writers = "SELECT count(DISTINCT xmin::text) FROM tally WHERE n = 1"
    assert await crowd.fleet.sql.fetchval(writers) <= SUBTRANSACTION_CACHE


async def test_neighbours_start_again_if_their_statements_now_touch_other_rows(crowd):
    async def add_a_row_and_fail(db, key):
        await crowd.fleet.sql.execute("INSERT INTO extra (id) VALUES (1)")
        await fail(db, key)

    async def count_if_there_is_no_row(db, key):
        if await db.execute("DELETE FROM extra") == "DELETE 0":
            await count(db, key)

    await create_tables(crowd.fleet, "extra")
    crowd.tricks = {10: count_if_there_is_no_row, 100: add_a_row_and_fail}
    await crowd.run_timers()

    assert await crowd.waiting() == list(range(1, 100))
    assert await column(crowd.fleet, "SELECT DISTINCT attempt FROM lapse.timer") == [1]
    assert await crowd.keys("done") == list(range(101, 121))
    assert await crowd.each_done_counted_once()
    assert await counts(crowd.fleet, "extra") == {1: 0}


async def test_an_expirys_own_change_is_restored_with_its_handlers(crowd):
    async def veto(db, key):
        raise lapse.Veto

    await create_tables(crowd.fleet, "coupon")
    for key in CROWD:
        await insert(crowd.fleet, "coupon", [key])
    await crowd.fleet.apply(expiry("coupon", action="count"))
    crowd.tricks = {100: veto}
    await crowd.run(SourceId("expiry", "coupon"), list(CROWD))

    assert await crowd.keys("vetoed") == [100]
    assert await counts(crowd.fleet, "coupon") == {key: int(key != 100) for key in CROWD}
    assert await crowd.each_done_counted_once()
    assert crowd.calls == Counter(CROWD)
