"""`catch_up_until`: where a schedule that takes over from another scheduler begins."""

from datetime import timedelta

import pytest

from lapse.operations.definitions import schedule_edits
from lapse_schemas.errors import Invalid
from tests.expiries.helpers import section
from tests.support.fleet import TESTER

PAST, FUTURE = "2020-01-01T00:00:00Z", "2100-01-01T00:00:00Z"
ACTION = section("action.note", sql="SELECT 1")


def schedule(name="job", **fields):
    usual = {"every": "1h", "action": "note", "starts_at": PAST, "catch_up_until": FUTURE}
    return section(f"schedule.{name}", **usual | fields)


async def behind(fleet):
    """No producer runs, so each schedule stays at its first slot."""
    rows = await fleet.db.fetch(
        "SELECT name FROM lapse.schedule WHERE next_at < now() - $1::interval", timedelta(days=1)
    )
    return {name for [name] in rows}


async def test_only_a_schedule_that_asks_in_time_fires_its_past(fleet):
    late = {"catch_up_until": "2020-01-02T00:00:00Z"}
    file = (
        ACTION
        + schedule("rate")
        + schedule("cron", every=None, cron="0 3 * * *")
        + schedule("ended", ends_at=PAST)
        + schedule("anchored", catch_up_until=None)
        + schedule("late", **late)
        + schedule("late-and-ended", ends_at=PAST, **late)
    )
    notes = {each.definition: "".join(each.notes) for each in await fleet.apply(file)}
    assert await behind(fleet) == {"rate", "cron", "ended"}
    assert "catches up" in notes["schedule.rate"] and not notes["schedule.anchored"]
    assert "lapse run late --from 2020-01-01T00:00:00+00:00 --to" in notes["schedule.late"]

    plans = await fleet.db.fetch("SELECT * FROM lapse.schedule ORDER BY name")
    again = await fleet.apply(file.replace(FUTURE, "2101-01-01T00:00:00Z"))
    assert not any(each.notes for each in again)
    assert await fleet.db.fetch("SELECT * FROM lapse.schedule ORDER BY name") == plans


@pytest.mark.parametrize(
    "versions",
    [
        [schedule(every="2h")],
        [schedule(enabled=False), schedule()],
        ["", schedule(every="2h")],
        [schedule("renamed")],
        ["", schedule("renamed")],
    ],
    ids=["edited", "resumed", "made again", "renamed", "renamed later"],
)
async def test_a_schedule_catches_up_once(fleet, versions):
    await fleet.apply(ACTION + schedule(enabled=False))
    await fleet.cli("resume", "job")
    assert await behind(fleet) == {"job"}
    await fleet.apply(ACTION + schedule())
    for version in versions:
        await fleet.apply(ACTION + version, prune=True)
    assert await behind(fleet) == set()


async def test_it_needs_a_start_and_goes_with_it(fleet):
    with pytest.raises(Invalid, match="needs `starts_at`"):
        await fleet.apply(ACTION + schedule(starts_at=None))
    await fleet.apply(ACTION + schedule())
    await schedule_edits.patch_schedule(fleet.db, "job", {"starts_at": None}, TESTER)
    assert await behind(fleet) == set()
