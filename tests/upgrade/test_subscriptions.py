"""Subscriptions that the first release stored read their numbers as it did."""

import json

from lapse_schemas.definitions import Subscription
from tests.expiries.helpers import section
from tests.support.fleet import Fleet
from tests.support.released import unpack_first_release

STORED = "SELECT name, fields::text FROM lapse.definition WHERE kind = 'subscription'"


def definitions(**numbers):
    usual = {"topics": ["orders"], "key": "id", "at": "pay_by", "action": "note"}
    return (
        section("action.note", sql="SELECT 1")
        + section("subscription.seoul", **usual, unit="ms", zone="Asia/Seoul", **numbers)
        + section("subscription.utc", **usual, unit="s", zone="UTC", **numbers)
        + section("subscription.unit", **usual, unit="ms")
        + section("subscription.zone", **usual, zone="Asia/Seoul")
    )


async def test_those_with_a_unit_and_a_zone_keep_counting_in_utc(tmp_path, database_url):
    old = unpack_first_release(tmp_path)
    async with Fleet(tmp_path, database_url) as fleet:
        (tmp_path / "lapse.toml").write_text(definitions())
        await fleet.cli("migrate", **old)
        await fleet.cli("apply", "lapse.toml", **old)
        await fleet.migrate()

        rows = await fleet.db.fetch(STORED)
        numbers = {name: Subscription.parse(json.loads(fields)).numbers for name, fields in rows}
        assert numbers == {"seoul": "utc", "utc": "utc", "unit": None, "zone": None}
        assert "numbers: is required" in (await fleet.cli("apply", "lapse.toml", expect=1)).stderr
        # The last applied file was rewritten too, or this would conflict with an "edit by hand".
        report = await fleet.apply(definitions(numbers="local"))
        assert [each.changed for each in report if each.changed] == [
            {"numbers": ("utc", "local")}
        ] * 2
