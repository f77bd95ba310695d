"""The gauges that producers read from the database."""

from contextlib import asynccontextmanager

from lapse_producer import monitor
from lapse_runtime.fleet.node import Node
from tests.ops.kit import DEFINITIONS, TABLES
from tests.support.waiting import until

HOUR = 3600


@asynccontextmanager
async def producer(fleet):
    """One that only monitors, so that overdue rows stay as they are."""
    node = Node(fleet.settings, "producer")
    node.heartbeat.me.scans = True
    async with node.joined():
        yield node


async def read(node):
    await node.reload_catalog()
    return {(gauge, *labels): value for gauge, labels, value in await monitor.read(node)}


async def hours_overdue(node):
    readings = await read(node)
    kinds = ("fresh", "backlog", "paused")
    return [round(readings[monitor.OLDEST, "expiry.coupons", work] / HOUR) for work in kinds]


async def test_fresh_work_backlog_and_paused_work_are_told_apart_with_no_worker(fleet):
    await fleet.sql.execute(TABLES)
    await fleet.apply(DEFINITIONS)
    await fleet.sql.execute("UPDATE lapse.definition SET updated_at = now() - interval '3h'")
    add = "INSERT INTO user_coupon VALUES ($1::integer, now() - $1 * interval '1h')"
    async with producer(fleet) as node:
        await fleet.sql.execute(add, -4)
        assert await hours_overdue(node) == [0, 0, 0]
        await fleet.sql.execute(add, 5)
        assert await hours_overdue(node) == [0, 5, 0]
        await fleet.sql.execute(add, 2)
        assert await hours_overdue(node) == [2, 5, 0]
        readings = await read(node)
        assert readings[monitor.OVERDUE, "expiry.coupons"] == 2
        assert readings[monitor.WORKERS,] == readings[monitor.ABLE, "expiry.coupons"] == 0

        await fleet.sql.execute("DELETE FROM user_coupon WHERE id = 5")
        assert await hours_overdue(node) == [2, 0, 0]
        await fleet.apply(DEFINITIONS.replace("coupons]", "coupons]\nenabled = false"))
        assert await hours_overdue(node) == [0, 0, 2]
        await fleet.apply(DEFINITIONS.replace("coupons]", "coupons]\nenabled = true"))
        assert await hours_overdue(node) == [0, 2, 0]


async def test_each_series_comes_from_one_producer_and_passes_on_when_it_leaves(fleet):
    await fleet.sql.execute(TABLES)
    actions = "".join(f'[action.a{number}]\nsql = "SELECT 1"\n' for number in range(20))
    await fleet.apply(DEFINITIONS + actions)
    async with producer(fleet) as stays:
        everything = (await read(stays)).keys()
        assert (monitor.NEXT, "tick") in everything
        async with producer(fleet) as leaves:
            await until(lambda: len(stays.heartbeat.peers) + len(leaves.heartbeat.peers), 4)
            one, other = (await read(stays)).keys(), (await read(leaves)).keys()
            assert one | other == everything
            assert one & other == {(monitor.WORKERS,)}
        await until(lambda: len(stays.heartbeat.peers), 1)
        assert (await read(stays)).keys() == everything


async def test_counting_stops_at_its_bound_and_a_locked_table_hides_only_itself(fleet):
    await fleet.sql.execute(TABLES)
    await fleet.apply(DEFINITIONS)
    await fleet.sql.execute(
        "INSERT INTO user_coupon SELECT generate_series(0, $1), now()", monitor.MOST_COUNTED
    )
    async with producer(fleet) as node:
        assert (await read(node))[monitor.OVERDUE, "expiry.coupons"] == monitor.MOST_COUNTED
        async with fleet.sql.acquire() as locker, locker.transaction():
            await locker.execute("LOCK user_coupon")
            readings = await read(node)
    assert readings[monitor.READABLE, "expiry.coupons"] == 0
    assert (monitor.OVERDUE, "expiry.coupons") not in readings
    assert readings[monitor.READABLE, "action.report"] == 1
