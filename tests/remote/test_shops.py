"""The Django and SQLAlchemy shops, run by the commands in their READMEs."""

import asyncio
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
BLOCKED = """
SELECT count(*) FROM pg_locks
WHERE relation = 'shop_payout'::regclass AND NOT granted
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


class Shop:
    def __init__(self, fleet, folder):
        self.environment = fleet.environment | {"PYTHONDONTWRITEBYTECODE": "1"}
        self.folder = EXAMPLES / folder
        commands = re.search(r"```sh\n(.*?)```", (self.folder / "README.md").read_text(), re.S)[1]
        self.create, *_, self.serve, self.sell = commands.splitlines()
        self.processes = []

    def start(self, command):
        arguments = [sys.executable, *shlex.split(command.removesuffix("&"))[1:]]
        self.processes.append(subprocess.Popen(arguments, cwd=self.folder, env=self.environment))
        return self.processes[-1]

    async def run(self, command):
        assert await asyncio.to_thread(self.start(command).wait) == 0


@pytest.fixture(params=["django-shop", "sqlalchemy-shop"])
def shop(request, fleet):
    shop = Shop(fleet, request.param)
    yield shop
    for process in shop.processes:
        process.kill()
        process.wait()


@pytest.mark.slow
async def test_a_seller_is_paid_once_through_a_kill_and_dead_connections(fleet, shop):
    await shop.run(shop.create)
    await fleet.apply((shop.folder / "lapse.toml").read_text())
    await fleet.start("standalone")
    first = shop.start(shop.serve)
    async with fleet.sql.acquire() as db, db.transaction():
        # The job stops here, when it has already raised the balance.
        await db.execute("LOCK shop_payout")
        await shop.run(shop.sell)
        await fleet.until(BLOCKED, 1)
        first.kill()
        first.wait()
    second = shop.start(shop.serve)
    await fleet.until("SELECT count(*) FROM lapse.history WHERE outcome = 'done'", 1)

    assert await fleet.sql.fetchval("""
        SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
        WHERE datname = current_database() AND application_name NOT LIKE 'standalone%'
          AND (query = 'COMMIT' OR query LIKE 'LISTEN%') AND pid <> pg_backend_pid()""")
    await fleet.sql.expire_connections()
    await shop.run(shop.sell)
    await fleet.until("SELECT count(*) FROM lapse.history WHERE outcome = 'done'", 2)

    history = await fleet.sql.fetch("SELECT key, outcome FROM lapse.history ORDER BY run_id")
    assert list(map(tuple, history)) == [("1", "interrupted"), ("1", "done"), ("2", "done")]
    assert await fleet.sql.fetchval("SELECT balance FROM shop_seller") == 200
    assert await fleet.sql.fetchval("SELECT count(*) FROM shop_payout") == 2
    second.terminate()
    assert await asyncio.to_thread(second.wait) == 0
