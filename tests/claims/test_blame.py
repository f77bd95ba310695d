"""Whose fault an error is shows in whether others succeed."""

import re
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
import pytest

from lapse_schemas import limits
from tests.expiries.helpers import column, create_tables, expiry, insert, section, until_done
from tests.support.fleet import Fleet
from tests.support.waiting import until

SET = "SELECT lapse.set_timer(n::text, $1, now()) FROM generate_series($2::int, $3) n"


async def test_one_firings_missing_table_is_its_own_but_everyones_is_the_definitions(fleet):
    await fleet.sql.execute("""
        CREATE TABLE cart (key int);
        CREATE FUNCTION purge(key int) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
            EXECUTE format('INSERT INTO %I VALUES ($1)',
                           CASE key WHEN 100 THEN 'closed' ELSE 'cart' END)
            USING key;
        END $$""")
    await fleet.apply(section("action.purge", sql="SELECT purge(:key::int)", retries=0))
    await fleet.start("standalone")
    await fleet.sql.execute(SET, "purge", 100, 100)
    assert "'100'" in await fleet.until("SELECT error FROM lapse.broken")  # so far, all have failed
    await fleet.sql.execute(SET, "purge", 1, 99)
    await fleet.until("SELECT array_agg(key) FROM lapse.failure", ["100"])
    await fleet.until("SELECT count(*) FROM cart", 99)
    await fleet.until("SELECT count(*) FROM lapse.broken", 0)

    await fleet.sql.execute("ALTER TABLE cart RENAME TO moved")
    await fleet.sql.execute(SET, "purge", 101, 110)
    await fleet.until("SELECT count(*) FROM lapse.setback WHERE times > 1", 10)
    await fleet.sql.execute("ALTER TABLE moved RENAME TO cart")
    await fleet.until("SELECT count(*) FROM cart", 109)
    assert await column(fleet, "SELECT key FROM lapse.failure") == ["100"]


async def test_a_row_whose_trigger_looks_like_an_outage_or_hangs_fails_alone(fleet):
    await create_tables(fleet, "account")
    await fleet.sql.execute("""
        CREATE FUNCTION protest() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF OLD.id = 1 THEN PERFORM pg_sleep(170); END IF;
            IF OLD.id = 2 THEN RAISE invalid_authorization_specification; END IF;
            IF OLD.id = 3 THEN RAISE read_only_sql_transaction; END IF;
            IF OLD.id = 4 THEN RAISE disk_full; END IF;
            RETURN NEW;
        END $$;
        CREATE TRIGGER protest BEFORE UPDATE ON account FOR EACH ROW EXECUTE FUNCTION protest()""")
    await fleet.apply(
        expiry("account", action="nothing", retries=0)
        + section("action.nothing", sql="SELECT", timeout="1s")
    )
    await insert(fleet, "account", range(1, 101))
    await fleet.start("standalone")
    await until_done(fleet, "account", "id > 4")
    await fleet.until("SELECT array_agg(key ORDER BY key) FROM lapse.failure", list("1234"))
    assert "`timeout`" in await fleet.sql.fetchval(
        "SELECT error FROM lapse.failure WHERE key = '1'"
    )


async def test_an_error_is_recorded_whatever_its_text_and_the_databases_encoding(
    postgres_url, database_url, tmp_path
):
    name = urlsplit(database_url).path[1:]
    async with asyncpg.create_pool(postgres_url, min_size=0) as server:
        await server.execute(f"DROP DATABASE {name}")
        await server.execute(
            f"CREATE DATABASE {name} ENCODING LATIN1 LOCALE 'C' TEMPLATE template0"
        )
    async with Fleet(tmp_path, database_url) as fleet:
        await fleet.migrate()
        fleet.use_app("""
            import lapse

            app = lapse.App()

            class Unprintable(Exception):
                def __str__(self):
                    raise TypeError

            ERRORS = {"1": ValueError("5 \\u20ac \\0 \\ud800"), "2": Unprintable(),
                      "3": lapse.RetryAfter("later", "soon")}

            @app.action("outside", retries=1, backoff="1ms")
            def outside(firing):
                if firing.key in ERRORS:
                    raise ERRORS[firing.key]

            @app.action("inside", transactional=True, retries=1, backoff="1ms")
            async def inside(firing, db):
                outside(firing)
            """)
        await fleet.start("standalone")
        for action in ("inside", "outside"):
            await fleet.sql.execute(SET, action, 1, 20)
        await fleet.until("SELECT count(*) FROM lapse.failure", 6)
        await fleet.until("SELECT count(*) FROM lapse.history WHERE outcome = 'done'", 34)
        errors = await column(fleet, "SELECT DISTINCT error FROM lapse.failure ORDER BY 1")
        assert errors == ["RetryAfter: later", "Unprintable", r"ValueError: 5 \u20ac \0 \ud800"]


async def test_a_read_only_spell_ends_by_itself(fleet, postgres_url):
    await create_tables(fleet, "coupon")
    await fleet.apply(expiry("coupon"))
    [process] = await fleet.start("standalone")
    name = await fleet.sql.fetchval("SELECT current_database()")
    async with asyncpg.create_pool(postgres_url, min_size=0) as server:
        await server.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        await server.execute(
            """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
               WHERE datname = $1 AND application_name LIKE 'standalone%'""",
            name,
        )
        await until(lambda: "read-only" in process.log())
        await server.execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")
    await insert(fleet, "coupon", [1])
    await until_done(fleet, "coupon")
    await until(process.is_ready)


@pytest.mark.slow
async def test_large_payloads_take_bounded_memory_and_one_past_the_limit_is_parked(fleet):
    await create_tables(fleet, "doc", more=", body text")
    fleet.use_app("""
        import asyncio

        import lapse

        app = lapse.App()

        @app.action("mail", retries=0)
        async def mail(firing):
            assert len(firing.payload["body"]) in {200_000, 1_000_000}
            await asyncio.sleep(0.1)
        """)
    [process] = await fleet.start("standalone")
    await fleet.apply(expiry("doc", action="mail", columns=["body"]))
    await fleet.sql.execute(f"""
        INSERT INTO doc (id, at, body)
        SELECT n, now(), repeat('x', CASE n WHEN 7 THEN {limits.COLUMNS_BYTES} ELSE 1000000 END)
        FROM generate_series(1, 400) n;
        SELECT lapse.set_timer(n::text, 'mail', now(),
                               jsonb_build_object('body', repeat('x', 200000)))
        FROM generate_series(1, 2000) n""")

    done = "SELECT sum(size) FROM lapse.run WHERE action = 'mail' AND outcome = 'done'"
    await until(lambda: fleet.sql.fetchval(done), 2_399, patience=150)
    [(key, error)] = await fleet.sql.fetch("SELECT key, error FROM lapse.failure")
    assert key == "7" and "over the limit of 1,048,576 bytes" in error
    status = Path(f"/proc/{process.popen.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) < 300 * 1024
