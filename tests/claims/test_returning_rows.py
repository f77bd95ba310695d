"""A row that comes back fires no second action, and none fires for ever."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from lapse_runtime.store.row_memory import Streak
from lapse_worker.sources import runaway
from tests.expiries.helpers import FINISH, column, counts, create_tables, expiry, insert, section

CHARGE = section("action.charge", sql="INSERT INTO charge VALUES (:payload ->> 'who', :firing_id)")
CHARGES = "CREATE TABLE charge (who text, firing text)"


async def charges(fleet, who):
    return await column(fleet, "SELECT firing FROM charge WHERE who = $1", who)


async def test_an_old_deadline_that_is_written_back_follows_on_return(fleet):
    await fleet.sql.execute(CHARGES)
    file = CHARGE
    for table, on_return in {"parks": None, "sets": "set", "runs": "run"}.items():
        await create_tables(fleet, table, more=f", who text DEFAULT '{table}'")
        renewal = "at = at + interval '1 month', n = n + 1"
        file += expiry(table, set=renewal, action="charge", columns=["who"], on_return=on_return)
    await fleet.apply(file)
    await fleet.start("standalone")
    for table in ("parks", "sets", "runs"):
        await insert(fleet, table, [1])
        loaded = await fleet.sql.fetchval(f"SELECT min(at) FROM {table} WHERE n = 0")
        await fleet.until(f"SELECT n FROM {table}", 1)
        loaded = loaded or await fleet.sql.fetchval(
            "SELECT due_at FROM lapse.history WHERE source = $1", table
        )
        await fleet.sql.execute(f"UPDATE {table} SET at = $1, n = 0", loaded)  # as save() does

    assert "on_return" in await fleet.until(
        "SELECT error FROM lapse.failure WHERE source = 'parks'"
    )
    await fleet.until("SELECT n FROM sets", 1)
    await fleet.until("SELECT n FROM runs", 1)
    assert await counts(fleet, "parks") == {1: 0}
    assert len(await charges(fleet, "parks")) == len(await charges(fleet, "sets")) == 1
    assert len(set(await charges(fleet, "runs"))) == 2

    await fleet.cli("retry", "--all")  # without a cure, it still must not charge again
    await fleet.until("SELECT count(*) FROM lapse.history WHERE outcome = 'parked'", 2)
    assert len(await charges(fleet, "parks")) == 1


UNDO = """
CREATE FUNCTION undo() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    EXECUTE format('UPDATE %I SET done = false WHERE id = $1', TG_TABLE_NAME) USING NEW.id;
    RETURN NULL;
END $$"""
RUNAWAYS = {
    "by_trigger": {},
    "by_trigger_with_action": {"action": "charge", "columns": ["who"]},
    "by_action": {"action": "revive", "on_return": "run"},
    "by_clock": {"set": "at = clock_timestamp(), n = n + 1"},
    "by_clock_in_the_past": {"set": "at = now() - interval '1h', n = n + 1", "offset": "1s"},
    "by_actions_clock": {"action": "postpone"},
    "by_rival": {},
}


async def test_a_row_that_is_always_due_again_is_parked_within_a_few_firings(fleet):
    await create_tables(fleet, *RUNAWAYS, "crowd", more=", who text")
    await fleet.sql.execute(f"{CHARGES}; {UNDO}")
    for table in ("by_trigger", "by_trigger_with_action", "crowd"):
        await fleet.sql.execute(f"""
            CREATE TRIGGER undo AFTER UPDATE ON {table}
            FOR EACH ROW WHEN (NEW.done) EXECUTE FUNCTION undo()""")
    await fleet.apply(
        "".join(expiry(table, **fields) for table, fields in RUNAWAYS.items())
        + expiry("crowd")
        + expiry("rival", table="by_rival", where="done", set="done = false")
        + CHARGE
        + section("action.revive", sql="UPDATE by_action SET done = false")
        + section("action.postpone", sql="UPDATE by_actions_clock SET done = false, at = now()")
    )
    await fleet.start("standalone")
    for table in RUNAWAYS:
        await insert(fleet, table, [1], "-2h")
    await insert(fleet, "crowd", range(300))

    for table in RUNAWAYS:
        await fleet.until("SELECT count(*) FROM lapse.failure WHERE source = $1", 1, table)
        assert (await counts(fleet, table))[1] <= runaway.MOST_IN_A_ROW + 1, table
    await fleet.until("SELECT count(*) FROM lapse.failure WHERE source = 'crowd'", 300)
    assert max((await counts(fleet, "crowd")).values()) <= 2 * runaway.MOST_IN_A_ROW
    assert await fleet.sql.fetchval("SELECT count(*) FROM charge") == 1


async def test_real_renewals_catch_up_and_a_cascade_fails_no_row(fleet):
    await fleet.sql.execute("""
        CREATE TABLE plan (id int, at timestamptz, n int DEFAULT 0, PRIMARY KEY (id, at))
            PARTITION BY RANGE (at);
        CREATE TABLE plan_old PARTITION OF plan FOR VALUES FROM (MINVALUE) TO (now());
        CREATE TABLE plan_new PARTITION OF plan DEFAULT;
        CREATE TABLE post (id int PRIMARY KEY, at timestamptz,
                           parent int REFERENCES post ON DELETE CASCADE);
        CREATE TABLE note (key int)""")
    await create_tables(fleet, "tick", "hot")
    fleet.use_app("""
        import lapse

        app = lapse.App()

        @app.action("note", transactional=True)
        async def note(firing, db):
            await db.execute("INSERT INTO note VALUES ($1)", int(firing.key))
        """)
    await fleet.start("standalone")
    await fleet.apply(
        expiry("plan", where=None, set="at = at + interval '1 month', n = n + 1")
        + expiry("tick", where="n < 8", set=f"at = at + interval '10s', {FINISH}")
        + expiry("hot")
        + expiry("post", where=None, set=None, delete=True, action="note")
    )
    await insert(fleet, "plan", range(5), "-7 months -5 days")
    await insert(fleet, "tick", [1])
    await fleet.sql.execute("""
        INSERT INTO post SELECT i, now(), CASE WHEN i % 2 = 0 THEN i - 1 END
        FROM generate_series(1, 100) i""")
    await insert(fleet, "hot", [1])
    for times in range(1, 8):  # the application makes one row due again and again, as it may
        await fleet.until("SELECT n FROM hot", times)
        await fleet.sql.execute("UPDATE hot SET done = false, at = now()")

    await fleet.until("SELECT sum(n) FROM plan", 5 * 8)
    await fleet.until("SELECT n FROM tick", 8)
    await fleet.until("SELECT count(*) FROM post", 0)
    noted = await column(fleet, "SELECT key FROM note ORDER BY 1")
    assert len(set(noted)) == len(noted) > 50 and set(noted) >= set(range(1, 100, 2))
    assert await column(fleet, "SELECT DISTINCT outcome FROM lapse.run") == ["done"]


@pytest.mark.parametrize("seed", range(5))
def test_a_constant_step_is_never_a_streak_however_the_firings_are_timed(seed):
    chance, now = random.Random(seed), datetime(2030, 1, 1, tzinfo=UTC)
    period = timedelta(seconds=chance.choice([0.01, 0.5, 30, 86_400]))
    last = Streak(now - period, now, now, 0, 1)
    for _ in range(200):
        due_at = last.due_at + period
        step, firings = runaway.follow(last, due_at, timedelta(0), from_clock=True)
        assert firings <= 2
        now = max(now, due_at) + timedelta(seconds=chance.expovariate(10))
        last = Streak(due_at, now, now + timedelta(seconds=chance.random()), step, firings)
