"""Remote actions over HTTP, against a real process."""

import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.waiting import until
from tests.web.shop import answer, refused_fields


@pytest.fixture
async def api(service):
    service.fleet.environment["LAPSE_API_TOKEN"] = "a-long-enough-admin-token"
    await service.start('backoff = "0s"', "[action.other]\nremote = true")
    created = await service.fleet.cli("token", "create", "shop-2", "--action", "settle")
    async with httpx.AsyncClient(
        base_url=await service.lapse.url() + "/api",
        headers={"authorization": f"Bearer {created.stdout.strip()}"},
        trust_env=False,
        timeout=90,
    ) as client:
        yield client


def claim(api, action="settle", **body):
    return api.post(f"/actions/{action}/claim", json={"wait": "1m"} | body)


async def is_listening(service):
    return await service.sql.fetchval("""
        SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND query LIKE 'LISTEN%'""")


async def test_waiting_requests_each_get_a_firing_and_end_it(service, api):
    assert await answer(claim(api, wait="50ms")) == {"items": []}
    waiting = [asyncio.create_task(claim(api)) for _ in range(3)]
    await service.sql.execute("""
        SELECT lapse.set_timer(n::text, 'settle', now(), '{"sum": 0.10000000000000000001}')
        FROM generate_series(1, 3) n""")
    responses = await asyncio.gather(*waiting)
    assert all("0.10000000000000000001" in response.text for response in responses)
    tokens = {item["key"]: item["token"] for each in responses for item in each.json()["items"]}
    held = await answer(api.post("/firings/heartbeat", json={"tokens": [tokens["1"], "gone"]}))
    assert held == {"tokens": [tokens["1"]]}
    for key, verb, more in [
        ("1", "finish", {}),
        ("2", "fail", {"error": "No stock", "retry": False}),
        ("3", "veto", {"reason": "Paid"}),
    ]:
        await answer(api.post(f"/firings/{verb}", json={"token": tokens[key], **more}), 204)
        await answer(api.post(f"/firings/{verb}", json={"token": tokens[key], **more}), 409)
    assert {
        (r["key"], r["outcome"], r["error"], r["worker"]) for r in await service.history(3)
    } == {
        ("1", "done", None, "shop-2"),
        ("2", "parked", "No stock", "shop-2"),
        ("3", "vetoed", "Paid", "shop-2"),
    }


async def test_many_are_finished_at_once_though_one_is_no_longer_held(service, api):
    await service.set_timers("a", "b", "c")
    tokens = []
    while len(tokens) < 3:
        tokens += [item["token"] for item in (await answer(claim(api, most=3)))["items"]]
    await answer(api.post("/firings/veto", json={"token": tokens[1]}), 204)
    for count in (2, 0):
        finishing = api.post("/firings/finish-many", json={"tokens": [*tokens, tokens[0]]})
        assert await answer(finishing) == {"count": count}
    assert sorted(await service.outcomes(3)) == ["done", "done", "vetoed"]


@pytest.mark.slow
async def test_nothing_is_claimed_for_a_caller_that_has_hung_up(service, api):
    abandoned = asyncio.create_task(claim(api, worker="gone"))
    await until(lambda: is_listening(service))
    abandoned.cancel()
    await asyncio.wait([abandoned])
    await service.set_timers("a")
    [firing] = (await answer(claim(api)))["items"]
    assert firing["attempt"] == 1


async def test_a_runner_can_do_nothing_but_run_its_own_actions(service, api):
    await service.sql.execute("SELECT lapse.set_timer('a', 'other', now())")
    token = await service.fleet.until("SELECT token FROM lapse.claim('other')")
    await answer(claim(api, "other"), 403)
    await answer(api.post("/firings/finish", json={"token": token}), 409)
    assert await answer(api.post("/firings/finish-many", json={"tokens": [token]})) == {"count": 0}
    await answer(api.post("/firings/release", json={"tokens": [token]}), 204)
    assert await answer(api.post("/firings/heartbeat", json={"tokens": [token]})) == {"tokens": []}
    assert await service.heartbeat({"token": token}) == [token]

    for path, verbs in (await answer(api.get("/openapi.json")))["paths"].items():
        for verb in verbs if not path.startswith("/api/firings/") else ():
            await answer(api.request(verb, re.sub(r"{\w+}", "1", path.removeprefix("/api"))), 403)
    console = await service.lapse.url()
    assert (await api.get(f"{console}/")).status_code == 403
    assert (await api.post(f"{console}/sign-in")).status_code == 403


async def test_mistakes_are_named(service, api):
    for body in [{"most": 0}, {"wait": "2m"}, {"wait": 20}, {"mots": 1}]:
        assert await refused_fields(claim(api, **body)) == list(body)
    assert await refused_fields(api.post("/firings/finish", json={})) == ["token"]
    api.headers["authorization"] = "Bearer a-long-enough-admin-token"
    assert "no remote action" in (await answer(claim(api, "setle"), 404))["detail"]
    for body in [{"role": "runner"}, {"actions": ["settle"]}, {"role": "runner", "actions": ["x"]}]:
        assert await refused_fields(api.post("/tokens", json={"name": "n"} | body)) == ["actions"]


async def test_the_documented_commands(service, api):
    page = (Path(__file__).parents[2] / "docs/remote.md").read_text()
    await service.set_timers("a")
    await asyncio.to_thread(
        subprocess.run,
        ["bash", "-euc", re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1]],
        env=service.fleet.environment
        | {
            "LAPSE_HTTP_PORT": str(api.base_url.port),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        },
        check=True,
    )
    assert await service.outcomes(1) == ["done"]
