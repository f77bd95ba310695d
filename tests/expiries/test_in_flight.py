"""A message is only a hint. The row, as it is when claimed, decides."""

import pytest

from lapse_runtime.store import catalog_lock
from tests.expiries.helpers import (
    counts,
    create_tables,
    expiry,
    insert,
    section,
    until_done,
    until_swept,
)
from tests.support.waiting import until

NOTHING = section("action.nothing", sql="SELECT")


@pytest.mark.parametrize("action", [None, "nothing"], ids=["in one statement", "locked first"])
async def test_rows_that_change_while_their_message_is_held_follow_the_change(fleet, action):
    await create_tables(fleet, "coupon")
    await fleet.apply(expiry("coupon", action=action) + NOTHING, create_indexes=True)
    [process] = await fleet.start("standalone")
    untouched, extended, used, gone, cleared, postponed, shortened, locked, late, old = range(1, 11)

    async with fleet.sql.acquire() as slow, slow.transaction():
        await slow.execute("INSERT INTO coupon VALUES ($1, now())", late)
        await insert(fleet, "coupon", [shortened], "1h")
        async with fleet.sql.acquire() as app, app.transaction():
            # However slow this test is, no claim comes before its changes.
            await app.execute(
                "SELECT pg_advisory_xact_lock($1, 0)", catalog_lock.lock_id("lapse", "claims")
            )
            await insert(fleet, "coupon", [*range(untouched, shortened), locked], "1s")
            await slow.execute("SELECT FROM coupon WHERE id = $1 FOR UPDATE", locked)
            await app.execute(f"""
                UPDATE coupon SET at = at + interval '1h' WHERE id = {extended};
                UPDATE coupon SET done = true WHERE id = {used};
                DELETE FROM coupon WHERE id = {gone};
                UPDATE coupon SET at = NULL WHERE id = {cleared};
                UPDATE coupon SET at = at + interval '0.5s' WHERE id = {postponed};
                UPDATE coupon SET at = now() + interval '1s' WHERE id = {shortened}""")
            await until(lambda: process.metric("lapse_emitted_keys_total", source="expiry.coupon"))
        await insert(fleet, "coupon", [old], "-1 year")
        await until_done(fleet, "coupon", f"id IN ({untouched}, {postponed}, {shortened}, {old})")
        assert (await counts(fleet, "coupon"))[locked] == 0

    await until_done(fleet, "coupon", f"id IN ({locked}, {late})")
    fired = dict.fromkeys([untouched, postponed, shortened, locked, late, old], 1)
    assert await counts(fleet, "coupon") == fired | dict.fromkeys([extended, used, cleared], 0)
    assert not await fleet.sql.fetchval("SELECT count(*) FROM coupon WHERE done_at < at")
    assert not await fleet.sql.fetchval("SELECT count(*) FROM lapse.run WHERE outcome <> 'done'")


async def test_what_where_reads_elsewhere_is_read_again_once_the_row_is_locked(fleet):
    """The application pays, and lets go of the order, just after the claim took its snapshot."""
    await create_tables(fleet, "purchase")
    await fleet.sql.execute("""
        CREATE TABLE payment (purchase integer);
        CREATE FUNCTION is_unpaid(id integer) RETURNS boolean STABLE LANGUAGE plpgsql AS $$
        BEGIN
            IF id = 1 AND current_query() ~ 'UPDATE' THEN
                PERFORM set_config('lock_timeout', '0', true);
                PERFORM pg_advisory_xact_lock_shared(1);
            END IF;
            RETURN NOT EXISTS (SELECT FROM payment WHERE purchase = id);
        END $$""")
    await fleet.apply(expiry("purchase", where="NOT done AND is_unpaid(id)"))
    await fleet.start("standalone")
    async with fleet.sql.acquire() as app, app.transaction():
        await app.execute("SELECT pg_advisory_xact_lock(1)")
        await insert(fleet, "purchase", [1])
        await app.execute("SELECT FROM purchase FOR UPDATE; INSERT INTO payment VALUES (1)")
        await fleet.until("""
            SELECT count(*) FROM pg_stat_activity
            WHERE wait_event = 'advisory' AND datname = current_database()""")

    await until_swept(fleet, "purchase")
    assert (await counts(fleet, "purchase"))[1] == 0


async def test_lapse_yields_to_the_application_and_uses_up_no_attempt(fleet):
    await create_tables(fleet, "coupon", "parent")
    await fleet.sql.execute("""
        CREATE TABLE wallet AS SELECT 1 AS id, 0 AS n;
        CREATE TABLE child (parent integer REFERENCES parent)""")
    await insert(fleet, "coupon", [1])
    await insert(fleet, "parent", [1])
    await fleet.apply(
        expiry("coupon", action="charge", retries=0)
        + expiry("parent")
        + section("action.charge", sql="UPDATE wallet SET n = n + 1 WHERE id = :key::int")
    )
    async with fleet.sql.acquire() as app, app.transaction():
        await app.execute("UPDATE wallet SET n = n + 10; INSERT INTO child VALUES (1)")
        await fleet.start("standalone")
        await until_done(fleet, "parent")  # a child that is being added does not hold it up
        await until_swept(fleet, "coupon")
        await app.execute("UPDATE coupon SET n = n + 10 WHERE id = 1")  # the opposite lock order

    await until_done(fleet, "coupon")
    assert (await counts(fleet, "coupon"))[1] == (await counts(fleet, "wallet"))[1] == 11
    assert not await fleet.sql.fetchval("SELECT count(*) FROM lapse.run WHERE outcome <> 'done'")
