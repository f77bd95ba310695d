import random
from datetime import UTC, date, datetime, time, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

import pytest

from lapse_schemas import triggers
from lapse_schemas.definitions import Calendar, Schedule

DAY = timedelta(days=1)


def slots(calendar, since, **fields):
    schedule = Schedule.parse({"action": "a", "calendar": "c", **fields})
    return triggers.slots(schedule, since, since, triggers.Context("s", Calendar.parse(calendar)))


@pytest.mark.parametrize(
    ("on_holiday", "days"),
    [
        ("previous", ["08-25", "09-23", "10-23", "11-25", "12-24"]),
        ("next", ["08-25", "09-28", "10-26", "11-25", "12-28"]),
        ("skip", ["08-25", "11-25", "01-25", "02-25", "03-25"]),
    ],
)
def test_payday_in_korea(on_holiday, days):
    """In 2026 the 25th falls in Chuseok, then on a Sunday, then on Christmas, a Friday."""
    since = datetime(2026, 8, 1, tzinfo=UTC)
    found = slots(
        {"country": "kr"}, since, cron="0 9 25 * *", zone="Asia/Seoul", on_holiday=on_holiday
    )
    assert [f"{slot:%m-%d %H}" for slot in islice(found, 5)] == [f"{day} 00" for day in days]


@pytest.mark.parametrize("seed", range(30))
def test_moving_agrees_with_moving_each_firing_by_hand(seed):
    chance, zone = random.Random(seed), ZoneInfo("Europe/Berlin")
    around = chance.choice([date(2030, 1, 1), date(2030, 3, 31), date(2030, 10, 27)])
    days = [around + n * DAY for n in range(-70, 70)]
    off = set(chance.sample(days[30:-30], chance.choice([0, 20, 60])))
    weekend = chance.choice([[], ["sat", "sun"], ["Friday"]])
    on_holiday = chance.choice(["skip", "next", "previous"])
    dates = [chance.sample(range(1, 32), chance.choice([1, 5, 31])) for _ in range(2)]
    hours = [(0, 23), (9, 23)]

    def target(day):
        while day in off or any(name.lower()[:3] == f"{day:%a}".lower() for name in weekend):
            if on_holiday == "skip":
                return None
            day += DAY if on_holiday == "next" else -DAY
        return day

    by_hand = {
        datetime.combine(target(day), time(hour), zone).astimezone(UTC)
        for of_month, of_day in zip(dates, hours, strict=True)
        for day in days
        for hour in of_day
        if day.day in of_month and target(day)
    }
    cron = [
        f"0 {of_day[0]},{of_day[1]} {','.join(map(str, of_month))} * *"
        for of_month, of_day in zip(dates, hours, strict=True)
    ]
    end = datetime.combine(days[-31], time(), UTC)
    for _ in range(10):
        since = end - timedelta(hours=chance.randrange(78 * 24))
        calendar = {"dates": list(off), "weekend": weekend}
        found = slots(calendar, since, cron=cron, zone=zone.key, on_holiday=on_holiday)
        assert list(takewhile(end.__ge__, found)) == sorted(t for t in by_hand if since <= t <= end)


def test_an_interval_skips_days_off_and_keeps_its_step():
    friday = datetime(2030, 1, 4, 10, tzinfo=UTC)
    found = slots({}, friday, every="7h", zone="Asia/Seoul")
    assert [(slot - friday) / timedelta(hours=7) for slot in islice(found, 3)] == [0, 8, 9]
    assert list(slots({}, friday + DAY, every="7d")) == []
    assert list(slots({}, friday, cron="0 9 * * SAT")) == []


def test_a_calendar_is_read_as_people_write_it():
    written = {"country": " de", "subdivision": "de-by", "weekend": ["SUN", "Saturday"]}
    bavaria = Calendar.parse(written | {"dates": ["2030/12/24", "2030. 12. 24.", "20301224"]})
    assert bavaria.fields()["dates"] == ["2030-12-24"] and "weekend" not in bavaria.fields()
    assert bavaria.is_off(date(2031, 1, 6))
    assert not Calendar.parse({"country": "DE"}).is_off(date(2031, 1, 6))
    assert Calendar.parse({"country": "US"}).is_off(date(2027, 12, 31))  # for 1 January 2028
    for fields, cure in [
        ({"country": "Korea"}, "ISO code"),
        ({"country": "MON"}, "ISO code"),
        ({"country": "DE", "subdivision": "ZZ"}, "not one of DE"),
        ({"subdivision": "BY"}, "needs `country`"),
        ({"dates": ["03/04/2030"]}, "year first"),
        ({"dates": ["2030-02-30"]}, "no such date"),
        ({"weekend": [6]}, "Write names"),
        ({"weekend": ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]}, "no business day"),
    ]:
        with pytest.raises(ValueError, match=cure):
            Calendar.parse(fields)
