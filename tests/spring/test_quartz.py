"""`lapse import quartz`, on tables that Quartz itself has written."""

import asyncio
import json
import os
import subprocess
import sys
import tomllib
import zipfile
from collections import defaultdict
from itertools import islice
from pathlib import Path

import pytest

from lapse.dev.tools import postgres_bin_dir
from lapse.operations.quartz import job_data
from lapse_schemas import triggers
from lapse_schemas.definitions import Schedule
from lapse_schemas.units import to_micros
from tests.spring.jvm import JAVA, blocks, jdbc_url

START = "2090-03-01T05:30:00+00:00"
RENAMED = {"a b": "a-b", "a/b": "a-b-2"}
COUNT = (
    "INSERT INTO effect VALUES (:key, extract(epoch FROM :due_at) * 1000, 1) "
    "ON CONFLICT (key, at) DO UPDATE SET n = effect.n + 1"
)
STILL_OWED = """
SELECT EXISTS (SELECT FROM lapse.schedule WHERE name LIKE 'owes-%' AND next_at IS NOT NULL)
    OR EXISTS (SELECT FROM lapse.timer WHERE source LIKE 'owes-%')"""


@pytest.fixture
async def quartz_firings(fleet, trial):
    """Fills the tables, and gives the first times at which Quartz would fire each trigger."""
    [jar] = Path(trial.split(":")[1]).parent.glob("quartz-*.jar")
    with zipfile.ZipFile(jar) as files:
        tables = files.read("org/quartz/impl/jdbcjobstore/tables_postgres.sql")
    await fleet.sql.execute(tables.decode())
    url = jdbc_url(fleet.environment["LAPSE_DATABASE_URL"])
    said = subprocess.check_output([*JAVA, "-cp", trial, "trial.QuartzTables", url], text=True)
    lines = (line.split("\t") for line in said.splitlines() if line.startswith("fires\t"))
    firings = defaultdict(list)
    for _, name, *times in lines:
        firings[name] += map(int, times)
    return firings


def listed(report, heading):
    """Each name in the report under that heading, with what is said of it."""
    found, sentence = {}, ""
    for line in report.splitlines():
        if not line.startswith(" "):
            sentence = line
        elif sentence.startswith(heading):
            found[line.strip()] = found.get(line.strip(), "") + sentence
    return found


def first_firings(fields):
    schedule = Schedule.parse(fields)
    first = triggers.first_slot_ever(schedule)
    return [to_micros(slot) // 1000 for slot in islice(triggers.slots(schedule, first), 20)]


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_importing_what_quartz_wrote(fleet, quartz_firings):
    url = jdbc_url(fleet.environment["LAPSE_DATABASE_URL"])
    await schedules_fire_when_quartz_would(fleet, url, quartz_firings)
    await the_documented_commands_set_each_timer_once(fleet, url)
    await a_cut_over_loses_and_repeats_no_slot(fleet, url, quartz_firings)
    await other_schedulers_are_read_apart(fleet, url)


async def schedules_fire_when_quartz_would(fleet, url, quartz_firings):
    result = await fleet.cli(
        *("import", "quartz", url, "--scheduler", "shop", "--zone", "GMT+09:00=asia/seoul")
    )
    file = tomllib.loads(result.stdout)
    schedules, left_out = file["schedule"], listed(result.stderr, "Left out")
    reasons = {
        "fortnights": "No cron expression",
        "office": "daily time interval",
        "too-fast": "at least 10ms",
        "dropped": "misfired",
        "paused": "PAUSED",
        "object": "QuartzTables$Customer",
    }
    assert left_out.keys() == reasons.keys()
    assert all(reason in left_out[name] for name, reason in reasons.items())
    elsewhere = {"order-1", "overdue", "주문 '1'", "once", "hourly"}
    elsewhere |= {"ran", "owes-all", "owes-one", "owes-none"}
    for name in quartz_firings.keys() - left_out.keys() - elsewhere:
        assert first_firings(schedules[RENAMED.get(name, name)]) == quartz_firings[name], name

    assert list(file["action"]) == ["cancel-order", "counter", "endless", "report", "sync"]
    assert file["action"]["counter"]["concurrency"] == 1
    assert "concurrency" not in file["action"]["sync"]
    assert schedules["daily"]["payload"] == {"team": "growth", "n": 2}
    assert [schedules[name]["overlap"] for name in ("daily", "all")] == ["allow", "queue"]
    missed = {"daily": "once", "skips": "skip", "all": "all", "forever": "skip", "thrice": "once"}
    assert {name: schedules[name]["missed"] for name in missed} == missed
    paused = {name for name, fields in schedules.items() if "enabled" in fields}
    assert paused == {"workdays", "old.daily"}
    assert [name for name in schedules if "catch_up_until" not in schedules[name]] == ["old.daily"]
    assert listed(result.stderr, "To check").keys() == {*paused, "forever", "counter", "counter-2"}
    assert "Quartz is running" not in result.stderr
    assert "# SELECT count(" in result.stdout


async def the_documented_commands_set_each_timer_once(fleet, url):
    async def run_the_commands():
        path = [str(Path(sys.executable).parent), str(postgres_bin_dir()), os.environ["PATH"]]
        ran = await asyncio.to_thread(
            subprocess.run,
            ["bash", "-ec", *blocks("quartz.md", "sh")],
            env=fleet.environment | {"QUARTZ_URL": url, "PATH": os.pathsep.join(path)},
            cwd=fleet.directory,
            capture_output=True,
            text=True,
        )
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stderr

    assert "--zone 'GMT+09:00=" in listed(await run_the_commands(), "Left out")["offset"]
    timers = "SELECT key, due_at, payload FROM lapse.timer WHERE keyed ORDER BY key"
    (key, at, payload), overdue = await fleet.sql.fetch(timers)
    assert (key, at.isoformat(), overdue["key"]) == ("order-1", START, "overdue")
    assert json.loads(payload) == {
        "text": "it's 서울 😀 \\ lapse.x\n:key",
        "long": 9007199254740993,
        "flag": True,
        "ratio": 0.25,
        "float": 0.1,
        "letter": "x",
        "price": "-12345678901234567890.10",
        "uuid": "f81d4fae-7dec-11d0-a765-00a0c91e6bf6",
        "date": START,
        "instant": "2090-03-01T05:30:00.005000+00:00",
        "day": "2090-03-01",
        "level": "GOLD",
        "list": [1, "two"],
        "map": {"a": 1},
    }
    await fleet.sql.execute("SELECT lapse.cancel_timer('overdue', 'cancel-order')")  # as if fired
    await run_the_commands()
    assert [timer["key"] for timer in await fleet.sql.fetch(timers)] == ["order-1"]


async def a_cut_over_loses_and_repeats_no_slot(fleet, url, quartz_firings):
    async def cut_over():
        file = (await fleet.cli("import", "quartz", url, "--scheduler", "stopped")).stdout
        await fleet.apply(file.replace("remote = true", f'sql = "{COUNT}"'))
        await fleet.until(STILL_OWED, False)

    await fleet.sql.execute("CREATE TABLE effect (key text, at bigint, n int, UNIQUE (key, at))")
    [process] = await fleet.start("standalone")
    await cut_over()
    await cut_over()
    await process.stop()
    assert quartz_firings["ran"]
    owed = [("owes-all", at, 1) for at in quartz_firings["owes-all"][len(quartz_firings["ran"]) :]]
    effects = await fleet.sql.fetch("SELECT * FROM effect ORDER BY key, at")
    assert list(map(tuple, effects)) == [*owed, ("owes-one", quartz_firings["owes-one"][-1], 1)]
    assert owed


async def other_schedulers_are_read_apart(fleet, url):
    assert (
        "crashed, mail, shop, stopped"
        in (await fleet.cli("import", "quartz", url, expect=1)).stderr
    )

    crashed = await fleet.cli("import", "quartz", url, "--scheduler", "crashed")
    assert "Quartz is running" in crashed.stderr
    assert listed(crashed.stderr, "To check").keys() == {"once", "hourly"}
    assert "set_timer" not in crashed.stdout
    assert len(first_firings(tomllib.loads(crashed.stdout)["schedule"]["hourly"])) == 2

    await fleet.sql.execute("ALTER SCHEMA public RENAME TO old; CREATE SCHEMA public")
    mail = ("--scheduler", "mail", "--timers", "mail.sql")
    await fleet.cli("import", "quartz", url, *mail, "--prefix", "old.QRTZ_")
    await fleet.cli("import", "quartz", f"{url}&currentSchema=old", *mail)
    await fleet.sql.execute((fleet.directory / "mail.sql").read_text())
    payload = await fleet.sql.fetchval("SELECT payload FROM lapse.timer WHERE key = $1", "주문 '1'")
    assert json.loads(payload) == {"a b": "서울=😀\n\\"}


async def test_mistakes_get_their_cure_and_no_password_is_shown(fleet):
    url = fleet.environment["LAPSE_DATABASE_URL"]
    for arguments, cure in [
        ([url], "--prefix quartz.QRTZ_"),
        ([url, "--prefix", "qrtz_; --"], "not a table prefix"),
        ([url, "--zone", "Asia/Seoul"], "GMT+09:00=Asia/Seoul"),
        (["jdbc:mysql://root:hunter2@127.0.0.1/shop"], "must look like postgresql://"),
        ([f"{url}_not?password=hunter2"], "does not exist"),
    ]:
        said = (await fleet.cli("import", "quartz", *arguments, expect=1)).stderr
        assert cure in said
        assert "hunter2" not in said


@pytest.mark.parametrize(
    "stored", [b"\xac\xed", b"\xac\xed\0\5sr\0", b"a=\\u12", b"a" * 2**21], ids=len
)
def test_damaged_or_huge_job_data_is_refused(stored):
    with pytest.raises(job_data.Unreadable):
        job_data.read(stored)
