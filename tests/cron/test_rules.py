import doctest
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from lapse_schemas.cron import next_firings, parse
from lapse_schemas.definitions import Schedule
from lapse_schemas.zones import parse_zone

MANUAL = Path(__file__).parents[2] / "docs" / "cron.md"
NEW_YEAR = datetime(2030, 1, 1, tzinfo=UTC)


def test_the_manuals_examples_run():
    failed, attempted = doctest.testfile(str(MANUAL), module_relative=False)
    assert attempted and not failed


def test_the_manuals_readings_are_ours():
    rows = re.findall(r"^\| `(.+)` \| (\w*) ?\| ((?:At|Every) .+) \|$", MANUAL.read_text(), re.M)
    assert len(rows) > 10
    for expression, dialect, reading in rows:
        assert parse(expression, dialect or None).describe() == reading


@pytest.mark.parametrize(
    ("expression", "dialect", "message"),
    [
        ("0 0 9 ? * 2", None, "Spring.*on Tuesday.*Quartz.*on Monday.*MON, or set dialect"),
        ("0 0 9 * * 1-5", None, "Monday to Friday.*Sunday to Thursday"),
        ("0 0 9 ? * 6#3 2030", None, "third Saturday.*third Friday"),
        ("0 0 9 ? * 0", None, "on Sunday.*Quartz.*refuses"),
        ("0 0 9 ? * */3", None, "Monday, Thursday and Sunday.*Wednesday, Saturday and Sunday"),
        ("0 0 9 ? * SUN-SUN", None, "every day.*on Sunday"),
        ("0 0 9 1 JAN/6 ?", None, "January and July.*Quartz ignores.*'JAN'"),
        ("0 0 9 ? JUN/5 FRI/8", None, "June and November.*Quartz ignores"),
        ("0 0 9 ? * MON,WED#2", None, "second Wednesday.*Quartz applies"),
        ("0 0 9 ? * MON-FRI/2", "quartz", "ignores a step"),
        ("0 0 9 * * *", "quartz", r"needs \? in exactly one"),
        ("0 0 9 * * *", "unix", "6 fields; Unix takes 5"),
        ("0 0 0 1 1 ? 2031-2030", None, "runs backwards; write 2030-2031"),
        ("*/90 * * * *", None, 'every = "90m"'),
        ("0 0/120 * * * ?", None, 'every = "120m"'),
        ("0 0/120 * * * ?", "spring", 'every = "120m"'),
        ("0 1,0-23/36 * * *", None, 'every = "36h"'),
        ("0 0 * * */14", "unix", 'every = "14d"'),
        ("H/90 * * * *", None, "name"),
        ("@every 45m", None, 'every = "45m"'),
        ("rate(5 minutes)", None, 'every = "5 minutes"'),
        ("0 7 */2 * SAT", None, "Debian.*only if that day is Saturday.*Kubernetes.*also on Sat"),
        ("0 7 1 * */2", None, "Set dialect to unix or kubernetes"),
        ("CRON_TZ=KST 0 7 * * *", None, "abbreviation"),
        ("TZ=UTC CRON_TZ=Asia/Tokyo 0 7 * * *", None, "two zones"),
        ("DIALECT=unix 0 7 * * *", "kubernetes", "two dialects"),
        ("cron(0 7 * * * *)", None, "EventBridge needs"),
        ("cron(0 7 * * ? *)", "quartz", "EventBridge's"),
        ("0 H 7 * * ?", None, "Jenkins takes 5"),
        ("0 0/0 * * * ?", None, "minute '0/0'.*step of 1 or more"),
        ("0 9 * * 1\u20135", None, "not an ASCII character"),
        ("@reboot", None, "the macros are @yearly"),
        ("* * * * *", "java", "unix, spring, quartz"),
        ("1," * 500 + "1 * * * *", None, "at most 1000 characters"),
    ],
)
def test_refusals_say_why(expression, dialect, message):
    with pytest.raises(ValueError, match=message):
        parse(expression, dialect)


@pytest.mark.parametrize(
    ("expression", "same", "dialect"),
    [
        ("\ufeff 0 9 * * mon-sun\r\n", "0 9 * * *", "unix"),
        ("0 0 9 ? * FRI#2", "0 0 9 ? * 6#2", "quartz"),
        ("0 0 9 ? * L", "0 0 9 ? * SAT", "quartz"),
        ("0 0 22-1 * * ?", "0 0 0,1,22,23 * * *", "spring"),
        ("0 0 9 * * */3", "0 0 9 * * 1,4,7", "spring"),
        ("0 22-2 * * FRI-MON", "0 0,1,2,22,23 * * 0,1,5,6", "unix"),
        ("0 22-3/2 * NOV-FEB 5-2/2", "0 0,2,22 * 1,2,11,12 5,0,2", "unix"),
        ("0 0 22-1 * * *", "0 0 0,1,22,23 * * *", "spring"),
        ("0 0 22-1 ? * */3", "0 0 0,1,22,23 ? * SUN,WED,SAT", "quartz"),
        ("*/60 */24 * * *", "*/60 */24 * * *", "kubernetes"),
        ("30 7 * * ? *", "30 7 * * *", "unix"),
        ("Cron(15 10 ? * 6L 2030-2031)", "0 15 10 ? * FRIL 2030,2031", "quartz"),
        ("cron(0/5 8-17 ? * 2-6 *)", "*/5 8-17 * * MON-FRI", "unix"),
        ("DIALECT=kubernetes 0 7 */15 * SAT", "0 7 1,16,31 * SAT", "unix"),
    ],
)
def test_without_a_dialect(expression, same, dialect):
    assert parse(expression) == parse(same, dialect)


@pytest.mark.parametrize(
    "expression", ["0 0 30 2 *", "0 0 0 31W 4 ?", "0 0 0 29 2 ? 2100", "0 0 0 8 * MON#1"]
)
def test_impossible_dates(expression):
    assert not parse(expression).can_fire()
    assert next_firings(expression, after=NEW_YEAR) == []


def test_a_prefix_gives_the_zone():
    for prefix in ["CRON_TZ=Asia/Tokyo ", "TZ=asia/tokyo\n", 'cron_tz="Asia/Tokyo"  ']:
        expression = f"{prefix}0 7 * * *"
        [firing] = next_firings(expression, after=NEW_YEAR, count=1)
        assert firing.isoformat() == "2030-01-02T07:00:00+09:00"
        schedule = Schedule.parse({"cron": expression, "action": "a"})
        assert schedule.zone == "Asia/Tokyo" and Schedule.parse(schedule.fields()) == schedule
    for fields in [
        {"cron": expression, "zone": "UTC"},
        {"cron": expression, "zone": "Asia/Seoul"},
        {"cron": [expression, "0 8 * * *"]},
        {"cron": [expression, "TZ=Asia/Seoul 0 8 * * *"]},
    ]:
        with pytest.raises(ValueError, match=r"disagree: .*Asia/"):
            Schedule.parse({"action": "a", **fields})


def test_h_is_spread_over_its_range_by_name():
    crons = [parse("H/15 H(9-11) H * H", name=f"job-{n}") for n in range(400)]
    assert {cron.minutes for cron in crons} == {tuple(range(n, 60, 15)) for n in range(15)}
    assert {cron.hours for cron in crons} == {(9,), (10,), (11,)}
    assert {day.day for cron in crons for day in cron.days.of_month} == set(range(1, 29))
    assert not any(cron.days.either for cron in crons)
    # Stored schedules rely on these staying as they are.
    assert parse("H H * * *", name="backup").describe() == "At 04:47, every day"
    assert parse("@daily", "jenkins", "backup") == parse("h h * * *", name="backup")
    with pytest.raises(ValueError, match='every = "90m"'):
        parse("H/90 * * * *", name="backup")


def test_the_rarest_date_is_found():
    firings = next_firings("0 0 0 29 2 MON", after=NEW_YEAR, count=3)
    assert [firing.year for firing in firings] == [2044, 2072, 2112]


def test_a_schedule_that_lies_in_the_gap_every_year_ends():
    assert next_firings("0 */5 2 ? 3 SUN#2", "America/New_York", NEW_YEAR) == []


def test_the_ends_of_the_calendar():
    first, last = (limit.replace(tzinfo=UTC) for limit in (datetime.min, datetime.max))  # noqa: DTZ901
    assert len(next_firings("@yearly", "America/New_York", first)) == 5
    assert next_firings("@yearly", "Asia/Seoul", last) == []
    assert len(next_firings("@yearly", "Asia/Seoul", last.replace(year=9996))) == 1


def test_firings_in_a_repeated_hour_subtract_truly():
    after = datetime(2030, 11, 3, 4, 30, tzinfo=UTC)
    first, second = next_firings("0 * * * *", "America/New_York", after, 2)
    assert (first.hour, second.hour, second - first) == (1, 1, timedelta(hours=1))


def test_coinciding_triggers_fire_once():
    firings = next_firings(["*/20 * * * *", "*/30 * * * *"], after=NEW_YEAR)
    assert [firing.minute for firing in firings] == [20, 30, 40, 0, 20]


def test_a_naive_instant_is_refused():
    with pytest.raises(ValueError, match="no time zone"):
        next_firings("@daily", after=NEW_YEAR.replace(tzinfo=None))


@pytest.mark.parametrize(
    ("name", "key"),
    [("utc", "UTC"), ("Etc/UTC", "UTC"), (" america/new york\n", "America/New_York")],
)
def test_zone_spellings(name, key):
    assert parse_zone(name).key == key


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("+09:00", "is an offset"),
        ("Etc/GMT+9", "is an offset"),
        ("UTC-5", "is an offset"),
        ("KST", "abbreviation"),
        ("EST", "abbreviation"),
        ("GMT", "did you mean 'UTC'"),
        ("Asia/Seuol", "did you mean 'Asia/Seoul'"),
        ("berlin", "did you mean 'Europe/Berlin'"),
        ("localtime", "write Area/City"),
        ("", "write Area/City"),
    ],
)
def test_zone_refusals(name, message):
    with pytest.raises(ValueError, match=message):
        parse_zone(name)
