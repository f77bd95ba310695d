"""`lapse.testing`, used as a user's own tests would."""

import os
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import text
from sqlalchemy.ext.asyncio import create_async_engine

import lapse
from lapse.sqlalchemy import Jobs
from lapse.testing import AsyncSandbox, Sandbox

ROOT = Path(__file__).parents[2]
START = datetime(2001, 3, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)


@pytest.fixture
def db(database_url):
    with psycopg.connect(database_url, autocommit=True) as db:
        db.execute("""
            CREATE TABLE effect (key text, at timestamptz);
            CREATE TABLE coupon (
                id integer PRIMARY KEY, state text, ends_at timestamptz, expired_at timestamptz)""")
        yield db


@pytest.fixture
def file(tmp_path):
    def write(toml):
        (tmp_path / "lapse.toml").write_text(toml)
        return tmp_path / "lapse.toml"

    return write


def test_the_documented_example(db, database_url, file, monkeypatch):
    toml, python = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/testing.md").read_text(), re.S)
    monkeypatch.chdir(file(toml).parent)
    exec(python, names := {})
    names["test_a_coupon_expires"](database_url)


def test_timers_do_not_wait_for_events_that_a_sandbox_never_reads(db, database_url, file):
    definitions = file("""
        [subscription.orders]
        topics = ["orders"]
        key = "id"
        cancel_when = "paid"
        action = "note"
        [action.note]
        sql = "INSERT INTO effect VALUES (:key, now())"
    """)
    with Sandbox(definitions, database_url=database_url, start=START) as sandbox:
        db.execute("SELECT lapse.set_timer('17', 'note', %s)", [START + HOUR])
        sandbox.advance("2h")
    assert db.execute("TABLE effect").fetchall() == [("17", START + HOUR)]


def test_schedules_fire_at_each_slot_or_as_after_an_outage(db, database_url, file):
    definitions = file("""
        [schedule.report]
        cron = "0 9 * * *"
        zone = "Asia/Seoul"
        action = "note"
        [action.note]
        sql = "INSERT INTO effect VALUES (:key, now())"
    """)
    for _ in range(2):  # the second sandbox starts afresh
        db.execute("TRUNCATE effect")
        with Sandbox(definitions, database_url=database_url, start=START + HOUR) as sandbox:
            assert sandbox.advance("22h") == []
            assert [run.outcome for run in sandbox.advance("3d")] == ["done"] * 3
            assert db.execute("SELECT at FROM effect ORDER BY 1").fetchall() == [
                (START + timedelta(days=day),) for day in (1, 2, 3)
            ]
            runs = sandbox.jump_to(sandbox.now + timedelta(days=10))
            assert [run.outcome for run in runs] == ["missed", "done"]


def test_a_row_waits_for_its_window(db, database_url, file):
    definitions = file("""
        [expiry.coupons]
        table = "coupon"
        deadline = "ends_at"
        where = "expired_at IS NULL"
        set = "expired_at = now()"
        window = "02:00-05:00"
        zone = "Asia/Seoul"
    """)
    db.execute("INSERT INTO coupon (id, ends_at) VALUES (7, %s)", [START + HOUR])
    with Sandbox(definitions, database_url=database_url, start=START) as sandbox:
        sandbox.advance("3d")
    assert db.execute("SELECT expired_at FROM coupon").fetchone() == (START + 17 * HOUR,)


def test_handlers_retries_and_events(db, database_url, file):
    app = lapse.App()

    @app.action("expire", transactional=True, retries=2, backoff="1h")
    async def expire(firing, conn):
        await conn.execute("INSERT INTO effect VALUES ($1, now())", firing.key)
        if firing.attempt < 3:
            raise KeyError("stock")
        await lapse.set_timer(conn, firing.key, "announce", firing.due_at + 5 * HOUR, {"a": 1})

    definitions = file("""
        [expiry.coupons]
        table = "coupon"
        deadline = "ends_at"
        delete = true
        action = "expire"
        [action.announce]
        publish = "coupons"
    """)
    db.execute("INSERT INTO coupon (id, ends_at) VALUES (7, %s)", [START + HOUR])
    with Sandbox(definitions, database_url=database_url, app=app, start=START) as sandbox:
        assert sandbox.run_until(START + HOUR - timedelta(microseconds=1)) == []
        assert [(run.source, run.outcome, run.error) for run in sandbox.advance("1d")] == [
            *[("coupons", "failed", "KeyError: 'stock'")] * 2,
            ("coupons", "done", None),
            ("announce", "done", None),
        ]
    assert db.execute("SELECT * FROM effect").fetchall() == [("7", START + 3 * HOUR)]
    [(topic, firing)] = sandbox.events
    assert (topic, firing.key, firing.payload) == ("coupons", "7", {"a": 1})


async def test_remote_actions_on_the_tests_own_loop(db, database_url, file):
    jobs = Jobs(engine := create_async_engine(database_url.replace(":", "+asyncpg:", 1)))

    @jobs.action("settle")
    async def settle(firing, session):
        await session.execute(text("INSERT INTO effect VALUES (:key)"), {"key": firing.key})
        if firing.attempt == 1:
            raise KeyError("stock")

    definitions = file("[action.settle]\nremote = true\n[action.elsewhere]\nremote = true")
    async with AsyncSandbox(definitions, jobs=jobs) as sandbox:
        for action in "settle", "elsewhere":
            lapse.set_timer(db, 7, action, datetime.now(UTC) + 2 * HOUR)
        assert await sandbox.advance("1h") == []
        assert [run.outcome for run in await sandbox.advance("2h")] == ["failed", "done"]
    await engine.dispose()
    assert db.execute("SELECT key FROM effect").fetchall() == [("7",)]
    assert db.execute("SELECT action FROM lapse.timer").fetchall() == [("elsewhere",)]


def test_what_cannot_run_is_an_error_and_not_a_hang(db, database_url, file):
    definitions = file('[action.note]\nsql = "INSERT INTO effect VALUES (:key)"')
    with Sandbox(definitions, database_url=database_url, start=START) as sandbox:
        lapse.set_timer(db, "a", "note", START)
        with db.transaction(), pytest.raises(lapse.LapseError, match="left a transaction open"):
            db.execute("SELECT FROM lapse.timer FOR UPDATE")
            sandbox.advance("1s")
        with pytest.raises(ValueError, match="time zone"):
            sandbox.run_until(START.replace(tzinfo=None))
        db.execute("DROP TABLE effect")
        with pytest.raises(lapse.LapseError, match=r"action\.note is broken.*effect"):
            sandbox.advance("1s")


async def test_a_real_installation_is_left_alone(fleet, database_url, file):
    await fleet.apply("[action.settle]\nremote = true")
    with pytest.raises(lapse.LapseError, match="real installation"):
        async with AsyncSandbox(file(""), database_url=database_url):
            pass
    assert await fleet.sql.fetchval("SELECT count(*) FROM lapse.definition") == 1


@pytest.mark.slow
def test_the_django_shop_passes_its_own_tests(database_url):
    result = subprocess.run(
        [
            sys.executable,
            "-Bm",
            "pytest",
            "--ds=settings",
            "-c/dev/null",
            "--rootdir=.",
            "-pno:cacheprovider",
        ],
        cwd=ROOT / "examples/django-shop",
        env=os.environ | {"LAPSE_DATABASE_URL": database_url},
        capture_output=True,
        text=True,
    )
    assert " 2 passed in " in result.stdout, result.stdout + result.stderr
