"""`pause_above` and `window`, and on a Kafka fleet all the controls together."""

import json

import httpx

from lapse.operations.definitions import edits
from lapse_runtime.store import concerns
from lapse_schemas.units import read_window, to_micros
from tests.expiries.helpers import (
    column,
    create_tables,
    expiry,
    insert,
    section,
    statements,
    until_done,
    until_swept,
)
from tests.support.fleet import TESTER

IS_PAUSED = "SELECT fields ? 'enabled' FROM lapse.definition WHERE name = 'item'"


async def test_a_fleet_pauses_within_the_limit_and_a_person_undoes_and_resumes(kafka_fleet):
    fleet = kafka_fleet
    is_paused = IS_PAUSED.replace("lapse.", f"{fleet.namespace}.")
    await create_tables(fleet, "item", "canary")
    file = expiry("item", pause_above="300/h", undo="1d") + expiry("canary")
    await fleet.apply(file)
    *_, api = await fleet.start("producer", "worker", "worker", "api", LAPSE_API_TOKEN="t" * 32)
    await insert(fleet, "item", range(100))
    await until_done(fleet, "item")
    await fleet.sql.execute("""
        INSERT INTO item (id, at)
        SELECT i, now() + interval '1s' + i * interval '1ms' FROM generate_series(100, 1999) i""")
    await fleet.until(is_paused, True)
    await fleet.apply(file)
    await until_swept(fleet, "canary")
    [fired] = await column(fleet, "SELECT sum(n) FROM item")
    assert 100 <= fired <= 300
    assert "item has paused itself" in (await fleet.cli("status")).stdout

    url = f"{await api.url()}/api/expiries/item"
    headers = {"authorization": f"Bearer {'t' * 32}"}
    async with httpx.AsyncClient(trust_env=False, headers=headers, timeout=60) as client:
        seen = (await client.post(f"{url}/undo/preview", json={"since": "1h"})).json()
        chosen = {"since": seen["since"], "until": seen["until"]}
        undone = (await client.post(f"{url}/undo", json=chosen)).json()
        assert seen["restored"] == undone["restored"] == fired
        assert (await client.post(f"{url}/resume")).json()["enabled"]
    await fleet.until("SELECT sum(n) FROM item", 2_000 - fired)
    assert await concerns.find(fleet.db) == []

    await insert(fleet, "item", range(2_000, 2_301))
    await fleet.until(is_paused, True)


async def test_rows_with_an_action_count_only_when_they_fire_and_only_for_the_period(fleet):
    await create_tables(fleet, "item")
    await insert(fleet, "item", range(-50, 0))
    await fleet.apply(
        expiry("item", pause_above="10/h", action="note", backlog="run", backoff="1ms")
        + section("action.note", sql="SELECT 1 / (:attempt - 1)")
    )
    await fleet.start("standalone")
    await until_done(fleet, "item")
    await insert(fleet, "item", range(10))
    await until_done(fleet, "item")
    await fleet.sql.execute("UPDATE lapse.breaker_count SET until = until - interval '2h'")
    await insert(fleet, "item", range(10, 20))
    await until_done(fleet, "item")
    assert not await fleet.sql.fetchval(IS_PAUSED)

    await insert(fleet, "item", [20])
    await fleet.until(IS_PAUSED, True)
    assert await column(fleet, "SELECT id FROM item WHERE NOT done") == [20]
    assert await column(fleet, "SELECT actor FROM lapse.change WHERE verb = 'pause'") == [
        "pause_above"
    ]
    await edits.set_enabled(fleet.db, "item", True, TESTER)
    await until_done(fleet, "item")


async def window(fleet, start, end):
    return await fleet.sql.fetchval(f"""
        SELECT to_char(local + '{start}', 'HH24:MI-') || to_char(local + '{end}', 'HH24:MI')
        FROM (SELECT now() AT TIME ZONE 'Asia/Kathmandu' AS local) clock""")


async def test_rows_fire_only_in_the_window_and_are_not_late_outside_it(fleet):
    await create_tables(fleet, "item", "canary")
    await insert(fleet, "item", [1], "-3 days")

    async def apply(start, end):
        hours = await window(fleet, start, end)
        await fleet.apply(expiry("item", zone="Asia/Kathmandu", window=hours) + expiry("canary"))
        return (await statements(fleet))["item"]

    for start, end, is_open in [("1h", "-1h", False), ("-23h", "10m", True), ("-2h", "-1h", False)]:
        sql, now = await apply(start, end), await fleet.sql.fetchval("SELECT now()")
        overdue, since = await fleet.sql.fetchrow(sql.overdue, 10)
        assert overdue == sql.is_in_window(to_micros(now)) == is_open
        assert (since and round((now - since).total_seconds() / 3600)) == (23 if is_open else None)
    await fleet.start("standalone")
    await until_swept(fleet, "canary")
    assert await column(fleet, "SELECT n FROM item") == [0]
    status = json.loads((await fleet.cli("status", "--json")).stdout)
    assert [each["overdue"] for each in status["expiries"]] == [0, 0]
    assert "waits for the window" in (await fleet.cli("explain", "item", "1")).stdout
    await apply("-10m", "1h")
    await until_done(fleet, "item")


def test_a_window_is_read_as_people_write_it():
    assert read_window("22:00 \u2013 5:30") == read_window("22:00-05:30")
    assert read_window("22:00-24:00") == read_window("22:00 to 0:00")


async def test_set_and_where_are_read_in_the_zone_and_actions_are_not(fleet):
    await create_tables(fleet, "plain", "acting", more=", seen text")
    await fleet.sql.execute("CREATE TABLE call (zone text)")
    fields = {
        "zone": "Asia/Seoul",
        "where": "NOT done AND extract(day FROM at) = 1",
        "set": "done = true, at = at + interval '1 month'",
    }
    await fleet.apply(
        expiry("plain", **fields)
        + expiry("acting", action="note", **fields)
        + section("action.note", sql="INSERT INTO call SELECT current_setting('timezone')")
    )
    await fleet.start("standalone")
    for table in ["plain", "acting"]:
        await fleet.sql.execute(f"INSERT INTO {table} (id, at) VALUES (1, '2020-10-01 00:00+09')")
        await fleet.until(f"SELECT at = '2020-11-01 00:00+09' FROM {table}", True)
    assert await column(fleet, "TABLE call") == await column(fleet, "SHOW timezone")
