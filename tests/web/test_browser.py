"""The console, walked in headless Chromium against a running fleet."""

import re

import pytest
from playwright.async_api import expect

from lapse.operations import schedules, tokens
from lapse.operations.definitions import schedule_edits
from tests.support.fleet import TESTER
from tests.web.browsers import button, new_page
from tests.web.shop import TOKEN, open_shop

pytestmark = pytest.mark.slow


@pytest.fixture
async def page():
    async with new_page() as page:
        yield page


async def test_marketing_moves_a_promotion_and_it_takes_effect_at_once(kafka_fleet, page):
    fleet = await open_shop(kafka_fleet)
    api, *_ = await fleet.start("api", "producer", "worker")
    issued = await tokens.create_token(fleet.db, {"name": "마케팅", "role": "operator"}, TESTER)
    await page.goto(f"{await api.url()}/schedules?search=할인")
    await page.get_by_label("Token").fill("wrong")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("not known")).to_be_visible()
    await page.get_by_label("Token").fill(f" {issued.token} ")
    await page.keyboard.press("Enter")
    await page.get_by_role("link", name="promotion").click()

    await expect(page.locator("#mode")).to_have_value("weekdays")
    await page.locator("#time").fill("18:30")
    await expect(page.locator("#reading")).to_have_text("At 18:30, Monday to Friday (Asia/Seoul)")
    await expect(page.locator("#firings li")).to_have_text([re.compile("2098, 18:30:00")] * 5)
    await button(page, "Save changes").click()
    await expect(page.get_by_text("It is in effect now")).to_be_visible()
    await expect(page.get_by_role("row", name="마케팅")).to_contain_text('"30 18 * * MON-FRI"')
    stored = await schedules.get_schedule(fleet.db, "promotion")
    assert stored.next_at.isoformat() == "2098-01-01T09:30:00+00:00"

    await schedule_edits.patch_schedule(fleet.db, "promotion", {"starts_at": None}, TESTER)
    await page.get_by_label("Description").fill("Mine")
    await expect(page.locator("#firings li")).to_have_count(5)
    await button(page, "Save changes").click()
    await expect(page.get_by_text("Someone else has changed")).to_be_visible()
    await page.reload()
    await button(page, "Pause").click()
    await button(page, "Resume").click()
    await expect(button(page, "Pause")).to_be_visible()
    await page.locator("#mode").select_option("cron")
    await page.locator("#cron").fill("61 * * * *")
    await expect(page.locator("#editor .mistake")).to_contain_text("Cron expression:")
    await page.locator("#cron").fill("* * * * * *")
    await page.get_by_label("Payload").fill('{"campaign": 9007199254740995}')
    await button(page, "Save changes").click()
    await fleet.until("SELECT max(payload ->> 'campaign') FROM sent", "9007199254740995")


async def test_on_call_sees_what_fails_and_why_and_mends_it_from_a_phone(kafka_fleet, page):
    fleet = await open_shop(kafka_fleet)
    api, _, worker = await fleet.start("api", "producer", "worker")
    await page.set_viewport_size({"width": 375, "height": 700})
    await page.goto(f"{await api.url()}/sign-in#token={TOKEN}")
    await expect(page.get_by_text("Everything is on time")).to_be_visible()
    assert TOKEN not in page.url + await page.evaluate("document.cookie") + api.log()
    await expect(page.locator(".live")).to_contain_text("KST")

    await fleet.sql.execute("""
        ALTER TABLE coupon ADD CONSTRAINT still_wanted CHECK (n = 0 OR id > 3);
        INSERT INTO coupon SELECT id, now() FROM generate_series(1, 20) id""")
    concerns = page.get_by_label("Needs attention")
    await expect(concerns).to_contain_text("coupons has 3 parked")
    await expect(concerns).to_contain_text("still_wanted")
    await concerns.get_by_role("link", name="Inspect").click()
    await fleet.sql.execute("ALTER TABLE coupon DROP CONSTRAINT still_wanted")
    await button(page, "Discard").first.click()
    await button(page, "Yes, discard").click()
    await expect(button(page, "Discard")).to_have_count(2)
    await button(page, "Retry all").click()
    await expect(page.get_by_text("Nothing is parked")).to_be_visible()
    await fleet.until("SELECT sum(n) FROM coupon", 19)

    for name in [
        "Schedules",
        "Expiries",
        "Timers",
        "Actions",
        "Events",
        "Runs",
        "Changes",
        "Tokens",
        "Overview",
    ]:
        await page.get_by_label("Sections").get_by_role("link", name=name).click()
        await expect(page.locator("h1")).to_have_text(name)
        await page.wait_for_load_state()
        assert await page.evaluate("document.documentElement.scrollWidth") == 375, name
    await worker.stop()
    await expect(concerns).to_contain_text("No worker is running")
    await api.stop()
    await expect(page.get_by_text("out of date")).to_be_visible()


async def test_each_plain_choice_is_stored_as_cron_and_read_back(shop, page):
    [api] = await shop.start("api")
    url = await api.url()
    await page.goto(f"{url}/sign-in?next=/tokens#token={TOKEN}")
    await page.get_by_label("Name").fill("support")
    await button(page, "Create token").click()
    await expect(page.locator("#issued code")).to_contain_text("lapse_")
    viewer = await page.locator("#issued code").text_content()
    for mode, fill, reading in [
        ("daily", {"#time": "00:05"}, "5 0 * * *"),
        ("weekly", {}, "0 9 * * MON"),
        ("monthly", {}, "0 9 1 * *"),
        ("once", {"#date": "2098-03-07"}, "0 0 9 7 3 ? 2098"),
        ("delay", {"#period": "90 min"}, None),
    ]:
        await page.goto(f"{url}/new-schedule")
        await page.get_by_label("Name").fill(f"행사-{mode}")
        await page.locator("[name=action]").select_option("report")
        await page.locator("#mode").select_option(mode)
        for selector, value in fill.items():
            await page.locator(selector).fill(value)
        await button(page, "Create schedule").click()
        await expect(page.get_by_text("It is in effect now")).to_be_visible()
        await expect(page.locator("#mode")).to_have_value(mode)
        stored = await schedules.get_schedule(shop.db, f"행사-{mode}")
        assert (stored.cron, stored.zone) == (reading, "Asia/Seoul")
    await button(page, "Delete").click()
    await button(page, "Yes, delete").click()
    await expect(page.get_by_text("Deleted 행사-delay.")).to_be_visible()
    await button(page, "Sign out").click()
    await page.get_by_label("Token", exact=True).fill(viewer)
    await page.keyboard.press("Enter")
    await page.get_by_role("link", name="promotion").click()
    await expect(page.locator("#firings li")).to_have_count(5)
    await expect(page.locator("main button")).to_have_count(0)
