"""Slow actions and slow scans leave room for the others, and are named."""

from lapse_runtime.store import concerns
from tests.expiries.helpers import create_tables, expiry, insert, until_swept
from tests.support.waiting import until

HANGING = """
SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()
"""


async def slow_ones(fleet):
    return {each.name for each in await concerns.find(fleet.db) if each.state == "slow"}


async def test_twenty_stuck_actions_with_much_waiting_hold_up_no_quick_source(fleet):
    slow = [f"slow{n}" for n in range(20)]
    await create_tables(fleet, "coupon")
    await fleet.sql.execute("""
        CREATE TABLE tally AS SELECT 0 AS n;
        CREATE PROCEDURE hang() LANGUAGE sql AS 'SELECT pg_sleep(170)'""")
    stuck = "".join(f'action.{name}.sql = "CALL hang()"\n' for name in slow)
    await fleet.apply(f'{stuck}action.quick.sql = "UPDATE tally SET n = n + 1"\n{expiry("coupon")}')
    await fleet.start("standalone")
    await fleet.sql.execute(
        """SELECT lapse.set_timer(key::text, action, now())
           FROM generate_series(1, 30) key, unnest($1::text[]) action""",
        slow,
    )
    assert await until(lambda: slow_ones(fleet)) <= {f"action.{name}" for name in slow}

    for done in (1, 2, 3):
        await fleet.sql.execute("SELECT lapse.set_timer('k', 'quick', now() + interval '100ms')")
        await fleet.until("SELECT n FROM tally", done)
    await until_swept(fleet, "coupon")
    await fleet.until(HANGING, 13)
    assert await fleet.sql.fetchval("SELECT count(*) FROM lapse.run WHERE outcome <> 'done'") == 0


async def test_a_long_sweep_of_the_backlog_holds_up_no_fresh_row_of_its_table(fleet):
    """The old row stands for millions of dead index entries."""
    await create_tables(fleet, "coupon")
    await fleet.sql.execute("""
        CREATE FUNCTION may(id int) RETURNS boolean LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_sleep(50) WHERE id = 1; RETURN true; END'""")
    await fleet.apply(expiry("coupon", where="NOT done AND may(id)"))
    await fleet.start("standalone")
    await insert(fleet, "coupon", [1], "-1h")
    sweeping = HANGING.replace("count(*)", "max(query_start)") + "AND query LIKE '%array_agg(key)%'"
    since = await until(lambda: fleet.sql.fetchval(sweeping))
    await insert(fleet, "coupon", [2], "50ms")
    await fleet.until("SELECT n FROM coupon WHERE id = 2", 1)
    assert await fleet.sql.fetchval(sweeping) == since


async def test_a_slow_where_is_named_and_holds_up_no_other_expiry(fleet):
    await create_tables(fleet, "coupon", "story")
    await fleet.sql.execute("""
        CREATE FUNCTION may(id int) RETURNS boolean LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_sleep(0.02); RETURN false; END'""")
    await fleet.apply(expiry("coupon") + expiry("story", where="NOT done AND may(id)"))
    await fleet.start("standalone")
    await fleet.sql.execute(
        "INSERT INTO story SELECT n, now() + n * interval '0.2s' FROM generate_series(1, 400) n"
    )
    await until(lambda: slow_ones(fleet), {"expiry.story"})
    await insert(fleet, "coupon", [1], "50ms")
    await fleet.until("SELECT n FROM coupon", 1)
