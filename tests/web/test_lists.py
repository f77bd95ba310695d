import random
from urllib.parse import quote

from lapse.operations import paging
from lapse.operations.reports import activity
from tests.web.shop import add_failures, add_runs, all_pages, answer, refused_fields

AT = {"at": "2099-01-31T09:00:00+09:00"}


async def test_a_timer_with_any_key_is_set_moved_and_cancelled(api):
    for key in ["shop/7//주문 17/", "a\n", "a", "50%?#+&", "%2F", "🙂" * 250]:
        url = f"/api/timers/report/{quote(key)}"
        made = await answer(api.put(url, json=AT | {"payload": [1]}), 201)
        assert made == {
            "action": "report",
            "key": key,
            "at": "2099-01-31T00:00:00Z",
            "payload": [1],
        }
        moved = made | {"at": "2099-02-01T00:00:00Z"}
        assert await answer(api.put(url, json=moved)) == await answer(api.get(url)) == moved
    await answer(api.delete(url), 204)
    await answer(api.delete(url), 404)
    log = await all_pages(api, "/api/changes", subject=f"timer.report/{key}")
    assert [change["verb"] for change in log] == ["cancel", "set", "set"]
    assert await refused_fields(api.put(url, json={"at": "2099-01-31T09:00"})) == ["at"]
    assert await refused_fields(api.put(url, json=AT | {"when": 1})) == ["when"]
    assert await refused_fields(api.put("/api/timers/reprot/a", json=AT)) == ["action"]
    assert await refused_fields(api.put(url + "x", json=AT)) == ["key"]
    assert await refused_fields(api.get("/api/timers?cursor=abc")) == ["cursor"]


async def test_paging_through_timers_gives_each_match_once_and_in_order(api, shop):
    await shop.apply('[action.other]\nsql = "SELECT 1"')
    chance = random.Random(1)
    keys = {"".join(chance.choices("a%_한\U0010ffff", k=chance.randint(1, 3))) for _ in range(80)}
    timers = [(key, action) for key in sorted(keys) for action in ["other", "report"]]
    await shop.sql.executemany(
        "SELECT lapse.set_timer($1, $2, timestamptz '2099-01-01Z' + $3 * interval '1.5s')",
        [(*timer, chance.randrange(4)) for timer in timers],
    )
    for prefix in ["a", "%", "_", "한", "a한", "\U0010ffff", "b"]:
        found = await all_pages(api, "/api/timers", prefix=prefix, limit=3)
        wanted = [timer for timer in timers if timer[0].startswith(prefix)]
        assert [(each["key"], each["action"]) for each in found] == wanted
    found = await all_pages(api, "/api/timers", limit=7)
    in_order = await shop.sql.fetch("SELECT key, action FROM lapse.timer ORDER BY run_at, id")
    assert [(each["key"], each["action"]) for each in found] == list(map(tuple, in_order))
    assert len(await all_pages(api, "/api/timers", action="other")) == len(keys)


async def test_a_rare_run_is_found_behind_many_others(api, shop):
    await add_runs(shop, 2, "rare", "failed")
    await add_runs(shop, 1, "rare")
    await add_runs(shop, paging.MOST_EXAMINED - 1, "common", "failed")

    async def ids(**filters):
        return [run["id"] for run in await all_pages(api, "/api/runs", limit=2, **filters)]

    assert await ids(name="rare") == [3, 2, 1]
    assert await ids(name="rare", outcome="failed") == [2, 1]
    assert await ids(outcome="done") == [3]
    run = await answer(api.get("/api/runs/3"))
    assert [(f["key"], f["lateness_seconds"]) for f in run["firings"]] == [("a", 0.01), ("b", 0.01)]


async def test_failures_are_retried_and_discarded_only_as_chosen(api, shop):
    await add_failures(shop, 5)
    for body in [{}, {"ids": []}, {"all": False}]:
        assert await refused_fields(api.post("/api/failures/discard", json=body)) == ["ids"]
    assert await answer(api.post("/api/failures/discard", json={"ids": [1, 2]})) == {"discarded": 2}
    assert [each["id"] for each in await all_pages(api, "/api/failures", limit=2)] == [5, 4, 3]
    assert await answer(api.post("/api/failures/retry", json={"name": "coupons"})) == {"retried": 0}
    assert await answer(api.post("/api/failures/retry", json={"all": True})) == {"retried": 3}
    assert await shop.sql.fetchval("SELECT array_agg(key ORDER BY key) FROM lapse.timer") == [
        *"345"
    ]


async def test_the_overview_says_what_is_wrong_and_what_is_coming(api, shop):
    await add_failures(shop, 3)
    await add_runs(shop, 3, "coupons", age="10min")
    await add_runs(shop, 1, "coupons", "failed", age="10min", late="2s")
    await shop.sql.execute("""
        UPDATE lapse.schedule SET next_at = now() - interval '1 minute';
        INSERT INTO coupon SELECT h, now() + h * interval '50 minutes' FROM generate_series(-2, 9) h
        """)
    overview = await answer(api.get("/api/overview"))
    assert [(each["state"], each["name"]) for each in overview["concerns"]] == [
        *[("down", None)] * 2,
        *[("stalled", "promotion"), ("late", "coupons"), ("parked", "report")],
    ]
    [coupons] = overview["workloads"]
    assert [coupons[count] for count in ["overdue", "next_hour", "next_six_hours"]] == [3, 1, 7]
    buckets = overview["activity"]["buckets"]
    assert [sum(each[kind] for each in buckets) for kind in ["done", "failed"]] == [6, 2]
    assert max(each["worst_lateness_seconds"] or 0 for each in buckets) == 2


async def test_the_overview_shows_what_is_being_retried_and_what_is_running(api, shop):
    shop.use_app("""
        import asyncio, lapse
        app = lapse.App()

        @app.action("export")
        async def export(firing):
            await asyncio.Event().wait()
        """)
    await shop.apply('[action.divide]\nsql = "SELECT 1 / (length(:key) - 1)"\nbackoff = "1h"')
    await shop.start("standalone")
    await shop.until("SELECT count(*) FROM lapse.handler", 1)
    for action in ["divide", "export"]:
        await shop.sql.execute("SELECT lapse.set_timer('k', $1, now())", action)
    await shop.until("SELECT count(*) FROM lapse.run, lapse.lease WHERE outcome = 'failed'", 1)
    overview = await answer(api.get("/api/overview"))
    [failing] = [each for each in overview["concerns"] if each["state"] == "retrying"]
    assert (failing["name"], failing["cause"]) == ("divide", "division by zero")
    assert [(each["action"], each["count"]) for each in overview["running"]] == [("export", 1)]
    page = (await api.get("/")).text
    assert "division by zero" in page and '<td class="name">export</td>' in page


async def test_a_schedule_that_is_running_is_not_stalled(api, shop):
    async def states():
        return {each["state"] for each in (await answer(api.get("/api/overview")))["concerns"]}

    await shop.sql.execute("UPDATE lapse.schedule SET next_at = now() - interval '1 minute'")
    await answer(api.post("/api/schedules/promotion/run"), 202)
    async with shop.sql.acquire() as claim, claim.transaction():
        await claim.execute("SELECT FROM lapse.schedule_run FOR UPDATE")
        assert "stalled" not in await states()
    assert "stalled" in await states()


async def test_a_busy_chart_is_shorter_rather_than_wrong(shop):
    await add_runs(shop, activity.MOST_RUNS, "coupons", age="30min")
    await add_runs(shop, 5, "coupons", age="5min")
    assert sum(bucket.done for bucket in (await activity.activity(shop.db)).buckets) == 10
