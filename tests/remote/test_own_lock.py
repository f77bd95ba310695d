"""A transactional handler and another connection that waits for the row which it has claimed."""

import pytest

APP = """
import asyncio, os, psycopg, lapse

app = lapse.App()

def write(firing):
    with psycopg.connect(os.environ["LAPSE_DATABASE_URL"]) as other:
        other.execute("UPDATE coupon SET n = n + 1 WHERE id = %s", [firing.key])

@app.action("in_thread", transactional=True)
async def in_thread(firing, db):
    await asyncio.to_thread(write, firing)

@app.action("blocking", transactional=True)
async def blocking(firing, db):
    write(firing)

@app.action("slow", transactional=True, retries=0)
async def slow(firing, db):
    if not await db.fetchval("SELECT n FROM coupon"):
        await asyncio.Event().wait()
"""


async def start(fleet, action):
    await fleet.sql.execute(
        "CREATE TABLE coupon (id integer PRIMARY KEY, ends_at timestamptz, n integer)"
    )
    fleet.use_app(APP)
    await fleet.start("standalone")
    await fleet.apply(f"""
        [expiry.coupons]
        table = "coupon"
        deadline = "ends_at"
        set = "ends_at = NULL"
        action = "{action}" """)
    await fleet.sql.execute("INSERT INTO coupon VALUES (1, now(), 0)")


@pytest.mark.parametrize("action", ["in_thread", "blocking"])
@pytest.mark.slow
async def test_a_handler_that_waits_for_its_own_claim_is_parked_with_the_cure(fleet, action):
    await start(fleet, action)
    assert "Use `db` alone" in await fleet.until("SELECT error FROM lapse.failure")
    assert await fleet.sql.fetchval("SELECT ends_at IS NOT NULL AND n <= 2 FROM coupon")


@pytest.mark.slow
async def test_an_application_that_waits_once_costs_no_attempt(fleet):
    await start(fleet, "slow")
    await fleet.until("""
        SELECT true FROM pg_stat_activity WHERE datname = current_database()
          AND state = 'idle in transaction' AND query = 'SELECT n FROM coupon'""")
    await fleet.sql.execute("UPDATE coupon SET n = 1")
    assert await fleet.until("SELECT outcome FROM lapse.history") == "done"
