"""The console when people go back, click twice, meet a colleague's edit or lose their sign-in."""

import asyncio
import ssl
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
import trustme
from playwright.async_api import expect

from lapse.operations import schedules
from lapse.operations.definitions import schedule_edits
from tests.support.fleet import TESTER
from tests.web.browsers import button, new_firefox, new_page
from tests.web.shop import TOKEN, add_failures

pytestmark = pytest.mark.slow


@pytest.fixture
async def page(shop):
    """Signed in, at the editor of `promotion`."""
    [api] = await shop.start("api")
    async with new_page(base_url=await api.url()) as page:
        await page.goto(f"/sign-in?next=/schedules/promotion#token={TOKEN}")
        await expect(page.locator("#firings li")).to_have_count(5)
        yield page


async def colleague_sets(shop, **fields):
    await schedule_edits.patch_schedule(shop.db, "promotion", fields, TESTER)


async def saved(page, shop):
    await page.locator("#toasts").evaluate("toasts => toasts.replaceChildren()")
    await button(page, "Save changes").click()
    await expect(page.locator("#toasts")).to_contain_text("It is")
    return await schedules.get_schedule(shop.db, "promotion")


async def test_back_and_reload_never_undo_a_colleagues_change(shop, page):
    description = page.get_by_label("Description")
    await page.get_by_role("link", name="Timers").click()
    await expect(page.locator("h1")).to_have_text("Timers")
    await colleague_sets(shop, cron="30 11 * * MON-FRI")
    await page.evaluate("history.back()")
    await expect(page.locator("#time")).to_have_value("11:30")
    await description.fill("Two\nlines")
    stored = await saved(page, shop)
    assert (stored.cron, stored.description) == ("30 11 * * MON-FRI", "Two\nlines")

    await description.fill("Typed before a reload")
    await colleague_sets(shop, cron="45 12 * * *", group="sales")
    await page.locator("#zone").click()
    await expect(page.locator("#theirs")).to_contain_text("45 12 * * *")
    stored = await saved(page, shop)
    assert (stored.cron, stored.group) == ("45 12 * * *", "sales")
    assert stored.description == "Typed before a reload"


@pytest.mark.parametrize("leave", ["location.assign('/timers')", "location.reload()"])
async def test_a_form_that_firefox_restores_never_undoes_a_colleagues_change(shop, leave):
    [api] = await shop.start("api")
    async with new_firefox(shop.directory / "profile") as tab:
        await tab.run(
            f"location.assign('{await api.url()}/sign-in?next=/schedules/promotion#token={TOKEN}')"
        )
        await tab.until("document.querySelectorAll('#firings li').length", 5)
        await tab.type("[name=description]", "Mine")
        await colleague_sets(shop, cron="30 11 * * MON-FRI")
        await tab.run(leave)
        if "timers" in leave:
            await tab.until("document.title", "Timers · Lapse")
            await tab.run("history.back()")
        await tab.until("document.querySelector('#time').value", "11:30")
        await tab.run("document.querySelector('#editor .primary').click()")
        await tab.until("document.querySelector('#toasts').textContent.includes('Saved')")
    stored = await schedules.get_schedule(shop.db, "promotion")
    assert (stored.cron, stored.description) == ("30 11 * * MON-FRI", "Mine")


async def test_typing_outlives_a_conflict_a_lost_answer_and_an_expired_sign_in(shop, page):
    await page.locator("#time").fill("18:30")
    await colleague_sets(shop, description="Theirs")
    await button(page, "Save changes").click()
    await expect(page.locator("#theirs")).to_contain_text("Theirs")
    stored = await saved(page, shop)
    assert (stored.cron, stored.description) == ("30 18 * * MON-FRI", "Theirs")

    async def lose_the_answer(route):
        await route.fetch()
        await route.abort()

    await page.route("**/api/schedules/promotion", lose_the_answer, times=1)
    await page.get_by_label("Payload").fill('{"price": 19.90}')
    await button(page, "Save changes").click()
    await expect(page.get_by_text("cannot be reached")).to_be_visible()
    assert str((await saved(page, shop)).payload["price"]) == "19.90"
    await expect(page.locator("#toasts")).to_contain_text("earlier try")

    await page.get_by_label("Group").fill("Kept")
    await shop.sql.execute("DELETE FROM lapse.sign_in")
    await page.get_by_label("Token").fill(TOKEN)
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("Group")).to_have_value("Kept")
    assert (await saved(page, shop)).group == "Kept"


async def test_the_editor_changes_only_what_was_changed(shop, page):
    stored_as = {"cron": ["0 0 9 ? * 2", "0 0 18 L * ?"], "dialect": "quartz"}
    await colleague_sets(shop, **stored_as)
    await page.reload()
    for mode in ["daily", "every", "cron"]:
        await page.locator("#mode").select_option(mode)
    await page.get_by_text("More options").click()
    await page.get_by_label("Ends at").fill("2099-01-31T09:00")
    stored = await saved(page, shop)
    assert stored.model_dump(include=set(stored_as)) == stored_as
    assert stored.ends_at.isoformat() == "2099-01-31T00:00:00+00:00"

    await shop.apply("[calendar.office]")
    await colleague_sets(shop, every="1h", zone=None, dialect=None, starts_at=None)
    await page.reload()
    await page.locator("#mode").select_option("daily")
    await page.locator("#time").fill("14:15")
    await page.get_by_label("Calendar").select_option("office")
    await page.get_by_label("On a day off").select_option("next")
    await expect(page.locator("#reading")).to_contain_text("next business day")
    stored = await saved(page, shop)
    assert (stored.cron, stored.zone, stored.on_holiday) == ("15 14 * * *", "Asia/Seoul", "next")

    await page.get_by_label("From", exact=True).fill("2026-03-02")
    await page.get_by_label("Through").fill("2026-03-08")
    await button(page, "Backfill").click()
    await expect(page.locator("#question")).to_contain_text("Run 5 past slots")
    await button(page, "Yes, backfill").click()
    await expect(page.get_by_text("has done 0 of 5")).to_be_visible()


async def test_a_double_click_pauses_once_and_focus_stays(shop, page):
    for path in ["/schedules/promotion", "/expiries", "/actions"]:
        await page.goto(path)
        await button(page, "Pause").hover()
        for clicks in (1, 2):  # the second lands on Resume
            await page.mouse.down(click_count=clicks)
            await page.mouse.up(click_count=clicks)
            await expect(button(page, "Resume")).to_be_focused()
        await expect(button(page, "Resume")).to_be_enabled()
    verbs = "SELECT array_agg(verb) FROM lapse.change WHERE via = 'console'"
    assert await shop.sql.fetchval(verbs) == ["pause"] * 3
    await page.goto("/schedules/promotion")
    await expect(page.locator("#outlook")).to_contain_text("Paused. If")
    await button(page, "Run now").click()
    await button(page, "Yes, run now").click()
    await expect(page.locator("#toasts")).to_contain_text("No worker is running")


async def test_lists_stay_fresh_and_whole_and_a_refused_token_shows_no_secret(shop, page):
    await add_failures(shop, 1)
    await page.goto("/failures")
    await button(page, "Retry").hover()
    await add_failures(shop, 1)
    await expect(button(page, "Retry")).to_have_count(2)

    await page.goto("/tokens")
    for shown in [page.locator("#issued"), page.locator("#toasts")]:
        await page.get_by_label("Name").fill("support")
        await button(page, "Create token").click()
        await expect(shown).not_to_be_empty()
        await expect(button(page, "Revoke")).to_be_visible()
    await expect(page.locator("#issued code")).to_be_empty()

    await colleague_sets(shop, group="g" * 100)
    for key in ["..", "k" * 1000]:
        await shop.sql.execute(
            "SELECT lapse.set_timer($1, 'report', '2099-01-01Z'::timestamptz)", key
        )
    await page.set_viewport_size({"width": 375, "height": 700})
    for path in [f"/schedules?group={'g' * 100}", f"/explain?key={'k' * 1000}", "/timers"]:
        await page.goto(path)
        assert await page.evaluate("document.documentElement.scrollWidth") == 375, path
    await button(page, "Cancel").first.click()
    await button(page, "Yes, cancel").click()
    await expect(page.get_by_text("Cancelled ...")).to_be_visible()


async def test_signing_in_behind_a_tls_proxy(shop):
    [api] = await shop.start("api")
    upstream = urlsplit(await api.url())

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
                await writer.drain()
        writer.close()

    async def relay(reader, writer):
        answers, requests = await asyncio.open_connection(upstream.hostname, upstream.port)
        await asyncio.gather(copy(reader, requests), copy(answers, writer))

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
    async with (
        await asyncio.start_server(relay, "127.0.0.1", 0, ssl=tls) as proxy,
        new_page(ignore_https_errors=True) as page,
    ):
        address = f"https://127.0.0.1:{proxy.sockets[0].getsockname()[1]}/schedules"
        await page.goto(address)
        await page.get_by_label("Token").fill(TOKEN)
        await page.keyboard.press("Enter")
        await button(page, "Pause").click()
        await expect(button(page, "Resume")).to_be_visible()
        [cookie] = [each for each in await page.context.cookies() if "sign-in" in each["name"]]
        assert (page.url, cookie["secure"], cookie["httpOnly"]) == (address, True, True)
