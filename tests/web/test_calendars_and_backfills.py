from datetime import UTC, datetime, timedelta

import pytest

from lapse_schemas.errors import Invalid
from tests.support.waiting import until
from tests.web.shop import DEFINITIONS, answer, refused_fields

PAYDAY = """
[schedule.payday]
cron       = "0 9 25 * *"
calendar   = "office"
on_holiday = "previous"
action     = "report"
starts_at  = 2098-03-01T00:00:00Z
"""
WEEK = {"from": "2026-03-02", "to": "2026-03-08"}


async def test_a_schedule_follows_its_calendar(api, shop):
    async def payday():
        return await answer(api.get("/api/schedules/payday"))

    with pytest.raises(Invalid, match="no calendar 'office'"):
        await shop.apply(PAYDAY)
    await shop.apply(f"{PAYDAY}[calendar.office]\ndates = [2098-03-25]")
    found = await payday()
    assert found["next_at"] == "2098-03-24T09:00:00Z"
    assert "previous business day if that is a day off in office" in found["reading"]
    preview = await answer(
        api.post(
            "/api/preview",
            json={"cron": "0 9 25 3 *"}
            | {field: found[field] for field in ["calendar", "on_holiday", "starts_at"]},
        )
    )
    assert preview["firings"][0] == found["next_at"]

    plan = await shop.sql.fetchval("SELECT plan FROM lapse.schedule WHERE name = 'payday'")
    await shop.apply("[calendar.office]\ndates = [2098-03-24, 2098-03-25]")
    assert (await payday())["next_at"] == "2098-03-21T09:00:00Z"
    await shop.apply("[calendar.office]")
    assert (await payday())["next_at"] == "2098-03-25T09:00:00Z"
    assert plan == await shop.sql.fetchval("SELECT plan FROM lapse.schedule WHERE name = 'payday'")
    with pytest.raises(Invalid, match="cannot be pruned"):
        await shop.apply(DEFINITIONS + PAYDAY, prune=True)
    for patch in [{"calendar": "ofice"}, {"cron": "0 9 * * SUN", "on_holiday": None}]:
        assert await refused_fields(api.patch("/api/schedules/payday", json=patch)) == ["calendar"]


async def test_a_fleet_keeps_to_a_calendar_and_to_h(api, shop):
    today = datetime.now(UTC).date()
    off = ", ".join(str(today + timedelta(days=n)) for n in range(-1, 2))
    await shop.start("standalone")
    await shop.apply(f"""
        [calendar.closed]
        dates = [{off}]
        weekend = []
        [schedule.tick]
        cron = "* * * * * *"
        calendar = "closed"
        action = "report"
        [schedule.backup]
        cron = "H H * * *"
        action = "report"
        """)
    tick, backup = [await answer(api.get(f"/api/schedules/{name}")) for name in ["tick", "backup"]]
    assert tick["next_at"] == f"{today + timedelta(days=2)}T00:00:00Z"
    assert backup["reading"].startswith(f"At {backup['next_at'][11:16]},")
    await shop.apply("[calendar.closed]\nweekend = []")
    await shop.until("SELECT count(*) > 1 FROM sent WHERE key = 'tick'", True)


@pytest.mark.parametrize("overlap", ["skip", "allow"])
async def test_a_backfill_runs_each_slot_once_and_in_order(api, shop, overlap):
    url = "/api/schedules/promotion"
    await answer(api.patch(url, json={"starts_at": None, "overlap": overlap, "enabled": False}))
    counted = await answer(api.post(f"{url}/backfill", json=WEEK | {"dry_run": True}))
    assert (counted["count"], counted["last"]) == (5, "2026-03-06T09:00:00+09:00")
    await answer(api.post(f"{url}/backfill", json=WEEK | {"count": 4}), 412)
    command = ["run", "promotion", "--from", "2026-03-02", "--to", "2026-03-06"]
    assert "has 5 slots" in (await shop.cli(*command, expect=1)).stdout
    await answer(api.get(f"{url}/backfill"), 404)
    await shop.cli(*command, "--yes")
    assert "under way" in (await answer(api.post(f"{url}/backfill", json=WEEK), 400))["detail"]
    await shop.sql.execute("ALTER TABLE sent ADD CHECK (slot <> '2026-03-04Z'), ADD id serial")
    await shop.start("standalone")
    await shop.until("SELECT count(*) FROM lapse.backfill", 0)
    sent = await shop.sql.fetch("SELECT slot, payload ->> 'campaign' FROM sent ORDER BY id")
    assert [(slot.day, campaign) for slot, campaign in sent] == [
        (day, "9007199254740993") for day in (2, 3, 5, 6)
    ]
    assert await shop.sql.fetchval("SELECT due_at = '2026-03-04Z' FROM lapse.failure")
    assert (await answer(api.get("/api/overview")))["activity"]["median_lateness_seconds"] is None


async def test_a_backfill_is_bounded_and_can_be_cancelled(api, shop):
    url = "/api/schedules/tick"
    await answer(api.put(url, json={"every": "1h", "action": "report", "initial_delay": "1d"}), 201)
    for field, bounds in [
        ("to", {"from": "2020-01-01"}),
        ("to", {"to": "2026-03-01"}),
        ("from", {"from": "03/02/2026"}),
    ]:
        assert await refused_fields(api.post(f"{url}/backfill", json=WEEK | bounds)) == [field]
    await answer(api.post(f"{url}/backfill", json={"from": "2098-01-01", "to": "2099-01-01"}), 400)
    started = await answer(api.post(f"{url}/backfill", json=WEEK))
    assert started["first"][13:] == (await answer(api.get(url)))["next_at"][13:]
    assert await answer(api.delete(f"{url}/backfill")) == {"cancelled": 7 * 24}
    await answer(api.post(f"{url}/backfill", json=WEEK))
    await answer(api.delete(url), 204)
    assert not await shop.sql.fetch("SELECT FROM lapse.timer UNION SELECT FROM lapse.backfill")


@pytest.mark.parametrize("transactional", [True, False])
async def test_regular_firings_go_between_those_of_a_backfill(api, shop, transactional):
    shop.use_app(f"""
        import asyncio, lapse
        app = lapse.App()

        @app.action("slow", transactional={transactional})
        async def slow(firing{", db" * transactional}):
            await asyncio.sleep(0.7 * (firing.due_at.year == 2026))
        """)
    await shop.start("standalone")
    await shop.until("SELECT count(*) FROM lapse.handler", 1)
    url = "/api/schedules/tick"
    await answer(api.put(url, json={"cron": "* * * * * *", "action": "slow"}), 201)
    bounds = {"from": "2026-03-02T00:00:00Z", "to": "2026-03-02T00:00:04Z"}
    await answer(api.post(f"{url}/backfill", json=bounds))
    await shop.until("SELECT count(*) FROM lapse.backfill", 0)
    rows = await until(lambda: shop.sql.fetch("SELECT * FROM lapse.history ORDER BY started_at"))
    past = [place for place, row in enumerate(rows) if row["due_at"].year == 2026]
    assert [rows[place]["due_at"].second for place in past] == [0, 1, 2, 3, 4]
    assert past[-1] - past[0] > 4
    for run in (rows[place] for place in past):
        during = [
            row
            for row in rows
            if timedelta(0) < row["due_at"] - run["started_at"] < run["duration"]
        ]
        assert {row["outcome"] for row in during} <= {"done"}


async def test_a_group_is_run_now_without_its_paused_schedules(api, shop):
    body = {"cron": "@yearly", "action": "report", "group": "marketing", "enabled": False}
    await answer(api.put("/api/schedules/retired", json=body), 201)
    queued = await answer(api.post("/api/groups/marketing/run"), 202)
    assert queued["queued"] == ["schedule.promotion"] and "No worker" in queued["waits_for"][1]
    assert "No worker is running" in (await shop.cli("run", "--group", "marketing")).stdout
    await shop.start("standalone")
    await shop.until("SELECT array_agg(key) FROM sent", ["promotion"] * 2)
    assert "will run now" in (await shop.cli("run", "retired")).stdout
