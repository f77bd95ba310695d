"""Each recipe in docs/recipes.md, applied as the page has it."""

import re
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from lapse_runtime.store.schedules import calendars, stored_schedule
from lapse_schemas import triggers
from tests.definitions.test_docs import DOCS, blocks
from tests.expiries.helpers import column, statements

RECIPES = (DOCS / "recipes.md").read_text()
SEOUL = ZoneInfo("Asia/Seoul")
FILE = "\n".join(text for language, text in blocks(RECIPES) if language == "toml")


@pytest.fixture
async def fleet(fleet):
    for language, text in blocks(RECIPES):
        if language == "sql":
            await fleet.sql.execute(text)
    await fleet.apply(FILE, create_indexes=True)
    return fleet


async def sent(fleet, key):
    return await column(fleet, "SELECT due_at FROM outbox WHERE key = $1", key)


async def test_the_reminder_comes_at_nine_in_each_zone(fleet):
    await fleet.start("standalone")
    for id, name in enumerate(["Asia/Kathmandu", "America/St_Johns", "Pacific/Auckland"]):
        zone = ZoneInfo(name)
        # The last nine o'clock there, unless that is about to be too late.
        day = (datetime.now(zone) - timedelta(hours=9, minutes=-0.5)).date()
        nine = datetime.combine(day, time(9), zone)
        if datetime.now(UTC) - nine > timedelta(hours=23, minutes=55):
            continue
        await fleet.sql.execute("INSERT INTO contract VALUES ($1, $2::date + 3, $3)", id, day, name)
        await fleet.until("SELECT array_agg(due_at) FROM outbox WHERE key = $1", [nine], str(id))


async def test_the_renewal_keeps_its_day_of_the_month(fleet):
    await fleet.sql.execute("""
        INSERT INTO subscription SELECT id, at::timestamptz, 0, at::timestamptz
        FROM (VALUES (1, '2026-01-31 12:00+09'), (2, '2025-10-01 00:30+09')) given (id, at)""")
    await fleet.start("standalone")
    await fleet.until("SELECT min(periods) >= 4 FROM subscription", True)
    days = [
        [f"{due.astimezone(SEOUL):%m-%d}" for due in sorted(await sent(fleet, id))] for id in "12"
    ]
    assert days[0][:4] == ["01-31", "02-28", "03-31", "04-30"]
    assert days[1][:4] == ["10-01", "11-01", "12-01", "01-01"]


async def test_the_purge_is_open_only_at_night_and_then_deletes_what_is_old(fleet):
    sql = (await statements(fleet))["old-audit"]
    hours = [datetime(2030, 7, 1, hour, tzinfo=ZoneInfo("Europe/Berlin")) for hour in range(24)]
    assert [at.hour for at in hours if sql.is_in_window(int(at.timestamp()) * 10**6)] == [2, 3, 4]

    now = datetime.now(ZoneInfo("Europe/Berlin"))
    tonight = f"{now - timedelta(hours=1):%H:%M}-{now + timedelta(hours=2):%H:%M}"
    await fleet.apply(FILE.replace("02:00-05:00", tonight))
    await fleet.sql.execute("""
        INSERT INTO audit_log SELECT age, now() - age * interval '24h'
        FROM generate_series(89, 200) age""")
    await fleet.start("standalone")
    await fleet.until("SELECT array_agg(id) FROM audit_log", [89])


async def test_payday_moves_before_weekends_and_holidays(fleet):
    [fields] = await column(
        fleet, "SELECT fields::text FROM lapse.definition WHERE name = 'payday'"
    )
    async with fleet.db.session() as session:
        context = triggers.Context("payday", (await calendars(session))["korea"])
    # 25 September 2026 and the day before are Chuseok, and 25 October is a Sunday.
    for month, day in [(8, 25), (9, 23), (10, 23), (12, 24)]:
        after = datetime(2026, month, 1, tzinfo=SEOUL)
        slot = triggers.first_slot(stored_schedule(fields), after, context, is_new=True)
        assert slot == datetime(2026, month, day, 9, tzinfo=SEOUL)


async def test_last_weeks_reports_run_again_in_order(fleet):
    await fleet.start("standalone")
    await fleet.cli(*re.search(r"^lapse (run .*)", RECIPES, re.MULTILINE)[1].split())
    zone = ZoneInfo("America/New_York")
    week = [datetime.combine(date(2026, 3, day), time(6), zone) for day in range(2, 9)]
    await fleet.until("SELECT array_agg(due_at) FROM outbox WHERE due_at < '2026-04-01'", week)
