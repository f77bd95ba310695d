import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web

from lapse.operations import failures
from lapse_producer.alerts.message import compose, quoted
from lapse_producer.alerts.sending import send_news
from lapse_producer.alerts.watching import note_faults
from lapse_runtime.store.alerts import News
from lapse_schemas.definitions import Alerts
from lapse_schemas.definitions.file import read_definitions
from tests.support.fleet import TESTER
from tests.support.waiting import until
from tests.web.shop import add_failures, open_shop


@pytest.fixture
async def channel():
    channel = SimpleNamespace(status=200, messages=[], refused=0)

    async def receive(request):
        if channel.status == 200:
            channel.messages.append((await request.json())["text"].replace("\u200b", ""))
        else:
            channel.refused += 1
        return web.Response(status=channel.status, headers={"retry-after": "7"})

    app = web.Application()
    app.router.add_post("/hush", receive)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    channel.url = f"http://127.0.0.1:{runner.addresses[0][1]}/hush"
    yield channel
    await runner.cleanup()


async def test_a_fleet_sends_one_message_for_each_fault_and_each_recovery(kafka_fleet, channel):
    fleet = await open_shop(kafka_fleet)
    await fleet.apply("""
        [alerts]
        webhook = "${HOOK}"
        stalled_after = "1s"
        settle = "0s"
        quiet = "0s"
        [schedule.tick]
        every = "1h"
        action = "report"
        """)
    channel.status = 500
    producers = await fleet.start("producer", "producer", HOOK=channel.url)
    await until(lambda: channel.refused)
    await fleet.until(f"SELECT count(*) FROM {fleet.namespace}.broken WHERE subject = 'alerts'", 1)
    channel.status = 200
    await until(lambda: channel.messages)
    await fleet.start("worker")
    await until(lambda: len(channel.messages) > 1)
    await fleet.sql.execute("ALTER TABLE coupon RENAME TO gone")
    await until(lambda: len(channel.messages) > 2)
    await fleet.sql.execute("ALTER TABLE gone RENAME TO coupon")
    await fleet.until(f"SELECT count(*) FROM {fleet.namespace}.alert", 0)

    stalled, running, broken, mended = channel.messages
    assert "`tick` should have fired" in stalled
    assert "`tick` is no longer stalled" in running
    assert "`expiry.coupons` is broken" in broken and "does not exist" in broken
    assert "`expiry.coupons` is no longer broken" in mended
    assert not any("hush" in producer.log() for producer in producers)


async def test_faults_are_coalesced_and_outlast_an_outage_of_the_webhook(api, shop, channel):
    async def one_pass(after="0s"):
        await shop.sql.execute(f"""
            UPDATE lapse.alert_turn SET next_at = next_at - interval '{after}';
            UPDATE lapse.alert SET since = since - interval '{after}',
                gone_since = gone_since - interval '{after}', told_at = told_at - interval '{after}'
            """)
        alerts = Alerts(webhook=channel.url, settle="5m", quiet="20m")
        await note_faults(shop.db, alerts)
        await send_news(api.node, alerts)
        told, channel.messages = channel.messages, []
        return "".join(told)

    async def clear():
        await failures.discard(shop.db, failures.Selection(), TESTER)

    await add_failures(shop, 1)
    assert await one_pass() == ""
    await clear()
    assert await one_pass() == await one_pass("30m") == ""  # too brief to tell

    for _ in range(2):
        await add_failures(shop, 5_000)
        assert await one_pass() == ""
    assert (await one_pass("6m")).count("`action.report` has 10,000 parked") == 1
    await add_failures(shop, 1)
    assert await one_pass("30m") == ""
    assert "10,001 parked" in await one_pass("31m")
    await clear()
    assert await one_pass() == await one_pass("6m") == ""  # the last message was too recent
    assert "nothing parked any more" in await one_pass("15m")

    channel.status = 503
    await add_failures(shop, 7)
    assert await one_pass() == await one_pass("30m") == ""
    await clear()
    assert await one_pass() == await one_pass("30m") == ""
    channel.status = 200
    assert "Over by now: `action.report` has 7 parked" in await one_pass("30m")
    assert await one_pass("2h") == ""


async def test_a_webhook_that_refuses_is_tried_ever_less_often(api, shop, channel):
    alerts, rests = Alerts(webhook=channel.url, settle="0s"), []
    await add_failures(shop, 1)
    await note_faults(shop.db, alerts)
    channel.status = 429
    for _ in range(9):
        await shop.sql.execute("UPDATE lapse.alert_turn SET next_at = now()")
        await send_news(api.node, alerts)
        rests.append(await shop.sql.fetchval("SELECT next_at - tried_at FROM lapse.alert_turn"))
    least = [7, 7, 12, 24, 48, 96, 192, 300, 300]  # Retry-After asks for 7
    assert all(0 <= rest.seconds - each < 30 for rest, each in zip(rests, least, strict=True))
    await send_news(api.node, alerts)
    assert channel.refused == 9

    channel.status = 200
    await shop.apply(f'[alerts]\nwebhook = "{channel.url}"')
    await send_news(api.node, alerts)
    assert len(channel.messages) == 1


def test_users_text_cannot_mention_link_or_format():
    text = quoted("<!channel> <@U1> @here #ops\n`*b*` <http://a.example|c> www.example.com & 한글")
    assert not re.search(r"[<>\n`]|[@#.]\w|://", text[1:-1])
    assert text.endswith("&amp; 한글`")


def test_a_flood_of_faults_is_one_short_message():
    news = [News("broken", f"s{n}", "e" * 2_000, 1, True, False) for n in range(10_000)]
    text = compose("lapse", news)["text"]
    assert f"{10_001 - text.count(chr(10)):,} more faults" in text
    for filler in "e", "&", "\N{PARTY POPPER}", "a.b":
        news = [News("parked", filler * 300, filler * 2_000, 10**12, True, True)] * 10_000
        text = compose("l" * 50, news)["text"]
        assert len(text.encode("utf-16-le")) <= 2 * 2_000 and "parked" in text


def test_the_documented_settings_are_the_defaults():
    page = Path(__file__).parents[2].joinpath("docs/alerts.md").read_text()
    file = read_definitions(re.search(r"```toml\n(.*?)```", page, re.S)[1].encode())
    assert list(file.definitions.values()) == [Alerts(webhook="${SLACK_WEBHOOK_URL}")]
