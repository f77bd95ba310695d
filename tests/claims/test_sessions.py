"""What one firing does to its session reaches no other firing, and none of Lapse's statements."""

import json
from decimal import Decimal

import pytest

from lapse_schemas import sql_text
from lapse_worker.transactional.session_changes import Change, written_in
from tests.expiries.helpers import column, create_tables, expiry, section

TABLES = """
CREATE TABLE seen (action text, key text, session text);
GRANT INSERT ON seen TO pg_monitor;
CREATE FUNCTION session() RETURNS text LANGUAGE sql RETURN concat_ws(' ',
    current_user, current_setting('TimeZone'), current_setting('search_path'),
    current_setting('statement_timeout'),
    nullif(current_setting('shop.tenant', true), ''), to_regclass('pg_temp.scratch'),
    (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = 77
                                     AND pid = pg_backend_pid()));
CREATE FUNCTION become(tenant text) RETURNS void LANGUAGE plpgsql
AS $$ BEGIN PERFORM set_config('shop.tenant', tenant, false); END $$;
CREATE FUNCTION indirectly(tenant text) RETURNS void LANGUAGE plpgsql
AS $$ BEGIN IF tenant IS NOT NULL THEN PERFORM become(tenant); END IF; END $$;
CREATE FUNCTION report(key text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO seen VALUES ('report', key, session());
    CREATE TEMP TABLE scratch ON COMMIT DROP AS SELECT key;
END $$;
CREATE TABLE parent (id int PRIMARY KEY);
CREATE TABLE child (parent int REFERENCES parent DEFERRABLE INITIALLY DEFERRED);
"""
APP = """
    import json

    import lapse

    app = lapse.App()
    kept = []

    @app.action("meddle", transactional=True, retries=0)
    async def meddle(firing, db):
        assert await db.fetchval("SELECT '{}'::jsonb") == "{}"
        await db.execute("INSERT INTO seen VALUES ('meddle', $1, session())", firing.key)
        await db.execute("INSERT INTO child VALUES ($1)", int(firing.key))
        await db.execute("INSERT INTO parent VALUES ($1)", int(firing.key))
        match firing.payload:
            case "codec":
                await db.set_type_codec(
                    "jsonb", encoder=json.dumps, decoder=json.loads, schema="pg_catalog"
                )
                assert await db.fetchval("SELECT '{}'::jsonb") == {}
            case "keep":
                kept.append(db)
            case "use":
                for earlier in kept:
                    await earlier.execute("SET TimeZone = 'Asia/Seoul'")
                raise RuntimeError("used after")
            case str(statement):
                await db.execute(statement)
"""
MEDDLING = [
    "codec",
    "keep",
    "SET LOCAL TimeZone = 'Asia/Seoul'",
    "SET search_path = pg_catalog",
    "-- update the role\nSET ROLE pg_monitor",
    "SET SESSION AUTHORIZATION pg_monitor",
    "SELECT set_config('shop.tenant', 'a', true)",
    "SELECT indirectly('b')",
    "CREATE TEMP TABLE scratch (id int)",
    "SELECT pg_advisory_lock(77)",
    "PREPARE mine AS SELECT 1",
    "DEALLOCATE ALL",
    "SET CONSTRAINTS ALL IMMEDIATE",
    "SET CONSTRAINTS ALL IMMEDIATE; SET TRANSACTION READ ONLY",
    "SET statement_timeout = '1h'",
    "DECLARE mine CURSOR WITH HOLD FOR SELECT 1",
]


async def set_timers(fleet, action, payloads, first=0):
    await fleet.sql.execute(
        """SELECT lapse.set_timer(($3 + n)::text, $1, now(), payload::jsonb)
           FROM unnest($2::text[]) WITH ORDINALITY AS given (payload, n)""",
        *(action, list(map(json.dumps, payloads)), first),
    )
    await fleet.until("SELECT count(*) FROM lapse.timer", 0)


async def test_every_firing_finds_the_session_as_it_should_be(fleet):
    await fleet.sql.execute(TABLES)
    clean = await fleet.sql.fetchval("SELECT session()")
    fleet.use_app(APP)
    await fleet.start("standalone")
    note = "INSERT INTO seen VALUES ('{}', :key, session())"
    await fleet.apply(
        section("action.report", sql="SELECT report(:key)", retries=0)
        + section("action.call", sql=f"{note.format('call')} RETURNING indirectly(:payload ->> 0)")
        + section("action.role", sql=f"SET LOCAL search_path = public; {note.format('role')}")
    )

    total = 0
    for meddling in MEDDLING:
        payloads = [None] * 4 + [meddling, None, None] * 3
        await set_timers(fleet, "meddle", payloads, total)
        total += len(payloads)
    await set_timers(fleet, "meddle", ["use"], total)
    await set_timers(fleet, "report", [None] * 100)
    await set_timers(fleet, "call", [["tenant"], []] * 50)
    await set_timers(fleet, "role", [None] * 20)

    seen = await fleet.sql.fetch("SELECT action, session, count(*) FROM seen GROUP BY 1, 2")
    assert sorted(map(tuple, seen)) == [
        ("call", clean, 100),
        ("meddle", clean, total),
        ("report", clean, 100),
        ("role", clean.replace('"$user", ', ""), 20),
    ]
    [error] = await column(fleet, "SELECT error FROM lapse.failure")
    assert "`db` was used after its handler had returned" in error


async def test_a_firings_statement_timeout_does_not_bound_its_deferred_work(fleet):
    """Nor would it in a transaction of the user's own, where that work is part of COMMIT."""
    await fleet.sql.execute(f"""{TABLES}
        CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN PERFORM pg_sleep(0.6); RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON seen INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION slow()""")
    fleet.use_app(APP)
    await fleet.start("standalone")
    hurry = "SET LOCAL statement_timeout = 500"
    sql = f"INSERT INTO seen VALUES ('sql', :key); {hurry}"
    await fleet.apply(section("action.hurry", sql=sql, retries=0))

    await set_timers(fleet, "meddle", [hurry])
    await set_timers(fleet, "hurry", [None])

    assert await column(fleet, "SELECT error FROM lapse.failure") == []
    assert await column(fleet, "SELECT action FROM seen ORDER BY 1") == ["meddle", "sql"]


async def test_a_timeout_too_short_for_any_statement_can_fail_only_its_own_firing(fleet):
    """On a busy server, even the statement that lifts it may take longer."""
    await fleet.sql.execute(TABLES)
    clean = await fleet.sql.fetchval("SELECT session()")
    fleet.use_app(APP)
    await fleet.start("standalone")

    await set_timers(fleet, "meddle", ["SET statement_timeout = 1", None] * 100)

    done = await column(fleet, "SELECT key::int FROM seen WHERE session = $1", clean)
    failed = await column(fleet, "SELECT key::int FROM lapse.failure")
    assert sorted(done + failed) == list(range(1, 201))
    assert all(key % 2 for key in failed)


async def test_numbers_arrive_with_every_digit(fleet):
    amounts = ["19.99", "1.123456789012345678", "1234567890.12345678", "250", "19.90", "NaN"]
    await fleet.sql.execute("""
        CREATE DOMAIN money_amount AS numeric;
        CREATE TABLE seen (action text, key int, payload text)""")
    more = ", amount money_amount, parts numeric[], share float8 DEFAULT 0.1"
    await create_tables(fleet, "inside", "outside", more=more)
    fleet.use_app("""
        import os

        import asyncpg
        import lapse

        app = lapse.App()

        @app.action("inside", transactional=True)
        async def inside(firing, db):
            seen = firing.action, int(firing.key), repr(dict(sorted(firing.payload.items())))
            await db.execute("INSERT INTO seen VALUES ($1, $2, $3)", *seen)

        @app.action("outside", concurrency=2)
        async def outside(firing):
            db = await asyncpg.connect(os.environ["LAPSE_DATABASE_URL"])
            await inside(firing, db)
            await db.close()
        """)
    await fleet.start("standalone")
    for table in ("inside", "outside"):
        await fleet.apply(expiry(table, action=table, columns=["amount", "parts", "share"]))
        await fleet.sql.execute(
            f"""INSERT INTO {table} (id, at, amount, parts)
                SELECT n, now(), amount, ARRAY[amount, NULL]
                FROM unnest($1::text[]::numeric[]) WITH ORDINALITY AS given (amount, n)""",
            amounts,
        )
    timer = '{"exact": 1.123456789012345678, "plain": 19.99, "whole": 123456789012345678901234}'
    await fleet.sql.execute("SELECT lapse.set_timer('0', 'inside', now(), $1)", timer)

    await fleet.until("SELECT count(*) FROM seen", 2 * len(amounts) + 1)
    rows = [{"amount": Decimal(a), "parts": [Decimal(a), None], "share": 0.1} for a in amounts]
    from_timer = {"exact": Decimal(amounts[1]), "plain": 19.99, "whole": 123456789012345678901234}
    query = "SELECT payload FROM seen WHERE action = $1 ORDER BY key"
    assert await column(fleet, query, "inside") == list(map(repr, [from_timer, *rows]))
    assert await column(fleet, query, "outside") == list(map(repr, rows))


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE coupon SET n = n + 1 WHERE id = $1",
        "INSERT INTO a VALUES (1) ON CONFLICT (id) DO UPDATE\nSET n = 2",
        "SELECT offset_days, reset_at FROM plan FOR UPDATE",
        "BEGIN UPDATE a SET n = 1; UPDATE b SET n = 2; END",
    ],
)
def test_ordinary_statements_cost_no_reset(sql):
    assert written_in(sql) == Change.NONE


@pytest.mark.parametrize(
    ("sql", "ends"),
    [
        ("/* done */ Commit and chain", True),
        ("SELECT 1; ROLLBACK; BEGIN", True),
        ("END", True),
        ("PREPARE TRANSACTION 'a'", True),
        ("ROLLBACK WORK TO SAVEPOINT a", False),
        ("SELECT CASE WHEN true THEN 1 END; SELECT '; commit'", False),
        ("DO $$ BEGIN NULL; END $$", False),
    ],
)
def test_the_end_of_a_transaction_is_known_by_any_name(sql, ends):
    assert sql_text.ends_transaction(sql) == ends
