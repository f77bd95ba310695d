"""Pausing groups and actions, and the rate of an action."""

import json

import httpx

from lapse.operations import action_states
from lapse.operations.definitions import edits
from lapse.operations.reports import status
from tests.definitions.test_apply import REPORT, definitions, schedule
from tests.expiries.helpers import (
    column,
    create_tables,
    expiry,
    insert,
    section,
    until_done,
    until_swept,
)
from tests.support.fleet import TESTER
from tests.web.shop import ADMIN, TOKEN

CALLS = "CREATE TABLE call (key text, at timestamptz DEFAULT clock_timestamp())"
NOTE = "INSERT INTO call VALUES (:key)"


async def paused(fleet):
    return {name for name, fields in (await definitions(fleet)).items() if "enabled" in fields}


async def test_resuming_a_group_leaves_alone_what_was_paused_singly(fleet):
    file = REPORT + "".join(schedule(name, group="g") for name in "abcd")
    await fleet.apply(file + schedule("off", group="g", enabled=False))
    await edits.set_enabled(fleet.db, "a", False, TESTER)
    assert "Paused 3 schedules (b, c, d)." in (await fleet.cli("pause", "--group", "g")).stdout
    await edits.set_enabled(fleet.db, "b", False, TESTER)
    await fleet.apply(file.replace("1h", "2h"))

    said = json.loads((await fleet.cli("resume", "--group", "g", "--json")).stdout)
    assert said["resumed"] == ["schedule.c", "schedule.d"]
    assert said["paused_singly"] == ["schedule.a", "schedule.b", "schedule.off"]
    assert await paused(fleet) == {"a", "b", "off"}


async def test_a_paused_action_holds_its_timers_and_the_rows_that_commit_with_it(fleet):
    await create_tables(fleet, "coupon", "other")
    await fleet.sql.execute(CALLS)
    file = section("action.note", sql=NOTE) + expiry("coupon", action="note") + expiry("other")
    await fleet.apply(file)
    await fleet.start("standalone")
    assert "Paused action.note." in (await fleet.cli("pause", "note")).stdout
    await fleet.apply(file)
    await insert(fleet, "coupon", [1])
    await fleet.sql.execute("SELECT lapse.set_timer('k', 'note', now(), '{}')")
    await until_swept(fleet, "other")
    state = await action_states.get_action(fleet.db, "note")
    assert (state.enabled, state.overdue) == (False, 1)
    assert await column(fleet, "SELECT n FROM coupon") == [0]
    report = await status.status(fleet.db)
    assert [each.paused for each in (*report.actions, *report.expiries)] == [True, True, False]
    assert "The action note is paused" in (await fleet.cli("explain", "coupon", "1")).stdout

    await fleet.cli("resume", "note")
    await fleet.until("SELECT array_agg(key ORDER BY key) FROM call", ["1", "k"])


async def test_actions_are_paused_and_handed_over_by_rest(fleet):
    await fleet.apply(f'owner = "billing"\n{REPORT}')
    [api] = await fleet.start("api", LAPSE_API_TOKEN=TOKEN)
    url = f"{await api.url()}/api"
    async with httpx.AsyncClient(base_url=url, headers=ADMIN, trust_env=False) as client:
        for _ in range(2):
            assert (await client.post("/actions/report/pause")).json()["enabled"] is False
        assert [each["enabled"] for each in (await client.get("/actions")).json()["items"]] == [
            False
        ]
        assert (await client.post("/actions/report/resume")).json()["enabled"] is True
        assert (await client.post("/actions/reprot/pause")).status_code == 404
        await client.post("/definitions/action.report/transfer", json={"to": "growth"})
    assert await column(fleet, "SELECT owner FROM lapse.definition") == ["growth"]


async def test_a_python_action_needs_no_definition_to_be_paused(fleet):
    await fleet.sql.execute("INSERT INTO lapse.handler VALUES ('mail', false)")
    await edits.set_enabled(fleet.db, "mail", False, TESTER)
    assert await paused(fleet) == {"mail"}
    await edits.set_enabled(fleet.db, "mail", True, TESTER)
    assert await definitions(fleet) == {}
    assert await column(fleet, "SELECT verb FROM lapse.change ORDER BY id") == ["pause", "resume"]


async def test_the_rate_of_an_action_counts_its_retries_and_all_its_sources(kafka_fleet):
    fleet, lapse = kafka_fleet, kafka_fleet.namespace
    await create_tables(fleet, "a", "b")
    await fleet.sql.execute(CALLS)
    failing = f"SELECT 1 / (:attempt - 1); {NOTE}"
    await fleet.apply(
        section("action.note", sql=failing, rate="40/s", backoff="1ms")
        + expiry("a", action="note")
        + expiry("b", action="note")
    )
    await fleet.start("producer", "producer", "worker", "worker")
    began = await fleet.sql.fetchval("SELECT now()")
    await insert(fleet, "a", range(20))
    await insert(fleet, "b", range(20))
    await fleet.sql.execute(
        f"SELECT {lapse}.set_timer(i::text, 'note', now(), '{{}}') FROM generate_series(1, 20) i"
    )
    await until_done(fleet, "a")
    await fleet.until("SELECT count(*) FROM call", 60)
    took = await fleet.sql.fetchval("SELECT max(at) - $1 FROM call", began)
    assert await fleet.sql.fetchval(f"SELECT count(*) FROM {lapse}.history") == 120
    assert took.total_seconds() > (120 - 3 * 5) / 40  # each source may start with a burst of five
