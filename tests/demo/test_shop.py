"""The sample shop, and the audit of it."""

from datetime import timedelta

import pytest

from lapse import LapseError
from lapse.demo import shop, tally
from tests.support.waiting import until


@pytest.mark.slow
async def test_the_shop_keeps_a_fleet_busy_and_can_be_started_again(kafka_fleet):
    fleet = kafka_fleet
    first = fleet.spawn("shop")
    await until(lambda: "The shop is open." in first.log())
    await fleet.start("producer", "worker", LAPSE_APP="lapse.demo.shop:app")
    for happened in (
        "coupon WHERE times_expired = 1",
        "coupon WHERE redeemed_at IS NOT NULL",
        "story WHERE times_hidden = 1",
        "orders WHERE times_cancelled = 1",
        "orders WHERE paid_at IS NOT NULL",
        "report",
    ):
        await fleet.until(f"SELECT EXISTS (SELECT FROM shop.{happened})")
    assert await first.stop() == 0

    orders = await fleet.sql.fetchval("SELECT count(*) FROM shop.orders")
    await fleet.sql.execute("UPDATE shop.story SET created_at = now() - interval '1h' WHERE id = 1")
    second = fleet.spawn("shop")
    await fleet.until("SELECT count(*) > $1 FROM shop.orders", True, orders)
    await fleet.until("SELECT count(*) FROM shop.story WHERE id = 1", 0)
    assert await second.stop() == 0
    assert "Traceback" not in first.log() + second.log()


async def test_the_audit_names_every_kind_of_wrong_count(fleet):
    await shop.set_up(fleet.db)
    await fleet.sql.execute("""
        INSERT INTO shop.coupon (code, expires_at, expired_at, times_expired)
        VALUES ('WELCOME', '2030-01-01 00:00:01Z', '2030-01-01 00:00:02Z', 2);
        INSERT INTO shop.story (created_at, hidden_at, times_hidden)
        VALUES ('2030-01-01 00:00:00Z', '2030-01-01 00:00:04.9Z', 1);
        INSERT INTO shop.orders (pay_by, paid_at, cancelled_at, times_cancelled)
        VALUES ('2030-01-01 00:00:01Z', NULL, NULL, 0),
               ('2030-01-01 00:00:01Z', '2030-01-01 00:00:00Z', '2030-01-01 00:00:02Z', 1);
        INSERT INTO shop.report (slot, paid_orders, written_at)
        SELECT slot, 0, slot FROM unnest(ARRAY['2030-01-01 00:00:00Z', '2030-01-01 00:00:00Z',
                                               '2030-01-01 00:00:04Z']::timestamptz[]) slot""")
    since = await fleet.sql.fetchval("SELECT timestamptz '2030-01-01Z'")

    with pytest.raises(LapseError) as wrong:
        tally.verdict(await tally.count(fleet.db, since, since + timedelta(seconds=5)))
    assert str(wrong.value).split("\n  ")[1:] == [
        "Coupons: 1 done twice.",
        "Flash sale: none came due.",
        "Stories: 1 done early.",
        "Unpaid orders: 1 not done.",
        "Unpaid orders: 1 done though called off.",
        "Sales reports: 1 not done.",
        "Sales reports: 1 done twice.",
    ]
