"""`undo`: copies kept in the claim's transaction, and put back exactly."""

import asyncio
import json
import random

import pytest

from lapse.operations import undo
from lapse.operations.undo import Selection
from lapse_runtime.store.undo_copies import values
from lapse_schemas.errors import Invalid, LapseError
from lapse_schemas.units import EPOCH
from tests.expiries.helpers import (
    column,
    counts,
    create_tables,
    expiry,
    insert,
    section,
    statements,
    until_done,
    until_swept,
)
from tests.support.fleet import TESTER

LATELY = Selection(since="1h")
DELETE = {"set": None, "delete": True}
AWKWARD = """
, serial bigint GENERATED ALWAYS AS IDENTITY, twice int GENERATED ALWAYS AS (id * 2) STORED,
"Odd, name" text, amount numeric, ratio float8, raw json, meta jsonb, list int[], bytes bytea,
span interval, code char(4), place point"""
FILL = r"""
UPDATE item SET "Odd, name" = (ARRAY['', NULL, E'a"b\\c,\n(쿠폰) ', 'NULL'])[id % 4 + 1],
    amount = 1.10000000000000000001, ratio = 0.1::float8 + 0.2, raw = '{"b":  1, "a": 2}',
    meta = CASE WHEN id % 2 = 0 THEN 'null'::jsonb END, list = '[0:1]={1,NULL}', bytes = '\x00ff',
    span = '-1 month 1 second', code = 'a', place = '(1,2)'"""


async def rows(fleet, table="item"):
    return await column(fleet, f"SELECT {table}::text FROM {table} WHERE id > 0 ORDER BY id")


async def test_a_record_is_read_as_postgresql_wrote_it(fleet):
    chance = random.Random(0)
    for _ in range(200):
        fields = [
            chance.choice([None, "".join(chance.choices('a"\\,() \n쿠', k=chance.randrange(5)))])
            for _ in range(3)
        ]
        record = await fleet.sql.fetchval("SELECT ROW($1::text, $2::text, $3::text)::text", *fields)
        assert values(record) == fields


@pytest.mark.parametrize("action", [None, "note"])
@pytest.mark.parametrize("change", [DELETE, {"set": "done = true, meta = '{}', amount = 0"}])
async def test_rows_come_back_exactly_and_do_not_fire_again(fleet, change, action):
    await create_tables(fleet, "item", more=AWKWARD)
    await create_tables(fleet, "canary")
    await insert(fleet, "item", range(1, 9))
    await fleet.sql.execute(FILL)
    before = await rows(fleet)
    await fleet.apply(
        expiry("item", undo="7d", action=action, zone="Asia/Seoul", **change)
        + section("action.note", sql="SELECT 1")
        + expiry("canary")
    )
    await fleet.start("standalone")
    await until_done(fleet, "item")
    fired = await rows(fleet)

    assert (await undo.preview(fleet.db, "item", LATELY)).restored == 8
    assert await rows(fleet) == fired != before
    one = await undo.undo(fleet.db, "item", Selection(keys=[" 3"]), TESTER)
    assert (one.restored, one.keys) == (1, ["3"])
    assert any("Actions are not undone" in note for note in one.notes) == bool(action)
    assert (await undo.undo(fleet.db, "item", LATELY, TESTER)).restored == 7
    again = await undo.undo(fleet.db, "item", LATELY, TESTER)
    assert (again.restored, again.changed) == (0, 0)
    await until_swept(fleet, "canary")
    assert await rows(fleet) == before

    await fleet.sql.execute("UPDATE item SET at = now() WHERE id = 1")
    await until_done(fleet, "item", "id = 1")


async def test_rows_that_changed_since_or_no_longer_fit_are_left_and_counted(fleet):
    await create_tables(fleet, "kept", "gone", more=", email text UNIQUE, dropped int")
    await fleet.apply(expiry("kept", undo="1h") + expiry("gone", undo="1h", **DELETE))
    await fleet.sql.execute("ALTER TABLE gone ADD later int")
    await insert(fleet, "kept", [1, 2, 3])
    await fleet.sql.execute("""
        INSERT INTO gone (id, at, email, later)
        SELECT i, now(), i, i FROM generate_series(1, 4) i""")
    await fleet.start("standalone")
    await until_done(fleet, "kept")
    await until_done(fleet, "gone")
    await fleet.sql.execute("""
        UPDATE kept SET email = 'new' WHERE id = 1; DELETE FROM kept WHERE id = 2;
        INSERT INTO gone (id, email) VALUES (1, 'again'), (9, '2');
        ALTER TABLE kept DROP dropped, ADD added int DEFAULT 5;
        ALTER TABLE gone DROP dropped, ADD added int NOT NULL DEFAULT 5""")

    said = (await fleet.cli("undo", "kept", "--since", "10m", "--yes")).stdout
    assert "Restored 1 row, such as 3.\nLeft, because they have changed since: 2." in said
    assert await counts(fleet, "kept") == {1: 1, 3: 0}
    said = (await fleet.cli("undo", "gone", "--since", "10m", "--yes", "--json", expect=1)).stdout
    assert json.loads(said).items() >= {"restored": 2, "changed": 1, "failed": 1}.items()
    assert await column(fleet, "SELECT later FROM gone WHERE later > 0 ORDER BY 1") == [3, 4]

    await fleet.sql.execute("DELETE FROM gone WHERE id = 9")
    await fleet.apply("", prune=True)
    assert (await undo.undo(fleet.db, "gone", LATELY, TESTER)).keys == ["2"]


async def test_a_copy_is_never_older_than_the_row_that_was_changed(fleet):
    await create_tables(fleet, "item", more=", email text")
    await insert(fleet, "item", [1, 2])
    await fleet.apply(expiry("item", undo="1h"))
    sql, now = (await statements(fleet))["item"], await fleet.sql.fetchval("SELECT now()")
    async with fleet.sql.acquire() as app, app.transaction():
        await app.execute("UPDATE item SET email = 'new' WHERE id = 1")
        claim = asyncio.create_task(
            fleet.sql.fetchval(sql.change_directly, [1, 2], "worker", EPOCH, now, 2)
        )
        blocked = "SELECT count(*) FROM pg_stat_activity WHERE $1 = ANY (pg_blocking_pids(pid))"
        await fleet.until(blocked, 1, app.get_server_pid())
    assert await claim == 1
    assert await column(fleet, "SELECT keys FROM lapse.undo") == [["2"]]


async def test_renewals_are_undone_in_turn_even_if_a_trigger_stamps_each_write(fleet):
    await fleet.sql.execute("""
        CREATE TABLE plan (id int, at timestamptz, n int, stamp timestamptz, PRIMARY KEY (id))
            PARTITION BY HASH (id);
        CREATE TABLE plan_0 PARTITION OF plan FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN NEW.stamp = clock_timestamp(); RETURN NEW; END $$;
        CREATE TRIGGER stamp BEFORE UPDATE ON plan FOR EACH ROW EXECUTE FUNCTION stamp();
        INSERT INTO plan VALUES (1, now() - interval '150m', 0)""")
    renewal = {"where": None, "set": "at = at + interval '1h', n = n + 1"}
    await fleet.apply(expiry("plan", undo="1h", **renewal))
    await fleet.start("standalone")
    await fleet.until("SELECT n FROM plan", 3)
    assert (await undo.preview(fleet.db, "plan", LATELY)).restored == 3
    assert (await undo.undo(fleet.db, "plan", LATELY, TESTER)).restored == 3
    assert await counts(fleet, "plan") == {1: 0}


async def test_after_a_slip_in_offset_restored_rows_fire_at_the_right_time(fleet):
    await create_tables(fleet, "doc")
    await insert(fleet, "doc", [1], "-1h")
    await fleet.apply(expiry("doc", undo="1h", offset="12m"))
    await fleet.start("standalone")
    await until_done(fleet, "doc")
    await undo.undo(fleet.db, "doc", LATELY, TESTER)
    assert await column(fleet, "SELECT state FROM lapse.mark") == ["undone"]
    await fleet.apply(expiry("doc", undo="1h", offset="12w"))
    assert await column(fleet, "SELECT state FROM lapse.mark") == []


async def test_copies_are_kept_only_if_asked_for_and_only_so_long(fleet):
    await create_tables(fleet, "plain", "brief")
    await fleet.apply(expiry("plain", **DELETE) + expiry("brief", undo="1h", **DELETE))
    await fleet.start("standalone", LAPSE_HISTORY_RETENTION="4s")
    for table in ["plain", "brief"]:
        await insert(fleet, table, [1])
        await until_done(fleet, table)
    assert await column(fleet, "SELECT expiry FROM lapse.undo") == ["brief"]
    with pytest.raises(LapseError, match="keeps no copies"):
        await undo.preview(fleet.db, "plain", LATELY)
    assert (await undo.preview(fleet.db, "brief", Selection(since="2h", until="1h"))).restored == 0
    await fleet.sql.execute("UPDATE lapse.undo SET keep_until = now()")
    await fleet.until("SELECT count(*) FROM lapse.undo", 0)


async def test_undo_is_refused_where_it_would_be_untrue(fleet):
    await create_tables(fleet, "doc", "parent")
    await fleet.sql.execute("""
        CREATE TABLE page (doc int REFERENCES doc ON DELETE CASCADE);
        CREATE TABLE child (more int) INHERITS (parent)""")
    await fleet.apply(expiry("doc", undo="1d"))
    with pytest.raises(Invalid, match=r"undo: could not .* deletes from public\.page"):
        await fleet.apply(expiry("doc", undo="1d", **DELETE))
    with pytest.raises(Invalid, match="inherit"):
        await fleet.apply(expiry("parent", undo="1d"))
    for fields in [{}, {"since": "2030-01-31 09:00"}, {"since": "10"}]:
        with pytest.raises(Invalid, match="since: "):
            Selection.parse(fields)


@pytest.mark.parametrize("kept", [None, "7d"])
@pytest.mark.parametrize("change", [DELETE, {}])
async def test_a_composite_key_that_is_hinted_twice_changes_its_row_once(fleet, change, kept):
    await create_tables(fleet, "item", more=", shop text DEFAULT 'a'")
    await fleet.sql.execute(
        "ALTER TABLE item DROP CONSTRAINT item_pkey, ADD PRIMARY KEY (shop, id)"
    )
    await insert(fleet, "item", [1, 2, 3])
    before = await rows(fleet)
    await fleet.apply(expiry("item", undo=kept, **change))
    sql, keys = (await statements(fleet))["item"], ['["a", 1]', '["a", 2]', '["a", 1]', '["b", 3]']

    [addresses] = await fleet.sql.fetch(sql.lock, keys)
    assert sorted(row[2] for row in await fleet.sql.fetch(sql.read, *addresses)) == keys[:2]
    now = await fleet.sql.fetchval("SELECT now()")
    [(size, changed, stands)] = await fleet.sql.fetch(sql.change_directly, keys, "w", EPOCH, now, 4)

    assert (size, sorted(changed), stands) == (2, keys[:2], True)
    assert await counts(fleet, "item") == ({3: 0} if change else {1: 1, 2: 1, 3: 0})
    if kept:
        assert (await undo.undo(fleet.db, "item", LATELY, TESTER)).restored == 2
        assert await rows(fleet) == before
