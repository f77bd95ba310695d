"""What the API, the commands and the pages say is so, and a button does no more than it shows."""

import json
import random
import re
import statistics
import unicodedata
from html import unescape

import pytest

from lapse.operations.reports import activity, runs
from lapse_runtime.store import history_index
from tests.web.shop import DEFINITIONS, add_failures, add_runs, all_pages, answer, refused_fields

BREAK = "ALTER TABLE coupon ADD CONSTRAINT fragile CHECK (n <> 1)"
UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"


def coupons(**fields):
    more = "\n".join(f"{name} = {json.dumps(value)}" for name, value in fields.items())
    return f"""[expiry.coupons]
        table = "coupon"
        deadline = "expires_at"
        where = "n = 0"
        set = "n = n + 1"
        {more}"""


async def concerns(api):
    found = (await answer(api.get("/api/overview")))["concerns"]
    return {(each["state"], each["name"]): each for each in found if each["state"] != "down"}


async def explained(api, name, key, **more):
    return await answer(api.get(f"/api/explain/{name}", params={"key": key, **more}))


async def park_coupons(shop, count):
    """Then the fleet stops, so that what is said afterwards owes nothing to it."""
    await shop.sql.execute(f"{BREAK}; INSERT INTO coupon SELECT generate_series(1, {count}), now()")
    [fleet] = await shop.start("standalone")
    await shop.until("SELECT count(*) FROM lapse.failure", count)
    await fleet.stop()


async def test_a_parked_row_with_deeply_nested_columns_hides_no_failure(api, shop):
    docs = ["[" * depth + "]" * depth for depth in (3, 300, 10_000)]
    await shop.sql.execute(f"{BREAK}; ALTER TABLE coupon ADD doc jsonb")
    await shop.apply(coupons(action="report", columns=["doc"]))
    await shop.sql.execute(
        "INSERT INTO coupon SELECT length(doc), now(), 0, doc::jsonb FROM unnest($1::text[]) doc",
        docs,
    )
    await shop.start("standalone")
    await shop.until("SELECT count(*) FROM lapse.failure", 3)

    listed = sorted(await all_pages(api, "/api/failures"), key=lambda each: int(each["key"]))
    as_text = [f'{{"doc": {doc}}}' for doc in docs[1:]]
    assert [each["payload"] for each in listed] == [{"doc": [[[]]]}, *as_text]
    assert (await api.get("/failures")).status_code == 200
    assert len(json.loads((await shop.cli("failures", "--json")).stdout)["items"]) == 3


async def test_a_bulk_button_takes_just_what_its_page_showed(api, shop):
    await add_failures(shop, 2)
    await shop.sql.execute("""
        INSERT INTO lapse.failure (firing_id, origin, source, action, key, due_at, payload,
                                   attempts, error)
        SELECT gen_random_uuid(), 'expiry', source, 'report', n, now(), '{}', 1, 'No.'
        FROM generate_series(1, 100) n, unnest('{orders,report}'::text[]) source""")
    page = (await api.get("/failures?name=action.report")).text
    shown = unescape(re.search(r'data-body="([^"]*)"[^>]*>Discard all', page)[1])
    assert "Discard the 2 parked" in page
    await add_failures(shop, 1)
    assert await answer(api.post("/api/failures/discard", content=shown)) == {"discarded": 2}
    assert "Discard all" not in (await api.get("/failures?name=report")).text
    refusal = await answer(api.post("/api/failures/discard", json={"name": "report"}), 400)
    assert "expiry.report or action.report" in refusal["detail"]
    await answer(api.post("/api/failures/discard", json={"name": "orders", "count": 99}), 412)
    assert "100 discarded" in (await shop.cli("discard", "--name", "expiry.report")).stdout
    assert await answer(api.post("/api/failures/retry", json={"action": "report"})) == {
        "retried": 101
    }


async def test_rows_that_wait_long_for_a_retry_are_retrying_until_they_are_mended(api, shop):
    await shop.apply(coupons(backoff="15m"))
    await shop.sql.execute(f"{BREAK}; INSERT INTO coupon SELECT generate_series(1, 40), now()")
    await shop.start("standalone")
    await shop.until("SELECT count(*) FROM lapse.mark", 40)
    await shop.sql.execute("UPDATE lapse.run SET ended_at = ended_at - interval '10 minutes'")
    retrying = (await concerns(api))["retrying", "coupons"]
    assert "has 40 waiting" in retrying["summary"] and "fragile" in retrying["cause"]
    assert "has 40 waiting" in (await shop.cli("status")).stdout
    assert "KST" in (await explained(api, "coupons", 1, zone="asia/seoul"))["reasons"][0]
    await shop.sql.execute("UPDATE coupon SET n = 2")
    await shop.until("SELECT count(*) FROM lapse.mark", 0)  # by the producer, with nobody looking
    assert ("retrying", "coupons") not in await concerns(api)


async def test_a_paused_backlog_and_every_parked_source_are_shown(api, shop):
    await answer(api.post("/api/expiries/coupons/pause"))
    await shop.sql.execute("INSERT INTO coupon SELECT generate_series(1, 12000), now()")
    await add_failures(shop, 7)
    await shop.sql.execute("UPDATE lapse.failure SET source = 'source' || id")
    first, *others = (await concerns(api)).values()
    assert first["summary"] == "is paused, with a backlog of 10,000 or more"
    assert [each["state"] for each in others] == ["parked"] * 7


async def test_a_parked_row_is_told_as_it_is_now(api, shop):
    await park_coupons(shop, 5)
    await shop.sql.execute("""
        UPDATE coupon SET expires_at = '2099-01-01Z' WHERE id = 1;
        UPDATE coupon SET n = 2 WHERE id = 2;
        DELETE FROM coupon WHERE id = 3;
        UPDATE coupon SET expires_at = now() WHERE id = 4""")
    states = [(await explained(api, "coupons", key))["state"] for key in (1, 2)]
    assert states == ["waiting", "not-matching"]
    assert (await answer(api.get("/api/expiries/coupons")))["parked"] == 1
    await shop.sql.execute("ALTER TABLE coupon DROP CONSTRAINT fragile")
    await shop.start("standalone")
    await shop.until("SELECT n FROM coupon WHERE id = 4", 1)
    states = [(await explained(api, "coupons", key))["state"] for key in (3, 4, 5)]
    assert states == ["absent", "fired", "parked"]


async def test_a_retry_says_what_is_too_late_or_no_longer_due(api, shop):
    await park_coupons(shop, 2)
    await add_failures(shop, 1)
    await shop.sql.execute("UPDATE coupon SET n = 2 WHERE id = 1")
    await shop.apply(DEFINITIONS.replace("= 0\n", '= 0\ntoo_late = "1ms"\n'))
    result = await answer(api.post("/api/failures/retry", json={"all": True}))
    assert result == {"retried": 0, "too_late": 2, "no_longer_due": 1}
    assert "2 stayed parked: it is too late" in (await shop.cli("retry", "--all")).stdout
    assert (await explained(api, "coupons", 1))["state"] == "not-matching"
    assert "too late" in (await explained(api, "coupons", 2))["reasons"][0]


async def test_a_deleted_row_is_explained_however_its_key_is_typed(api, shop):
    await shop.sql.execute("""
        CREATE TABLE pair (id integer, tier text, at timestamptz, PRIMARY KEY (id, tier));
        CREATE TABLE token (id uuid PRIMARY KEY, at timestamptz);
        CREATE TABLE word (id text PRIMARY KEY, at timestamptz)""")
    section = '[expiry.{0}]\ntable = "{0}"\ndeadline = "at"\ndelete = true\n'
    await shop.apply("".join(map(section.format, ["pair", "token", "word"])))
    await shop.sql.execute(f"""
        INSERT INTO pair VALUES (7, 'gold', now()); INSERT INTO token VALUES ('{UUID}', now());
        INSERT INTO word VALUES ('한글', now()), ('한글  ', '2099-01-01Z')""")
    await shop.start("standalone")
    await shop.until("SELECT count(*) FROM lapse.history", 3)
    for name, keys in {
        "pair": ['[7,"gold"]', '["7", "gold"] ', "7, gold", "(7,'gold')"],
        "token": [UUID.upper(), f"{UUID} ", UUID.replace("-", "")],
        "word": ["한글 ", unicodedata.normalize("NFD", "한글")],
    }.items():
        for key in keys:
            found = await explained(api, name, key)
            [run] = await all_pages(api, "/api/runs", name=name, key=key)
            assert (found["state"], found["history"][0]["run_id"]) == ("fired", run["id"]), key
    assert (await explained(api, "word", "한글  "))["state"] == "waiting"
    for key in ["7", "[7", "x, gold", "[7, 1, 2]"]:
        assert await refused_fields(api.get("/api/explain/pair", params={"key": key})) == ["key"]
    assert "It fired at" in (await api.get("/explain", params={"key": UUID})).text


async def test_a_locked_table_is_waiting_and_a_changed_one_is_broken(api, shop):
    async with shop.sql.acquire() as migration, migration.transaction():
        await migration.execute("LOCK coupon")
        assert list(await concerns(api)) == [("waiting", "coupons")]
        assert (await explained(api, "coupons", 1))["state"] == "waiting"
    await shop.sql.execute("ALTER TABLE coupon ADD note text")
    await shop.apply(coupons().replace("n + 1", "n + 1, note = 'x'"))
    await shop.sql.execute("ALTER TABLE coupon DROP note")
    assert "note" in (await concerns(api))["broken", "coupons"]["cause"]
    await shop.start("standalone")
    await shop.until("SELECT subject FROM lapse.broken", "expiry.coupons")
    await shop.sql.execute("ALTER TABLE coupon RENAME expires_at TO ends_at")
    found = await explained(api, "coupons", 1)
    assert found["state"] == "broken" and "expires_at" in found["reasons"][0]


@pytest.mark.parametrize(("largest", "tolerance"), [(40, 1e-3), (4000, 0.2)])
async def test_typical_lateness_is_the_median_of_firings(shop, largest, tolerance):
    chance = random.Random(largest)
    await shop.sql.executemany(
        """
        INSERT INTO lapse.run (started_at, ended_at, earliest_due_at, size, origin, source, outcome,
                               worker, keys, due_ats, waits)
        SELECT at, at, min(due_at), $2::integer, 'expiry', 'coupons', 'done', 'w',
               array_agg(n::text), array_agg(due_at), array_agg(0.25::real)
        FROM generate_series(1, $2) n, LATERAL (SELECT now() - $1 * interval '1s' AS at) _,
             LATERAL (SELECT at - n * 9.0 / $2 * interval '1s' AS due_at) due GROUP BY at""",
        [(chance.randrange(600), chance.choice([1, 1, largest])) for _ in range(90)],
    )
    history = await shop.sql.fetch("SELECT date_part('epoch', lateness) FROM lapse.history")
    found = (await activity.activity(shop.db)).median_lateness_seconds
    assert found == pytest.approx(statistics.median(each for [each] in history), abs=tolerance)


async def test_a_change_late_in_a_long_payload_is_shown_and_found(api):
    for end in "ab":
        payload = {"intro": "x" * 900, "more": {"rows": [*range(300), end]}}
        await answer(api.patch("/api/schedules/promotion", json={"payload": payload}))
    page = unescape((await api.get("/changes?search=edit+PROMO&limit=1")).text)
    assert "payload.more.rows" in page and "payload.intro" not in page
    assert '299,"a"]</del>' in page and '299,"b"]</ins>' in page
    assert await all_pages(api, "/api/changes", search="promo nothing") == []
    for search in ["할인 봄맞이", unicodedata.normalize("NFD", "REPORT 할인")]:
        assert len(await all_pages(api, "/api/schedules", search=search)) == 1


async def test_a_name_that_is_made_again_has_no_past(api, shop):
    body = {"name": "promotion", "cron": "@yearly", "action": "report"}
    await add_runs(shop, 1, "promotion")
    await shop.sql.execute("UPDATE lapse.run SET origin = 'schedule', keys = '{promotion}'")
    assert (await answer(api.get("/api/schedules/promotion")))["last_outcome"] == "done"
    await answer(api.post("/api/schedules", json=body), 412)
    await answer(api.delete("/api/schedules/promotion"), 204)
    assert (await answer(api.post("/api/schedules", json=body), 201))["last_outcome"] is None
    await answer(api.post("/api/schedules", json=body))
    assert (await answer(api.get("/api/explain/promotion")))["history"] == []
    assert "It has not run yet" in (await api.get("/schedules/promotion")).text


async def test_an_edit_that_is_sent_again_succeeds(api):
    url = "/api/schedules/promotion"
    seen = {"if-match": (await api.get(url)).headers["etag"]}
    first = await answer(api.patch(url, json={"description": "Mine"}, headers=seen))
    assert await answer(api.patch(url, json={"description": "Mine"}, headers=seen)) == first
    await answer(api.patch(url, json={"description": "Other"}, headers=seen), 412)


async def test_a_schedule_that_is_paused_singly_stays_so_when_its_group_resumes(api):
    for steps in [["pause"], ["resume", "pause"]]:
        await answer(api.post("/api/schedules/promotion/resume"))
        await answer(api.post("/api/groups/pause?group=marketing"))
        for step in steps:
            await answer(api.post(f"/api/schedules/promotion/{step}"))
        resumed = await answer(api.post("/api/groups/resume?group=marketing"))
        assert resumed == {"resumed": [], "paused_singly": ["schedule.promotion"]}


async def test_odd_keys_and_names_are_reached_or_refused_with_the_reason(api):
    for key in ["..", ".", "a/../b"]:
        at = {"at": "2099-01-01T00:00:00Z"}
        await answer(api.put("/api/timers/report", params={"key": key}, json=at), 201)
        await answer(api.delete("/api/timers/report", params={"key": key}), 204)
    body = {"every": "1h", "action": "report"}
    assert await refused_fields(api.put("/api/schedules/a%2Fb", json=body)) == ["name"]
    assert await refused_fields(api.post("/api/schedules", json=body | {"name": ".."})) == ["name"]
    assert "no expiry or" in (await answer(api.get("/api/explain/a%2Fb"), 404))["detail"]


async def test_a_timer_that_waits_for_a_retry_is_listed(api, shop):
    await shop.sql.execute("""
        INSERT INTO lapse.timer (action, key, run_at, due_at, attempt)
        SELECT 'report', '주문', now() + interval '1h', now(), generate_series(2, 3)""")
    assert len(await all_pages(api, "/api/timers")) == 2
    await shop.sql.execute("SELECT lapse.set_timer('주문', 'report', now() + interval '1 day')")
    for filters in [{}, {"prefix": "주"}, {"prefix": unicodedata.normalize("NFD", "주")}]:
        listed = await all_pages(api, "/api/timers", limit=1, **filters)
        assert [each["attempt"] for each in listed] == [2, 3, 1]
    assert (await api.get("/timers")).text.count(">Cancel<") == 1


async def test_a_key_is_found_without_reading_the_rest_of_history(api, shop):
    await shop.sql.execute("""
        INSERT INTO lapse.run (started_at, ended_at, earliest_due_at, size, origin, source,
                               outcome, worker, keys)
        SELECT at, at, at, 1000, 'expiry', 'coupons', 'done', 'w',
               ARRAY(SELECT (run % 40 * 1000 + n)::text FROM generate_series(0, 999) n)
        FROM generate_series(1, 130) run,
             LATERAL (SELECT now() - (run <= 124)::integer * interval '1h' AS at) _""")
    while await history_index.keep_up(shop.db):
        found = await all_pages(api, "/api/runs", key="5777", limit=3)
        assert [run["id"] for run in found] == [125, 85, 45, 5]
    async with shop.db.transaction() as session:
        await session.execute(runs._SEARCHING)
        read = """
            SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables
            WHERE relname = 'run'"""
        before = await session.fetchval(read)
        await session.fetch(runs._WITH_KEY, 2**63 - 1, "expiry", "coupons", None, 50, "5777")
        assert await session.fetchval(read) - before < 30
    last_page = (await api.get("/runs/5?cursor=500")).text
    assert ">5999<" in last_page and "Next page" not in last_page
    assert (await api.get("/runs/5?key=5777")).text.count("/explain?name") == 1

    await shop.sql.execute("DELETE FROM lapse.run WHERE id <= 100")
    await history_index.keep_up(shop.db)
    assert await shop.sql.fetchval("SELECT min(first_id) FROM lapse.run_block") == 101
