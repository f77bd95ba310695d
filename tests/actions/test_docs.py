"""Every example on the pages about schedules, timers and actions is run."""

import asyncio
import re
import secrets
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

import lapse
from lapse.cli import cli
from tests.support.waiting import until

DOCS = Path(__file__).parents[2] / "docs"
PAGES = ["timers", "schedules", "actions"]
TABLES = """
CREATE TABLE orders (id bigint PRIMARY KEY, state text DEFAULT 'unpaid',
                     created_at timestamptz DEFAULT now());
CREATE TABLE report (slot timestamptz, team text);
CREATE TABLE wallet (id bigint PRIMARY KEY, balance integer);
CREATE TABLE wallet_entry (wallet_id bigint, balance integer);
CREATE TABLE archive (key text);
INSERT INTO wallet VALUES (1, 10), (2, 0);
"""


def blocks(language):
    text = "".join((DOCS / f"{page}.md").read_text() for page in PAGES)
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.fixture
async def documented(fleet, monkeypatch):
    await fleet.sql.execute(TABLES)
    fleet.use_app("\n".join(blocks("python")))
    await fleet.start("standalone")
    await fleet.apply("\n".join(blocks("toml")))
    monkeypatch.chdir(fleet.directory)
    monkeypatch.delenv("LAPSE_NAMESPACE", raising=False)
    return fleet


async def test_the_examples_do_what_the_pages_say(documented):
    fleet, code = documented, {}
    exec("\n".join(blocks("python")), code)
    async with fleet.sql.acquire() as conn:
        for block in blocks("sql"):
            if "GRANT" in block:  # roles belong to the whole server, so this one is not kept
                block = f"BEGIN; CREATE ROLE shop; {block} ROLLBACK"
            await conn.execute(block.replace("shop", f"shop_{secrets.token_hex(4)}"))
        for order in (18, 19):
            await code["place_order"](conn, order)
        await code["pay"](conn, 19)
        assert await conn.fetchval(
            "SELECT array_agg(key ORDER BY key) FROM lapse.timer WHERE keyed"
        ) == ["17", "18"]
        now = await conn.fetchval("SELECT now()")
        await code["move_deadlines"](conn, [18], now)
        await code["test_a_wallet_with_money_stays_open"](conn)
        for action, key, payload in [
            ("refund", 1, {"amount": 5}),
            ("close_wallet", 2, None),
            ("archive", "old", None),
            ("send_mail", "welcome-7", {"to": "new@example.com"}),
            ("send_mail", "welcome-8", {"to": "new@example.invalid"}),
        ]:
            await lapse.set_timer(conn, key, action, now, payload)

    environment = {"LAPSE_DATABASE_URL": fleet.environment["LAPSE_DATABASE_URL"]}
    await fleet.until("SELECT outcome FROM lapse.history WHERE key = 'welcome-7'", "done")
    for command in "".join(blocks("sh")).splitlines():
        arguments = shlex.split(command)[1:]
        result = await asyncio.to_thread(CliRunner().invoke, cli, arguments, env=environment)
        assert result.exit_code == 0, (command, result.output, result.exception)
    assert "welcome-7: fired" in result.output

    for query, expected in {
        "SELECT array_agg(state ORDER BY id) FROM orders": ["unpaid", "cancelled", "paid"],
        "SELECT max(team) FROM report": "growth",
        "SELECT balance FROM wallet_entry": 15,
        "SELECT array_agg(id ORDER BY id) FROM wallet": [1, 7],
        "SELECT key FROM archive": "old",
        "SELECT outcome FROM lapse.history WHERE key = 'welcome-8'": "vetoed",
    }.items():
        await fleet.until(query, expected)
    assert (await until((fleet.directory / "mails.txt").read_text)).endswith(" new@example.com\n")
