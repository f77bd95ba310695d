"""A bad row hurts only itself, and so does a broken definition."""

import json
import secrets
from urllib.parse import urlsplit

import pytest

from lapse_producer.scan.scanner import PAGE
from tests.expiries.helpers import (
    FINISH,
    column,
    counts,
    create_tables,
    expiry,
    insert,
    section,
    until_done,
    until_swept,
)

ERASE = section("action.erase", sql="DELETE FROM coupon WHERE id = :key::integer")
FRAGILE = ", is_bad boolean DEFAULT false, CONSTRAINT fragile CHECK (NOT (done AND is_bad))"


async def test_more_bad_rows_than_a_page_holds_do_not_hide_the_good_ones(fleet):
    bad = PAGE + 100
    await create_tables(fleet, "coupon", more=FRAGILE)
    await fleet.sql.execute(f"""
        INSERT INTO coupon (id, at, is_bad)
        SELECT i, now() - interval '1h', i <= {bad} OR i % 100 = 0
        FROM generate_series(1, 5000) i""")
    await fleet.apply(expiry("coupon", retries=0), create_indexes=True)
    await fleet.start("standalone")

    await until_done(fleet, "coupon", "NOT is_bad")
    await fleet.until("SELECT count(*) FROM lapse.failure", bad + 9)
    await until_swept(fleet, "coupon")
    assert await fleet.sql.fetchval("SELECT count(*) FROM lapse.failure") == bad + 9
    assert await column(fleet, "SELECT id FROM coupon WHERE n <> (NOT is_bad)::int") == []


async def test_a_bad_row_is_retried_then_parked_until_someone_decides(fleet):
    await create_tables(fleet, "coupon", more=FRAGILE)
    await insert(fleet, "coupon", range(1, 11))
    await fleet.sql.execute("UPDATE coupon SET is_bad = id <= 3")
    await fleet.apply(expiry("coupon", retries=2, backoff="200ms"))
    await fleet.start("standalone")
    await fleet.until("SELECT count(*) FROM lapse.failure", 3)

    attempts = await fleet.sql.fetch("""
        SELECT attempt, outcome, started_at - lag(started_at) OVER (ORDER BY attempt) >= '200ms'
        FROM lapse.history WHERE key = '1' ORDER BY attempt""")
    assert list(map(tuple, attempts)) == [
        (1, "failed", None),
        (2, "failed", True),
        (3, "parked", True),
    ]
    listed = json.loads((await fleet.cli("failures", "--json")).stdout)["items"]
    failures = {int(each["key"]): each for each in listed}
    assert 'violates check constraint "fragile"' in failures[1]["error"]

    await fleet.sql.execute("UPDATE coupon SET is_bad = false")
    await fleet.cli("retry", failures[1]["id"])
    await fleet.cli("discard", failures[2]["id"])
    await until_done(fleet, "coupon", "id = 1")
    await until_swept(fleet, "coupon")
    assert await column(fleet, "SELECT id FROM coupon WHERE n <> 1 ORDER BY id") == [2, 3]
    assert await column(fleet, "SELECT key FROM lapse.failure") == ["3"]

    await fleet.sql.execute("UPDATE coupon SET at = now() WHERE id IN (2, 3)")  # a new deadline
    await until_done(fleet, "coupon")
    assert set((await counts(fleet, "coupon")).values()) == {1}


async def test_a_deferred_constraint_fails_only_the_row_that_breaks_it(fleet):
    await create_tables(fleet, "parent")
    await insert(fleet, "parent", range(200))
    await fleet.sql.execute("""
        CREATE TABLE child (parent integer REFERENCES parent DEFERRABLE INITIALLY DEFERRED);
        INSERT INTO child VALUES (77)""")
    await fleet.apply(expiry("parent", set=None, delete=True, retries=0))
    await fleet.start("standalone")

    await fleet.until("SELECT array_agg(id) FROM parent", [77])
    await fleet.until("SELECT array_agg(key) FROM lapse.failure", ["77"])
    assert await fleet.sql.fetchval("SELECT count(*) FROM lapse.history") == 200


BREAKAGES = {  # how each table is broken, and mended
    "no_deadline": ("RENAME at TO due", "RENAME due TO at"),
    "no_counter": ("DROP n", "ADD n integer DEFAULT 0"),
    "no_zone": ("ALTER at TYPE timestamp", "ALTER at TYPE timestamptz"),
    "other_key": ("ALTER id TYPE text", "ALTER id TYPE integer USING id::integer"),
    "other_state": ("ALTER state TYPE integer USING 0", "ALTER state TYPE text"),
}


async def test_an_altered_table_stops_only_its_own_expiry_and_parks_nothing(fleet):
    await create_tables(fleet, "healthy", *BREAKAGES, more=", state text")
    file = (expiry(name, set=f"{FINISH}, state = 'over'", retries=0) for name in BREAKAGES)
    await fleet.apply("".join(file) + expiry("healthy"))
    await fleet.start("standalone")
    for name in BREAKAGES:  # so that the statements have been prepared
        await insert(fleet, name, [0])
        await until_done(fleet, name)
    for name, (breakage, _) in BREAKAGES.items():
        await fleet.sql.execute(f"""
            INSERT INTO {name} SELECT generate_series(1, 100), now();
            ALTER TABLE {name} {breakage}""")

    await fleet.until("SELECT count(DISTINCT subject) FROM lapse.trouble", len(BREAKAGES))
    await until_swept(fleet, "healthy")
    status = json.loads((await fleet.cli("status", "--json")).stdout)
    assert {each["name"] for each in status["expiries"] if each["problem"]} == set(BREAKAGES)

    for name, (_, mend) in BREAKAGES.items():
        await fleet.sql.execute(f"ALTER TABLE {name} {mend}")
    for name in BREAKAGES:
        await until_done(fleet, name)
        assert await column(fleet, f"SELECT n FROM {name} WHERE id > 0") == [1] * 100
    assert not await fleet.sql.fetchval("SELECT count(*) FROM lapse.run WHERE outcome <> 'done'")
    await fleet.until("SELECT count(*) FROM lapse.trouble", 0)


@pytest.fixture
async def role(fleet):
    """Lapse's processes log in as this role, which owns nothing."""
    name, url = f"guest_{secrets.token_hex(4)}", urlsplit(fleet.environment["LAPSE_DATABASE_URL"])
    await fleet.sql.execute(f"""
        CREATE ROLE {name} LOGIN PASSWORD '{name}';
        GRANT USAGE ON SCHEMA lapse TO {name};
        GRANT ALL ON ALL TABLES IN SCHEMA lapse TO {name};
        GRANT ALL ON ALL FUNCTIONS IN SCHEMA lapse TO {name};
        GRANT ALL ON ALL SEQUENCES IN SCHEMA lapse TO {name}""")
    login = url._replace(netloc=f"{name}:{name}@{url.hostname}:{url.port}")
    fleet.environment["LAPSE_DATABASE_URL"] = login.geturl()
    yield name
    await fleet.sql.execute(f"DROP OWNED BY {name}; DROP ROLE {name}")


async def test_missing_privileges_and_row_security_are_loud(fleet, role):
    await create_tables(fleet, "coupon")
    await insert(fleet, "coupon", [1])
    (fleet.directory / "lapse.toml").write_text(expiry("coupon") + ERASE)

    async def refusal(*options):
        return (await fleet.cli("apply", "lapse.toml", *options, expect=1)).stderr

    action, table, *_ = (await refusal()).splitlines()
    assert action.startswith("[action.erase] sql: permission denied for table coupon. Grant")
    assert "Grant Lapse's role SELECT and UPDATE" in table
    await fleet.sql.execute(f"GRANT SELECT, UPDATE, DELETE ON coupon TO {role}")
    assert "have the table's owner run:\n    CREATE INDEX" in await refusal("--create-indexes")
    await fleet.cli("apply", "lapse.toml")
    await fleet.sql.execute("ALTER TABLE coupon ENABLE ROW LEVEL SECURITY")
    assert "BYPASSRLS" in await refusal()

    await fleet.start("standalone")
    await fleet.until("SELECT bool_and(error LIKE '%row-level security%') FROM lapse.trouble")
    await fleet.sql.execute(f"ALTER ROLE {role} BYPASSRLS")
    await until_done(fleet, "coupon")


async def test_a_trigger_that_refuses_one_row_as_forbidden_does_not_break_the_definition(fleet):
    await create_tables(fleet, "coupon")
    await fleet.sql.execute("""
        CREATE FUNCTION protect() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN RAISE insufficient_privilege; END $$;
        CREATE TRIGGER protect BEFORE UPDATE ON coupon
        FOR EACH ROW WHEN (OLD.id = 3) EXECUTE FUNCTION protect()""")
    await insert(fleet, "coupon", range(1, 6))
    await fleet.apply(expiry("coupon", retries=0))
    await fleet.start("standalone")

    await fleet.until("SELECT array_agg(key) FROM lapse.failure", ["3"])
    await until_done(fleet, "coupon", "id <> 3")
    assert await counts(fleet, "coupon") == {1: 1, 2: 1, 3: 0, 4: 1, 5: 1}
