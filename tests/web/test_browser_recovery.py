"""Undoing an expiry and replaying dead letters, from the console."""

import pytest
from playwright.async_api import expect

from tests.events.outside import OtherService
from tests.web.browsers import button, new_page
from tests.web.shop import DEFINITIONS, TOKEN, open_shop

pytestmark = pytest.mark.slow

SUBSCRIPTION = """
[subscription.orders]
topics = ["{topic}"]
action = "report"
key    = "id"
at     = "{at}"
"""


async def test_an_undo_puts_back_no_more_than_its_preview_showed(shop):
    with_undo = DEFINITIONS.replace("retries  = 0", 'undo = "1d"')
    await shop.apply(f"{with_undo}[action.ship]\nremote = true")
    [server] = await shop.start("standalone")
    await shop.sql.execute("INSERT INTO coupon SELECT generate_series(1, 3), now()")
    await shop.sql.execute("SELECT lapse.set_timer('box', 'ship', now())")
    await shop.until("SELECT sum(n) FROM coupon", 3)
    await shop.until("SELECT key FROM lapse.claim('ship', 1, 'warehouse-1')", "box")
    async with new_page(base_url=await server.url()) as page:
        await page.goto(f"/sign-in?next=/actions#token={TOKEN}")
        await expect(page.get_by_text("Client warehouse-1 · running 1")).to_be_visible()
        await page.goto("/expiries")
        await page.get_by_role("link", name="Undo").click()
        await page.get_by_label("Since").fill("10m")
        await button(page, "Preview").click()
        await expect(page.get_by_text("3 would be restored")).to_be_visible()
        await shop.sql.execute("INSERT INTO coupon VALUES (4, now())")
        await shop.until("SELECT sum(n) FROM coupon", 4)
        await button(page, "Restore").click()
        await button(page, "Yes, restore").click()
        await expect(page.get_by_text("Restored 3 rows.")).to_be_visible()
    assert await shop.sql.fetchval("SELECT array_agg(id) FROM coupon WHERE n = 1") == [4]


async def test_dead_letters_are_replayed_and_later_ones_are_left(kafka_fleet, kafka_brokers):
    fleet = await open_shop(kafka_fleet)
    letters = f"SELECT count(*) FROM {fleet.namespace}.refused_record"
    with OtherService(kafka_brokers, fleet.namespace) as other:
        await other.create("orders")

        async def subscribe(at):
            await fleet.apply(SUBSCRIPTION.format(topic=other.name("orders"), at=at))

        await subscribe("pay_by")
        api, _ = await fleet.start("api", "producer")
        await fleet.until(f"SELECT count(*) > 1 FROM {fleet.namespace}.stream", True)
        other.send("orders", {"id": 1, "due": "2099-01-01T00:00:00Z"}, {"id": 2, "due": "<b>"})
        async with new_page(base_url=await api.url()) as page:
            await page.goto(f"/sign-in#token={TOKEN}")
            await expect(page.get_by_label("Needs attention")).to_contain_text("2 dead letters")
            await page.get_by_role("link", name="Inspect").click()
            await subscribe("due")
            await button(page, "Replay all").click()
            await button(page, "Yes, replay all").click()
            await expect(page.get_by_text("Replayed 1 record. 1 still")).to_be_visible()
            await expect(button(page, "Replay")).to_have_count(1)
            await button(page, "Discard all").click()
            await expect(page.locator("#question")).to_contain_text("Discard these 1?")
            other.send("orders", {"id": 3})
            await fleet.until(letters, 2)
            await button(page, "Yes, discard all").click()
            await expect(page.get_by_text("Discarded 1 dead letter.")).to_be_visible()
    assert await fleet.sql.fetchval(letters) == 1
