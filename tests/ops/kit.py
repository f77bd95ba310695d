"""What the tests of this folder share."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest

ROOT = Path(__file__).parents[2]

TABLES = """
CREATE TABLE user_coupon (id bigint PRIMARY KEY, expires_at timestamptz,
                          is_used boolean DEFAULT false, n integer DEFAULT 0);
CREATE INDEX ON user_coupon (expires_at, id) WHERE NOT is_used;
CREATE TABLE report (key text, slot timestamptz);
"""
DEFINITIONS = """
[expiry.coupons]
table    = "user_coupon"
deadline = "expires_at"
where    = "NOT is_used"
set      = "is_used = true, n = n + 1"

[schedule.tick]
cron   = "* * * * * *"
action = "report"

[commands]
allow = ["report"]

[action.report]
sql = "INSERT INTO report VALUES (:key, :due_at)"
"""


async def set_up(fleet):
    """As a user would, with whatever settings the fleet's environment now has."""
    (fleet.directory / "lapse.toml").write_text(DEFINITIONS)
    await fleet.cli("migrate")
    await fleet.cli("apply", "lapse.toml")


async def expect_everything_once(fleet, rows=2_000):
    await fleet.sql.execute(
        """
        INSERT INTO user_coupon (id, expires_at)
        SELECT id, now() + (2 * random() - 1) * interval '1s' FROM generate_series(1, $1) id""",
        rows,
    )
    await fleet.sql.execute(f"SELECT {fleet.namespace}.set_timer('one', 'report', now())")
    await fleet.until("SELECT count(*) FROM user_coupon WHERE n = 1", rows)
    await fleet.until("SELECT count(DISTINCT key) FROM report WHERE key IN ('one', 'tick')", 2)
    assert await fleet.sql.fetchval("SELECT count(*) = count(DISTINCT (key, slot)) FROM report")
    await fleet.sql.execute("DELETE FROM user_coupon; DELETE FROM report")


async def doctor(fleet, expect, **environment):
    """What is not in order, as text by check."""
    result = await fleet.cli("doctor", "--json", expect=expect, **environment)
    found = {}
    for each in json.loads(result.stdout):
        if each["level"] != "ok":
            text = f"{each['level']}: {each['text']}\n{each['cure'] or ''}\n"
            found[each["check"]] = found.get(each["check"], "") + text
    return found


def changed_url(url, user=None, password=None, port=None):
    parts = urlsplit(url)
    login = f"{user or parts.username}:{password or parts.password}"
    return parts._replace(netloc=f"{login}@{parts.hostname}:{port or parts.port}").geturl()


def example(page, heading, language):
    """The first block of code under a heading of the docs."""
    section = (ROOT / "docs" / page).read_text().split(f"# {heading}\n", 1)[1]
    return re.search(f"```{language}\n(.*?)```", section, re.S)[1]


def program(name):
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    return found or pytest.fail(f"{name} is not installed. See .ci/run.", pytrace=False)


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
