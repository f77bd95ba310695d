"""Only the very row that was locked, and is still due, changes."""

import pytest

from lapse_runtime.store import concerns
from tests.expiries.helpers import column, expiry, section

NOTE = section("action.note", sql="INSERT INTO note VALUES (:key)")
WAYS = {
    "in one statement": {},
    "with a subquery": {"where": "tenant IN (SELECT generate_series(1, 9))"},
    "with an action": {"action": "note"},
}
SHAPES = {  # a migration, and the table that gets the rows which share the due row's key
    "widened": ("ALTER TABLE doc DROP CONSTRAINT doc_pkey, ADD PRIMARY KEY (tenant, id)", "doc"),
    "dropped": ("ALTER TABLE doc DROP CONSTRAINT doc_pkey", "doc"),
    "inherited": ("CREATE TABLE doc_kept () INHERITS (doc)", "doc_kept"),
}


@pytest.mark.parametrize("shape", SHAPES)
async def test_rows_that_share_a_due_rows_key_are_left_alone(fleet, shape):
    migration, others = SHAPES[shape]
    await fleet.sql.execute("CREATE TABLE note (key text)")
    tables = {f"doc{place}": fields for place, fields in enumerate(WAYS.values())}
    for table, fields in tables.items():
        await fleet.sql.execute(
            f"CREATE TABLE {table} (id int PRIMARY KEY, tenant int, at timestamptz)"
        )
        await fleet.apply(NOTE + expiry(table, **{"where": None} | fields, set=None, delete=True))
    await fleet.start("standalone")

    for table in tables:
        await fleet.sql.execute(
            f"""{migration};
            INSERT INTO {others} VALUES (1, 2, now() + '1 year'), (1, 3, NULL);
            INSERT INTO doc VALUES (1, 1, now())""".replace("doc", table)
        )
        await fleet.until(f"SELECT count(*) FROM {table} WHERE tenant = 1", 0)
        assert await column(fleet, f"SELECT tenant FROM {table} ORDER BY 1") == [2, 3]
    assert await column(fleet, "TABLE note") == ["1"]


async def test_a_row_that_its_neighbours_handler_extends_does_not_expire(fleet):
    await fleet.sql.execute("""
        CREATE TABLE plan (id int PRIMARY KEY, at timestamptz, done boolean DEFAULT false);
        CREATE TABLE note (key text)""")
    fleet.use_app("""
        import lapse

        app = lapse.App()

        @app.action("extend_next", transactional=True)
        async def extend_next(firing, db):
            await db.execute("INSERT INTO note VALUES ($1)", firing.key)
            if firing.key.endswith("0"):
                await db.execute(
                    "UPDATE plan SET at = now() + '30 days' WHERE id = $1 AND NOT done",
                    int(firing.key) + 1,
                )
        """)
    await fleet.start("standalone")
    await fleet.apply(expiry("plan", set="done = true", action="extend_next"))
    await fleet.sql.execute("INSERT INTO plan SELECT generate_series(1, 300), now()")

    await fleet.until("SELECT count(*) FROM plan WHERE NOT done AND at < now()", 0)
    assert await column(fleet, "SELECT id FROM plan WHERE done AND at > now()") == []
    assert await fleet.sql.fetchval("SELECT count(*) FROM plan WHERE NOT done") > 0
    assert await column(fleet, "SELECT key::int FROM note ORDER BY 1") == await column(
        fleet, "SELECT id FROM plan WHERE done ORDER BY 1"
    )


async def test_a_changed_key_is_reported_and_applying_again_repeats_no_reminder(fleet):
    await fleet.sql.execute("""
        CREATE TABLE trial (id int PRIMARY KEY, tenant int DEFAULT 1, at timestamptz);
        CREATE TABLE note (key text);
        INSERT INTO trial VALUES (1, 1, now())""")
    file = NOTE + expiry("trial", where=None, set=None, action="note", too_late="1d")
    await fleet.apply(file)
    await fleet.start("standalone")
    await fleet.until("SELECT count(*) FROM note", 1)

    await fleet.sql.execute(
        "ALTER TABLE trial DROP CONSTRAINT trial_pkey, ADD PRIMARY KEY (tenant, id)"
    )
    assert [each.state for each in await concerns.find(fleet.db)] == ["changed"]
    await fleet.apply(file)
    assert await concerns.find(fleet.db) == []
    await fleet.sql.execute("INSERT INTO trial VALUES (2, 1, now() + '3s')")
    await fleet.until("SELECT array_agg(key) FROM note", ["1", "[1, 2]"])
