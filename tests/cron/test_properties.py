"""Random expressions against a slow and obvious evaluation, and junk against the parser."""

import random
from calendar import monthrange
from datetime import UTC, date, datetime, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

import pytest

from lapse_schemas.cron import parse

MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)
CHANGES = [
    ("America/New_York", "2030-03-10"),
    ("America/New_York", "2030-11-03"),
    ("Australia/Lord_Howe", "2030-04-07"),  # half an hour
    ("Australia/Lord_Howe", "2030-10-06"),
    ("America/Sao_Paulo", "2017-10-15"),  # no midnight
    ("America/Sao_Paulo", "2018-02-18"),
    ("America/Havana", "2022-11-06"),  # two midnights
    ("America/St_Johns", "2006-10-29"),  # back into the day before
    ("Antarctica/Troll", "2030-10-27"),  # two hours
    ("Pacific/Apia", "2011-12-30"),  # a whole day skipped
    ("Pacific/Kwajalein", "1969-09-30"),  # 23 hours repeated
    ("Africa/Sao_Tome", "2019-01-01"),  # as the year turns
    ("Africa/Bissau", "1975-01-01"),
]


def field(rng, low, high, favourites=()):
    """A random field, and the values it stands for."""
    step = rng.randint(1, (high - low) // 2)
    first, last = sorted(rng.choices(range(low, high + 1), k=2))
    listed = rng.sample(favourites or range(low, high + 1), rng.randint(1, 3))
    return rng.choice(
        [
            ("*", range(low, high + 1)),
            (f"*/{step}", range(low, high + 1, step)),
            (f"{first}-{last}/{step}", range(first, last + 1, step)),
            *[(",".join(map(str, listed)), listed)] * 3,
        ]
    )


@pytest.mark.parametrize(("name", "day"), CHANGES)
def test_clock_changes_agree_with_watching_the_clock(name, day):
    rng, zone = random.Random(name + day), ZoneInfo(name)
    start = datetime.fromisoformat(day).replace(tzinfo=UTC) - 2 * DAY
    instants = [start + n * MINUTE for n in range(5 * 1440)]
    walls = [instant.astimezone(zone).replace(tzinfo=None) for instant in instants]
    assert walls[-1] - walls[0] != instants[-1] - start
    newly_reached, highest = [], walls[0] - MINUTE
    for wall in walls:
        newly_reached.append([wall - n * MINUTE for n in range((wall - highest) // MINUTE)])
        highest = max(highest, wall)
    change = next(t for t, new in zip(instants, newly_reached, strict=True) if len(new) != 1)

    for _ in range(40):
        minute, minutes = field(rng, 0, 59, (0, 1, 15, 30, 59))
        hour, hours = field(rng, 0, 23, (23, 0, 1, 2, 3))
        weekday, weekdays = field(rng, 0, 6)
        elapsed = minute[0] == "*" or hour[0] == "*" or len(hours) == 24
        expected = [
            instant
            for instant, wall, new in zip(instants, walls, newly_reached, strict=True)
            if any(
                w.minute in minutes and w.hour in hours and w.isoweekday() % 7 in weekdays
                for w in ([wall] if elapsed else new)
            )
        ]
        expression = f"{minute} {hour} * * {weekday}"
        for seconds in (-86400, -0.5, 0, 1, rng.uniform(-7200, 7200), rng.uniform(0, 86400)):
            after = change + timedelta(seconds=seconds)
            firings = takewhile(instants[-1].__ge__, parse(expression).after(after, zone))
            assert list(firings) == [t for t in expected if t > after], (expression, after)


def day_terms(rng):
    """A random term for each day field, with a test of a date against it."""
    n, back, weekday, nth = (rng.randint(*r) for r in ((1, 31), (0, 30), (0, 6), (1, 5)))

    def length(day):
        return monthrange(day.year, day.month)[1]

    def nearest(day, target):
        workdays = (d for d in range(1, length(day) + 1) if day.replace(day=d).weekday() < 5)
        return target <= length(day) and day.day == min(workdays, key=lambda d: abs(d - target))

    def on(day):
        return day.isoweekday() % 7 == weekday

    of_month = [
        ("*", lambda day: True),
        (f"{n}", lambda day: day.day == n),
        (f"L-{back}", lambda day: day.day == length(day) - back),
        (f"{n}W", lambda day: nearest(day, n)),
        ("LW", lambda day: nearest(day, length(day))),
    ]
    of_week = [
        ("*", lambda day: True),
        (f"{weekday}", on),
        (f"{weekday}#{nth}", lambda day: on(day) and (day.day + 6) // 7 == nth),
        (f"{weekday}L", lambda day: on(day) and day.day + 7 > length(day)),
    ]
    return rng.choice(of_month), rng.choice(of_week)


def test_days_agree_with_reading_the_calendar():
    rng = random.Random(1)
    for _ in range(150):
        (day, by_date), (weekday, by_weekday) = day_terms(rng)
        month, months = field(rng, 1, 12)
        dialect = rng.choice(["unix", "spring"])
        combine = any if dialect == "unix" and "*" not in (day, weekday) else all
        first = date(2027, 1, 1) + rng.randrange(30000) * DAY
        dates = [first + n * DAY for n in range(500)]
        expected = [d for d in dates if d.month in months and combine((by_date(d), by_weekday(d)))]

        expression = f"{'0 ' * (dialect == 'spring')}0 12 {day} {month} {weekday}"
        after = datetime(first.year, first.month, first.day, tzinfo=UTC)
        firings = (t.date() for t in parse(expression, dialect).after(after, ZoneInfo("UTC")))
        assert list(takewhile(dates[-1].__ge__, firings)) == expected, expression


def test_junk_is_read_or_refused_with_value_error():
    rng, zone = random.Random(2), ZoneInfo("Europe/Berlin")
    after = datetime(2030, 1, 1, tzinfo=UTC)
    pieces = [*"*?,-/#LW0123457@_\0²٣", "31", "60", "2031", "9" * 90, "MON", "sun", "FEB"]
    accepted = 0
    for _ in range(20000):
        parts = rng.choice(["* * * * *", "0 0 0 ? * *", "0 0 0 * * ? *"]).split()
        for _ in range(rng.randint(1, 2)):
            parts[rng.randrange(len(parts))] = "".join(rng.choices(pieces, k=rng.randint(0, 4)))
        try:
            cron = parse(" ".join(parts), rng.choice([None, None, "unix", "spring", "quartz"]))
        except ValueError as error:
            assert str(error).startswith("cron ") and "int()" not in str(error)
            continue
        accepted += 1
        assert cron.describe().startswith(("At ", "Every "))
        assert all(cron.can_fire() and t > after for t in islice(cron.after(after, zone), 2))
    assert accepted > 300
