import asyncio
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from typer.testing import CliRunner

from lapse.cli.common import cli
from lapse_schemas.errors import LapseError
from tests.web.shop import ADMIN, add_runs, answer

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.S)


@pytest.mark.parametrize(("role", "page"), [("standalone", "api.md"), ("api", "console.md")])
async def test_the_examples_in_the_docs_work(shop, role, page):
    [server] = await shop.start(role)
    url = await server.url()
    environment = shop.environment | {
        "LAPSE_HTTP_PORT": url.rpartition(":")[2],
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "no_proxy": "*",
    }
    script = ["bash", "-ec", "".join(examples(page, "sh"))]
    ran = await asyncio.to_thread(subprocess.run, script, env=environment, capture_output=True)
    assert ran.returncode == 0, (ran.stdout + ran.stderr).decode()
    async with httpx.AsyncClient(base_url=url, headers=ADMIN, trust_env=False, timeout=30) as api:
        [instance] = (await answer(api.get("/api/instances")))["items"]
        assert instance["scans"] == bool(instance["partitions"]) == (role == "standalone")
        if page == "api.md":
            await shop.until("SELECT count(*) > 0 FROM sent", True)
            schedule = await answer(api.get("/api/schedules/promotion"))
            assert (schedule["cron"], schedule["group"]) == ("30 10 * * MON-FRI", "marketing")
            timers = (await answer(api.get("/api/timers")))["items"]
            assert [timer["key"] for timer in timers] == ["shop/7/order-17", "19", "20"]
            problem = await answer(api.patch("/api/schedules/promotion", json={"zoen": 1}), 422)
            assert json.loads(examples(page, "json")[0]).items() <= problem.items()
        else:
            assert re.search(rb"revoke +token.marketing", ran.stdout)
    assert await server.stop() == 0


async def test_the_api_says_so_while_the_schema_is_missing(fleet):
    server = fleet.spawn("api", LAPSE_NAMESPACE="unmigrated")
    assert "lapse migrate" in (await answer(server.get("/api/status"), 503))["detail"]


async def test_commands_print_what_the_api_answers(api, shop):
    async def lapse(line):
        arguments = cli, line.split()
        options = {"env": shop.environment, "catch_exceptions": False}
        result = await asyncio.to_thread(CliRunner().invoke, *arguments, **options)
        assert result.exit_code == 0, result.output
        return result.stdout

    await add_runs(shop, 1, "coupons")
    await lapse('schedule set tick every=1h action=report payload={"a":1} enabled=false group=a')
    await lapse("schedule set tick delay=2h group=")
    tick = await answer(api.get("/api/schedules/tick"))
    assert [tick[field] for field in ["every", "delay", "group", "payload", "enabled"]] == [
        *(None, "2h", "", {"a": 1}, False)
    ]
    await lapse("timer set report 주문/1 2099-01-01T09:00:00+09:00 --payload [1]")
    await lapse("token create support")
    for command, path, shown in [
        ("schedules 할인", "schedules?search=할인", "promotion"),
        ("schedule show tick", "schedules/tick", "2h after each run ends"),
        ("timers --prefix 주문", "timers?prefix=주문", "주문/1"),
        ("timer show report 주문/1", "timers/report/주문/1", "2099-01-01T00:00:00"),
        ("expiries", "expiries", "coupons"),
        ("runs --outcome DONE", "runs?outcome=done", "coupons"),
        ("runs 1", "runs/1", "0.010"),
        ("changes schedule.tick", "changes?subject=schedule.tick", 'every: "1h" -> -'),
        ("tokens", "tokens", "viewer"),
    ]:
        assert json.loads(await lapse(f"{command} --json")) == await answer(api.get(f"/api/{path}"))
        assert shown in await lapse(command)
    assert "No worker is running" in await lapse("overview")
    for command, cure in [
        ("schedule set tick every", "FIELD=VALUE"),
        ("schedule set tick payload={", "not JSON"),
        ("schedule delete tick --revision 1", "Someone else"),
        ("runs --outcome fine", "one of"),
        ("token create boss --role admin", "operator"),
    ]:
        with pytest.raises(LapseError, match=cure):
            await lapse(command)
    await lapse("schedule delete tick")
    await lapse("timer cancel report 주문/1")
    await answer(api.get("/api/schedules/tick"), 404)
    await answer(api.get("/api/timers/report/주문/1"), 404)


async def test_the_page_on_the_api_lists_every_route(api):
    rows = [line for line in (DOCS / "api.md").read_text().splitlines() if line.startswith("| `")]
    for path in (await answer(api.get("/api/openapi.json")))["paths"]:
        first, last = path.split("/")[2], path.rpartition("/")[2]
        assert any(f"/{first}" in row and f"/{last}" in row for row in rows), path
