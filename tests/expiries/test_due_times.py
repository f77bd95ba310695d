"""The SQL that turns a column into a due time, against Python's own arithmetic."""

import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from lapse_producer.scan.pages import Stretch, read_page
from lapse_schemas.definitions.expiry import TICKS_PER_SECOND
from lapse_schemas.units import format_duration, from_micros, to_micros
from tests.expiries.helpers import COUNTED, expiry, statements

HOUR = timedelta(hours=1)
CHANGES = [  # a zone, and an instant at which its clocks changed
    ("America/New_York", "2021-03-14T07:00Z"),
    ("America/New_York", "2021-11-07T06:00Z"),
    ("Australia/Lord_Howe", "2021-04-03T15:00Z"),  # by half an hour
    ("Antarctica/Troll", "2021-10-31T01:00Z"),  # by two
    ("America/Sao_Paulo", "2017-10-15T03:00Z"),  # midnight never came
    ("America/Havana", "2021-11-07T05:00Z"),  # midnight came twice
]
KINDS = [
    ("timestamptz", {}),
    ("timestamp", {}),
    ("date", {"day": "start"}),
    ("date", {"day": "end"}),
    ("bigint", {"unit": "s"}),
    ("bigint", {"unit": "ms"}),
    ("bigint", {"unit": "us"}),
    ("bigint", {"unit": "ns"}),
    ("float8", {"unit": "s"}),
    ("numeric", {"unit": "ms"}),
    ("timestamp", {"deadline": "at + n * interval '1 second'"}),
]


def stored_and_deadline(type, fields, zone, instant):
    def latest_reading(local):
        return max(local.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))

    if type == "timestamptz":
        return instant, instant
    if "unit" in fields:
        ticks = Decimal(to_micros(instant)) * TICKS_PER_SECOND[fields["unit"]] / 10**6
        if type != "bigint":
            return ticks, instant
        if fields["unit"] == "ns":  # a part of a microsecond is waited out
            return int(ticks) - instant.microsecond % 1000, instant
        return int(ticks), from_micros(int(ticks) * 10**6 // TICKS_PER_SECOND[fields["unit"]])
    local = instant.replace(tzinfo=None) + zone.utcoffset(datetime.combine(instant.date(), time()))
    if type == "timestamp":
        return local, latest_reading(local)
    day = date.fromordinal(local.toordinal() + (fields["day"] == "end"))
    return local.date(), latest_reading(datetime.combine(day, time()))


@pytest.mark.parametrize(("type", "fields"), KINDS)
async def test_a_scan_finds_exactly_what_falls_due_while_the_clocks_change(fleet, type, fields):
    chance = random.Random(f"{type} {fields}")
    await fleet.sql.execute(f"CREATE TABLE item (id int PRIMARY KEY, at {type}, {COUNTED})")
    for zone, written in CHANGES:
        change = datetime.fromisoformat(written)
        offset = chance.choice([0, 24, -24, chance.randrange(-500, 500)]) * HOUR
        spread = 30 if type == "date" else 4
        instants = [change + chance.uniform(-spread, spread) * HOUR for _ in range(80)]
        instants += [change + quarter * HOUR / 4 for quarter in range(-8, 9)]
        rows = [stored_and_deadline(type, fields, ZoneInfo(zone), each) for each in instants]
        dues = [to_micros(deadline + offset) for _, deadline in rows]
        await fleet.sql.execute("DELETE FROM item")
        await fleet.sql.executemany(
            "INSERT INTO item VALUES ($1, $2)", [(id, at) for id, (at, _) in enumerate(rows)]
        )
        await fleet.apply(expiry("item", zone=zone, offset=format_duration(offset), **fields))
        sql = (await statements(fleet))["item"]

        edges = [due + nudge for due in dues for nudge in (-1, 0, -(10**9))]
        for _ in range(25):
            after, until = sorted(chance.sample(edges, 2))
            stretch, found = Stretch(after, until), []
            while not stretch.exhausted:
                keys, their_dues = await read_page(fleet.db, sql, stretch, 17, until)
                assert their_dues == sorted(their_dues)
                found += zip(keys, their_dues, strict=True)
            expected = [(id, due) for id, due in enumerate(dues) if after < due <= until]
            assert sorted(found) == expected, (zone, offset, after, until)
